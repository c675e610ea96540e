//! What links, peers and partials do wrong, and how a transfer gets past it.

use std::{
    fs,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::{SinkExt, StreamExt, channel::mpsc, sink};
use hashfirst::{
    BoxError, Error, Frame, Limits, Reason, Upload, UploadOptions,
    resumable::{Outcome, Receiver, Sender},
    transport::pair,
};
use tokio::time::{Instant, sleep};

use crate::{link::*, support::*, *};

const SIZE: usize = 12 * PIECE + 5;
const WINDOW: u64 = 3 * PIECE as u64;

async fn run(scene: &Scene, rule: impl FnMut(Passing) -> Fate + Send + 'static) -> (Outcome, Vec<Received>) {
    let mut host = Host::new(Receiver::new().window(WINDOW), &scene.out, rule);
    let outcome = Sender::new().send_with_retry(|| host.connect(), &scene.upload).await.unwrap();
    let received = host.finish().await;
    scene.assert_arrived();
    (outcome, received)
}

fn figures(outcome: Outcome) -> (bool, usize, usize) {
    (outcome.already_present(), outcome.resumed_from() as usize, outcome.bytes_transferred() as usize)
}

#[tokio::test(start_paused = true)]
async fn every_size_is_stored_once_and_then_skipped_in_one_round_trip() {
    for size in [0, 1, PIECE - 1, PIECE, PIECE + 1, 200 * PIECE] {
        let scene = Scene::new(noise(1, size)).await;
        fs::write(&scene.out, noise(2, size.max(1))).unwrap();
        let (outcome, received) = run(&scene, |_| Fate::Pass).await;
        assert_eq!((figures(outcome), received[0].as_ref().unwrap().1), ((false, 0, size), outcome));
        let kinds = Arc::new(Mutex::new(Vec::new()));
        let seen = kinds.clone();
        let (outcome, mut received) =
            run(&scene, move |passing| (seen.lock().unwrap().push(passing.kind), Fate::Pass).1).await;
        assert_eq!((figures(outcome), &kinds.lock().unwrap()[..]), ((true, 0, 0), &[1001, RECEIPT][..]));
        let onward = Upload::from(received.remove(0).unwrap().0);
        assert_eq!(hashfirst::receive(onward.frames().map(Ok::<_, Error>)).await.unwrap().to_bytes(), scene.data);
    }
}

#[tokio::test(start_paused = true)]
async fn a_link_cut_at_each_message_in_turn_costs_at_most_the_window_and_a_piece() {
    for cut in 0.. {
        let (scene, mut count) = (Scene::new(noise(1, SIZE)).await, 0..);
        let (outcome, received) = run(&scene, once(move |_| count.next() == Some(cut), Fate::Cut)).await;
        assert!(outcome.bytes_transferred() <= (SIZE + PIECE) as u64 + WINDOW, "cut at {cut}: {outcome:?}");
        if received.len() == 1 {
            assert!(cut > 16);
            break;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_attempt_takes_over_from_a_link_that_is_silent_but_open() {
    let scene = Scene::new(noise(1, SIZE)).await;
    let (start, mut late) = (Instant::now(), false);
    // The old link delivers its next piece long after the new attempt has ended, and damaged.
    let hold_back = move |passing: Passing| match passing.is_piece(6) && !std::mem::replace(&mut late, true) {
        true => Fate::Delay(Duration::from_secs(500)),
        false if start.elapsed().as_secs() >= 500 && passing.is_piece(7) => Fate::FlipBit(400),
        false => Fate::Pass,
    };
    let mut host = Host::new(Receiver::new().window(WINDOW).stall_timeout(Duration::MAX), &scene.out, hold_back);
    let outcome = Sender::new().send_with_retry(|| host.connect(), &scene.upload).await.unwrap();
    assert!(outcome.resumed_from() == 6 * PIECE as u64 && start.elapsed() < Duration::from_secs(62), "{outcome:?}");
    // Wine lists the old link's partial, though it is removed, until that link ends.
    if cfg!(unix) {
        scene.assert_arrived();
    }
    let received = host.finish().await;
    assert!(
        received[0].is_ok() && received[1].as_ref().is_err_and(Error::is_retryable) && start.elapsed().as_secs() >= 500
    );
    scene.assert_arrived();
}

#[tokio::test(start_paused = true)]
async fn a_shortened_lengthened_or_altered_partial_ends_in_the_right_payload() {
    let data = noise(1, SIZE);
    let altered = [&data[..100], b"?", &data[101..5 * PIECE]].concat();
    let longer = [&data[..], &data[..]].concat();
    for (partial, start) in
        [(&data[..5 * PIECE + 9], 5 * PIECE), (&data[..9], 0), (&altered[..], 0), (&longer[..], 12 * PIECE)]
    {
        for known_digest in [false, true] {
            let (mut scene, source) = (Scene::new(data.clone()).await, tempfile::NamedTempFile::new().unwrap());
            if known_digest {
                fs::write(&source, &data).unwrap();
                let options = UploadOptions::new().max_message_size(PIECE + 128);
                scene.upload = options.file_with_digest(&source, sha256(&data)).await.unwrap();
            }
            scene.leave_partial(partial);
            assert_eq!(figures(run(&scene, |_| Fate::Pass).await.0), (false, start, SIZE - start));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn after_a_lost_receipt_the_retry_hears_have_it() {
    let scene = Scene::new(noise(1, SIZE)).await;
    let (outcome, _) = run(&scene, once(|passing| passing.kind == RECEIPT, Fate::Drop)).await;
    assert_eq!(figures(outcome), (true, 0, SIZE));
}

#[tokio::test(start_paused = true)]
async fn a_lost_or_damaged_piece_is_resumed_from_and_repeats_do_no_harm() {
    for (index, fate) in [(7, Fate::Drop), (7, Fate::FlipBit(400)), (12, Fate::FlipBit(40))] {
        let scene = Scene::new(noise(1, SIZE)).await;
        let (outcome, received) = run(&scene, once(move |passing| passing.is_piece(index), fate)).await;
        assert_eq!((outcome.resumed_from(), received.len()), (u64::from(index) * PIECE as u64, 2), "{fate:?}");
    }
    let (outcome, received) = run(&Scene::new(noise(1, SIZE)).await, |_| Fate::Repeat).await;
    assert_eq!((figures(outcome), received.len()), ((false, 0, SIZE), 1));
}

#[tokio::test(start_paused = true)]
async fn the_sender_hears_why_it_was_refused_and_retries_only_a_mismatch_once() {
    let scene = Scene::new(noise(1, SIZE)).await;
    let limited = |limits| Receiver::new().limits(limits);
    for (receiver, fate, expected) in [
        (limited(Limits::default().max_file_size(99)), Fate::Pass, (Reason::TooLarge, Some(99))),
        (limited(Limits::default().max_message_size(999)), Fate::Pass, (Reason::MessageTooLarge, Some(999))),
        (limited(Limits::default().max_pieces(12)), Fate::Pass, (Reason::TooManyPieces, Some(12))),
        (limited(Limits::coder()), Fate::Pass, (Reason::TooManyPieces, Some(1))),
        (Receiver::new().expected_digest(sha256(b"")), Fate::Pass, (Reason::Denied, None)),
        (Receiver::new(), Fate::FlipBit(40), (Reason::DigestMismatch, None)),
    ] {
        let mut host =
            Host::new(receiver, &scene.out, move |passing| if passing.is_piece(12) { fate } else { Fate::Pass });
        assert_eq!(refusal(Sender::new().send_with_retry(|| host.connect(), &scene.upload).await), expected);
        let attempts = if expected.0 == Reason::DigestMismatch { 2 } else { 1 };
        assert_eq!((host.finish().await.len(), names(&scene.folder).len()), (attempts, attempts - 1));
        assert!(!scene.out.exists());
    }
    let ((sink, stream), far) = pair(&Limits::default());
    let receiving = Receiver::new().on_header(|_| Err("not today".into())).receive(far.0, far.1);
    let (sent, _) = tokio::join!(Sender::new().send(sink, stream, &scene.upload), receiving);
    assert_eq!(sent.unwrap_err().to_string(), "the peer refused: denied: not today");
}

#[tokio::test(start_paused = true)]
async fn the_sender_hears_of_a_commit_that_fails() {
    let scene = Scene::new(noise(1, SIZE)).await;
    let out = scene.out.clone();
    let block_the_name = once(move |passing| passing.is_piece(12) && fs::create_dir(&out).is_ok(), Fate::Pass);
    let mut host = Host::new(Receiver::new(), &scene.out, block_the_name);
    assert_eq!(refusal(Sender::new().send_with_retry(|| host.connect(), &scene.upload).await), (Reason::Storage, None));
}

#[tokio::test(start_paused = true)]
async fn the_receiver_hears_of_a_changed_source_and_of_the_wrong_mode() {
    let source = tempfile::NamedTempFile::new().unwrap();
    fs::write(&source, "before").unwrap();
    let upload = Upload::from_file(&source).await.unwrap();
    fs::write(&source, "and after").unwrap();
    let (near, far) = pair(&Limits::default());
    let (sent, received) =
        tokio::join!(Sender::new().send(near.0, near.1, &upload), Receiver::new().receive(far.0, far.1));
    assert!(matches!(sent, Err(Error::SourceChanged)) && refusal(received).0 == Reason::SourceChanged);

    let (near, far) = pair(&Limits::default());
    let (_, received) = tokio::join!(Sender::new().send(near.0, near.1, &upload), hashfirst::receive(far.1));
    assert_eq!(received.unwrap_err().to_string(), "expected a one-way header, but got a two-way offer");
    let received = Receiver::new().receive(sink::drain(), upload.frames().map(Ok::<_, Error>)).await;
    assert_eq!(received.unwrap_err().to_string(), "expected a two-way offer, but got a one-way header");
}

#[tokio::test(start_paused = true)]
async fn the_window_keeps_a_transport_without_back_pressure_from_dropping() {
    let scene = Scene::new(noise(1, 100 * PIECE)).await;
    for (window, is_lossless) in [(WINDOW, true), (100 * PIECE as u64, false)] {
        let ((up, queue), (down, replies)) = (tokio::sync::mpsc::channel(4), mpsc::unbounded());
        let lossy = sink::unfold(up, |up, frame: Frame| async move { Ok::<_, Error>((up.try_send(frame), up).1) });
        let slow = futures::stream::unfold(queue, |mut queue| async {
            sleep(Duration::from_millis(10)).await;
            Some((Ok::<_, Error>(queue.recv().await?), queue))
        });
        let sending = Sender::new().send(lossy, replies.map(Ok::<_, Error>), &scene.upload);
        let (sent, received) = tokio::join!(sending, Receiver::new().window(window).receive(down, slow));
        assert_eq!([sent.is_ok(), received.is_ok()], [is_lossless; 2]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn one_borrowed_session_of_one_slot_channels_carries_several_transfers_inside_spawn() {
    let ((up, mut from_sender), (down, mut from_receiver)) = (mpsc::channel::<Frame>(0), mpsc::channel::<Frame>(0));
    let sender = tokio::spawn(async move {
        let (mut sink, mut stream) = (up.sink_map_err(BoxError::from), from_receiver.by_ref().map(Ok::<_, BoxError>));
        for seed in 0..3 {
            Sender::new()
                .send(&mut sink, &mut stream, &Scene::new(noise(seed, 50 * PIECE)).await.upload)
                .await
                .unwrap();
        }
    });
    let receiver = tokio::spawn(async move {
        let (mut sink, mut stream) = (down.sink_map_err(BoxError::from), from_sender.by_ref().map(Ok::<_, BoxError>));
        for seed in 0..3 {
            let (payload, _) = Receiver::new().receive(&mut sink, &mut stream).await.unwrap();
            assert_eq!(payload.to_bytes(), noise(seed, 50 * PIECE));
        }
    });
    tokio::try_join!(sender, receiver).unwrap();
}
