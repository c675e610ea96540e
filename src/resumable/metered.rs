//! Reads an upload for a server, holding memory only while pieces are really on their way.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream, stream::BoxStream};

use super::{Budget, budget::Memory};
use crate::{
    error::Error,
    protocol::{ChunkPiece, Hasher, KIB},
    upload::{Pieces, Upload},
};

/// While memory is plentiful, this many pieces are read in one go, each overlapping the one before.
const LONG_STRETCH: u64 = 128;
/// Otherwise it is one piece, or as many tiny ones as are worth a read.
const SHORT_STRETCH: u64 = 32 * KIB as u64;

/// How a pull draws on its server's budget.
#[derive(Clone)]
pub(crate) struct Meter {
    pub(crate) budget: Arc<Budget>,
    /// What reading ahead takes.
    pub(crate) read_memory: u64,
}

/// Each piece comes with its memory, which the caller holds until the piece has left.
pub(super) type Metered<T> = BoxStream<'static, Result<(T, Option<Arc<Memory>>), Error>>;

pub(super) fn pieces(upload: Upload, from: Hasher, meter: Option<Meter>) -> Metered<ChunkPiece> {
    let Some(meter) = meter.filter(|meter| !meter.budget.is_negligible(upload.size())) else {
        return upload.pieces(from).map_ok(|piece| (piece, None)).boxed();
    };
    let reading = Reading { upload, meter, from, stretch: None };
    stream::try_unfold(reading, |mut reading| async move { Ok(reading.next().await?.map(|next| (next, reading))) })
        .boxed()
}

struct Reading {
    upload: Upload,
    meter: Meter,
    /// Where the next stretch begins.
    from: Hasher,
    /// Its pieces, the offset at which it ends, and its memory.
    stretch: Option<(Pieces, u64, Arc<Memory>)>,
}

impl Reading {
    async fn next(&mut self) -> Result<Option<(ChunkPiece, Option<Arc<Memory>>)>, Error> {
        let (size, piece_size) = (self.upload.size(), self.upload.layout.piece_size as u64);
        let (mut pieces, end, memory) = match self.stretch.take() {
            Some(stretch) => stretch,
            None if self.from.offset() == size => return Ok(None),
            None => {
                let left = size - self.from.offset();
                let (len, memory) = match self.meter.budget.for_reading_ahead(self.meter.read_memory.min(left)) {
                    Some(memory) => (LONG_STRETCH * piece_size, memory),
                    None => {
                        let len = SHORT_STRETCH.next_multiple_of(piece_size).min(left);
                        (len, self.meter.budget.take(len).await?)
                    }
                };
                let end = self.from.offset() + len.min(left);
                (self.upload.pieces_before(end, self.from.clone()), end, Arc::new(memory))
            }
        };
        let piece = pieces.try_next().await?.ok_or(Error::SourceChanged)?;
        if self.upload.layout.offset(piece.index + 1) < end {
            self.stretch = Some((pieces, end, memory.clone()));
        } else {
            // A stored upload gives every piece but the last a checkpoint.
            self.from = Hasher::resume(end, piece.checkpoint.unwrap_or(crate::protocol::State::INITIAL));
        }
        Ok(Some((piece, Some(memory))))
    }
}
