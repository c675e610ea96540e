//! Where a server listens, and how a client gets a session with one.

use std::{fmt, io, path::PathBuf, pin::Pin, process::Stdio, str::FromStr};

use futures::{Sink, Stream, StreamExt};
use hashfirst::{
    Error, Frame, Limits,
    transport::{FrameReader, FrameWriter, byte_stream},
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpStream, UnixStream},
    process::Command,
};

pub type FrameSink = Pin<Box<dyn Sink<Frame, Error = Error> + Send>>;
pub type FrameStream = Pin<Box<dyn Stream<Item = Result<Frame, Error>> + Send>>;
pub type Connection = (FrameSink, FrameStream);

#[derive(Clone)]
pub enum Address {
    Unix(PathBuf),
    Tcp(String),
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match (text.strip_prefix("unix:"), text.rsplit_once(':')) {
            (Some(path), _) if !path.is_empty() => Ok(Self::Unix(path.into())),
            (None, Some((host, port))) if !host.is_empty() && !host.contains('/') && port.parse::<u16>().is_ok() => {
                Ok(Self::Tcp(text.into()))
            }
            _ => Err("expected unix:PATH or HOST:PORT"),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
            Self::Tcp(address) => f.write_str(address),
        }
    }
}

impl Address {
    pub async fn connect(&self, limits: &Limits) -> io::Result<Connection> {
        let connection = match self {
            Self::Unix(path) => UnixStream::connect(path).await.map(|socket| unix_connection(socket, limits)),
            Self::Tcp(address) => TcpStream::connect(address).await.and_then(|socket| tcp_connection(socket, limits)),
        };
        connection.map_err(|error| io::Error::new(error.kind(), format!("cannot connect to {self}: {error}")))
    }
}

fn connection(socket: impl AsyncRead + AsyncWrite + Send + 'static, limits: &Limits) -> Connection {
    let (sink, stream) = byte_stream(socket, limits);
    (Box::pin(sink), Box::pin(stream))
}

pub fn unix_connection(socket: UnixStream, limits: &Limits) -> Connection {
    // Unlike TCP's, this buffer does not grow by itself, and its default holds a fifth of a piece.
    let _ = rustix::net::sockopt::set_socket_send_buffer_size(&socket, 2 << 20);
    connection(socket, limits)
}

pub fn tcp_connection(socket: TcpStream, limits: &Limits) -> io::Result<Connection> {
    socket.set_nodelay(true)?;
    Ok(connection(socket, limits))
}

/// A session with a shell command, which lives as long as the session's stream.
pub fn exec(script: &str, limits: &Limits) -> io::Result<Connection> {
    // Some shells fork even for one command, which would then outlive the kill. A process group
    // would catch that too, but would keep ssh from asking at the terminal.
    let is_one_command = !script.contains([';', '&', '|', '(', '\n'])
        && script.split_whitespace().next().is_some_and(|first| first != "exec" && !first.contains('='));
    let script = if is_one_command { &format!("exec {script}") } else { script };
    let mut child = Command::new("sh")
        .args(["-c", script])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()?;
    let (input, output) = child.stdin.take().zip(child.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
    let frames = FrameReader::new(output, limits).inspect(move |_| _ = child.id());
    Ok((Box::pin(FrameWriter::new(input, limits)), Box::pin(frames)))
}
