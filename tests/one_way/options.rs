//! Hooks, timeouts, cancel, and the hand-fed receiver.

use std::{future::pending, time::Duration};

use futures::{Sink, SinkExt, StreamExt, channel::mpsc, sink, stream};
use hashfirst::{
    Error, Frame, Limits, ProtocolError, Receiver, Sender, UploadOptions,
    transport::{FrameReader, FrameWriter, pair},
};
use tokio::time::{Instant, sleep};

use crate::{flipped, frames, protocol_error, stream_of, support::*};

const SECOND: Duration = Duration::from_secs(1);

async fn upload() -> hashfirst::Upload {
    UploadOptions::new().max_message_size(192).bytes(noise(1, 200)).await.unwrap()
}

#[tokio::test]
async fn the_expected_digest_and_the_hook_refuse_at_the_header() {
    let header_only = || stream_of(frames(&noise(1, 200), 64)).take(1).chain(stream::pending());
    let result = Receiver::new().expected_digest(sha256(b"other")).receive(header_only()).await;
    assert!(matches!(protocol_error(result), ProtocolError::UnexpectedDigest { .. }));
    let hook = |header: hashfirst::DataUpload| Err(format!("{} is too much", header.size()));
    let error = Receiver::new().on_header(hook).receive(header_only()).await.unwrap_err();
    assert_eq!(error.to_string(), "declined: denied: 200 is too much");
}

#[tokio::test]
async fn both_sides_report_progress() {
    let ((sink, _), (_, stream)) = pair(&Limits::default());
    let (upload, mut sent, mut received) = (upload().await, Vec::new(), Vec::new());
    let sender = Sender::new().on_progress(|progress| sent.push((progress.position(), progress.total())));
    let receiver = Receiver::new()
        .expected_digest(upload.digest())
        .on_progress(|progress| received.push((progress.position(), progress.total())));
    tokio::try_join!(sender.send(sink, &upload), receiver.receive(stream)).unwrap();
    assert_eq!(sent, [0, 64, 128, 192, 200].map(|position| (position, 200)));
    assert_eq!(sent, received);
}

fn stuck_sinks() -> [std::pin::Pin<Box<dyn Sink<Frame, Error = Error>>>; 2] {
    let never_flushes = || sink::unfold((), |(), _: Frame| pending::<Result<(), Error>>());
    let mut never_ready = Box::pin(never_flushes());
    never_ready.start_send_unpin(Frame::Failed(String::new())).unwrap();
    [Box::pin(never_flushes()), never_ready]
}

#[tokio::test(start_paused = true)]
async fn timeout_and_cancel_end_a_send_to_a_sink_that_is_never_ready_or_never_flushes() {
    let upload = upload().await;
    for sink in stuck_sinks() {
        let start = Instant::now();
        assert!(matches!(hashfirst::send(sink, &upload).await, Err(Error::Stalled { .. })));
        assert_eq!(start.elapsed(), 60 * SECOND);
    }
    for sink in stuck_sinks() {
        let start = Instant::now();
        let sender = Sender::new().stall_timeout(Duration::MAX).cancel_on(sleep(500 * SECOND));
        assert!(matches!(sender.send(sink, &upload).await, Err(Error::Canceled)));
        assert_eq!(start.elapsed(), 501 * SECOND);
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_transfer_that_advances_survives_and_a_canceled_one_tells_the_receiver() {
    for cancel_after in [1000, 100] {
        let (sink, stream) = mpsc::unbounded();
        let slow = sink.sink_map_err(|_| Error::Disconnected).with(|frame| async {
            sleep(if matches!(frame, Frame::Piece(_)) { 50 * SECOND + SECOND / 4 } else { Duration::ZERO }).await;
            Ok::<_, Error>(frame)
        });
        let (upload, sender) = (upload().await, Sender::new().cancel_on(sleep(cancel_after * SECOND)));
        let (sent, received) = tokio::join!(sender.send(slow, &upload), hashfirst::receive(stream.map(Ok::<_, Error>)));
        match cancel_after {
            1000 => assert_eq!(sent.unwrap().header(), received.unwrap().header()),
            _ => assert_eq!(received.unwrap_err().to_string(), "the sender failed: canceled"),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_stuck_writer_times_out_and_a_silent_stream_can_be_canceled() {
    let (writer, _unread) = tokio::io::duplex(10);
    let result = Receiver::new().receive_writer(stream_of(frames(&noise(1, 200), 64)), writer).await;
    assert!(matches!(result, Err(Error::Stalled { .. })));
    let result = Receiver::new().cancel_on(sleep(SECOND)).receive(stream::pending::<Result<Frame, Error>>()).await;
    assert!(matches!(result, Err(Error::Canceled)));
}

#[tokio::test(start_paused = true)]
async fn a_hand_fed_receiver_publishes_at_finish_and_never_after_an_error() {
    let folder = tempfile::tempdir().unwrap();
    let good = frames(&noise(1, 200), 64);
    let open = || Receiver::new().intake_file(folder.path().join("out"));

    let mut intake = open().await.unwrap();
    intake.feed(good[0].clone()).await.unwrap();
    let error = match intake.feed(flipped(&good[1])).await {
        Ok(()) => intake.failure().await,
        Err(error) => error,
    };
    assert!(matches!(error, Error::Protocol(ProtocolError::DamagedPiece { .. })));
    assert!(intake.feed(good[1].clone()).await.is_err() && intake.finish().await.is_err());

    let mut intake = open().await.unwrap();
    for frame in &good {
        assert!(!intake.has_all_pieces());
        intake.feed(frame.clone()).await.unwrap();
    }
    assert!(intake.has_all_pieces() && !folder.path().join("out").exists());
    assert_eq!(std::fs::read(intake.finish().await.unwrap().path()).unwrap(), noise(1, 200));

    let mut intake = Receiver::new().intake();
    intake.feed(good[0].clone()).await.unwrap();
    assert!(matches!(intake.failure().await, Error::Stalled { .. }));
}

#[tokio::test(start_paused = true)]
async fn a_link_too_slow_for_one_piece_in_a_stall_timeout_survives() {
    let (upload, limits) = (hashfirst::Upload::from_bytes(noise(1, 200 * KIB)).await.unwrap(), Limits::default());
    let (near, far) = trickling(KIB);
    let (sink, stream) = (FrameWriter::new(near, &limits), FrameReader::new(far, &limits));
    let (_, payload) = tokio::try_join!(hashfirst::send(sink, &upload), hashfirst::receive(stream)).unwrap();
    assert_eq!(payload.digest(), upload.digest());
}
