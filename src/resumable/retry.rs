//! When to try again.

use std::{pin::Pin, time::Duration};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use futures::future::FusedFuture;

use crate::{
    error::{BoxError, Error},
    protocol::{ProtocolError, Reason},
    runtime::Watchdog,
};

pub(super) const DEFAULT_RETRIES: u32 = 8;

pub(super) struct Retry {
    policy: ExponentialBuilder,
    pauses: ExponentialBackoff,
    furthest: u64,
    has_mismatched: bool,
}

impl Retry {
    pub(super) fn new(retries: u32) -> Self {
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
    pub(super) async fn pause(
        &mut self,
        error: Error,
        furthest: u64,
        canceled: Pin<&mut impl FusedFuture>,
    ) -> Result<(), Error> {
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
        tokio::select! {
            () = tokio::time::sleep(pause) => Ok(()),
            _ = canceled => Err(Error::Canceled),
        }
    }
}

fn is_mismatch(error: &Error) -> bool {
    match error {
        Error::Refused(refusal) => refusal.reason() == Reason::DigestMismatch,
        other => matches!(other, Error::Protocol(ProtocolError::DigestMismatch { .. })),
    }
}

pub(super) async fn connect<T, E: Into<BoxError>>(
    connecting: impl Future<Output = Result<T, E>>,
    timeout: Duration,
    canceled: Pin<&mut impl FusedFuture>,
) -> Result<T, Error> {
    Watchdog::started(timeout).guard(connecting, canceled).await?.map_err(Error::transport)
}
