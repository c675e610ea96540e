//! What a provisioner's own code implements, and what it is handed.

use std::{fmt, path::PathBuf, sync::Arc};

use bytes::Bytes;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::{Config, InitRequest, InitResult, LogLevel, MAX_MESSAGE_SIZE, Stage, wire, wire::Answer};
use crate::protocol::prefix;

/// Leaves room for the two keys and lengths, and for a level of ten bytes.
const MAX_LOG_LEN: usize = MAX_MESSAGE_SIZE - 32;

/// The work of one session, which a [`Server`](super::Server) calls in Coder's order.
///
/// The futures run on the task that also reads the session, so they must not block it.
pub trait Provisioner {
    /// Initialises the template. The runner's modules have been verified by now.
    fn init(&mut self, request: InitRequest, job: Job) -> impl Future<Output = InitResult> + Send;

    /// Runs a later stage: takes the encoded `Request`, and returns the encoded `Response` that
    /// completes it.
    ///
    /// An `Err` ends the session with that reason, as the default does. A stage that merely fails
    /// says so in its completion's `error` field.
    fn request(
        &mut self,
        stage: Stage,
        request: Bytes,
        job: Job,
    ) -> impl Future<Output = Result<Bytes, String>> + Send {
        let _ = (request, job);
        async move { Err(format!("this provisioner has no {stage:?} stage")) }
    }

    /// The file that the runner's modules are received into. By default they stay in memory.
    fn modules_path(&mut self, config: &Config) -> Option<PathBuf> {
        let _ = config;
        None
    }
}

/// A running request's log handle and cancel signal. It is cheap to clone.
#[derive(Clone)]
pub struct Job {
    pub(super) config: Arc<Config>,
    pub(super) logs: mpsc::Sender<Bytes>,
    pub(super) cancel: CancellationToken,
}

impl Job {
    /// What the runner said at the start of the session.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Sends a log, and waits while the runner is behind.
    ///
    /// Invalid UTF-8 is replaced, and a text that is too long for one message goes out as several.
    /// Logs below the runner's level are dropped, as are those after the request has completed.
    ///
    /// # Cancel safety
    ///
    /// If dropped, each message is either sent whole or not at all.
    pub async fn log(&self, level: LogLevel, output: impl AsRef<[u8]>) {
        if level < self.config.log_level() {
            return;
        }
        let text = String::from_utf8_lossy(output.as_ref());
        let mut rest = &*text;
        loop {
            let part = prefix(rest, MAX_LOG_LEN);
            rest = &rest[part.len()..];
            let log = Answer::Log(wire::Log { level: level.into(), output: part.to_owned() });
            if self.logs.send(log.into_bytes()).await.is_err() || rest.is_empty() {
                return;
            }
        }
    }

    /// Completes when the work should stop: the runner has canceled, the session has failed, or
    /// the request is over. Still return a result; the runner waits for it.
    ///
    /// # Cancel safety
    ///
    /// It is cancel safe.
    pub async fn canceled(&self) {
        self.cancel.cancelled().await;
    }

    /// Whether [`canceled`](Self::canceled) would complete now.
    pub fn is_canceled(&self) -> bool {
        self.cancel.is_cancelled()
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job").field("canceled", &self.is_canceled()).finish_non_exhaustive()
    }
}
