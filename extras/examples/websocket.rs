//! A resumable upload over a WebSocket whose messages may have 32 KiB.
//!
//! `cargo run -p hashfirst-extras --example websocket -- FILE OUT`

use std::future::ready;

use futures::{Sink, Stream, StreamExt, TryStreamExt};
use hashfirst::{BoxError, Error, Frame, Limits, UploadOptions, resumable, transport};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpListener,
};
use tokio_tungstenite::{WebSocketStream, tungstenite::protocol::WebSocketConfig};

const MAX_MESSAGE: usize = 32 << 10;

pub fn frames(
    socket: WebSocketStream<impl AsyncRead + AsyncWrite + Unpin>,
) -> (impl Sink<Frame, Error = Error> + Unpin, impl Stream<Item = Result<Frame, Error>> + Unpin) {
    let (sink, stream) = socket.split();
    transport::messages(sink, stream.try_filter(|message| ready(message.is_binary())), &Limits::default())
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let [file, out]: [String; 2] =
        std::env::args().skip(1).collect::<Vec<_>>().try_into().map_err(|_| "usage: websocket FILE OUT")?;
    let config = Some(WebSocketConfig::default().max_message_size(Some(MAX_MESSAGE)));
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("ws://{}", listener.local_addr()?);
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let out = out.clone();
            tokio::spawn(async move {
                socket.set_nodelay(true)?;
                let (sink, stream) = frames(tokio_tungstenite::accept_async_with_config(socket, config).await?);
                Ok::<_, BoxError>(resumable::Receiver::new().receive_file(sink, stream, out).await?)
            });
        }
    });

    let upload = UploadOptions::new().max_message_size(MAX_MESSAGE).file(file).await?;
    let connect = || async {
        tokio_tungstenite::connect_async_with_config(&url, config, true).await.map(|(socket, _)| frames(socket))
    };
    println!("{:?}", resumable::Sender::new().send_with_retry(connect, &upload).await?);
    Ok(())
}
