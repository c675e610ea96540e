//! Checkpoints inside a piece, right and wrong.

use futures::StreamExt;
use hashfirst::{DataBuilder, Frame, Limits, Payload, ProtocolError, Receiver, Split, Upload, transport::pair};

use crate::{header, piece, protocol_error, receive, stream_of, support::*};

async fn default_frames(len: usize) -> Vec<Frame> {
    Upload::from_bytes(noise(1, len)).await.unwrap().frames().collect().await
}

fn inner_counts(frames: &[Frame]) -> Vec<usize> {
    frames.iter().filter_map(RawPiece::of).map(|piece| piece.inner.len() / 32).collect()
}

/// The verdict of the builder, which the receiver must share.
async fn judge(frames: Vec<Frame>) -> Result<Payload, ProtocolError> {
    let Frame::Header(header) = frames[0] else { panic!() };
    let mut builder = DataBuilder::new(header, &Limits::default())?;
    let built =
        frames[1..].iter().try_for_each(|frame| builder.add(piece(frame).clone())).and_then(|()| builder.complete());
    match (&built, receive(frames).await) {
        (Ok(built), received) => assert_eq!(built.to_bytes(), received.unwrap().to_bytes()),
        (Err(error), received) => assert_eq!(*error, protocol_error(received)),
    }
    built
}

fn state_after(data: &[u8]) -> Vec<u8> {
    let mut state = [0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a, 0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19];
    sha2::block_api::compress256(&mut state, data.as_chunks().0);
    state.iter().flat_map(|word: &u32| word.to_be_bytes()).collect()
}

#[tokio::test]
async fn uneven_links_with_every_tail_length_give_the_payload() {
    let mut random = fastrand::Rng::with_seed(1);
    for tail in 0..=128 {
        let (mut pieces, mut start) = (Vec::new(), 0);
        let lens = [64 * random.usize(1..90), 64 * random.usize(1..90), 64 * random.usize(1..90) + tail];
        let data = noise(tail as u64, lens.iter().sum());
        for (index, len) in (0..).zip(lens) {
            let spacing = 64 * random.usize(1..6);
            let offsets = (start + spacing..start + len).step_by(spacing).take(random.usize(..40));
            let raw = RawPiece {
                data: data[start..start + len].to_vec(),
                hash: sha256(&data).as_bytes().into(),
                index,
                checkpoint: if random.bool() { state_after(&data[..start + len]) } else { Vec::new() },
                inner: offsets.flat_map(|offset| state_after(&data[..offset])).collect(),
                spacing: spacing as u32,
            };
            pieces.push(raw.into_frame().unwrap());
            start += len;
        }
        pieces.insert(0, header(sha256(&data), data.len() as i64, 3));
        assert_eq!(judge(pieces).await.unwrap().to_bytes(), data);
    }
}

#[tokio::test]
async fn damage_is_reported_at_its_piece_and_no_wrong_checkpoint_passes() {
    let frames = default_frames(2 * MIB + 200 * KIB).await;
    assert_eq!(inner_counts(&frames), [15, 15, 3]);
    type Change = fn(&mut RawPiece);
    let changes: [(Change, &str); 10] = [
        (|piece| piece.data[70_000] ^= 1, "is damaged"),
        (|piece| piece.inner[40] ^= 1, "is damaged"),
        (|piece| piece.inner.rotate_left(32), "is damaged"),
        (|piece| piece.spacing -= 64, "is damaged"),
        (|piece| piece.inner.extend([0; 32]), "past its end"),
        (|piece| piece.spacing = u32::MAX - 63, "past its end"),
        (|piece| piece.spacing = 0, "0 apart"),
        (|piece| piece.spacing += 1, "65537 apart"),
        (|piece| piece.inner.push(0), "bytes of inner checkpoints"),
        (|piece| (piece.inner, piece.spacing) = (vec![0; 32 * 1025], 64), "32800 bytes of inner checkpoints"),
    ];
    for (index, (change, words)) in (0..3).flat_map(|index| changes.map(|change| (index, change))) {
        let (mut frames, mut raw) = (frames.clone(), RawPiece::of(&frames[1 + index]).unwrap());
        change(&mut raw);
        let error = match raw.into_frame() {
            Ok(changed) => (frames[1 + index] = changed, judge(frames).await.unwrap_err()).1,
            Err(error) => error,
        };
        assert!(error.to_string().contains(&format!("piece {index} ")) && error.to_string().contains(words), "{error}");
    }
}

#[tokio::test]
async fn inner_checkpoints_in_a_piece_that_begins_inside_a_block_are_refused() {
    let (data, state) = (noise(1, 300), state_after(&[]));
    let piece = |index, data: &[u8], inner| RawPiece {
        data: data.into(),
        hash: vec![0; 32],
        index,
        checkpoint: Vec::new(),
        inner,
        spacing: 64,
    };
    let pieces = [piece(0, &data[..9], Vec::new()), piece(1, &data[9..], state)].map(|raw| raw.into_frame().unwrap());
    let frames = [header([0; 32].into(), 300, 2)].into_iter().chain(pieces).collect();
    assert!(matches!(judge(frames).await, Err(ProtocolError::CheckpointOffset { index: 1, offset: 73, .. })));
}

#[tokio::test]
async fn they_are_kept_for_sending_on_and_never_push_a_message_over_its_cap() {
    let frames = default_frames(2 * MIB).await;
    let upload = Upload::from(receive(frames.clone()).await.unwrap());
    for (cap, counts) in [(MIB + 128, &[0, 0][..]), (MIB + KIB, &[15, 15]), (600 * KIB, &[8, 8, 8, 4])] {
        let cut: Vec<_> = upload.with_split(Split::default().max_message_size(cap)).unwrap().frames().collect().await;
        assert!(inner_counts(&cut) == counts && cut.iter().all(|frame| frame.encoded_len() + 40 <= cap), "{cap}");
    }
    // The limit that was enough for the default piece before there were any.
    let limits = Limits::default().max_message_size(MIB + 128);
    let ((sink, _), (_, stream)) = pair(&limits);
    tokio::try_join!(hashfirst::send(sink, &upload), Receiver::new().limits(limits.clone()).receive(stream)).unwrap();
    Receiver::new().limits(limits).receive(stream_of(frames)).await.unwrap();
}
