//! A provisioner that serves sessions over dRPC, and answers each init with a module tarball.
//!
//! ```text
//! cargo run --example provisioner -- --listen unix:/tmp/provisioner.sock
//! ```

#![cfg_attr(not(unix), allow(unused))]

use std::{path::PathBuf, process::ExitCode};

use clap::Parser;
use hashfirst::{
    Upload,
    provisioner::{InitRequest, InitResult, Job, LogLevel, Provisioner},
};

#[path = "../runner/command_line.rs"]
mod command_line;
#[cfg(unix)]
mod socket;
#[path = "../runner/workdir.rs"]
mod workdir;

/// Serves provisioner sessions until it is interrupted.
#[derive(Parser)]
struct Arguments {
    /// The socket to create
    #[arg(long, value_name = "unix:PATH", value_parser = command_line::socket)]
    listen: PathBuf,
    /// Return these bytes as the modules, in place of what the runner sent
    #[arg(long, value_name = "FILE")]
    modules: Option<PathBuf>,
    /// Unpack the template and the modules here, where Terraform can then run
    #[arg(long, value_name = "DIR")]
    workdir: Option<PathBuf>,
}

#[derive(Clone)]
struct Answering {
    modules: Option<Upload>,
    workdir: Option<PathBuf>,
}

impl Provisioner for Answering {
    async fn init(&mut self, request: InitRequest, job: Job) -> InitResult {
        let received = request.modules().upload();
        let line = match &received {
            Some(upload) => format!("verified {} bytes of modules, sha256:{}", upload.size(), upload.digest()),
            None => "the runner sent no modules".to_owned(),
        };
        job.log(LogLevel::INFO, line).await;
        if let Some(workdir) = &self.workdir
            && let Err(error) = workdir::unpack(&request, &job, workdir).await
        {
            return InitResult::failed(command_line::explain(&*error));
        }
        InitResult::new().modules(self.modules.clone().or(received))
    }
}

#[tokio::main]
async fn main() -> ExitCode {
    let Arguments { listen, modules, workdir } = Arguments::parse();
    #[cfg(unix)]
    return command_line::exit(socket::run(listen, modules, workdir).await);
    #[cfg(not(unix))]
    command_line::exit(Err("this example needs Unix sockets".into()))
}
