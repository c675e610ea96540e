use std::{
    fmt,
    future::{Pending, pending},
    pin::pin,
    time::Duration,
};

use futures_util::{Sink, SinkExt, TryStreamExt};
use tracing::Instrument;

use crate::{
    error::{BoxError, Error},
    protocol::{DataUpload, Frame},
    runtime::{FAREWELL_TIMEOUT, STALL_TIMEOUT, Watchdog, activity::Direction},
    upload::{Progress, Upload},
};

/// Sends one payload, with the default [`Sender`].
///
/// # Errors
///
/// As [`Sender::send`].
///
/// # Cancel safety
///
/// Dropping the future abandons the transfer without telling the receiver.
pub async fn send<E: Into<BoxError>>(sink: impl Sink<Frame, Error = E>, upload: &Upload) -> Result<Sent, Error> {
    Sender::new().send(sink, upload).await
}

/// Every frame was handed to the transport and flushed.
///
/// It does not say that the receiver took them. For that, use [two-way transfer](crate::resumable).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Sent {
    pub(crate) header: DataUpload,
}

impl Sent {
    /// The header that was sent.
    pub fn header(&self) -> DataUpload {
        self.header
    }
}

/// The options of a one-way send.
#[derive(Clone)]
#[must_use]
pub struct Sender<P = fn(Progress), C = Pending<()>> {
    stall_timeout: Duration,
    on_progress: P,
    canceled: C,
}

impl Default for Sender {
    fn default() -> Self {
        Self { stall_timeout: STALL_TIMEOUT, on_progress: |_| (), canceled: pending() }
    }
}

impl Sender {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }
}

impl<P: FnMut(Progress), C: Future> Sender<P, C> {
    /// How long the sink may take for one frame; 60 seconds by default, and `Duration::MAX` for ever.
    pub fn stall_timeout(mut self, timeout: Duration) -> Self {
        self.stall_timeout = timeout;
        self
    }

    /// Is called after the header and after each piece.
    pub fn on_progress<F: FnMut(Progress)>(self, on_progress: F) -> Sender<F, C> {
        Sender { stall_timeout: self.stall_timeout, on_progress, canceled: self.canceled }
    }

    /// Fails with [`Error::Canceled`] when `canceled` completes.
    pub fn cancel_on<F: Future>(self, canceled: F) -> Sender<P, F> {
        Sender { stall_timeout: self.stall_timeout, on_progress: self.on_progress, canceled }
    }

    /// Sends the header and the pieces. The sink is flushed, not closed, so pass `&mut sink` to go
    /// on using it.
    ///
    /// # Errors
    ///
    /// If the sink fails or stalls, the source fails or has changed, or the transfer is canceled.
    /// In the last two cases the receiver is told, if the sink takes that within a second.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future abandons the transfer without telling the receiver.
    pub async fn send<E: Into<BoxError>>(
        self,
        sink: impl Sink<Frame, Error = E>,
        upload: &Upload,
    ) -> Result<Sent, Error> {
        let Self { stall_timeout, mut on_progress, canceled } = self;
        let (mut sink, mut canceled) = (pin!(sink), pin!(canceled));
        let mut frames = upload.try_frames();
        // Stays false where another frame would come too late, or could not be sent.
        let mut can_tell = false;
        let sending = async {
            for count in 0..=upload.header().pieces() {
                let mut watchdog = Watchdog::started(stall_timeout);
                can_tell = true;
                let next = async {
                    let frame = frames.try_next().await?.ok_or(Error::SourceChanged)?;
                    sink.feed(frame).await.map_err(Error::transport).inspect_err(|_| can_tell = false)?;
                    can_tell = count < upload.header().pieces();
                    sink.flush().await.map_err(Error::transport).inspect_err(|_| can_tell = false)
                };
                watchdog.guard_message(Direction::Out, next, &mut canceled).await??;
                on_progress(Progress::new(upload.layout.offset(count), upload.size()));
                tokio::task::coop::consume_budget().await;
            }
            Ok(Sent { header: upload.header() })
        };
        let result =
            sending.instrument(tracing::info_span!("send", digest = %upload.digest(), size = upload.size())).await;
        if let Err(error) = &result
            && can_tell
            && !matches!(error, Error::Stalled { .. })
        {
            let _ = tokio::time::timeout(FAREWELL_TIMEOUT, sink.send(upload.failure(error))).await;
        }
        result
    }
}

impl<P, C> fmt::Debug for Sender<P, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sender").field("stall_timeout", &self.stall_timeout).finish_non_exhaustive()
    }
}
