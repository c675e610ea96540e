//! Serves a Unix socket until a signal comes.

use std::path::PathBuf;

use hashfirst::{BoxError, Upload, provisioner::Server};
use tokio::{
    net::UnixListener,
    signal::unix::{SignalKind, signal},
};

use crate::{Answering, command_line};

pub async fn run(listen: PathBuf, modules: Option<PathBuf>, workdir: Option<PathBuf>) -> Result<(), BoxError> {
    // Hashed once, however many sessions it is returned to.
    let modules = match modules {
        Some(path) => Some(Upload::from_file(path).await?),
        None => None,
    };
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let listener = UnixListener::bind(&listen).map_err(|error| format!("cannot listen on {listen:?}: {error}"))?;
    println!("listening on unix:{}", listen.display());
    let result = tokio::select! {
        result = serve(listener, Answering { modules, workdir }) => result,
        _ = interrupt.recv() => Ok(()),
        _ = terminate.recv() => Ok(()),
    };
    std::fs::remove_file(listen)?;
    result
}

async fn serve(listener: UnixListener, answering: Answering) -> Result<(), BoxError> {
    loop {
        let (socket, _) = listener.accept().await?;
        let answering = answering.clone();
        tokio::spawn(async move {
            if let Err(error) = Server::new().serve_connection(socket, || answering.clone()).await {
                eprintln!("session failed: {}", command_line::explain(&error));
            }
        });
    }
}
