//! Writes to a session only while also reading from it, so that a bounded transport cannot deadlock.

use std::{
    collections::VecDeque,
    future::poll_fn,
    pin::Pin,
    task::{Context, Poll, ready},
};

use futures_util::{Sink, TryStream};
use tokio::time::{Sleep, sleep};

use super::{FAREWELL_TIMEOUT, Halt};

pub(crate) enum Traffic<T> {
    Received(T),
    /// Everything that was queued has been flushed.
    Drained,
    /// The peer will send no more. It comes once, and writing may go on.
    Ended,
}

pub(crate) struct Duplex<Si, St, T> {
    sink: Pin<Box<Si>>,
    stream: Pin<Box<St>>,
    outbox: VecDeque<T>,
    writing: Writing,
    ended: bool,
    paused: bool,
    /// Reading and writing take turns to be reported, so that neither starves the other.
    reads_first: bool,
}

enum Writing {
    Idle,
    Busy,
    Closing,
    /// Idle, and not yet reported.
    Drained,
    /// A peer that gives up says why and then closes. Its reason is worth more than our broken
    /// pipe, so the error waits a moment while reading goes on.
    Broken(Halt, Pin<Box<Sleep>>),
    Dead,
}

impl<Si, St, T> Duplex<Si, St, T>
where
    Si: Sink<T, Error: Into<Box<dyn std::error::Error + Send + Sync>>>,
    St: TryStream<Ok = T, Error: Into<Box<dyn std::error::Error + Send + Sync>>>,
{
    pub(crate) fn new(sink: Si, stream: St) -> Self {
        Self {
            sink: Box::pin(sink),
            stream: Box::pin(stream),
            outbox: VecDeque::new(),
            writing: Writing::Idle,
            ended: false,
            paused: false,
            reads_first: false,
        }
    }

    pub(crate) fn queue(&mut self, item: T) {
        if let Writing::Idle | Writing::Busy | Writing::Drained = self.writing {
            self.outbox.push_back(item);
            self.writing = Writing::Busy;
        }
    }

    /// Closes the sink after what is queued. `Drained` tells when.
    pub(crate) fn queue_close(&mut self) {
        if let Writing::Idle | Writing::Busy | Writing::Drained = self.writing {
            self.writing = Writing::Closing;
        }
    }

    /// Only for a caller whose own work ends the pause, whatever the peer does.
    pub(crate) fn pause_reading(&mut self, paused: bool) {
        self.paused = paused;
    }

    pub(crate) fn is_drained(&self) -> bool {
        matches!(self.writing, Writing::Idle | Writing::Drained)
    }

    /// Cancel safe.
    pub(crate) async fn next(&mut self) -> Result<Traffic<T>, Halt> {
        tokio::task::coop::consume_budget().await;
        poll_fn(|cx| self.poll_next(cx)).await
    }

    /// Writes without reading, for a last message after which the peer's next ones belong to
    /// someone else. The caller bounds the time. Cancel safe.
    pub(crate) async fn flush(&mut self) -> Result<(), Halt> {
        poll_fn(|cx| {
            self.write(cx);
            match self.writing {
                Writing::Idle | Writing::Drained => Poll::Ready(Ok(())),
                Writing::Busy | Writing::Closing => Poll::Pending,
                Writing::Broken(..) | Writing::Dead => Poll::Ready(Err(self.take_write_error())),
            }
        })
        .await
    }

    fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Result<Traffic<T>, Halt>> {
        self.write(cx);
        if let Writing::Broken(_, grace) = &mut self.writing
            && (self.ended || grace.as_mut().poll(cx).is_ready())
        {
            return Poll::Ready(Err(self.take_write_error()));
        }
        let drained = matches!(self.writing, Writing::Drained);
        if !self.ended
            && !self.paused
            && (self.reads_first || !drained)
            && let Poll::Ready(item) = self.stream.as_mut().try_poll_next(cx)
        {
            self.reads_first = false;
            self.ended = !matches!(item, Some(Ok(_)));
            return Poll::Ready(match item {
                Some(item) => item.map(Traffic::Received).map_err(|error| Halt::Transport(error.into())),
                None if matches!(self.writing, Writing::Broken(..)) => Err(self.take_write_error()),
                None => Ok(Traffic::Ended),
            });
        }
        if drained {
            self.reads_first = true;
            self.writing = Writing::Idle;
            return Poll::Ready(Ok(Traffic::Drained));
        }
        if matches!(self.writing, Writing::Dead) {
            return Poll::Ready(Err(Halt::Disconnected));
        }
        Poll::Pending
    }

    fn write(&mut self, cx: &mut Context<'_>) {
        if !matches!(self.writing, Writing::Busy | Writing::Closing) {
            return;
        }
        match self.poll_write(cx) {
            Poll::Ready(Ok(())) => self.writing = Writing::Drained,
            Poll::Ready(Err(error)) => {
                self.writing = Writing::Broken(Halt::Transport(error.into()), Box::pin(sleep(FAREWELL_TIMEOUT)))
            }
            Poll::Pending => {}
        }
    }

    fn poll_write(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Si::Error>> {
        while !self.outbox.is_empty() {
            ready!(self.sink.as_mut().poll_ready(cx))?;
            if let Some(item) = self.outbox.pop_front() {
                self.sink.as_mut().start_send(item)?;
            }
        }
        match self.writing {
            Writing::Closing => self.sink.as_mut().poll_close(cx),
            _ => self.sink.as_mut().poll_flush(cx),
        }
    }

    fn take_write_error(&mut self) -> Halt {
        match std::mem::replace(&mut self.writing, Writing::Dead) {
            Writing::Broken(error, _) => error,
            _ => Halt::Disconnected,
        }
    }
}
