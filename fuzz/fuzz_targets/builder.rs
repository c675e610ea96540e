//! Any sequence of right and wrong pieces. Only the right bytes are ever released, and a refused
//! piece changes nothing.
#![no_main]

use arbitrary::Arbitrary;
use hashfirst::{ChunkPiece, DataBuilder, DataUpload, Limits, Split, Splitter, UploadType};
use sha2::{Digest, Sha256};

#[derive(Arbitrary, Debug)]
struct Input {
    blocks_per_piece: u8,
    repeats: u8,
    announced: Option<(i16, i8)>,
    operations: Vec<Operation>,
    data: Vec<u8>,
}

#[derive(Arbitrary, Debug)]
enum Operation {
    Next,
    WithoutCheckpoint,
    Other(u8),
    Flipped(u8),
    Shortened(u8),
    Checkpoint([u8; 32]),
    Invented { index: u8, data: Vec<u8> },
}

libfuzzer_sys::fuzz_target!(|input: Input| {
    let data = input.data.repeat(1 + usize::from(input.repeats % 8));
    let split = Split::default().max_message_size(192 + 64 * usize::from(input.blocks_per_piece % 4));
    let splitter = Splitter::with_split(UploadType::MODULE_FILES, data.clone(), split).unwrap();
    let (pieces, hash): (Vec<ChunkPiece>, [u8; 32]) = (splitter.pieces().collect(), Sha256::digest(&data).into());
    assert_eq!(splitter.header().digest(), hash.into());
    let header = match input.announced {
        Some((size, count)) => DataUpload::new(UploadType::UNKNOWN, &hash, size.into(), count.into()),
        None => Ok(splitter.header()),
    };
    let Ok(mut builder) = header.and_then(|header| DataBuilder::new(header, &Limits::default())) else { return };

    let (mut taken, mut next, mut honest) = (Vec::new(), 0, input.announced.is_none());
    for operation in input.operations {
        let Some(right) = pieces.get(next).or(pieces.last()) else { break };
        let with_data = |data: Vec<u8>| {
            let piece = ChunkPiece::new(data, &hash, next as i32).unwrap();
            piece.with_checkpoint(right.checkpoint().as_ref().map_or(&[], |state| state)).unwrap()
        };
        let piece = match operation {
            Operation::Next => right.clone(),
            Operation::WithoutCheckpoint => right.clone().with_checkpoint(&[]).unwrap(),
            Operation::Other(index) => pieces[usize::from(index) % pieces.len()].clone(),
            Operation::Flipped(at) => {
                let mut data = right.data().to_vec();
                data[usize::from(at) % right.data().len()] ^= 1;
                with_data(data)
            }
            Operation::Shortened(len) => with_data(right.data().iter().take(len.into()).copied().collect()),
            Operation::Checkpoint(state) => right.clone().with_checkpoint(&state).unwrap(),
            Operation::Invented { index, data } => ChunkPiece::new(data, &hash, index.into()).unwrap(),
        };
        if builder.add(piece.clone()).is_ok() {
            honest &= piece.data() == right.data();
            taken.extend_from_slice(piece.data());
            next += 1;
        }
    }
    for piece in pieces.into_iter().skip(next) {
        match builder.add(piece.clone()) {
            Ok(()) => taken.extend_from_slice(piece.data()),
            Err(error) => assert!(!honest, "{error}"),
        }
    }
    match builder.complete() {
        Ok(payload) => assert!(payload.to_bytes() == data && taken == data),
        Err(error) => assert!(!honest, "{error}"),
    }
});
