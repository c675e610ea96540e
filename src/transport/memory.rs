use std::{
    pin::Pin,
    task::{Context, Poll},
};

use futures_channel::mpsc;
use futures_util::{Sink, SinkExt, Stream, StreamExt};

use crate::{
    error::Error,
    protocol::{Frame, Limits},
};

const DEPTH: usize = 2;

/// Two connected ends in memory, each a sink and a stream. No payload byte is copied.
///
/// Each direction holds three frames. Dropping a sink ends the other end's stream.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), hashfirst::Error> {
/// let ((sink, _), (_, stream)) = hashfirst::transport::pair(&Default::default());
/// let upload = hashfirst::Upload::from_bytes("modules").await?;
/// let (_, payload) = tokio::try_join!(hashfirst::send(sink, &upload), hashfirst::receive(stream))?;
/// assert_eq!(payload.digest(), upload.digest());
/// # Ok(()) }
/// ```
pub fn pair(limits: &Limits) -> ((MemorySink, MemoryStream), (MemorySink, MemoryStream)) {
    let direction = || {
        let (sender, receiver) = mpsc::channel(DEPTH);
        (MemorySink { sender, limits: limits.clone() }, MemoryStream(receiver))
    };
    let ((near_sink, far_stream), (far_sink, near_stream)) = (direction(), direction());
    ((near_sink, near_stream), (far_sink, far_stream))
}

/// The sending half of one end of a [`pair`].
#[derive(Debug)]
pub struct MemorySink {
    sender: mpsc::Sender<Frame>,
    limits: Limits,
}

impl Sink<Frame> for MemorySink {
    type Error = Error;

    fn poll_ready(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.sender.poll_ready(cx).map_err(Error::transport)
    }

    fn start_send(mut self: Pin<&mut Self>, frame: Frame) -> Result<(), Error> {
        let frame = frame.within(&self.limits)?;
        self.sender.start_send(frame).map_err(Error::transport)
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.sender.poll_close_unpin(cx).map_err(Error::transport)
    }
}

/// The receiving half of one end of a [`pair`].
#[derive(Debug)]
pub struct MemoryStream(mpsc::Receiver<Frame>);

impl Stream for MemoryStream {
    type Item = Result<Frame, Error>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_next_unpin(cx).map(|frame| frame.map(Ok))
    }
}
