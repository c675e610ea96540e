use std::{pin::pin, sync::Arc, time::Duration};

use futures::{FutureExt, Sink, Stream, future::FusedFuture};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::Store;
use crate::{
    error::{BoxError, Error},
    protocol::{Control, DataUpload, Digest, Frame, Limit, Limits, MIB, Offer, Pull, Reason, Refusal, Split, TwoWay},
    resumable,
    resumable::{Budget, Conversation, DEFAULT_WINDOW, FrameSink, FrameStream, Outcome, Policy, Tally, Timeouts},
};

const DEFAULT_MEMORY_BUDGET: u64 = 128 * MIB as u64;

/// What a client asks of a [`Server`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Request {
    /// To store this payload. Whoever may push learns whether the digest is there.
    Push(DataUpload),
    /// To be sent this payload.
    Pull(Digest),
}

/// Answers push and pull on any session.
///
/// Set it up once, then clone it for each connection: clones share the caps on connections and
/// memory. It has no authentication or encryption; those belong to the session.
#[derive(Debug, Clone)]
#[must_use]
pub struct Server {
    policy: Policy,
    timeouts: Timeouts,
    connections: Arc<Semaphore>,
    budget: Arc<Budget>,
    shutdown: CancellationToken,
}

impl Default for Server {
    fn default() -> Self {
        Self {
            policy: Policy::default(),
            timeouts: Timeouts::default(),
            connections: Arc::new(Semaphore::new(256)),
            budget: Arc::new(Budget::new(DEFAULT_MEMORY_BUDGET, DEFAULT_WINDOW)),
            shutdown: CancellationToken::new(),
        }
    }
}

