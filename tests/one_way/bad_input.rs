use std::{fs, time::Duration};

use bytes::Bytes;
use futures::{StreamExt, stream};
use hashfirst::{
    ChunkPiece, DataBuilder, DataUpload, Error, Frame, Limit, Limits, ProtocolError::*, Receiver, UploadType,
};
use tokio::time::{Instant, sleep};

use crate::{support::*, *};

#[tokio::test]
async fn impossible_headers_are_refused() {
    let digest = sha256(b"");
    assert!(matches!(DataUpload::new(UploadType::UNKNOWN, &[0; 31], 1, 1), Err(HashLength { actual: 31, .. })));
    assert!(matches!(DataUpload::new(UploadType::UNKNOWN, &[0; 32], -1, 1), Err(NegativeSize { size: -1, .. })));
    for (size, pieces, text) in [
        (5, -1, "the header announces a negative piece count, -1"),
        (5, 6, "a payload of 5 bytes may have at most 5 pieces, not 6"),
        (i64::MAX, 1, "payload size 9223372036854775807 is over the limit of 1073741824 (Limits::max_memory_size)"),
        (1 << 30, (1 << 22) + 1, "piece count 4194305 is over the limit of 4194304 (Limits::max_pieces)"),
    ] {
        assert_eq!(receive(vec![header(digest, size, pieces)]).await.unwrap_err().to_string(), text);
    }
    let to_writer =
        |size| Receiver::new().receive_writer(stream_of(vec![header(digest, size, 1 << 22)]), tokio::io::sink());
    assert!(matches!(protocol_error(to_writer(64 << 30).await), Truncated { .. }));
    assert!(matches!(protocol_error(to_writer((64 << 30) + 1).await), OverLimit { limit: Limit::FileSize, .. }));
}

#[tokio::test(start_paused = true)]
async fn a_header_and_then_nothing_times_out_counting_from_the_header() {
    let late_header = stream::once(async {
        sleep(Duration::from_secs(600)).await;
        Ok::<_, Error>(header(sha256(b""), 1 << 30, 1024))
    });
    let start = Instant::now();
    let error = hashfirst::receive(late_header.chain(stream::pending())).await.unwrap_err();
    assert!(matches!(error, Error::Stalled { .. }) && error.is_retryable());
    assert_eq!(start.elapsed(), Duration::from_secs(660));
}

#[tokio::test(start_paused = true)]
async fn empty_pieces_are_no_progress() {
    let digest = sha256(b"");
    let empty = stream::iter(0..).then(|index| async move {
        sleep(Duration::from_secs(1)).await;
        Ok(Frame::Piece(ChunkPiece::new("", digest.as_bytes(), index).unwrap()))
    });
    let start = Instant::now();
    let result = hashfirst::receive(stream_of(vec![header(digest, 1 << 22, 1 << 22)]).chain(empty)).await;
    assert!(matches!(result, Err(Error::Stalled { .. })));
    assert!(start.elapsed() <= Duration::from_secs(61));
}

#[tokio::test]
async fn a_repeated_skipped_or_foreign_piece_is_refused_at_that_message() {
    let good = frames(&noise(1, 256), 64);
    let foreign = frames(&noise(2, 256), 64);
    let wrong = |frame: &Frame| {
        hashfirst::receive(stream_of([&good[..3], std::slice::from_ref(frame)].concat()).chain(stream::pending()))
    };
    assert_eq!(wrong(&good[2]).await.unwrap_err().to_string(), "expected piece 2, but piece 1 arrived");
    assert!(matches!(protocol_error(wrong(&good[4]).await), OutOfOrder { expected: 2, actual: 3, .. }));
    assert!(matches!(protocol_error(wrong(&foreign[3]).await), ForeignPiece { index: 2, expected, actual, .. }
        if (expected, actual) == (piece(&good[1]).digest(), piece(&foreign[1]).digest())));
}

#[test]
fn a_refused_piece_leaves_the_builder_as_it_was() {
    let data = noise(1, 256);
    let good = frames(&data, 64);
    let Frame::Header(header) = good[0] else { unreachable!() };
    let mut builder = DataBuilder::new(header, &Limits::default()).unwrap();
    builder.add(piece(&with_checkpoint(&good[1], &[])).clone()).unwrap();
    let error = builder.add(piece(&flipped(&good[2])).clone()).unwrap_err();
    assert_eq!(error.to_string(), "one of pieces 0 to 1 is damaged: piece 1 does not match its checkpoint");
    good[2..].iter().for_each(|frame| builder.add(piece(frame).clone()).unwrap());
    assert!(matches!(builder.add(piece(&good[4]).clone()), Err(SurplusPiece { index: 3, pieces: 4, .. })));
    assert_eq!(builder.complete().unwrap().to_bytes(), data);
}

