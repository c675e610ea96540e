//! dRPC, client and server, over any byte stream.
//!
//! A connection runs one RPC at a time, and has no handshake, keepalive or flow control of its own.
//! Messages are at most [`MAX_MESSAGE_SIZE`]. Invoke metadata is skipped.
//!
//! ```
//! use futures::{SinkExt, TryStreamExt};
//! use hashfirst::provisioner::drpc::Connection;
//!
//! # #[tokio::main] async fn main() -> Result<(), hashfirst::provisioner::Error> {
//! let (near, far) = tokio::io::duplex(1024);
//! let (mut client, mut server) = (Connection::new(near), Connection::new(far));
//!
//! let mut call = client.invoke("/example.Service/Greet")?;
//! call.halves().0.send("hello".into()).await?;
//!
//! let mut served = server.accept().await?.unwrap();
//! assert_eq!(served.halves().1.try_next().await?.unwrap(), "hello");
//! served.fail("not today").await?;
//!
//! assert!(call.halves().1.try_next().await.is_err());
//! call.close().await
//! # }
//! ```

mod framing;
mod halves;

use std::future::{pending, poll_fn};

use bytes::Bytes;
use framing::Kind;
use futures_util::{SinkExt, StreamExt};
use halves::Peer;
pub use halves::{Receiver, Sender};
use tokio::io::{AsyncRead, AsyncWrite};

use super::{Error, MAX_MESSAGE_SIZE};
use crate::{
    protocol::prefix,
    runtime::{STALL_TIMEOUT, Watchdog},
};

/// The RPC of a [`Session`](super::Session).
pub const SESSION: &str = "/provisioner.Provisioner/Session";
/// The RPC of [`Files::upload`](super::Files::upload).
pub const UPLOAD_FILE: &str = "/provisionerd.ProvisionerDaemon/UploadFile";
/// The RPC of [`Files::download`](super::Files::download).
pub const DOWNLOAD_FILE: &str = "/provisionerd.ProvisionerDaemon/DownloadFile";

/// One end of a dRPC connection. A client calls [`invoke`](Self::invoke), a server
/// [`accept`](Self::accept).
#[derive(Debug)]
pub struct Connection {
    sender: Sender,
    receiver: Receiver,
}

impl Connection {
    /// Takes over a byte stream. On TCP, set `nodelay`.
    pub fn new(io: impl AsyncRead + AsyncWrite + Send + 'static) -> Self {
        let (reader, writer) = tokio::io::split(io);
        Self { sender: Sender::new(writer), receiver: Receiver::new(reader) }
    }

    /// Starts an RPC. The server hears of it when the call's sink is first flushed.
    ///
    /// # Errors
    ///
    /// If an earlier call broke the connection, or was dropped before it was ended.
    pub fn invoke(&mut self, rpc: &str) -> Result<Call<'_>, Error> {
        if self.sender.writer.is_none() || self.receiver.reader.is_none() {
            return Err(Error::Aborted);
        }
        self.start(rpc);
        Ok(Call { connection: self, rpc: rpc.to_owned(), ended: false })
    }

    /// Waits, for any time, until the client starts an RPC or hangs up. What it still sends for
    /// an earlier RPC is dropped.
    ///
    /// # Errors
    ///
    /// If the connection fails, or the client breaks dRPC's rules.
    ///
    /// # Cancel safety
    ///
    /// It is cancel safe.
    pub async fn accept(&mut self) -> Result<Option<Call<'_>>, Error> {
        loop {
            let packet = match poll_fn(|cx| self.receiver.poll_packet(cx)).await {
                Ok(Some(packet)) => packet,
                Ok(None) => return Ok(None),
                // Whoever held the call that broke the connection has had its error.
                Err(Error::Aborted) => return Ok(None),
                Err(error) if is_reset(&error) => return Ok(None),
                Err(error) => return Err(error),
            };
            match packet.kind {
                Kind::Invoke if packet.stream > self.receiver.stream => {
                    self.begin(packet.stream);
                    let rpc = String::from_utf8_lossy(&packet.body).into_owned();
                    return Ok(Some(Call { connection: self, rpc, ended: false }));
                }
                Kind::Invoke => {
                    self.abort();
                    return Err(Error::unexpected("a new dRPC stream", "a second Invoke"));
                }
                _ => tokio::task::coop::consume_budget().await,
            }
        }
    }

    /// Spends the connection on one RPC, which ends with a Close when its sink is closed.
    pub(super) fn into_call(mut self, rpc: &str) -> (Sender, Receiver) {
        self.start(rpc);
        self.sender.closes_with = Kind::Close;
        (self.sender, self.receiver)
    }

    fn start(&mut self, rpc: &str) {
        self.begin(self.sender.id.stream.saturating_add(1));
        self.sender.push(Kind::Invoke, Bytes::copy_from_slice(rpc.as_bytes()));
    }

    fn begin(&mut self, stream: u64) {
        self.sender.begin(stream);
        self.receiver.begin(stream);
    }

    fn abort(&mut self) {
        (self.sender.writer, self.receiver.reader) = (None, None);
    }
}

