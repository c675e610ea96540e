//! `push` and `pull`.

use std::{
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use clap::{ArgGroup, Args};
use hashfirst::{Digest, Limit, Limits, UploadOptions, resumable};

use crate::{
    Exit,
    address::{self, Address, Connection},
    one_way::{Patience, Sizes, open, out_parser},
    output, pace, size, unless,
};

#[derive(Args)]
#[command(group(ArgGroup::new("server").required(true).args(["to", "exec"])))]
pub struct PushArguments {
    /// The file to store; `-` is stdin
    file: PathBuf,
    /// The server: unix:PATH or HOST:PORT
    #[arg(long, value_name = "ADDR")]
    to: Option<Address>,
    /// Fit every message into this size [default: pieces of 1 MiB]
    #[arg(long, value_name = "N", value_parser = size::parse_usize)]
    max_message_size: Option<usize>,
    #[command(flatten)]
    client: Client,
}

#[derive(Args)]
#[command(group(ArgGroup::new("server").required(true).args(["from", "exec"])))]
pub struct PullArguments {
    /// The SHA-256 of the payload
    digest: Digest,
    /// The file to write; it appears only once it is verified
    #[arg(value_parser = out_parser())]
    out: PathBuf,
    /// The server: unix:PATH or HOST:PORT
    #[arg(long, value_name = "ADDR")]
    from: Option<Address>,
    /// Wait this long for a payload that does not show yet
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration, default_value = "0s")]
    wait: Duration,
    #[command(flatten)]
    sizes: Sizes,
    #[command(flatten)]
    client: Client,
}

#[derive(Args)]
struct Client {
    /// Run the session through a command, such as 'ssh host hashfirst serve --stdio --store DIR'
    #[arg(long, value_name = "COMMAND")]
    exec: Option<String>,
    /// How often in a row to try again without getting further; 0 is one attempt
    #[arg(long, value_name = "N", default_value_t = 8)]
    retries: u32,
    /// Compress the pieces with zstd
    #[arg(long)]
    compress: bool,
    /// Move no more than this many bytes a second
    #[arg(long, value_name = "BYTES_PER_SECOND", value_parser = parse_rate)]
    limit_rate: Option<u64>,
    /// Print the outcome as one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    patience: Patience,
}

fn parse_rate(text: &str) -> Result<u64, String> {
    Some(size::parse(text)?).filter(|&rate| rate > 0).ok_or_else(|| "the rate must be above 0".into())
}

impl Client {
    async fn connect(&self, address: Option<&Address>, limits: &Limits) -> io::Result<Connection> {
        let connection = match address {
            Some(address) => address.connect(limits).await?,
            None => address::exec(self.exec.as_deref().unwrap_or_default(), limits)?,
        };
        Ok(self.limit_rate.into_iter().fold(connection, pace::limit))
    }

    fn report(&self, outcome: resumable::Outcome, path: &Path) -> Exit {
        let header = outcome.header();
        if !self.json {
            return Ok(output::digest_line(header.digest(), path)?);
        }
        Ok(output::line(serde_json::json!({
            "digest": header.digest().to_string(),
            "size": header.size(),
            "outcome": if outcome.already_present() { "already_present" } else { "stored" },
            "resumed_from": outcome.resumed_from(),
            "bytes_transferred": outcome.bytes_transferred(),
        }))?)
    }
}

pub async fn push(arguments: PushArguments, mut interrupted: impl Future + Unpin) -> Exit {
    let PushArguments { file, to, max_message_size, client } = &arguments;
    let cap = max_message_size.iter().copied().chain(client.limit_rate.map(pace::message_size)).min();
    let options = cap.into_iter().fold(UploadOptions::new(), UploadOptions::max_message_size);
    let upload = unless(&mut interrupted, open(options, file)).await?;
    let limits = Limits::default().max_message_size(cap.unwrap_or(0).max(4 << 20));
    let outcome = resumable::Sender::new()
        .retries(client.retries)
        .compress(client.compress)
        .stall_timeout(client.patience.stall_timeout)
        .on_progress(output::progress_bar("pushing"))
        .cancel_on(interrupted)
        .send_with_retry(|| client.connect(to.as_ref(), &limits), &upload)
        .await?;
    client.report(outcome, file)
}

pub async fn pull(arguments: PullArguments, interrupted: impl Future) -> Exit {
    let PullArguments { digest, out, from, wait, sizes, client } = &arguments;
    let limits = sizes.apply(Limits::default());
    let mut receiver = resumable::Receiver::new().limits(limits.clone());
    if let Some(rate) = client.limit_rate {
        // A small window holds the sender to the rate too, and not only our reading.
        let cap = pace::message_size(rate).min(limits.get(Limit::MessageSize) as usize);
        receiver = receiver.limits(limits.clone().max_message_size(cap)).window(8 * cap as u64);
    }
    let (_, outcome) = receiver
        .retries(client.retries)
        .compress(client.compress)
        .wait(*wait)
        .stall_timeout(client.patience.stall_timeout)
        .on_progress(output::progress_bar("pulling"))
        .cancel_on(interrupted)
        .pull_with_retry(|| client.connect(from.as_ref(), &limits), *digest, out)
        .await?;
    client.report(outcome, out)
}
