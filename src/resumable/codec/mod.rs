//! What lies between pieces and the wire: a zstd frame for each piece, or one zstd stream for the
//! attempt, which may carry a delta.

mod decoder;
mod encoder;
#[cfg_attr(not(feature = "zstd"), path = "without_zstd.rs")]
mod zstd;

pub(super) use decoder::{Decoder, sign};
pub(super) use encoder::{encode_each, encode_stream, plain};

use crate::protocol::{Digest, MIB, Offer};

pub(super) const AVAILABLE: bool = cfg!(feature = "zstd");

/// From zstd's least up to 8 MiB.
pub(super) const WINDOW_LOGS: std::ops::RangeInclusive<u32> = 10..=23;

/// What a sender is willing to do. The receiver picks among it.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Coding {
    pub(crate) zstd: bool,
    pub(crate) stream: bool,
    pub(crate) delta: bool,
    pub(crate) base: Option<Digest>,
}

/// A window that holds the whole payload, if one that large is allowed.
pub(super) fn window_log(size: u64) -> u32 {
    (size.max(1).ilog2() + 1).clamp(*WINDOW_LOGS.start(), *WINDOW_LOGS.end())
}

/// What one side of a stream takes: its window, zstd's tables and blocks, and the pieces in its hands.
pub(super) fn stream_memory(offer: &Offer, window_log: u32) -> u64 {
    (1 << window_log) + (4 * MIB as u64).min(4 << window_log) + 3 * offer.piece_len(0)
}
