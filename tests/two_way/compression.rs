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
    let data = Bytes::from([&noise(1, 4 * PIECE)[..], "resource {}\n".repeat(700).as_bytes()].concat());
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
