//! `pull`.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use clap::{ArgGroup, Args};
use hashfirst::{
    BoxError, DataUpload, Digest, Error, Limit, Limits, Progress, Upload, resumable::Receiver, store::StoreOptions,
};

use crate::{
    Exit,
    address::Address,
    client::{Client, Figures},
    one_way::Sizes,
    output, pace, size, unless,
};

#[derive(Args)]
#[command(group(ArgGroup::new("server").args(["from", "exec"])))]
#[command(group(ArgGroup::new("origin").required(true).multiple(true).args(["from", "exec", "cache"])))]
pub struct PullArguments {
    /// The SHA-256 of the payload
    #[arg(value_parser = crate::digest::parse)]
    digest: Digest,
    /// The file to write; it appears only once it is verified
    #[arg(value_parser = crate::out::parser())]
    out: PathBuf,
    /// The server: unix:PATH or HOST:PORT
    #[arg(long, value_name = "ADDR")]
    from: Option<Address>,
    /// Go through the store in this folder: a hit needs no server, and jobs that run at once share one download
    #[arg(long, value_name = "DIR")]
    cache: Option<PathBuf>,
    /// Keep the cache within this size, by removing the least recently used payloads
    #[arg(long, value_name = "N", value_parser = size::parse, requires = "cache")]
    cache_size: Option<u64>,
    /// Wait this long for a payload that does not show yet
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration, default_value = "0s")]
    wait: Duration,
    #[command(flatten)]
    sizes: Sizes,
    #[command(flatten)]
    client: Client,
}

pub async fn pull(arguments: PullArguments, mut interrupted: impl Future + Unpin) -> Exit {
    let PullArguments { digest, out, from, client, .. } = &arguments;
    let older = unless(&mut interrupted, async { Ok(hashed(out).await) }).await?;
    if let Some(present) = older.as_ref().filter(|older| older.digest() == *digest) {
        return client.report(
            Figures { header: present.header(), already_present: true, transfer: None },
            out,
            Some("out"),
        );
    }
    crate::out::check(out)?;
    let older = older.filter(|older| client.base.map_or(client.delta, |base| base == older.digest()));
    if let Some(cache) = &arguments.cache {
        let (figures, source) = through_cache(&arguments, cache, older, interrupted).await?;
        return client.report(figures, out, Some(source));
    }
    let limits = arguments.limits();
    let receiver = arguments.receiver(older.as_ref()).cancel_on(interrupted);
    let (_, outcome) = receiver.pull_with_retry(|| client.connect(from.as_ref(), &limits), *digest, out).await?;
    client.report(outcome.into(), out, Some(if outcome.already_present() { "out" } else { "server" }))
}

/// The file that is there now, if it is a regular one and can be read.
async fn hashed(out: &Path) -> Option<Upload> {
    if out.is_file() && !crate::out::is_descriptor(out) { Upload::from_file(out).await.ok() } else { None }
}

async fn through_cache(
    arguments: &PullArguments,
    folder: &Path,
    older: Option<Upload>,
    mut interrupted: impl Future + Unpin,
) -> Result<(Figures, &'static str), BoxError> {
    let PullArguments { digest, out, from, cache_size, client, .. } = arguments;
    let options = cache_size.iter().fold(StoreOptions::new(), |options, &size| options.quota(size).evict(true));
    let (cache, limits, mut has_repaired) = (options.open(folder).await?, arguments.limits(), false);
    let base = match (older, client.base) {
        (None, Some(digest)) => cache.get(digest).await.ok(),
        (older, _) => older,
    };
    loop {
        let receiver = arguments.receiver(base.as_ref()).cancel_on(&mut interrupted);
        let (upload, outcome) = cache.fetch_with(receiver, *digest, || client.connect(from.as_ref(), &limits)).await?;
        match unless(&mut interrupted, upload.to_file(out)).await {
            // The damaged copy has been set aside, so the next fetch downloads it.
            Err(Error::SourceDamaged { .. }) if !std::mem::replace(&mut has_repaired, true) => {}
            copied => {
                let figures = Figures { header: copied?.header(), already_present: false, transfer: Some(outcome) };
                return Ok((figures, if outcome.already_present() { "cache" } else { "server" }));
            }
        }
    }
}

impl PullArguments {
    fn limits(&self) -> Limits {
        self.sizes.apply(Limits::default())
    }

    fn receiver(
        &self,
        base: Option<&Upload>,
    ) -> Receiver<impl FnMut(DataUpload) -> Result<(), String> + use<>, impl FnMut(Progress) + use<>> {
        let (client, limits) = (&self.client, self.limits());
        let mut receiver =
            base.into_iter().fold(Receiver::new().delta(client.delta), Receiver::base).limits(limits.clone());
        if let Some(rate) = client.limit_rate {
            // A small window holds the sender to the rate too, and not only our reading.
            let cap = pace::message_size(rate).min(limits.get(Limit::MessageSize) as usize);
            receiver = receiver.limits(limits.max_message_size(cap)).window(8 * cap as u64);
        }
        receiver
            .retries(if self.from.is_some() || client.has_command() { client.retries } else { 0 })
            .compress(client.compress || client.base.is_some())
            .wait(self.wait)
            .stall_timeout(client.patience.stall_timeout)
            .on_progress(output::progress_bar("pulling"))
    }
}
