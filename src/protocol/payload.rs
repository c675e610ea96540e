use std::{fmt, io, sync::Arc};

use bytes::{Buf, Bytes};

use super::{Checkpoints, DataUpload, Digest, KIB, Verified};

/// Smaller pieces are copied together: each costs a list entry, and may pin a larger buffer.
const SMALL_PIECE: usize = 16 * KIB;

/// A payload in memory whose size and digest have been verified.
///
/// It keeps the buffers that it arrived in, and is cheap to clone. Turn it into an
/// [`Upload`](crate::Upload) to send it on without hashing it again.
#[derive(Clone)]
pub struct Payload {
    header: DataUpload,
    pub(crate) segments: Arc<[Bytes]>,
    pub(crate) checkpoints: Arc<Checkpoints>,
}

impl Payload {
    pub(crate) fn new(verified: Verified, segments: Segments) -> Self {
        Self {
            header: verified.header(),
            segments: segments.finish(),
            checkpoints: Arc::new(verified.into_checkpoints()),
        }
    }

    /// The header that it arrived under.
    pub fn header(&self) -> DataUpload {
        self.header
    }

    /// Its SHA-256.
    pub fn digest(&self) -> Digest {
        self.header.digest()
    }

    /// Its size in bytes.
    pub fn size(&self) -> u64 {
        self.header.size()
    }

    /// Its bytes, without a copy. `AsyncWriteExt::write_all_buf` takes this.
    pub fn buf(&self) -> impl Buf + Send + Sync + Unpin + use<> {
        Cursor { segments: self.segments.clone(), segment: 0, offset: 0, remaining: self.size() as usize }
    }

    /// Its bytes as a reader.
    pub fn reader(&self) -> impl io::BufRead + Send + Sync + Unpin + use<> {
        self.buf().reader()
    }

    /// Its bytes in one buffer. This copies them, unless they arrived as one piece.
    pub fn to_bytes(&self) -> Bytes {
        match &*self.segments {
            [only] => only.clone(),
            several => several.concat().into(),
        }
    }
}

impl fmt::Debug for Payload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Payload").field("header", &self.header).finish_non_exhaustive()
    }
}

/// Received bytes, in buffers of which none is empty.
#[derive(Default)]
pub(crate) struct Segments {
    done: Vec<Bytes>,
    gathering: Vec<u8>,
}

impl Segments {
    pub(crate) fn push(&mut self, data: Bytes) {
        if data.len() >= SMALL_PIECE {
            self.seal();
            self.done.push(data);
            return;
        }
        self.gathering.extend_from_slice(&data);
        if self.gathering.len() >= SMALL_PIECE {
            self.seal();
        }
    }

    pub(crate) fn finish(mut self) -> Arc<[Bytes]> {
        self.seal();
        self.done.into()
    }

    fn seal(&mut self) {
        if !self.gathering.is_empty() {
            self.done.push(Bytes::copy_from_slice(&self.gathering));
            self.gathering.clear();
        }
    }
}

impl fmt::Debug for Segments {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Segments").finish_non_exhaustive()
    }
}

struct Cursor {
    segments: Arc<[Bytes]>,
    segment: usize,
    offset: usize,
    remaining: usize,
}

impl Buf for Cursor {
    fn remaining(&self) -> usize {
        self.remaining
    }

    fn chunk(&self) -> &[u8] {
        self.segments.get(self.segment).map_or(&[], |segment| &segment[self.offset..])
    }

    fn advance(&mut self, count: usize) {
        assert!(count <= self.remaining, "advanced past the end of the payload");
        self.remaining -= count;
        self.offset += count;
        while let Some(rest) =
            self.segments.get(self.segment).and_then(|segment| self.offset.checked_sub(segment.len()))
        {
            self.offset = rest;
            self.segment += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_million_tiny_pieces_take_few_buffers() {
        let mut segments = Segments::default();
        for _ in 0..1 << 20 {
            segments.push(Bytes::from_static(b"x"));
            segments.push(Bytes::new());
        }
        let lens: Vec<_> = segments.finish().iter().map(Bytes::len).collect();
        assert_eq!(lens, [16384; 64]);
    }

    #[test]
    fn a_small_slice_does_not_pin_its_buffer_and_a_large_one_is_not_copied() {
        let buffer = Bytes::from(vec![1; 1 << 20]);
        let mut segments = Segments::default();
        segments.push(buffer.slice(..16383));
        assert!(buffer.is_unique());
        segments.push(buffer.slice(..16384));
        assert_eq!(segments.finish()[1].as_ptr(), buffer.as_ptr());
    }
}
