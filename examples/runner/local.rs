//! The provisioner inside the runner's process.

use std::io;

use hashfirst::{
    BoxError,
    provisioner::{InitRequest, InitResult, Job, LogLevel, Provisioner, Server},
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
        if self.unpacks
            && let Err(error) = unpack(&request, &job).await
        {
            return InitResult::failed(explain(&*error));
        }
        job.log(LogLevel::INFO, "initialized").await;
        InitResult::new().modules(request.modules().upload())
    }
}

async fn unpack(request: &InitRequest, job: &Job) -> Result<(), BoxError> {
    // A real provisioner would go on to run Terraform there.
    crate::workdir::unpack(request, job, tempfile::tempdir()?.path()).await
}
