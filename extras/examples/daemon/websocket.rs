//! A WebSocket's binary messages as one byte stream, which is how coderd uses them.

use std::{future::ready, io};

use bytes::Bytes;
use futures::{SinkExt, StreamExt, TryStreamExt};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{Message, protocol::WebSocketConfig},
};
use tokio_util::io::{CopyToBytes, SinkWriter, StreamReader};

/// coderd's limit. Each write becomes one message, and yamux writes at most 64 KiB at once.
const MAX_MESSAGE_SIZE: usize = 256 << 10;

pub fn config() -> Option<WebSocketConfig> {
    Some(WebSocketConfig::default().max_message_size(Some(MAX_MESSAGE_SIZE)))
}

pub fn byte_stream<S>(socket: WebSocketStream<S>) -> impl AsyncRead + AsyncWrite + Send + 'static
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    let (sink, stream) = socket.split();
    let sink = sink.sink_map_err(io::Error::other).with(|data: Bytes| ready(Ok::<_, io::Error>(Message::Binary(data))));
    let stream = stream
        .map_err(io::Error::other)
        .try_filter_map(|message| ready(Ok(message.is_binary().then(|| message.into_data()))));
    tokio::io::join(StreamReader::new(stream), SinkWriter::new(CopyToBytes::new(sink)))
}
