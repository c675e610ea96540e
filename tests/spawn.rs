//! Every entry point runs inside `tokio::spawn` over borrowed, boxed transports whose error is
//! `BoxError`. Small changes to private bounds make rustc lose sight of `Send` for just that case.

use std::pin::Pin;

use futures::{Sink, SinkExt, StreamExt, TryStreamExt, stream::BoxStream};
use hashfirst::{BoxError, Frame, Limits, Upload, resumable, store, transport};

type End = (Pin<Box<dyn Sink<Frame, Error = BoxError> + Send>>, BoxStream<'static, Result<Frame, BoxError>>);

fn boxed((sink, stream): (transport::MemorySink, transport::MemoryStream)) -> End {
    (Box::pin(sink.sink_err_into()), stream.err_into().boxed())
}

#[tokio::test]
async fn every_mode_can_be_spawned() {
    let folder = tempfile::tempdir().unwrap();
    let (root, out) = (folder.path().join("store"), folder.path().join("out"));
    let (near, far) = transport::pair(&Limits::default());
    let ((mut sink, mut stream), (mut far_sink, mut far_stream)) = (boxed(near), boxed(far));
    let server = tokio::spawn(async move {
        let store = store::Store::open(root).await?;
        store.put(&hashfirst::receive(&mut far_stream).await?.into()).await?;
        resumable::Receiver::new().receive(&mut far_sink, &mut far_stream).await?;
        store::Server::new().serve(&mut far_sink, &mut far_stream, &store, |_| async { true }).await?;
        Ok::<_, BoxError>(store.check().await?.sound())
    });
    let client = tokio::spawn(async move {
        let upload = Upload::from_reader(&b"modules"[..]).await?;
        hashfirst::send(&mut sink, &upload).await?;
        resumable::Sender::new().send(&mut sink, &mut stream, &upload).await?;
        let mut end = Some((sink, stream));
        let connect = || std::future::ready(end.take().ok_or_else(|| BoxError::from("no second session")));
        Ok::<_, BoxError>(resumable::Receiver::new().pull_with_retry(connect, upload.digest(), out).await?.0.size())
    });
    assert_eq!((client.await.unwrap().unwrap(), server.await.unwrap().unwrap()), (7, 1));
}
