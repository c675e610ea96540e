//! The hash states that a pass over a payload leaves behind.

use std::{ops::Range, sync::Arc};

use super::{Hasher, KIB, ProtocolError, State, hasher::HASH_BLOCK};

/// Bounds the table at 2 MiB, whatever the payload's size.
const MAX_STATES: usize = 1 << 16;

/// Cuts the default piece into as many chains as the widest kernel runs.
pub(super) const INNER_SPACING: usize = 64 * KIB;
/// Enough for the largest piece.
const MAX_INNER: usize = 1024;

/// The states that a sender claims inside a piece, at every multiple of `spacing` from its start.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct InnerCheckpoints {
    /// A positive multiple of 64.
    pub(super) spacing: usize,
    pub(super) states: Arc<[State]>,
}

impl InnerCheckpoints {
    pub(super) fn new(spacing: usize, states: impl IntoIterator<Item = State>) -> Option<Self> {
        Some(Self { spacing, states: states.into_iter().collect() }).filter(|inner| !inner.states.is_empty())
    }

    pub(super) fn from_wire(index: u32, spacing: u32, states: &[u8]) -> Result<Option<Self>, ProtocolError> {
        let (spacing, count) = (spacing as usize, states.len() / 32);
        if !states.is_empty()
            && (states.len() != 32 * count || count > MAX_INNER || spacing == 0 || !spacing.is_multiple_of(HASH_BLOCK))
        {
            return Err(ProtocolError::malformed(format_args!(
                "piece {index} has {} bytes of inner checkpoints, {spacing} apart",
                states.len()
            )));
        }
        Ok(Self::new(spacing, states.chunks(32).filter_map(State::from_slice)))
    }

    /// What `count` of them add to a message, at most.
    pub(super) fn encoded_len(count: usize) -> usize {
        if count == 0 { 0 } else { 32 * count + 16 }
    }

    /// Where they lie, from the piece's start.
    pub(super) fn offsets(&self) -> impl Iterator<Item = usize> {
        (1..=self.states.len()).map(|number| number * self.spacing)
    }

    /// Checks that they lie inside piece `index`, which covers `range` of the payload, and between blocks.
    pub(super) fn check_place(&self, index: u32, range: Range<u64>) -> Result<(), ProtocolError> {
        let offset = range.start + self.states.len() as u64 * self.spacing as u64;
        if !offset.is_multiple_of(HASH_BLOCK as u64) {
            return Err(ProtocolError::CheckpointOffset { index, offset });
        }
        if offset >= range.end {
            return Err(ProtocolError::malformed(format_args!("piece {index} has an inner checkpoint past its end")));
        }
        Ok(())
    }
}

/// The state after every multiple of one stride, from the payload's start.
#[derive(Debug, Clone, Default)]
pub(crate) struct Checkpoints {
    stride: u64,
    states: Vec<State>,
}

impl Checkpoints {
    /// The first offset sets the stride; later ones count only if they are its next multiple.
    pub(crate) fn record(&mut self, offset: u64, state: State) {
        if self.states.is_empty() {
            self.stride = offset;
        }
        let next = self.stride.checked_mul(self.states.len() as u64 + 1);
        if offset == 0 || next != Some(offset) {
            return;
        }
        self.states.push(state);
        if self.states.len() == MAX_STATES {
            self.states = self.states.iter().copied().skip(1).step_by(2).collect();
            self.stride *= 2;
        }
    }

    pub(crate) fn stride(&self) -> Option<u64> {
        (!self.states.is_empty()).then_some(self.stride)
    }

    /// A hasher at the last recorded offset that is not past `offset`.
    pub(crate) fn before(&self, offset: u64) -> Hasher {
        let passed = offset.checked_div(self.stride).unwrap_or(0).min(self.states.len() as u64);
        match passed.checked_sub(1) {
            Some(last) => Hasher::resume(passed * self.stride, self.states[last as usize]),
            None => Hasher::default(),
        }
    }

    pub(crate) fn at(&self, offset: u64) -> Option<State> {
        let hasher = self.before(offset);
        hasher.state().filter(|_| hasher.offset() == offset)
    }
}

/// One hash pass that records the state at every piece boundary, and inside pieces that divide evenly.
#[derive(Debug, Clone)]
pub(crate) struct Indexer {
    pub(crate) hasher: Hasher,
    pub(crate) checkpoints: Checkpoints,
    stride: u64,
}

impl Indexer {
    pub(crate) fn new(piece_size: usize) -> Self {
        let stride = if piece_size.is_multiple_of(INNER_SPACING) { INNER_SPACING } else { piece_size };
        Self { hasher: Hasher::default(), checkpoints: Checkpoints::default(), stride: stride as u64 }
    }

    pub(crate) fn update(&mut self, mut data: &[u8]) {
        while !data.is_empty() {
            let to_boundary = (self.stride - self.hasher.offset() % self.stride) as usize;
            let (head, rest) = data.split_at(to_boundary.min(data.len()));
            self.hasher.update(head);
            if let Some(state) = self.hasher.state().filter(|_| head.len() == to_boundary) {
                self.checkpoints.record(self.hasher.offset(), state);
            }
            data = rest;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn state_after(data: &[u8]) -> Option<State> {
        let mut hasher = Hasher::default();
        hasher.update(data);
        hasher.state()
    }

    #[test]
    fn records_piece_boundaries_however_the_data_is_fed() {
        let data: Vec<u8> = (0..1000u32).map(|i| (i * 7) as u8).collect();
        for step in [1, 64, 100, 1000] {
            let mut indexer = Indexer::new(192);
            data.chunks(step).for_each(|chunk| indexer.update(chunk));
            let table = indexer.checkpoints;
            assert_eq!(table.stride(), Some(192));
            assert_eq!(table.at(0), Some(State::INITIAL));
            assert_eq!(table.at(384), state_after(&data[..384]));
            assert_eq!(table.at(448), None);
            assert_eq!(table.before(5000).offset(), 960);
        }
    }

    #[test]
    fn a_full_table_is_thinned_and_stays_right() {
        let data = vec![7; 64 * (MAX_STATES + 10)];
        let mut indexer = Indexer::new(64);
        indexer.update(&data);
        let table = indexer.checkpoints;
        assert_eq!((table.stride(), table.states.len()), (Some(128), MAX_STATES / 2 + 5));
        assert_eq!(table.at(128), state_after(&data[..128]));
        assert_eq!(table.at(data.len() as u64), state_after(&data));
    }

    #[test]
    fn empty_and_uneven_pieces_record_nothing() {
        let mut table = Checkpoints::default();
        table.record(0, State::INITIAL);
        assert_eq!(table.stride(), None);
        table.record(128, State::INITIAL);
        table.record(128, State::INITIAL);
        table.record(192, State::INITIAL);
        assert_eq!(table.states.len(), 1);
    }
}
