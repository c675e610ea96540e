//! A resumable upload inside your own gRPC session, beside its logs and heartbeats.
//!
//! `cargo run -p hashfirst-extras --example grpc -- FILE OUT`

pub mod generated;

use std::{future::ready, time::Duration};

use futures::{Sink, SinkExt, Stream, StreamExt, TryStreamExt, channel::mpsc};
use generated::{Envelope, Kind};
use hashfirst::{BoxError, Frame, Upload, resumable};

pub fn wrap(frame: Frame) -> Envelope {
    Kind::Frame(frame.encode()).into()
}

pub fn sink(outbound: mpsc::Sender<Envelope>) -> impl Sink<Frame, Error = mpsc::SendError> {
    outbound.with(|frame| ready(Ok(wrap(frame))))
}

/// The frames of a session. Its other messages go to `other`.
pub fn frames(
    inbound: tonic::Streaming<Envelope>,
    mut other: impl FnMut(Kind),
) -> impl Stream<Item = Result<Frame, BoxError>> {
    inbound.err_into().try_filter_map(move |envelope| {
        ready(match envelope.kind {
            Some(Kind::Frame(bytes)) => Frame::decode(bytes).map(Some).map_err(BoxError::from),
            kind => Ok(kind.map(&mut other).and(None)),
        })
    })
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let [file, out]: [String; 2] =
        std::env::args().skip(1).collect::<Vec<_>>().try_into().map_err(|_| "usage: grpc FILE OUT")?;
    let address = generated::listen(move |inbound| {
        let (replies, outbound) = mpsc::channel(1);
        let inbound = frames(inbound, |message| println!("server: {message:?}"));
        tokio::spawn(resumable::Receiver::new().receive_file(sink(replies), inbound, out.clone()));
        outbound.map(Ok)
    });

    let connect = || async {
        let (mut requests, outbound) = mpsc::channel(1);
        requests.send(Kind::Log("uploading".into()).into()).await?;
        let mut heart = requests.clone();
        tokio::spawn(async move {
            while heart.send(Kind::Heartbeat(()).into()).await.is_ok() {
                tokio::time::sleep(Duration::from_millis(250)).await;
            }
        });
        Ok::<_, BoxError>((sink(requests), frames(generated::call(address, outbound).await?, drop)))
    };
    println!("{:?}", resumable::Sender::new().send_with_retry(connect, &Upload::from_file(file).await?).await?);
    Ok(())
}
