//! Any chains through each kernel that this processor has, and any inner checkpoints through the
//! builder. Both must agree with `sha2`.
#![no_main]

#[allow(dead_code)]
#[path = "../../src/protocol/kernel/mod.rs"]
mod kernel;

use arbitrary::Arbitrary;
use hashfirst::{DataBuilder, DataUpload, Frame, Limits, UploadType};
use kernel::Chain;
use prost::encoding::{bytes, uint32};
use sha2::{Digest, Sha256, block_api::compress256};

const INITIAL: [u32; 8] =
    [0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a, 0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19];

#[derive(Arbitrary, Debug)]
struct Input {
    /// Each chain's state, and the start and length of its bytes.
    chains: Vec<([u32; 8], u8, u16)>,
    blocks_apart: u8,
    count: u8,
    claimed_spacing: Option<u32>,
    flipped_checkpoint: Option<u16>,
    flipped_data: Option<u16>,
    data: Vec<u8>,
}

fn kernels_agree(input: &Input, data: &[u8]) {
    let chains = input.chains.iter().map(|&(state, start, len)| {
        let rest = data.get(usize::from(start)..).unwrap_or_default();
        Chain { state, blocks: rest[..rest.len().min(len.into())].as_chunks().0 }
    });
    let alone = kernel::available().into_iter().map(|kernel| vec![kernel.forced()]);
    for kernels in alone.chain([kernel::available()]) {
        let mut hashed: Vec<Chain<'_>> = chains.clone().collect();
        kernel::compress_with(&kernels, &mut hashed);
        for (mut expected, actual) in chains.clone().zip(hashed) {
            compress256(&mut expected.state, expected.blocks);
            assert_eq!(expected.state, actual.state);
        }
    }
}

fn flip(bytes: &mut [u8], at: Option<u16>) {
    if let Some(at) = at.and_then(|at| usize::from(at).checked_rem(bytes.len())) {
        bytes[at] ^= 1;
    }
}

fn only_the_right_bytes_pass(input: &Input, right: &[u8]) {
    let (hash, mut data, spacing) =
        (Sha256::digest(right).to_vec(), right.to_vec(), 64 * (1 + usize::from(input.blocks_apart % 8)));
    flip(&mut data, input.flipped_data);
    // The checkpoints are those of the bytes that are sent, as a liar's would be.
    let (mut state, mut inner) = (INITIAL, Vec::new());
    for link in data[..data.len() - 1].chunks_exact(spacing).take(input.count.into()) {
        compress256(&mut state, link.as_chunks().0);
        inner.extend(state.iter().flat_map(|word| word.to_be_bytes()));
    }
    flip(&mut inner, input.flipped_checkpoint);
    let (mut piece, mut message) = (Vec::new(), Vec::new());
    [(1, &data), (2, &hash), (1002, &inner)].into_iter().for_each(|(tag, field)| bytes::encode(tag, field, &mut piece));
    uint32::encode(1003, &input.claimed_spacing.unwrap_or(spacing as u32), &mut piece);
    bytes::encode(2, &piece, &mut message);
    let built = Frame::decode(message).and_then(|frame| {
        let Frame::Piece(piece) = frame else { unreachable!() };
        let mut builder =
            DataBuilder::new(DataUpload::new(UploadType::UNKNOWN, &hash, right.len() as i64, 1)?, &Limits::default())?;
        builder.add(piece).and_then(|()| builder.complete())
    });
    match built {
        Ok(payload) => assert_eq!(payload.to_bytes(), right),
        Err(_) => assert!(input.flipped_data.or(input.flipped_checkpoint).is_some() || input.claimed_spacing.is_some()),
    }
}

libfuzzer_sys::fuzz_target!(|input: Input| {
    let data = [&input.data.repeat(5)[..], b"never empty"].concat();
    kernels_agree(&input, &data);
    only_the_right_bytes_pass(&input, &data);
});
