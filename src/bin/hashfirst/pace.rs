//! `--limit-rate`.

use std::time::Duration;

use futures_util::{SinkExt, TryStreamExt};
use hashfirst::{Error, Frame};
use tokio::time::{Instant, sleep_until};

use crate::address::Connection;

/// What may be made up for after a pause; it covers the timer's own lateness.
const BURST: Duration = Duration::from_millis(20);

/// Holds both directions to `rate` bytes a second.
pub fn limit((sink, stream): Connection, rate: u64) -> Connection {
    let pacer = || {
        let mut due = Instant::now();
        move |frame: Frame| {
            due = (due + BURST).max(Instant::now()) - BURST
                + Duration::from_secs_f64(frame.encoded_len() as f64 / rate as f64);
            let wait = sleep_until(due);
            async move {
                wait.await;
                Ok::<Frame, Error>(frame)
            }
        }
    };
    (Box::pin(sink.with(pacer())), Box::pin(stream.and_then(pacer())))
}

/// A message size at which the rate is smooth, and no piece takes long enough to look like a stall.
pub fn message_size(rate: u64) -> usize {
    (rate / 8).clamp(1 << 10, 1 << 20) as usize
}
