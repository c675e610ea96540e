//! The command line: arguments and printing.

mod address;
mod archive;
mod client;
mod listener;
mod one_way;
mod output;
mod pace;
mod size;
mod stdio;
mod store;
mod system;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use hashfirst::{BoxError, Error};
use tokio::runtime::Builder;

/// Move a large payload, verified by its SHA-256, over a pipe or a socket.
#[derive(Parser)]
#[command(
    version,
    after_help = "Sizes read like 1048576, 1MiB or 1m, and durations like 20s.\nExit status: 0 on success, 1 on failure, 2 on wrong usage."
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Write a file to stdout as frames
    Send(one_way::SendArguments),
    /// Read frames from stdin into a file, and print its digest
    Receive(one_way::ReceiveArguments),
    /// Pack a Terraform directory's downloaded modules into a tar, and print its digest
    Pack(archive::PackArguments),
    /// Unpack a module archive into a Terraform directory
    Unpack(archive::UnpackArguments),
    /// Answer push and pull from a store
    Serve(store::ServeArguments),
    /// Store a file on a server, resuming if the link breaks
    Push(client::PushArguments),
    /// Fetch a payload from a server by its digest, resuming if the link breaks
    Pull(client::PullArguments),
    /// Look after a store
    #[command(subcommand)]
    Store(store::StoreCommand),
}

type Exit = Result<(), BoxError>;

fn main() -> ExitCode {
    let command = Arguments::parse().command;
    match run_to_end(command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            output::failure(&*error);
            ExitCode::FAILURE
        }
    }
}

fn run_to_end(command: Command) -> Exit {
    // One session needs one thread besides the blocking pool, and is spared a hand-off for each read.
    let mut builder =
        if matches!(command, Command::Serve(_)) { Builder::new_multi_thread() } else { Builder::new_current_thread() };
    let runtime = builder.enable_all().build()?;
    let outcome = runtime.block_on(async {
        let interrupted = system::interrupted()?;
        match command {
            Command::Send(arguments) => one_way::send(arguments, interrupted).await,
            Command::Receive(arguments) => one_way::receive(arguments, interrupted).await,
            Command::Pack(arguments) => archive::pack(arguments, interrupted).await,
            Command::Unpack(arguments) => archive::unpack(arguments, interrupted).await,
            Command::Serve(arguments) => store::serve(arguments, interrupted).await,
            Command::Push(arguments) => client::push(arguments, interrupted).await,
            Command::Pull(arguments) => client::pull(arguments, interrupted).await,
            Command::Store(command) => store::maintain(command, interrupted).await,
        }
    });
    // A read of stdin cannot be interrupted, so it is not waited for.
    runtime.shutdown_background();
    outcome
}

/// For work that leaves nothing behind when it is dropped.
async fn unless<T>(interrupted: impl Future, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    tokio::select! {
        result = work => result,
        _ = interrupted => Err(Error::Canceled),
    }
}
