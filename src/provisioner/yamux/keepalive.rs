//! Sits between the `yamux` crate and the connection, for the two things that Go does and the crate does not.
//!
//! The crate never gives up on a ping, and ends every stream at any go-away. So pings of our own are put
//! between its frames, and their answers and a normal go-away are kept from it.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, ready},
};

use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    time::{Sleep, sleep},
};
use tokio_util::sync::CancellationToken;

use super::Options;

const HEADER_LEN: usize = 12;
const DATA: u8 = 0;
const GO_AWAY: u8 = 3;
/// The crate counts its own pings from 0, one in ten seconds.
const PING: [u8; HEADER_LEN] = [0, 2, 0, 1, 0, 0, 0, 0, 0xff, 0xff, 0xff, 0xff];
const PONG: [u8; HEADER_LEN] = [0, 2, 0, 2, 0, 0, 0, 0, 0xff, 0xff, 0xff, 0xff];

pub(super) struct Keepalive<T> {
    io: Pin<Box<T>>,
    options: Options,
    going_away: CancellationToken,
    inbound: Position,
    /// How much of the last inbound header the crate has yet to read.
    undelivered: usize,
    outbound: Position,
    /// Runs to the next ping, or to the end of the wait for an answer.
    timer: Pin<Box<Sleep>>,
    awaits_answer: bool,
    /// What is left to write of a ping, until it has been flushed.
    ping: Option<&'static [u8]>,
}

/// Where a sequence of frames stands.
#[derive(Default)]
struct Position {
    header: [u8; HEADER_LEN],
    filled: usize,
    body_left: usize,
}

impl Position {
    fn length(&self) -> u32 {
        let [.., a, b, c, d] = self.header;
        u32::from_be_bytes([a, b, c, d])
    }

    fn advance(&mut self, mut bytes: &[u8]) {
        while let [first, rest @ ..] = bytes {
            if self.body_left > 0 {
                let skipped = self.body_left.min(bytes.len());
                (self.body_left, bytes) = (self.body_left - skipped, &bytes[skipped..]);
                continue;
            }
            (self.header[self.filled], bytes) = (*first, rest);
            self.filled = (self.filled + 1) % HEADER_LEN;
            if self.filled == 0 && self.header[1] == DATA {
                self.body_left = self.length() as usize;
            }
        }
    }

    fn is_between_frames(&self) -> bool {
        self.filled == 0 && self.body_left == 0
    }
}

impl<T: AsyncRead + AsyncWrite> Keepalive<T> {
    pub(super) fn new(io: T, options: Options, going_away: CancellationToken) -> Self {
        let (timer, (inbound, outbound)) = (Box::pin(sleep(options.ping_interval)), Default::default());
        Self {
            io: Box::pin(io),
            options,
            going_away,
            inbound,
            undelivered: 0,
            outbound,
            timer,
            awaits_answer: false,
            ping: None,
        }
    }

    /// Reads at most `most` bytes. Any of them answers a ping, whose own answer may be queued behind much data.
    fn poll_bytes(&mut self, cx: &mut Context<'_>, space: &mut [u8], most: usize) -> Poll<io::Result<usize>> {
        let most = most.min(space.len());
        let mut buffer = ReadBuf::new(&mut space[..most]);
        if self.io.as_mut().poll_read(cx, &mut buffer)?.is_pending() {
            self.check_timer(cx)?;
            let _ = self.poll_ping(cx)?;
            return Poll::Pending;
        }
        if std::mem::take(&mut self.awaits_answer) {
            self.timer.set(sleep(self.options.ping_interval));
        }
        self.inbound.advance(buffer.filled());
        Poll::Ready(Ok(buffer.filled().len()))
    }

    fn check_timer(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        while self.timer.as_mut().poll(cx).is_ready() {
            if std::mem::replace(&mut self.awaits_answer, true) {
                let message = format!("the yamux peer has not answered a ping within {:?}", self.options.ping_timeout);
                return Err(io::Error::new(io::ErrorKind::TimedOut, message));
            }
            self.ping.get_or_insert(&PING);
            self.timer.set(sleep(self.options.ping_timeout));
        }
        Ok(())
    }

    /// Is ready once the crate may write.
    fn poll_ping(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while let Some(rest) = self.ping.filter(|_| self.outbound.is_between_frames()) {
            self.ping = match rest {
                [] => ready!(self.io.as_mut().poll_flush(cx)).map(|()| None)?,
                _ => match ready!(self.io.as_mut().poll_write(cx, rest))? {
                    0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                    written => Some(&rest[written..]),
                },
            };
        }
        Poll::Ready(Ok(()))
    }

    /// While it cannot write, the crate may not read either, and so the timer must run here too.
    fn writing<R>(
        &mut self,
        cx: &mut Context<'_>,
        write: impl FnOnce(Pin<&mut T>, &mut Context<'_>) -> Poll<io::Result<R>>,
    ) -> Poll<io::Result<R>> {
        let poll = if self.poll_ping(cx)?.is_ready() { write(self.io.as_mut(), cx) } else { Poll::Pending };
        if poll.is_pending() {
            self.check_timer(cx)?;
        }
        poll
    }
}

impl<T: AsyncRead + AsyncWrite> AsyncRead for Keepalive<T> {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        while this.undelivered == 0 {
            if this.inbound.body_left > 0 {
                return this
                    .poll_bytes(cx, buffer.initialize_unfilled(), this.inbound.body_left)
                    .map_ok(|len| buffer.advance(len));
            }
            if ready!(this.poll_bytes(cx, &mut [0; HEADER_LEN], HEADER_LEN - this.inbound.filled))? == 0 {
                return Poll::Ready(Ok(()));
            }
            match (this.inbound.header, this.inbound.length()) {
                _ if this.inbound.filled > 0 => {}
                (PONG, _) => {}
                ([0, GO_AWAY, ..], 0) => this.going_away.cancel(),
                ([0, GO_AWAY, ..], code) => {
                    return Poll::Ready(Err(io::Error::other(format!(
                        "the yamux peer has gone away with error code {code}"
                    ))));
                }
                _ => this.undelivered = HEADER_LEN,
            }
        }
        let len = this.undelivered.min(buffer.remaining());
        buffer.put_slice(&this.inbound.header[HEADER_LEN - this.undelivered..][..len]);
        this.undelivered -= len;
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncRead + AsyncWrite> AsyncWrite for Keepalive<T> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<usize>> {
        let written = ready!(self.writing(cx, |io, cx| io.poll_write(cx, data)))?;
        self.outbound.advance(&data[..written]);
        Poll::Ready(Ok(written))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.writing(cx, AsyncWrite::poll_flush)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.io.as_mut().poll_shutdown(cx)
    }
}