#[tokio::test]
async fn one_flipped_bit_is_named_by_a_checkpoint_or_else_fails_the_digest() {
    let folder = tempfile::tempdir().unwrap();
    let out = folder.path().join("out");
    fs::write(&out, "older").unwrap();
    let good = frames(&noise(1, 2 * MIB), 256 * KIB);
    for k in 0..8 {
        let mut bad = good.clone();
        bad[k + 1] = flipped(&bad[k + 1]);
        let mut plain = bad.clone();
        plain[1..].iter_mut().for_each(|frame| *frame = with_checkpoint(frame, &[]));
        let error = protocol_error(Receiver::new().receive_file(stream_of(plain), &out).await);
        assert!(matches!(error, DigestMismatch { .. }));
        if k < 6 {
            bad[k + 2] = flipped(&bad[k + 2]);
        }
        match protocol_error(Receiver::new().receive_file(stream_of(bad), &out).await) {
            DigestMismatch { .. } => assert_eq!(k, 7, "only the last piece has no checkpoint"),
            error => assert_eq!(error.to_string(), format!("piece {k} is damaged: it does not match its checkpoint")),
        }
        assert_eq!((names(&folder), fs::read(&out).unwrap()), (vec!["out".into()], b"older".into()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_damaged_piece_is_named_without_waiting_for_the_next() {
    let good = frames(&noise(1, MIB), 256 * KIB);
    let result = hashfirst::receive(stream_of(vec![good[0].clone(), flipped(&good[1])]).chain(stream::pending())).await;
    assert!(matches!(protocol_error(result), DamagedPiece { index: 0, .. }));
}

#[tokio::test]
async fn a_payload_followed_by_its_own_padding_is_refused() {
    let data = noise(1, 100);
    let digest = sha256(&data);
    let padded = [&data[..], &[0x80], &[0; 19], &800u64.to_be_bytes()].concat();
    let piece = |data: &[u8], index| ChunkPiece::new(data.to_vec(), digest.as_bytes(), index).unwrap();
    let claimed = Frame::Piece(piece(&padded, 0).with_checkpoint(digest.as_bytes()).unwrap());
    for frames in [
        vec![header(digest, 128, 1), claimed.clone()],
        vec![header(digest, 128, 2), claimed, Frame::Piece(piece(&[], 1))],
    ] {
        assert!(matches!(protocol_error(receive(frames).await), DigestMismatch { .. }));
    }
}

#[tokio::test]
async fn misshapen_checkpoints_are_refused_and_coder_ignores_wrong_ones() {
    let data = noise(1, 3 * MIB);
    let digest = sha256(&data);
    let part = |range, index| ChunkPiece::new(data.slice(range), digest.as_bytes(), index).unwrap();
    assert!(matches!(part(0..64, 3).with_checkpoint(&[0; 31]), Err(CheckpointLength { index: 3, actual: 31, .. })));
    let pieces = [part(0..65, 0).with_checkpoint(&[0; 32]).unwrap(), part(65..3 * MIB, 1)];
    let frames: Vec<_> = [header(digest, 3 << 20, 2)].into_iter().chain(pieces.map(Frame::Piece)).collect();
    assert!(matches!(protocol_error(receive(frames.clone()).await), CheckpointOffset { index: 0, offset: 65, .. }));
    assert_eq!(Receiver::new().limits(Limits::coder()).receive(stream_of(frames)).await.unwrap().digest(), digest);
}

#[tokio::test]
async fn a_clean_end_after_any_message_but_the_last_is_a_truncation() {
    let good = frames(&noise(1, 200), 64);
    assert_eq!(protocol_error(receive(vec![]).await), NoHeader);
    for pieces in 0..4 {
        let error = receive(good[..=pieces].to_vec()).await.unwrap_err();
        assert_eq!(
            error.to_string(),
            format!("truncated: {pieces} of 4 pieces and {} of 200 bytes arrived", 64 * pieces)
        );
        assert!(error.is_retryable());
    }
}

#[tokio::test]
async fn a_peers_failure_text_is_shown_plain_and_short() {
    let failure = Frame::Failed("one\ntwo\x1b[2J".repeat(100_000));
    for frame in [Frame::decode(failure.encode()).unwrap(), failure] {
        let text = receive(vec![frame]).await.unwrap_err().to_string();
        assert!(
            text.starts_with("the sender failed: one two [2J") && text.len() < 600 && !text.contains(char::is_control)
        );
    }
}

#[test]
fn a_piece_shares_its_message_unless_that_is_mostly_padding() {
    let frame = frames(&noise(1, 64 * KIB), 32 * KIB).remove(1);
    let tight = frame.encode();
    let shared = Frame::decode(tight.clone()).unwrap();
    assert!(tight.as_ptr_range().contains(&piece(&shared).data().as_ptr()));
    let padded = Bytes::from([&tight[..], &[0x7a, 0x80, 0x80, 0x04], &[0; 64 * KIB]].concat());
    let copied = Frame::decode(padded.clone()).unwrap();
    assert!(padded.is_unique() && copied == frame);
}

#[test]
fn debug_output_holds_no_payload_bytes() {
    let frames = frames(&Bytes::from("secret".repeat(20)), 64);
    let Frame::Header(header) = frames[0] else { unreachable!() };
    let mut builder = DataBuilder::new(header, &Limits::default()).unwrap();
    builder.add(piece(&with_checkpoint(&frames[1], &[])).clone()).unwrap();
    builder.add(piece(&frames[2]).clone()).unwrap();
    let text = format!("{frames:?} {builder:?}") + &format!("{:?}", builder.complete().unwrap());
    assert!(text.contains("ChunkPiece { index: 1, len: 56, .. }") && text.contains("Payload { header"), "{text}");
    assert!(!text.contains("secret") && !text.contains("115, 101, 99"), "{text}");
}
