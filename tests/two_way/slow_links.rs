//! Links that lose a grant, or need longer than the stall timeout for one piece.

use std::{future::ready, time::Duration};

use hashfirst::{
    Frame, Limits, UploadOptions,
    resumable::{Receiver, Sender},
    store::{Server, Store},
    transport::byte_stream,
};
use tokio::time::Instant;

use crate::{link::*, support::*, *};

#[tokio::test(start_paused = true)]
async fn lost_grants_that_would_reopen_the_window_are_repeated_within_the_attempt() {
    for lost in [1, 3] {
        let (scene, start, mut grants) = (Scene::new(noise(1, 9 * PIECE)).await, Instant::now(), 0..);
        let lose =
            move |passing: Passing| match passing.kind == GRANT && (2..2 + lost).contains(&grants.next().unwrap()) {
                true => Fate::Drop,
                false => Fate::Pass,
            };
        let mut host = Host::new(Receiver::new().window(1), &scene.out, lose);
        Sender::new().retries(0).send_with_retry(|| host.connect(), &scene.upload).await.unwrap();
        assert_eq!(start.elapsed().as_secs(), lost);
        scene.assert_arrived();
    }
}

#[tokio::test(start_paused = true)]
async fn bytes_that_trickle_in_keep_one_attempt_alive() {
    // The larger buffer takes the whole payload at once, so only the receiver sees it move.
    for buffer in [KIB, MIB] {
        let (data, start, limits) = (noise(1, 300 * KIB), Instant::now(), Limits::default());
        let upload = UploadOptions::new().max_message_size(128 * KIB).bytes(data.clone()).await.unwrap();
        let (near, far) = trickling(buffer);
        let (near, far) = (byte_stream(near, &limits), byte_stream(far, &limits));
        let both = tokio::try_join!(Sender::new().send(near.0, near.1, &upload), Receiver::new().receive(far.0, far.1));
        assert_eq!(both.unwrap().1.0.to_bytes(), data);
        assert!(start.elapsed().as_secs() >= 300);
    }
}

/// A message link of 200 bytes a second, on which a piece shows only when it is whole.
fn crawl(passing: Passing) -> Fate {
    match passing.frame {
        Frame::Piece(piece) => Fate::Delay(Duration::from_secs(piece.data().len() as u64 / 200)),
        _ => Fate::Pass,
    }
}

#[tokio::test(start_paused = true)]
async fn pieces_shrink_where_the_transport_cannot_tell_that_bytes_arrive() {
    let mut scene = Scene::new(noise(1, 300 * KIB)).await;
    scene.upload = hashfirst::Upload::from_bytes(scene.data.clone()).await.unwrap();
    let mut host = Host::new(Receiver::new(), &scene.out, crawl);
    Sender::new().send_with_retry(|| host.connect(), &scene.upload).await.unwrap();
    assert_eq!(host.finish().await.len(), 3);
    scene.assert_arrived();

    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path()).await.unwrap();
    store.put(&scene.upload).await.unwrap();
    fs::remove_file(&scene.out).unwrap();
    let connect = || {
        let ((near, (sink, stream)), store) = (link(crawl), store.clone());
        tokio::spawn(async move { Server::new().serve(sink, stream, &store, |_| ready(true)).await });
        ready(Ok::<_, Error>(near))
    };
    Receiver::new().pull_with_retry(connect, scene.upload.digest(), &scene.out).await.unwrap();
    scene.assert_arrived();
}
