use std::{future::pending, pin::pin, time::Duration};

use tokio::{
    task::coop::unconstrained,
    time::{Instant, sleep_until},
};

use super::{
    Halt,
    activity::{Direction, or_moved},
};

pub(crate) const STALL_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a side that has failed goes on trying to tell, or to hear, the reason.
pub(crate) const FAREWELL_TIMEOUT: Duration = Duration::from_secs(1);

/// A timer that progress winds up again. It does not run until it is first reset.
#[derive(Debug)]
pub(crate) struct Watchdog {
    timeout: Duration,
    deadline: Option<Instant>,
}

impl Watchdog {
    pub(crate) fn new(timeout: Duration) -> Self {
        Self { timeout, deadline: None }
    }

    pub(crate) fn started(timeout: Duration) -> Self {
        let mut watchdog = Self::new(timeout);
        watchdog.reset();
        watchdog
    }

    pub(crate) fn reset(&mut self) {
        // A timeout that is longer than any process lives means none.
        self.deadline =
            Some(self.timeout).filter(|timeout| timeout.as_secs() < 1 << 32).map(|timeout| Instant::now() + timeout);
    }

    pub(crate) fn timeout(&self) -> Duration {
        self.timeout
    }

    pub(crate) fn stop(&mut self) {
        self.deadline = None;
    }

    /// Catches a peer that is never silent, yet makes no progress.
    pub(crate) fn check(&self) -> Result<(), Halt> {
        match self.deadline {
            Some(deadline) if Instant::now() > deadline => Err(Halt::Stalled(self.timeout)),
            _ => Ok(()),
        }
    }

    /// Waits for `work`, a stall or `canceled`, whichever comes first.
    pub(crate) async fn guard<T>(&self, work: impl Future<Output = T>, canceled: impl Future) -> Result<T, Halt> {
        tokio::select! {
                    biased;
                    _ = canceled => Err(Halt::Canceled),
                    done = work => Ok(done),
                    // Unconstrained, so that work that is never idle cannot starve the timer.
        halt = unconstrained(self.expired()) => Err(halt),
                }
    }

    /// Like `guard`, for a message: any part of it that moves in `direction` winds the timer up.
    pub(crate) async fn guard_message<T>(
        &mut self,
        direction: Direction,
        work: impl Future<Output = T>,
        canceled: impl Future,
    ) -> Result<T, Halt> {
        let (mut work, mut canceled) = (pin!(work), pin!(canceled));
        loop {
            match self.guard(or_moved(direction, work.as_mut()), canceled.as_mut()).await? {
                Some(done) => return Ok(done),
                None => self.extend(),
            }
        }
    }

    /// Like `reset`, but leaves a timer that runs alone.
    pub(crate) fn start(&mut self) {
        if self.deadline.is_none() {
            self.reset();
        }
    }

    /// Like `reset`, but does not start the timer.
    pub(crate) fn extend(&mut self) {
        if self.deadline.is_some() {
            self.reset();
        }
    }

    pub(crate) async fn expired(&self) -> Halt {
        match self.deadline {
            Some(deadline) => sleep_until(deadline).await,
            None => pending().await,
        }
        Halt::Stalled(self.timeout)
    }
}

/// Waits for `work`, unless `canceled` comes first.
pub(crate) async fn unless<T>(canceled: impl Future, work: impl Future<Output = T>) -> Result<T, Halt> {
    Watchdog::new(Duration::MAX).guard(work, canceled).await
}
