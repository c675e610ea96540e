//! `push`.

use std::{
    cell::Cell,
    path::{Path, PathBuf},
};

use clap::{ArgGroup, Args};
use hashfirst::{
    Error, Limits, UploadOptions,
    resumable::{Outcome, Sender},
};

use crate::{Exit, address::Address, client::Client, kept::Kept, one_way::open, output, pace, size, unless};

#[derive(Args)]
#[command(group(ArgGroup::new("server").required(true).args(["to", "exec"])))]
pub struct PushArguments {
    /// The files to store, on one connection; `-` is stdin
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The server: unix:PATH or HOST:PORT
    #[arg(long, value_name = "ADDR")]
    to: Option<Address>,
    /// Fit every message into this size [default: pieces of 1 MiB]
    #[arg(long, value_name = "N", value_parser = size::parse_usize)]
    max_message_size: Option<usize>,
    #[command(flatten)]
    client: Client,
}

/// A file that fails does not keep the others from being tried, unless the server is out of reach.
pub async fn push(arguments: PushArguments, mut interrupted: impl Future + Unpin) -> Exit {
    let (files, connection, mut pushed) = (&arguments.files, Cell::new(None), 0);
    for file in files {
        match push_one(&arguments, file, &connection, &mut interrupted).await {
            Ok(outcome) => {
                arguments.client.report(outcome.into(), file, None)?;
                pushed += 1;
            }
            Err(error) if files.len() == 1 => return Err(error.into()),
            Err(error) => {
                output::note(format_args!("hashfirst: {file:?}: {}", output::explained(&error)));
                if error.is_retryable() || matches!(error, Error::Canceled) {
                    break;
                }
            }
        }
    }
    if pushed < files.len() {
        return Err(format!("{} of {} files were not pushed", files.len() - pushed, files.len()).into());
    }
    Ok(())
}

/// Takes `connection` if there is one, and leaves one there if it is still good.
async fn push_one(
    arguments: &PushArguments,
    file: &Path,
    connection: &Cell<Option<Kept>>,
    mut interrupted: impl Future + Unpin,
) -> Result<Outcome, Error> {
    let PushArguments { to, max_message_size, client, .. } = arguments;
    let cap = max_message_size.iter().copied().chain(client.limit_rate.map(pace::message_size)).min();
    let options = cap.into_iter().fold(UploadOptions::new(), UploadOptions::max_message_size);
    let upload = unless(&mut interrupted, open(options, file)).await?;
    let limits = &Limits::default().max_message_size(cap.unwrap_or(0).max(4 << 20));
    let mut earlier = connection.take();
    // The server may have closed the earlier one while this file was hashed.
    let retries = client.retries.saturating_add(earlier.is_some().into());
    let connect = || {
        let earlier = earlier.take();
        connection.set(None);
        async move {
            let kept = match earlier {
                Some(kept) => kept,
                None => client.connect(to.as_ref(), limits).await?.into(),
            };
            connection.set(Some(kept.clone()));
            std::io::Result::Ok((kept.clone(), kept))
        }
    };
    let sender = client
        .base
        .into_iter()
        .fold(Sender::new().delta(client.delta), Sender::base)
        .retries(retries)
        .compress(client.compress)
        .stall_timeout(client.patience.stall_timeout)
        .on_progress(output::progress_bar("pushing"))
        .cancel_on(interrupted);
    sender.send_with_retry(connect, &upload).await.inspect_err(|_| connection.set(None))
}