impl Server {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// What a push may be, and how large the messages of a pull are at most.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.policy.terms.limits = limits;
        self
    }

    /// How many sessions are served at once; 256 by default. Further ones get a retryable refusal.
    ///
    /// Each costs two descriptors. One that ignores its window costs one message more, once.
    pub fn max_connections(mut self, count: usize) -> Self {
        self.connections = Arc::new(Semaphore::new(count.min(Semaphore::MAX_PERMITS)));
        self
    }

    /// The payload bytes that all transfers together may hold in memory; 128 MiB by default.
    ///
    /// A push gets a fair share as its window, from one piece up to 8 MiB, and a pull takes up
    /// to 8 MiB until it ends. When nothing is left, transfers queue, and their clients are told so;
    /// even a retry may then wait for its old link to time out. The uploads of an S3 store take up
    /// to 32 MiB more.
    pub fn memory_budget(mut self, bytes: u64) -> Self {
        self.budget = Arc::new(Budget::new(bytes, DEFAULT_WINDOW));
        self
    }

    /// Whether pushes and pulls are compressed when a client asks for it; yes by default. If not,
    /// their pieces go plain.
    pub fn allow_compression(mut self, allow: bool) -> Self {
        self.policy.allows_compression = allow;
        self
    }

    /// How long a client may be silent, in a transfer or before one; 60 seconds by default.
    pub fn stall_timeout(mut self, timeout: Duration) -> Self {
        self.timeouts.stall = timeout;
        self
    }

    /// As [`Sender::busy_timeout`](crate::resumable::Sender::busy_timeout).
    pub fn busy_timeout(mut self, timeout: Duration) -> Self {
        self.timeouts.busy = timeout;
        self
    }

    /// Makes every `serve` of this server and its clones return. Commits are finished first; other
    /// transfers keep their partials, and their clients get a retryable refusal.
    pub fn shut_down(&self) {
        self.shutdown.cancel();
    }

    /// Answers one request after another from `store`, until the client ends the session.
    ///
    /// `allow` sees each request before the store does, so a client that it refuses learns nothing
    /// about the digest. To keep tenants apart, pass each one's own store.
    ///
    /// # Errors
    ///
    /// The first request that fails or is refused ends the session, and the client is told why.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future ends the session like a lost link.
    pub async fn serve<E: Into<BoxError>, F: Future<Output = bool>>(
        &self,
        sink: impl Sink<Frame, Error: Into<BoxError>>,
        stream: impl Stream<Item = Result<Frame, E>>,
        store: &Store,
        mut allow: impl FnMut(Request) -> F,
    ) -> Result<(), Error> {
        let canceled = pin!(self.shutdown.clone().cancelled_owned().fuse());
        let mut conversation = Conversation::new(sink, stream, self.timeouts, canceled);
        let Ok(_seat) = self.connections.try_acquire() else {
            let error = unavailable("too many connections");
            conversation.fail(&error).await;
            return Err(error);
        };
        let result = loop {
            conversation.progress();
            let frame = match conversation.next_frame().await {
                Err(Error::Disconnected | Error::Canceled) => break Ok(()),
                Err(error) => break Err(error),
                Ok(frame) => frame,
            };
            match self
                .answer(&mut conversation, frame, store, &mut allow)
                .instrument(tracing::info_span!("serve"))
                .await
            {
                Ok(outcome) => tracing::debug!(?outcome, "request served"),
                Err(Error::Canceled) => break Err(unavailable("shutting down")),
                Err(error) => break Err(error),
            }
            if self.shutdown.is_cancelled() {
                break Ok(());
            }
        };
        if let Err(error) = &result {
            conversation.fail(error).await;
        }
        result
    }

    async fn answer<F: Future<Output = bool>>(
        &self,
        conversation: &mut Conversation<'_, impl FrameSink, impl FrameStream, impl FusedFuture>,
        frame: Frame,
        store: &Store,
        allow: &mut impl FnMut(Request) -> F,
    ) -> Result<Outcome, Error> {
        match frame {
            Frame::TwoWay(TwoWay(Control::Offer(offer))) => {
                conversation.busy_with(authorize(allow(Request::Push(offer.header)))).await?;
                self.push(conversation, offer, store).await
            }
            Frame::TwoWay(TwoWay(Control::Pull(pull))) => {
                conversation.busy_with(authorize(allow(Request::Pull(pull.digest)))).await?;
                self.pull(conversation, pull, store).await
            }
            other => Err(other.unexpected("a two-way offer or a pull").into()),
        }
    }

    async fn push(
        &self,
        conversation: &mut Conversation<'_, impl FrameSink, impl FrameStream, impl FusedFuture>,
        offer: Offer,
        store: &Store,
    ) -> Result<Outcome, Error> {
        let landing = async { store.landing(offer).await.map_err(super::Error::into_transfer_error) };
        let terms = (&self.policy, Limit::FileSize, &*self.budget);
        let ((), outcome) = resumable::accept(conversation, offer, terms, landing, &mut Tally::new(drop)).await?;
        Ok(outcome)
    }

    async fn pull(
        &self,
        conversation: &mut Conversation<'_, impl FrameSink, impl FrameStream, impl FusedFuture>,
        pull: Pull,
        store: &Store,
    ) -> Result<Outcome, Error> {
        let found = async {
            // Ends in time for the answer to be "not visible yet", and not a stall.
            let wait = pull.wait.min(self.timeouts.busy - self.timeouts.busy / 10);
            let found =
                if wait.is_zero() { store.get(pull.digest).await } else { store.wait_for(pull.digest, wait).await };
            found.map_err(super::Error::into_transfer_error)
        };
        let upload = conversation.busy_with(found).await?;
        let cap = pull.max_message_size.min(self.policy.terms.limits.get(Limit::MessageSize));
        let upload = upload.with_split(Split::default_within(cap as usize))?;
        let memory = store.0.backend.read_memory(upload.layout.piece_size).min(2 * upload.size());
        let _lease = conversation.busy_with(self.budget.lease(memory)).await?;
        resumable::offer(
            conversation,
            &upload,
            crate::resumable::new_transfer_id()?,
            pull.zstd && self.policy.allows_compression,
            &mut Tally::new(drop),
        )
        .await
    }
}

async fn authorize(allowed: impl Future<Output = bool>) -> Result<(), Error> {
    if allowed.await { Ok(()) } else { Err(Error::denied("")) }
}

fn unavailable(detail: &str) -> Error {
    Error::Declined(Refusal::new(Reason::Unavailable, detail))
}
