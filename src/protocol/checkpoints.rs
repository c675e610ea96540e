//! The hash states that a pass over a payload leaves behind.

use super::{Hasher, State};

/// Bounds the table at 2 MiB, whatever the payload's size.
const MAX_STATES: usize = 1 << 16;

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

/// One hash pass that records the state at every piece boundary.
#[derive(Debug, Clone)]
pub(crate) struct Indexer {
    pub(crate) hasher: Hasher,
    pub(crate) checkpoints: Checkpoints,
    piece_size: u64,
}

impl Indexer {
    pub(crate) fn new(piece_size: usize) -> Self {
        Self { hasher: Hasher::default(), checkpoints: Checkpoints::default(), piece_size: piece_size as u64 }
    }

    pub(crate) fn update(&mut self, mut data: &[u8]) {
        while !data.is_empty() {
            let to_boundary = (self.piece_size - self.hasher.offset() % self.piece_size) as usize;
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
