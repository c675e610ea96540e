//! `serve` and `store`.

use std::{future::ready, path::PathBuf, time::Duration};

use clap::{ArgGroup, Args, Subcommand};
use hashfirst::{
    BoxError, Digest, Limits,
    store::{Server, Store, StoreOptions},
};
use tokio::{task::JoinSet, time::sleep};

use crate::{
    Exit,
    address::Address,
    listener::Listener,
    one_way::{Patience, Sizes},
    output, size, stdio, unless,
};

const SWEEP_INTERVAL: Duration = Duration::from_secs(10 * 60);

#[derive(Args)]
#[command(group(ArgGroup::new("session").required(true).args(["listen", "stdio"])))]
pub struct ServeArguments {
    #[command(flatten)]
    location: Location,
    /// Where to listen: unix:PATH, for its owner only, or HOST:PORT
    #[arg(long, value_name = "ADDR")]
    listen: Option<Address>,
    /// Serve one session on stdin and stdout
    #[arg(long)]
    stdio: bool,
    /// Listen on an address that is not loopback, though anyone who reaches it can push and pull
    #[arg(long)]
    allow_remote: bool,
    /// The most that payloads and partials may take together
    #[arg(long, value_name = "N", value_parser = size::parse)]
    quota: Option<u64>,
    /// How long an abandoned partial is kept
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration, default_value = "24h")]
    partial_expiry: Duration,
    /// How many sessions are served at once
    #[arg(long, value_name = "N", default_value_t = 256)]
    max_connections: usize,
    /// The payload bytes that all transfers together may hold in memory
    #[arg(long, value_name = "N", value_parser = size::parse, default_value = "128MiB")]
    memory_budget: u64,
    /// Move plain pieces even if a client asks for compression
    #[arg(long)]
    no_compression: bool,
    #[command(flatten)]
    sizes: Sizes,
    #[command(flatten)]
    patience: Patience,
}

#[derive(Args)]
pub struct Location {
    /// A folder, or s3://bucket/prefix with the usual AWS_* variables
    #[arg(long, value_name = "LOCATION")]
    store: PathBuf,
}

impl Location {
    /// Looking into a mistyped folder must not create an empty store.
    async fn open_existing(&self) -> Result<Store, BoxError> {
        if !self.store.to_string_lossy().contains("://") && !self.store.join("v1").is_dir() {
            return Err(format!("there is no store at {:?}", self.store).into());
        }
        Ok(Store::open(&self.store).await?)
    }
}

#[derive(Subcommand)]
pub enum StoreCommand {
    /// Print each payload's digest and size
    List(Location),
    /// Read every payload, set damaged ones aside, and fail if there were any
    Check(Location),
    /// Remove payloads
    Remove {
        #[arg(required = true, value_name = "DIGEST")]
        digests: Vec<Digest>,
        #[command(flatten)]
        location: Location,
    },
}

pub async fn serve(arguments: ServeArguments, mut interrupted: impl Future + Unpin) -> Exit {
    let listener = match &arguments.listen {
        Some(address) => Some(Listener::bind(address, arguments.allow_remote).await?),
        None => None,
    };
    let options = StoreOptions::new().partial_expiry(arguments.partial_expiry);
    let store = arguments.quota.into_iter().fold(options, StoreOptions::quota).open(&arguments.location.store).await?;
    let limits = arguments.sizes.apply(Limits::default());
    let server = Server::new()
        .limits(limits.clone())
        .max_connections(arguments.max_connections)
        .memory_budget(arguments.memory_budget)
        .allow_compression(!arguments.no_compression)
        .stall_timeout(arguments.patience.stall_timeout);
    if let Some(listener) = listener {
        return listen(listener, &server, &store, &limits, interrupted).await;
    }
    let serving = server.serve(stdio::stdout_frames(&limits)?, stdio::stdin_frames(&limits)?, &store, |_| ready(true));
    let mut serving = std::pin::pin!(serving);
    tokio::select! {
        served = &mut serving => return Ok(served?),
        _ = &mut interrupted => server.shut_down(),
    }
    let _ = serving.await;
    Ok(())
}

async fn listen(
    listener: Listener,
    server: &Server,
    store: &Store,
    limits: &Limits,
    mut interrupted: impl Future + Unpin,
) -> Exit {
    let mut sessions = JoinSet::new();
    let mut sweep = tokio::time::interval(SWEEP_INTERVAL);
    output::note(format_args!("listening on {}", listener.address()?));
    loop {
        tokio::select! {
            _ = &mut interrupted => break,
            accepted = listener.accept(limits) => match accepted {
                Ok((sink, stream)) => {
                    let (server, store) = (server.clone(), store.clone());
                    sessions.spawn(async move { server.serve(sink, stream, &store, |_| ready(true)).await });
                }
                Err(error) => {
                    // Most likely the descriptors have run out, until some session ends.
                    output::failure(&error);
                    sleep(Duration::from_millis(100)).await;
                }
            },
            Some(ended) = sessions.join_next() => if let Ok(Err(error)) = ended {
                output::failure(&error);
            },
            _ = sweep.tick() => if let Err(error) = store.expire_partials().await {
                output::failure(&error);
            },
        }
    }
    drop(listener);
    server.shut_down();
    while sessions.join_next().await.is_some() {}
    Ok(())
}

pub async fn maintain(command: StoreCommand, interrupted: impl Future) -> Exit {
    unless(interrupted, async { Ok(run(command).await) }).await?
}

async fn run(command: StoreCommand) -> Exit {
    match command {
        StoreCommand::List(location) => {
            for entry in location.open_existing().await?.list().await? {
                output::line(format_args!("{}  {}", entry.digest(), entry.size()))?;
            }
        }
        StoreCommand::Check(location) => {
            let check = location.open_existing().await?.check().await?;
            check.damaged().iter().try_for_each(|digest| output::line(format_args!("{digest}  damaged")))?;
            check.unreadable().iter().try_for_each(|digest| output::line(format_args!("{digest}  unreadable")))?;
            let (sound, damaged, unreadable) = (check.sound(), check.damaged().len(), check.unreadable().len());
            if damaged + unreadable > 0 {
                return Err(format!("{damaged} damaged and set aside, {unreadable} unreadable, {sound} sound").into());
            }
            output::note(format_args!("{sound} sound, none damaged"));
        }
        StoreCommand::Remove { digests, location } => {
            let store = location.open_existing().await?;
            for digest in digests {
                store.remove(digest).await?;
            }
        }
    }
    Ok(())
}
