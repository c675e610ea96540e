//! The provisioner inside the runner's process.

use std::io;

use hashfirst::{
    BoxError, Payload, archive,
    provisioner::{InitRequest, InitResult, Job, LogLevel, Modules, Provisioner, Server},
};
use tokio::net::{TcpListener, TcpStream};

use crate::command_line::explain;

/// Returns the runner's end of a loopback socket.
pub async fn start(unpacks: bool) -> io::Result<TcpStream> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let (near, (far, _)) = tokio::try_join!(TcpStream::connect(listener.local_addr()?), listener.accept())?;
    near.set_nodelay(true).and(far.set_nodelay(true))?;
    // The runner hears of any failure, and reports it.
    tokio::spawn(async move { Server::new().serve_connection(far, || Local { unpacks }).await });
    Ok(near)
}

struct Local {
    unpacks: bool,
}

impl Provisioner for Local {
    async fn init(&mut self, request: InitRequest, job: Job) -> InitResult {
        let Modules::Memory(payload) = request.modules() else {
            job.log(LogLevel::INFO, "the runner sent no modules").await;
            return InitResult::new();
        };
        job.log(LogLevel::INFO, format!("received and verified {} bytes", payload.size())).await;
        if self.unpacks
            && let Err(error) = unpack(payload, &job).await
        {
            return InitResult::failed(explain(&*error));
        }
        InitResult::new().modules(request.modules().upload())
    }
}

async fn unpack(payload: &Payload, job: &Job) -> Result<(), BoxError> {
    // A real provisioner would go on to run Terraform here.
    let workdir = tempfile::tempdir()?;
    let unpacked = archive::Unpacker::new().cancel_on(job.canceled()).payload(payload, workdir.path()).await?;
    let mut names = Vec::new();
    for entry in workdir.path().join(".terraform/modules").read_dir()? {
        names.push(entry?.file_name().display().to_string());
    }
    names.sort();
    job.log(LogLevel::INFO, format!("unpacked {} files: {}", unpacked.files(), names.join(", "))).await;
    Ok(())
}
