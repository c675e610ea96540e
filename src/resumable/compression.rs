//! One independent zstd frame for each piece.

use crate::protocol::{ChunkPiece, Frame, ProtocolError};

pub(super) const AVAILABLE: bool = cfg!(feature = "zstd");

/// Blocks. A piece that does not shrink goes plain.
pub(super) fn compress(piece: ChunkPiece) -> Frame {
    #[cfg(feature = "zstd")]
    if let Ok(small) = zstd::bulk::compress(&piece.data, 1)
        && small.len() < piece.data.len()
    {
        return crate::protocol::Control::Compressed(ChunkPiece { data: small.into(), ..piece }).into();
    }
    Frame::Piece(piece)
}

/// Blocks. It allocates `len` bytes, whatever the frame claims.
pub(super) fn expand(piece: ChunkPiece, len: usize) -> Result<ChunkPiece, ProtocolError> {
    #[cfg(feature = "zstd")]
    if zstd::zstd_safe::find_frame_compressed_size(&piece.data) == Ok(piece.data.len()) {
        let mut data = Vec::with_capacity(len);
        let expanded =
            zstd::bulk::Decompressor::new().and_then(|mut zstd| zstd.decompress_to_buffer(&piece.data, &mut data));
        if expanded.is_ok_and(|expanded| expanded == len) {
            return Ok(ChunkPiece { data: data.into(), ..piece });
        }
    }
    Err(ProtocolError::BadCompression { index: piece.index, expected: len })
}
