//! The loop that connects, makes an attempt and decides whether to make another.

use std::{
    future::{Ready, ready},
    pin::{Pin, pin},
    time::Duration,
};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use futures::{FutureExt, TryFutureExt, future::FusedFuture};

use super::{Conversation, FrameSink, FrameStream, Tally, Timeouts};
use crate::{
    error::{BoxError, Error},
    protocol::{ProtocolError, Reason},
    runtime::{Watchdog, unless},
    upload::Progress,
};

pub(super) const DEFAULT_RETRIES: u32 = 8;

/// One side's part in a transfer, which may be played on several sessions in turn.
pub(super) trait Attempt {
    type Output;

    async fn make(
        &mut self,
        conversation: &mut Conversation<'_, impl FrameSink, impl FrameStream, impl FusedFuture>,
        tally: &mut Tally<impl FnMut(Progress)>,
    ) -> Result<Self::Output, Error>;
}

/// Makes `attempt` on new sessions until it succeeds, fails for good, or the retries are used up.
pub(super) async fn persist<A: Attempt, F, Si: FrameSink, St: FrameStream, E: Into<BoxError>>(
    mut attempt: A,
    mut connect: impl FnMut() -> F,
    (retries, timeouts): (u32, Timeouts),
    on_progress: impl FnMut(Progress),
    canceled: impl Future,
) -> Result<A::Output, Error>
where
    F: Future<Output = Result<(Si, St), E>>,
{
    let (mut retry, mut tally, mut canceled) = (Retry::new(retries), Tally::new(on_progress), pin!(canceled.fuse()));
    loop {
        let attempted = async {
            let connecting = connect().map_err(Error::transport);
            let (sink, stream) = Watchdog::started(timeouts.stall).guard(connecting, canceled.as_mut()).await??;
            let mut conversation = Conversation::new(sink, stream, timeouts, canceled.as_mut());
            let result = attempt.make(&mut conversation, &mut tally).await;
            conversation.conclude(result).await
        };
        match attempted.await {
            Ok(output) => return Ok(output),
            Err(error) => retry.pause(error, tally.furthest(), canceled.as_mut()).await?,
        }
    }
}

/// A way to connect that has only the one session.
pub(super) fn once<Si, St>(sink: Si, stream: St) -> impl FnMut() -> Ready<Result<(Si, St), Error>> {
    let mut session = Some((sink, stream));
    move || ready(session.take().ok_or(Error::Disconnected))
}

struct Retry {
    policy: ExponentialBuilder,
    pauses: ExponentialBackoff,
    furthest: u64,
    has_mismatched: bool,
}

impl Retry {
    fn new(retries: u32) -> Self {
        let policy = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(100))
            .with_max_delay(Duration::from_secs(5))
            .with_max_times(retries as usize)
            .with_jitter();
        Self { policy, pauses: policy.build(), furthest: 0, has_mismatched: false }
    }

    /// Waits for the next attempt, or returns `error` if there is to be none.
    ///
    /// Only getting further than ever before resets the count, so retrying always ends.
    async fn pause(&mut self, error: Error, furthest: u64, canceled: Pin<&mut impl FusedFuture>) -> Result<(), Error> {
        if furthest > self.furthest {
            self.furthest = furthest;
            self.pauses = self.policy.build();
        }
        // Damage to a piece without a checkpoint looks like a wrong source, until it happens again.
        let may_pass =
            error.is_retryable() || (is_mismatch(&error) && !std::mem::replace(&mut self.has_mismatched, true));
        let Some(pause) = self.pauses.next().filter(|_| may_pass && !canceled.is_terminated()) else {
            return Err(error);
        };
        tracing::info!(error = &error as &dyn std::error::Error, ?pause, "retrying");
        Ok(unless(canceled, tokio::time::sleep(pause)).await?)
    }
}

fn is_mismatch(error: &Error) -> bool {
    match error {
        Error::Refused(refusal) => refusal.reason() == Reason::DigestMismatch,
        other => matches!(other, Error::Protocol(ProtocolError::DigestMismatch { .. })),
    }
}
