//! SHA-256 with its chaining state in the open, which is what checkpoints are made of.

use sha2::block_api::compress256;

use super::Digest;

pub(crate) const HASH_BLOCK: usize = 64;

/// The chaining value after a whole number of blocks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct State(pub(super) [u32; 8]);

impl State {
    /// FIPS 180-4, section 5.3.3.
    pub(crate) const INITIAL: Self =
        Self([0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a, 0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19]);

    pub(crate) fn from_slice(bytes: &[u8]) -> Option<Self> {
        let bytes: &[u8; 32] = bytes.try_into().ok()?;
        let (words, _) = bytes.as_chunks();
        Some(Self(std::array::from_fn(|i| u32::from_be_bytes(words[i]))))
    }

    pub(crate) fn to_bytes(self) -> [u8; 32] {
        std::array::from_fn(|i| self.0[i / 4].to_be_bytes()[i % 4])
    }
}

#[derive(Clone)]
pub(crate) struct Hasher {
    state: State,
    offset: u64,
    /// Its first `offset % HASH_BLOCK` bytes still wait for the rest of their block.
    partial: [u8; HASH_BLOCK],
}

impl Default for Hasher {
    fn default() -> Self {
        Self::resume(0, State::INITIAL)
    }
}

/// Leaves out the partial block, which is payload.
impl std::fmt::Debug for Hasher {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Hasher").field("offset", &self.offset).finish_non_exhaustive()
    }
}

impl Hasher {
    /// Goes on from `state`, taken after `offset` bytes, a multiple of the block size.
    pub(crate) fn resume(offset: u64, state: State) -> Self {
        Self { state, offset, partial: [0; HASH_BLOCK] }
    }

    pub(crate) fn offset(&self) -> u64 {
        self.offset
    }

    /// The chaining value, unless a block is unfinished.
    pub(crate) fn state(&self) -> Option<State> {
        (self.waiting() == 0).then_some(self.state)
    }

    pub(crate) fn update(&mut self, mut data: &[u8]) {
        let waiting = self.waiting();
        self.offset += data.len() as u64;
        if waiting != 0 {
            let (head, rest) = data.split_at(data.len().min(HASH_BLOCK - waiting));
            self.partial[waiting..][..head.len()].copy_from_slice(head);
            if waiting + head.len() < HASH_BLOCK {
                return;
            }
            compress256(&mut self.state.0, &[self.partial]);
            data = rest;
        }
        let (blocks, rest) = data.as_chunks();
        compress256(&mut self.state.0, blocks);
        self.partial[..rest.len()].copy_from_slice(rest);
    }

    pub(crate) fn finish(&self) -> Digest {
        let mut padded = self.clone();
        padded.update(&[0x80]);
        let zeros = (2 * HASH_BLOCK - 8 - padded.waiting()) % HASH_BLOCK;
        padded.update(&[0; HASH_BLOCK][..zeros]);
        padded.update(&self.offset.wrapping_mul(8).to_be_bytes());
        Digest::from(padded.state.to_bytes())
    }

    fn waiting(&self) -> usize {
        (self.offset % HASH_BLOCK as u64) as usize
    }
}