/// A client that hangs up without reading our closing packet resets the socket.
fn is_reset(error: &Error) -> bool {
    let Error::Transfer(crate::Error::Transport(cause)) = error else { return false };
    cause.downcast_ref::<std::io::Error>().is_some_and(|cause| cause.kind() == std::io::ErrorKind::ConnectionReset)
}

/// One RPC in progress.
///
/// A client ends it with [`close`](Self::close), a server with [`finish`](Self::finish) or
/// [`fail`](Self::fail), and the connection is then free for the next. These fail if the last
/// packets cannot be sent within 60 seconds.
///
/// # Cancel safety
///
/// Dropping a call that has not ended closes the connection, which is how dRPC cancels.
#[derive(Debug)]
#[must_use = "dropping a call closes its connection"]
pub struct Call<'a> {
    connection: &'a mut Connection,
    rpc: String,
    ended: bool,
}

impl Call<'_> {
    /// The RPC's name, in the client's own words; see [`printable`](crate::printable).
    pub fn rpc(&self) -> &str {
        &self.rpc
    }

    /// The sink and the stream of its messages.
    pub fn halves(&mut self) -> (&mut Sender, &mut Receiver) {
        (&mut self.connection.sender, &mut self.connection.receiver)
    }

    /// Ends both directions, as a client does.
    ///
    /// # Errors
    ///
    /// If the connection fails or stalls.
    pub async fn close(self) -> Result<(), Error> {
        self.end(Kind::Close, Bytes::new()).await
    }

    /// Ends the RPC with success, as a server does.
    ///
    /// # Errors
    ///
    /// If the connection fails or stalls.
    pub async fn finish(self) -> Result<(), Error> {
        self.end(Kind::CloseSend, Bytes::new()).await
    }

    /// Ends the RPC with a dRPC error of code 0, which is the one that Coder uses.
    ///
    /// # Errors
    ///
    /// If the connection fails or stalls.
    pub async fn fail(self, reason: &str) -> Result<(), Error> {
        let code = 0u64.to_be_bytes();
        self.end(Kind::Error, [&code, prefix(reason, MAX_MESSAGE_SIZE - code.len()).as_bytes()].concat().into()).await
    }

    /// Tells the client of a handler's result, and passes it on.
    pub(super) async fn conclude(self, result: Result<(), Error>) -> Result<(), Error> {
        match &result {
            // A client that has what it came for need not stay for the closing packet.
            Ok(()) => drop(self.finish().await),
            // A peer that has stopped reading would only stall the reason too.
            Err(Error::Transfer(crate::Error::Stalled { .. })) if self.connection.sender.blocked => {}
            Err(error) => drop(self.fail(&error.reason()).await),
        }
        result
    }

    async fn end(mut self, kind: Kind, body: Bytes) -> Result<(), Error> {
        let (sender, receiver) = self.halves();
        if receiver.reader.is_none() {
            return Err(Error::Aborted);
        }
        let is_over = match receiver.peer {
            Peer::Gone => true,
            Peer::Listening => sender.closed,
            Peer::Sending => sender.closed && kind == Kind::CloseSend,
        };
        if !is_over {
            sender.push(kind, body);
        }
        // The peer may not read before it has finished writing.
        let discard = async {
            while receiver.next().await.is_some() {
                tokio::task::coop::consume_budget().await;
            }
            pending().await
        };
        let watchdog = Watchdog::started(STALL_TIMEOUT);
        tokio::select! {
            biased;
            flushed = sender.flush() => flushed?,
            error = watchdog.expired() => return Err(error.into()),
            () = discard => {}
        }
        self.ended = true;
        Ok(())
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        if !self.ended {
            self.connection.abort();
        }
    }
}
