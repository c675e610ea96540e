use hashfirst::{ChunkPiece, DataBuilder, Frame, Limits};
use quickcheck::{Gen, QuickCheck, Testable};

use crate::{frames, piece, receive, support::*, with_checkpoint};

fn check(property: impl Testable) {
    QuickCheck::new().rng(Gen::from_size_and_seed(64, 1)).tests(300).quickcheck(property);
}

/// What both receivers make of `frames`. They must agree.
fn rebuild(frames: Vec<Frame>) -> Option<bytes::Bytes> {
    let built = || {
        let Some(Frame::Header(header)) = frames.first() else { return None };
        let mut builder = DataBuilder::new(*header, &Limits::default()).ok()?;
        let mut rest = frames[1..].iter();
        while !builder.has_all_pieces() {
            let Frame::Piece(piece) = rest.next()? else { return None };
            builder.add(piece.clone()).ok()?;
        }
        builder.complete().ok().map(|payload| payload.to_bytes())
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let received = runtime.block_on(receive(frames.clone())).ok().map(|payload| payload.to_bytes());
    assert!(received == built());
    received
}

/// Up to 24 pieces of up to 64 KiB, so that some payloads are spread over the cores.
fn shape(seed: u64, blocks: u16, len: u32) -> (bytes::Bytes, usize) {
    let piece_size = 64 * (1 + usize::from(blocks) % if seed.is_multiple_of(2) { 8 } else { 1024 });
    (noise(seed, len as usize % (24 * piece_size)), piece_size)
}

#[test]
fn any_payload_survives_encoding_at_any_piece_size() {
    check(
        (|seed, blocks, len| {
            let (data, piece_size) = shape(seed, blocks, len);
            let decoded =
                frames(&data, piece_size).iter().map(|frame| Frame::decode(frame.encode()).unwrap()).collect();
            rebuild(decoded) == Some(data)
        }) as fn(u64, u16, u32) -> bool,
    );
}

#[test]
fn the_digest_is_plain_sha256_with_any_mix_of_checkpoints() {
    check(
        (|seed, blocks, len, mask| {
            let (data, piece_size) = shape(seed, blocks, len);
            let mut frames = frames(&data, piece_size);
            for index in (1..frames.len()).filter(|index| mask >> index & 1 == 1) {
                frames[index] = with_checkpoint(&frames[index], &[]);
            }
            matches!(frames[0], Frame::Header(header) if header.digest() == sha256(&data))
                && rebuild(frames) == Some(data)
        }) as fn(u64, u16, u32, u32) -> bool,
    );
}

#[test]
fn pieces_of_any_lengths_carry_their_partial_blocks_forward() {
    check(
        (|seed, lens| {
            let lens: Vec<usize> = lens.into_iter().map(|len| 1 + usize::from(len) % 20_000).collect();
            let data = noise(seed, lens.iter().sum());
            let (digest, mut rest) = (sha256(&data), data.clone());
            let mut frames = vec![crate::header(digest, data.len() as i64, lens.len() as i32)];
            frames.extend((0..).zip(lens).map(|(index, len)| {
                Frame::Piece(ChunkPiece::new(rest.split_to(len), digest.as_bytes(), index).unwrap())
            }));
            rebuild(frames) == Some(data)
        }) as fn(u64, Vec<u16>) -> bool,
    );
}

#[test]
fn any_one_mutation_is_refused_or_gives_the_same_bytes() {
    check(
        (|seed, blocks, len, (kind, at, other)| {
            let (data, piece_size) = shape(seed, blocks, len);
            let mut frames = frames(&data, piece_size);
            let (at, count) = (usize::from(at) % frames.len(), frames.len());
            match kind % 6 {
                0 => drop(frames.remove(at)),
                1 => frames.insert(other % count, frames[at].clone()),
                2 => frames.swap(at, other % count),
                3 if at > 0 => frames[at] = with_checkpoint(&frames[at], &noise(seed, 32)),
                4 if at > 0 => {
                    let old = piece(&frames[at]);
                    let shorter = old.data().slice(..other % old.data().len());
                    frames[at] =
                        Frame::Piece(ChunkPiece::new(shorter, old.digest().as_bytes(), old.index() as i32).unwrap());
                }
                _ => {
                    let mut encoded = frames[at].encode().to_vec();
                    let bit = other % (8 * encoded.len());
                    encoded[bit / 8] ^= 1 << (bit % 8);
                    let Ok(frame) = Frame::decode(encoded) else { return true };
                    frames[at] = frame;
                }
            }
            rebuild(frames).is_none_or(|rebuilt| rebuilt == data)
        }) as fn(u64, u16, u32, (u8, u8, usize)) -> bool,
    );
}
