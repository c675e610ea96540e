//! One end of an RPC: it sends messages and uploads under the stall timer, and always reads.

use std::{future::pending, time::Duration};

use bytes::Bytes;
use futures_util::{Sink, Stream, TryStreamExt, future::Either, stream::BoxStream};
use tokio::time::timeout;

use super::{Error, InitStep};
use crate::{
    error::BoxError,
    protocol::Frame,
    runtime::{Duplex, FAREWELL_TIMEOUT, Traffic, Watchdog, activity::Direction},
    upload::Upload,
};

pub(super) enum Event {
    Message(Bytes),
    /// Everything has gone out, an upload's last piece included.
    Idle,
    /// The peer will send no more. It comes once.
    Ended,
    /// The upload has stopped. The frame says why, in words for the peer.
    SourceFailed(crate::Error, Frame),
}

pub(super) struct Endpoint<Si, St> {
    duplex: Duplex<Si, St, Bytes>,
    outgoing: Option<Outgoing>,
    watchdog: Watchdog,
    ended: bool,
    /// What is on its way out, or else that this end only receives.
    pub(super) step: InitStep,
}

/// An upload with frames still to be queued.
struct Outgoing {
    upload: Upload,
    frames: BoxStream<'static, Result<Frame, crate::Error>>,
    left: u32,
    wrap: fn(Frame) -> Bytes,
}

impl<Si, St, E> Endpoint<Si, St>
where
    Si: Sink<Bytes, Error: Into<BoxError>>,
    St: Stream<Item = Result<Bytes, E>>,
    E: Into<BoxError>,
{
    pub(super) fn new(sink: Si, stream: St, stall_timeout: Duration) -> Self {
        Self {
            duplex: Duplex::new(sink, stream),
            outgoing: None,
            watchdog: Watchdog::new(stall_timeout),
            ended: false,
            step: InitStep::Receiving,
        }
    }

    pub(super) fn set_stall_timeout(&mut self, timeout: Duration) {
        self.watchdog = Watchdog::new(timeout);
    }

    pub(super) fn queue(&mut self, message: Bytes) {
        self.step = InitStep::SendingRequest;
        self.duplex.queue(message);
        self.watchdog.reset();
    }

    pub(super) fn queue_close(&mut self) {
        self.duplex.queue_close();
        self.watchdog.reset();
    }

    /// `next` sends the frames one by one, after what is queued.
    pub(super) fn start_upload(&mut self, upload: Upload, wrap: fn(Frame) -> Bytes) {
        let (frames, left) = (upload.try_frames(), upload.header().pieces() + 1);
        self.outgoing = Some(Outgoing { upload, frames, left, wrap });
        self.watchdog.reset();
    }

    pub(super) fn stop_upload(&mut self) {
        self.outgoing = None;
    }

    /// Whether a message queued now would come before the last piece.
    pub(super) fn is_uploading(&self) -> bool {
        self.outgoing.is_some()
    }

    pub(super) fn is_idle(&self) -> bool {
        self.duplex.is_drained() && !self.is_uploading()
    }

    /// Cancel safe. After an error, the endpoint is only good for dropping.
    pub(super) async fn next(&mut self) -> Result<Event, Error> {
        loop {
            if self.is_idle() {
                self.watchdog.stop();
                self.step = InitStep::Receiving;
            }
            let outgoing = self.outgoing.as_mut().filter(|_| self.duplex.is_drained());
            let frame = async {
                match outgoing {
                    Some(outgoing) => outgoing.frames.try_next().await?.ok_or(crate::Error::SourceChanged),
                    None => pending().await,
                }
            };
            let next = async {
                tokio::select! {
                    biased;
                    frame = frame => Either::Left(frame),
                    traffic = self.duplex.next() => Either::Right(traffic),
                }
            };
            match self.watchdog.guard_message(Direction::Out, next, pending::<()>()).await? {
                Either::Left(frame) => {
                    if let Some(failure) = self.forward(frame) {
                        return Ok(failure);
                    }
                }
                Either::Right(traffic) => match traffic? {
                    Traffic::Received(message) => {
                        Error::check_size("a message from the peer", message.len() as u64)?;
                        // A peer that talks but never reads must not keep the timer from being polled.
                        if !self.duplex.is_drained() {
                            self.watchdog.check()?;
                        }
                        return Ok(Event::Message(message));
                    }
                    Traffic::Drained if self.is_uploading() => self.watchdog.reset(),
                    Traffic::Drained => return Ok(Event::Idle),
                    Traffic::Ended => {
                        self.ended = true;
                        return Ok(Event::Ended);
                    }
                },
            }
        }
    }

    fn forward(&mut self, frame: Result<Frame, crate::Error>) -> Option<Event> {
        let mut outgoing = self.outgoing.take()?;
        self.step = outgoing
            .upload
            .header()
            .pieces()
            .checked_sub(outgoing.left)
            .map_or(InitStep::SendingHeader, InitStep::SendingPiece);
        match frame {
            Ok(frame) => {
                self.duplex.queue((outgoing.wrap)(frame));
                self.watchdog.reset();
            }
            Err(error) => {
                let failure = outgoing.upload.failure(&error);
                return Some(Event::SourceFailed(error, failure));
            }
        }
        outgoing.left -= 1;
        self.outgoing = Some(outgoing).filter(|outgoing| outgoing.left > 0);
        None
    }

    /// The next message, or none at the end of the stream. Cancel safe.
    pub(super) async fn receive(&mut self) -> Result<Option<Bytes>, Error> {
        while !self.ended {
            match self.next().await? {
                Event::Message(message) => return Ok(Some(message)),
                Event::SourceFailed(error, _) => return Err(error.into()),
                Event::Idle | Event::Ended => {}
            }
        }
        Ok(None)
    }

    /// Sends what is queued, and drops what arrives meanwhile.
    pub(super) async fn flush(&mut self) -> Result<(), Error> {
        while !self.duplex.is_drained() {
            self.next().await?;
        }
        Ok(())
    }

    /// Tells the peer why this side gives up, if it listens soon.
    pub(super) async fn farewell(&mut self, message: Bytes) {
        let step = self.step;
        self.queue(message);
        let _ = timeout(FAREWELL_TIMEOUT, self.flush()).await;
        self.step = step;
    }
}
