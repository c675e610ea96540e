//! A resumable upload over core NATS, which has no back-pressure: the window stands in for it.
//!
//! `cargo run -p hashfirst-extras --example nats -- SERVER FILE OUT`

use std::pin::Pin;

use async_nats::{Client, Message, Subscriber};
use bytes::Bytes;
use futures::{Sink, Stream, StreamExt, sink};
use hashfirst::{BoxError, Error, Frame, Limits, UploadOptions, resumable, transport};

pub const SUBJECT: &str = "uploads";

type Session =
    (Pin<Box<dyn Sink<Frame, Error = Error> + Send>>, Pin<Box<dyn Stream<Item = Result<Frame, Error>> + Send>>);

/// A session is two inboxes, new for each attempt.
fn session(client: &Client, own: Subscriber, peer: &[u8]) -> Session {
    let to = (client.clone(), String::from_utf8_lossy(peer).into_owned());
    let sink = sink::unfold(to, |to, message: Bytes| async { to.0.publish(to.1.clone(), message).await.map(|()| to) });
    let (sink, stream) =
        transport::messages(sink, own.map(|message| Ok::<_, Error>(message.payload)), &Limits::default());
    (Box::pin(sink), Box::pin(stream))
}

pub async fn connect(client: &Client) -> Result<Session, BoxError> {
    let inbox = client.new_inbox();
    let own = client.subscribe(inbox.clone()).await?;
    Ok(session(client, own, &client.request(SUBJECT, inbox.into()).await?.payload))
}

pub async fn accept(client: &Client, request: Message) -> Result<Session, BoxError> {
    let inbox = client.new_inbox();
    let own = client.subscribe(inbox.clone()).await?;
    client.publish(request.reply.ok_or("not a request")?, inbox.into()).await?;
    Ok(session(client, own, &request.payload))
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let [server, file, out]: [String; 3] =
        std::env::args().skip(1).collect::<Vec<_>>().try_into().map_err(|_| "usage: nats SERVER FILE OUT")?;
    let (client, receiver) = (async_nats::connect(&server).await?, async_nats::connect(&server).await?);
    let mut requests = receiver.subscribe(SUBJECT).await?;
    tokio::spawn(async move {
        while let Some(request) = requests.next().await {
            if let Ok((sink, stream)) = accept(&receiver, request).await {
                tokio::spawn(resumable::Receiver::new().receive_file(sink, stream, out.clone()));
            }
        }
    });

    let upload = UploadOptions::new().max_message_size(client.server_info().max_payload).file(file).await?;
    println!("{:?}", resumable::Sender::new().send_with_retry(|| connect(&client), &upload).await?);
    Ok(())
}
