//! A WebSocket's binary messages as one byte stream, which is how coderd uses them.

use std::{future::ready, io};

use bytes::Bytes;
use futures::{SinkExt, StreamExt, TryStreamExt};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        Message,
        protocol::{WebSocketConfig, frame::coding::CloseCode},
    },
};
use tokio_util::io::{CopyToBytes, SinkWriter, StreamReader};

/// Coder enforces no limit. This one is far above the 1 MiB that a yamux window lets it write at once.
const MAX_MESSAGE_SIZE: usize = 16 << 20;

pub fn config() -> Option<WebSocketConfig> {
    Some(WebSocketConfig::default().max_message_size(Some(MAX_MESSAGE_SIZE)))
}

pub fn byte_stream<S>(socket: WebSocketStream<S>) -> impl AsyncRead + AsyncWrite + Send + 'static
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    let (sink, stream) = socket.split();
    let sink = sink.sink_map_err(io::Error::other).with(|data: Bytes| ready(Ok::<_, io::Error>(Message::Binary(data))));
    let stream = stream.map_err(io::Error::other).try_filter_map(|message| ready(data_of(message)));
    tokio::io::join(StreamReader::new(stream), SinkWriter::new(CopyToBytes::new(sink)))
}

fn data_of(message: Message) -> io::Result<Option<Bytes>> {
    match message {
        Message::Binary(data) => Ok(Some(data)),
        Message::Close(Some(close)) if close.code != CloseCode::Normal || !close.reason.is_empty() => {
            Err(io::Error::other(format!(
                "the WebSocket was closed with status {}: {}",
                close.code,
                hashfirst::printable(&close.reason)
            )))
        }
        _ => Ok(None),
    }
}
