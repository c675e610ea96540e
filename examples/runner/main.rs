//! A runner's init step: sends a template and its modules to a provisioner, and verifies what comes back.
//!
//! ```text
//! cargo run --release --example runner
//! ```

mod command_line;
mod local;
mod workdir;

use std::{
    io,
    path::{Path, PathBuf},
    process::ExitCode,
};

use clap::Parser;
use hashfirst::{
    BoxError, Upload, archive,
    provisioner::{Config, Init, Log, Session},
};
use tokio::signal::ctrl_c;

const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/runner/sample");

/// Runs init against a provisioner. With no arguments, it packs a sample for a
/// provisioner in this process, which unpacks it.
#[derive(Parser)]
struct Arguments {
    /// Use this provisioner, not one in this process
    #[arg(long, value_name = "unix:PATH", value_parser = command_line::socket)]
    connect: Option<PathBuf>,
    /// Pack and send the template and modules of this Terraform directory, after `terraform init` or `get`
    #[arg(long, value_name = "DIR", conflicts_with = "modules")]
    workdir: Option<PathBuf>,
    /// Send these bytes as the modules; they are never unpacked
    #[arg(long, value_name = "FILE")]
    modules: Option<PathBuf>,
    /// Write the modules that come back to this file; it is empty if none do
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

#[tokio::main]
async fn main() -> ExitCode {
    command_line::exit(run(Arguments::parse()).await)
}

async fn run(Arguments { connect, workdir, modules, out }: Arguments) -> Result<(), BoxError> {
    let workdir = workdir.or_else(|| (connect.is_none() && modules.is_none()).then(|| SAMPLE.into()));
    let template = match &workdir {
        Some(workdir) => archive::pack_template(workdir).await?.to_bytes(),
        None => Default::default(),
    };
    let upload = match (&workdir, modules) {
        (Some(workdir), _) => {
            let packed = archive::pack(workdir).await?;
            packed.report().iter().for_each(|notice| eprintln!("note: {notice}"));
            packed.upload().cloned()
        }
        (None, Some(file)) => Some(Upload::from_file(file).await?),
        (None, None) => None,
    };
    match &upload {
        Some(upload) => println!("sending {} bytes, sha256:{}", upload.size(), upload.digest()),
        None => println!("no modules to send"),
    }

    let mut session = match connect {
        Some(path) => connect_to(&path).await.map_err(|error| format!("cannot reach {path:?}: {error}"))?,
        None => Session::connect(local::start(workdir.is_some()).await?, Config::new()),
    };
    let mut init = Init::new(template).modules(upload);
    if let Some(out) = &out {
        init = init.receive_file(out);
    }
    let on_log = |log: Log| println!("{:>5} {log}", log.level());
    // The first Ctrl-C cancels gracefully. The second drops the future, which aborts.
    let done = tokio::select! {
        done = session.init_for_job(init, on_log, ctrl_c()) => done?,
        _ = async { ctrl_c().await.and(ctrl_c().await) } => return Err("interrupted".into()),
    };
    if let Some(error) = done.error() {
        return Err(format!("init failed: {}", hashfirst::printable(error)).into());
    }
    session.close().await?;

    match done.modules().upload() {
        Some(modules) => println!("verified {} bytes, sha256:{}", modules.size(), modules.digest()),
        None => {
            out.map(std::fs::File::create).transpose()?;
            println!("no modules came back");
        }
    }
    Ok(())
}

#[cfg(unix)]
async fn connect_to(path: &Path) -> io::Result<Session> {
    Ok(Session::connect(tokio::net::UnixStream::connect(path).await?, Config::new()))
}

#[cfg(not(unix))]
async fn connect_to(_: &Path) -> io::Result<Session> {
    Err(io::ErrorKind::Unsupported.into())
}
