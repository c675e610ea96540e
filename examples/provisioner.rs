//! A provisioner that serves sessions over dRPC, and answers each init with a module tarball.
//!
//! ```text
//! cargo run --example provisioner -- --listen unix:/tmp/provisioner.sock
//! ```

use std::{path::PathBuf, process::ExitCode};

use clap::Parser;
use hashfirst::{
    BoxError, Upload,
    provisioner::{InitRequest, InitResult, Job, LogLevel, Provisioner, Server},
};
use tokio::{
    net::UnixListener,
    signal::unix::{SignalKind, signal},
};

#[path = "runner/command_line.rs"]
mod command_line;

/// Serves provisioner sessions until it is interrupted.
#[derive(Parser)]
struct Arguments {
    /// The socket to create
    #[arg(long, value_name = "unix:PATH", value_parser = command_line::socket)]
    listen: PathBuf,
    /// Return these bytes as the modules, in place of what the runner sent
    #[arg(long, value_name = "FILE")]
    modules: Option<PathBuf>,
}

struct Answering(Option<Upload>);

impl Provisioner for Answering {
    async fn init(&mut self, request: InitRequest, job: Job) -> InitResult {
        let received = request.modules().upload();
        let line = match &received {
            Some(upload) => format!("verified {} bytes of modules, sha256:{}", upload.size(), upload.digest()),
            None => "the runner sent no modules".to_owned(),
        };
        job.log(LogLevel::INFO, line).await;
        InitResult::new().modules(self.0.clone().or(received))
    }
}

#[tokio::main]
async fn main() -> ExitCode {
    command_line::exit(run(Arguments::parse()).await)
}

async fn run(Arguments { listen, modules }: Arguments) -> Result<(), BoxError> {
    // Hashed once, however many sessions it is returned to.
    let modules = match modules {
        Some(path) => Some(Upload::from_file(path).await?),
        None => None,
    };
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let listener = UnixListener::bind(&listen).map_err(|error| format!("cannot listen on {listen:?}: {error}"))?;
    println!("listening on unix:{}", listen.display());
    let result = tokio::select! {
        result = serve(listener, modules) => result,
        _ = interrupt.recv() => Ok(()),
        _ = terminate.recv() => Ok(()),
    };
    std::fs::remove_file(listen)?;
    result
}

async fn serve(listener: UnixListener, modules: Option<Upload>) -> Result<(), BoxError> {
    loop {
        let (socket, _) = listener.accept().await?;
        let modules = modules.clone();
        tokio::spawn(async move {
            if let Err(error) = Server::new().serve_connection(socket, || Answering(modules.clone())).await {
                eprintln!("session failed: {}", command_line::explain(&error));
            }
        });
    }
}
