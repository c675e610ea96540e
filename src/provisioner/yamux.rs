//! Many byte streams on one connection, as between a daemon and coderd.
//!
//! Coder runs each RPC on a new stream with a dRPC connection of its own.
//!
//! ```
//! use hashfirst::provisioner::yamux::Connection;
//! use tokio::io::{AsyncReadExt, AsyncWriteExt};
//!
//! # #[tokio::main] async fn main() -> Result<(), hashfirst::BoxError> {
//! let (near, far) = tokio::io::duplex(64 << 10);
//! let (client, mut server) = (Connection::client(near), Connection::server(far));
//! let mut stream = client.open().await?;
//! stream.write_u8(7).await?;
//! assert_eq!(server.accept().await.unwrap().read_u8().await?, 7);
//! client.close().await?;
//! # Ok(()) }
//! ```

use std::{
    fmt,
    future::poll_fn,
    io,
    pin::Pin,
    task::{Context, Poll, Waker, ready},
};

use futures::{FutureExt, channel::oneshot};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    sync::mpsc,
    task::JoinHandle,
    time::timeout,
};
use tokio_util::{
    compat::{Compat, FuturesAsyncReadCompatExt, TokioAsyncReadCompatExt},
    sync::{CancellationToken, WaitForCancellationFutureOwned},
};
use yamux::{ConnectionError, DEFAULT_CREDIT, Mode};

use super::Error;
use crate::runtime::{Halt, STALL_TIMEOUT, activity::Direction};

const MAX_STREAMS: usize = 256;
/// Go fills a whole window with one frame, and the `yamux` crate refuses frames above this.
const MAX_WINDOW: usize = 1 << 20;
/// One dRPC frame, and well within the 256 KiB that coderd takes in a WebSocket message.
const FRAME_SIZE: usize = 64 << 10;

/// One end of a yamux connection.
///
/// A spawned task drives it, and so answers pings while it is idle. The task closes the connection
/// once this handle and all streams are dropped. Each stream buffers 256 KiB, and all of them
/// together up to 768 KiB more.
#[derive(Debug)]
pub struct Connection {
    commands: mpsc::UnboundedSender<Command>,
    inbound: mpsc::UnboundedReceiver<Stream>,
    driver: JoinHandle<Result<(), Error>>,
}

enum Command {
    Open(oneshot::Sender<Result<Stream, Error>>),
    Close,
}

impl Connection {
    /// The end that opens streams. It refuses any that the server opens.
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime.
    pub fn client(io: impl AsyncRead + AsyncWrite + Send + 'static) -> Self {
        Self::spawn(io, Mode::Client)
    }

    /// The end that accepts streams.
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime.
    pub fn server(io: impl AsyncRead + AsyncWrite + Send + 'static) -> Self {
        Self::spawn(io, Mode::Server)
    }

    fn spawn(io: impl AsyncRead + AsyncWrite + Send + 'static, mode: Mode) -> Self {
        // The crate ends the connection at its own limit, and counts dropped streams for a while.
        let slots = 2 * MAX_STREAMS;
        let mut config = yamux::Config::default();
        config.set_max_num_streams(slots).set_split_send_size(FRAME_SIZE);
        // Only what exceeds every slot's first window is left for windows to grow into.
        config.set_max_connection_receive_window(Some((slots - 1) * DEFAULT_CREDIT as usize + MAX_WINDOW));

        let ((commands, command_queue), (inbound_queue, inbound)) =
            (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let driver = Driver {
            connection: yamux::Connection::new(Box::pin(io).compat(), config, mode),
            commands: command_queue,
            inbound: (mode == Mode::Server).then_some(inbound_queue),
            opening: None,
            streams: Vec::new(),
            ended: CancellationToken::new(),
        };
        Self { commands, inbound, driver: tokio::spawn(driver.run()) }
    }

    /// Opens a stream. The peer hears of it with its first bytes.
    ///
    /// # Errors
    ///
    /// If the connection has ended, or 256 streams are open.
    ///
    /// # Cancel safety
    ///
    /// It is cancel safe.
    pub async fn open(&self) -> Result<Stream, Error> {
        let (reply, stream) = oneshot::channel();
        let _ = self.commands.send(Command::Open(reply));
        stream.await.map_err(|_| crate::Error::Disconnected)?
    }

    /// The next stream that the client opens, or none once the connection has ended;
    /// [`close`](Self::close) then tells whether it ended well.
    ///
    /// # Cancel safety
    ///
    /// It is cancel safe.
    pub async fn accept(&mut self) -> Option<Stream> {
        self.inbound.recv().await
    }

    /// Sends what the streams have written, and closes the connection. Streams that are still
    /// open end.
    ///
    /// # Errors
    ///
    /// If the connection had failed, or the rest cannot be sent within 60 seconds.
    ///
    /// # Cancel safety
    ///
    /// If dropped after its first poll, closing goes on in the background.
    pub async fn close(self) -> Result<(), Error> {
        let _ = self.commands.send(Command::Close);
        self.driver.await.map_err(Halt::from)?
    }
}

struct Driver<T> {
    connection: yamux::Connection<T>,
    commands: mpsc::UnboundedReceiver<Command>,
    inbound: Option<mpsc::UnboundedSender<Stream>>,
    opening: Option<oneshot::Sender<Result<Stream, Error>>>,
    /// One for each live stream, which tells when that is dropped.
    streams: Vec<oneshot::Sender<()>>,
    ended: CancellationToken,
}

impl<T: futures::AsyncRead + futures::AsyncWrite + Unpin> Driver<T> {
    async fn run(mut self) -> Result<(), Error> {
        let _wake_the_streams = self.ended.clone().drop_guard();
        poll_fn(|cx| self.poll(cx)).await.map_err(Error::transport).inspect_err(|error| {
            tracing::debug!(error = error as &dyn std::error::Error, "yamux connection failed");
        })?;
        let closed = timeout(STALL_TIMEOUT, poll_fn(|cx| self.connection.poll_close(cx))).await;
        closed.map_err(|_| crate::Error::Stalled { timeout: STALL_TIMEOUT })?.map_err(Error::transport)
    }

