use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use hashfirst::{
    Frame,
    resumable::{Receiver, Sender},
};

use crate::{link::*, support::*, *};

#[tokio::test(start_paused = true)]
async fn offsets_and_receipts_count_uncompressed_bytes() {
    // The first four pieces do not shrink.
    let data = bytes::Bytes::from([&noise(1, 4 * PIECE)[..], "resource {}\n".repeat(700).as_bytes()].concat());
    for compress in [false, true] {
        for held in [0, 6 * PIECE, data.len()] {
            let scene = Scene::new(data.clone()).await;
            let is_present = held == data.len();
            if is_present {
                fs::write(&scene.out, &data).unwrap()
            } else {
                scene.leave_partial(&data[..held])
            }
            let plain = Arc::new(AtomicUsize::new(0));
            let counter = plain.clone();
            let mut host = Host::new(Receiver::new().window(2 * PIECE as u64), &scene.out, move |passing| {
                if let Frame::Piece(piece) = passing.frame {
                    counter.fetch_add(piece.data().len(), SeqCst);
                }
                Fate::Pass
            });
            let outcome =
                Sender::new().compress(compress).send_with_retry(|| host.connect(), &scene.upload).await.unwrap();
            assert_eq!(host.finish().await.remove(0).unwrap().1, outcome);
            assert_eq!((outcome.already_present(), outcome.resumed_from() as usize), (is_present, held % data.len()));
            assert_eq!(outcome.bytes_transferred() as usize, data.len() - held);
            assert_eq!(plain.load(SeqCst), if compress { 4 * PIECE } else { data.len() }.saturating_sub(held));
            scene.assert_arrived();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_receiver_that_declines_compression_gets_plain_pieces() {
    let scene = Scene::new(vec![7; 5 * PIECE].into()).await;
    let plain = Arc::new(AtomicUsize::new(0));
    let counting = || {
        let plain = plain.clone();
        move |passing: Passing| {
            (plain.fetch_add(usize::from(matches!(passing.frame, Frame::Piece(_))), SeqCst), Fate::Pass).1
        }
    };
    let mut host = Host::new(Receiver::new().allow_compression(false), &scene.out, counting());
    Sender::new().compress(true).send_with_retry(|| host.connect(), &scene.upload).await.unwrap();
    assert_eq!(plain.swap(0, SeqCst), 5);

    let store = hashfirst::store::Store::open(scene.folder.path().join("store")).await.unwrap();
    let ((mut sink, mut stream), far) = link(counting());
    let server = hashfirst::store::Server::new().allow_compression(false);
    tokio::spawn(async move { server.serve(far.0, far.1, &store, |_| async { true }).await });
    Sender::new().compress(true).send(&mut sink, &mut stream, &scene.upload).await.unwrap();
    let pulling = Receiver::new().compress(true).limits(hashfirst::Limits::default().max_message_size(PIECE + 128));
    pulling.pull(sink, stream, scene.upload.digest(), scene.folder.path().join("pulled")).await.unwrap();
    assert_eq!(plain.load(SeqCst), 10);
}