    /// Is ready when it is time to close.
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), ConnectionError>> {
        loop {
            self.streams.retain_mut(|stream| stream.poll_canceled(cx).is_pending());
            if let Poll::Ready(stream) = self.connection.poll_next_inbound(cx) {
                let Some(stream) = stream.transpose()? else { return Poll::Ready(Ok(())) };
                self.admit(stream, cx);
                continue;
            }
            let Some(reply) = self.opening.take() else {
                match ready!(self.commands.poll_recv(cx)) {
                    Some(Command::Open(reply)) => self.opening = Some(reply),
                    None if !self.streams.is_empty() => return Poll::Pending,
                    Some(Command::Close) | None => return Poll::Ready(Ok(())),
                }
                continue;
            };
            if self.streams.len() >= MAX_STREAMS {
                let _ = reply.send(Err(Error::transport(format!("{MAX_STREAMS} yamux streams are already open"))));
                continue;
            }
            let Poll::Ready(stream) = self.connection.poll_new_outbound(cx) else {
                self.opening = Some(reply);
                return Poll::Pending;
            };
            let _ = reply.send(Ok(self.track(stream?)));
        }
    }

    fn admit(&mut self, mut stream: yamux::Stream, cx: &mut Context<'_>) {
        let Some(inbound) = self.inbound.clone().filter(|_| self.streams.len() < MAX_STREAMS) else { return };
        // The crate acknowledges a stream only with its first frame, and Go ends the whole
        // connection if that takes 75 seconds. A new stream always has room for an empty one.
        let _ = futures::AsyncWrite::poll_write(Pin::new(&mut stream), cx, &[]);
        let _ = inbound.send(self.track(stream));
    }

    fn track(&mut self, stream: yamux::Stream) -> Stream {
        let (tether, driver) = oneshot::channel();
        self.streams.push(tether);
        let ended = [(); 2].map(|()| Box::pin(self.ended.clone().cancelled_owned()));
        Stream { inner: stream.compat(), ended, _tether: driver }
    }
}

/// One byte stream of a [`Connection`]. Dropping it closes it, after what was written.
pub struct Stream {
    inner: Compat<yamux::Stream>,
    /// One for each direction, since two tasks may wait, and each needs its own waker.
    ended: [Pin<Box<WaitForCancellationFutureOwned>>; 2],
    _tether: oneshot::Receiver<()>,
}

impl Stream {
    /// The crate wakes nobody when this side closes the connection.
    fn or_closed<T>(
        &mut self,
        direction: Direction,
        poll: Poll<io::Result<T>>,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<T>> {
        match poll {
            Poll::Pending => {
                self.ended[direction as usize].poll_unpin(cx).map(|()| Err(io::ErrorKind::ConnectionAborted.into()))
            }
            ready => ready,
        }
    }
}

impl AsyncRead for Stream {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let poll = Pin::new(&mut self.inner).poll_read(cx, buf);
        self.or_closed(Direction::In, poll, cx)
    }
}

impl AsyncWrite for Stream {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<usize>> {
        let poll = Pin::new(&mut self.inner).poll_write(cx, data);
        self.or_closed(Direction::Out, poll, cx)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let poll = Pin::new(&mut self.inner).poll_flush(cx);
        self.or_closed(Direction::Out, poll, cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let poll = Pin::new(&mut self.inner).poll_shutdown(cx);
        self.or_closed(Direction::Out, poll, cx)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // Left open it would be reset, and Go then throws away what it has not yet read. After a
        // flush there is always room to say this.
        let _ = Pin::new(&mut self.inner).poll_shutdown(&mut Context::from_waker(Waker::noop()));
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream").field("id", &self.inner.get_ref().id().val()).finish_non_exhaustive()
    }
}
