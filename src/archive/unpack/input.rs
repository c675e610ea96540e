//! The readers between a source and the tar parser.
//!
//! They pass an [`UnpackError`] up through the decoders inside an `io::Error`. So any other error
//! that comes out is the decoders' own, and means a damaged archive.

use std::{
    cell::Cell,
    io::{self, BufReader, Read},
    pin::pin,
};

use bytes::{Buf, Bytes};
use flate2::bufread::MultiGzDecoder;
use futures::{Stream, StreamExt, stream};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::UnpackError;
use crate::protocol::{Digest, Hasher, KIB};

pub(super) const BUFFER_SIZE: usize = 128 * KIB;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

#[derive(Debug, Clone, Copy)]
pub(super) struct Bounds {
    pub(super) max_entries: u64,
    pub(super) max_size: u64,
    pub(super) max_header_size: u64,
}

/// The tar in `source`, with gzip undone.
pub(super) fn decoded<'a>(source: impl Read + 'a, stop: &'a CancellationToken) -> io::Result<Box<dyn Read + 'a>> {
    let mut source = Stoppable { inner: source, stop };
    let mut start = Vec::new();
    source.by_ref().take(GZIP_MAGIC.len() as u64).read_to_end(&mut start)?;
    let is_gzip = start == GZIP_MAGIC;
    let whole = BufReader::with_capacity(BUFFER_SIZE, Read::chain(io::Cursor::new(start), source));
    Ok(match is_gzip {
        true => Box::new(BufReader::with_capacity(BUFFER_SIZE, MultiGzDecoder::new(whole))),
        false => Box::new(whole),
    })
}

struct Stoppable<'a, R> {
    inner: R,
    stop: &'a CancellationToken,
}

impl<R: Read> Read for Stoppable<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while !self.stop.is_cancelled() {
            match self.inner.read(buffer) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(io::Error::other(error.downcast().unwrap_or_else(UnpackError::Read))),
                read => return read,
            }
        }
        Err(io::Error::other(UnpackError::Canceled))
    }
}

/// Counts what the parser reads, and cuts it off at the limits. The parser would buffer a header
/// of any size, and does not tell the end of its input from an end marker.
pub(super) struct Meter<'a> {
    limits: Bounds,
    stop: &'a CancellationToken,
    position: Cell<u64>,
    /// Where the headers that are being read must end.
    header_end: Cell<u64>,
    ended: Cell<bool>,
}

impl<'a> Meter<'a> {
    pub(super) fn new(limits: Bounds, stop: &'a CancellationToken) -> Self {
        Self { limits, stop, position: Cell::new(0), header_end: Cell::new(u64::MAX), ended: Cell::new(false) }
    }

    pub(super) fn watch(&self, inner: impl Read) -> impl Read {
        Metered { inner, meter: self }
    }

    /// Holds `parse` to the header limit, which starts at the next record.
    pub(super) fn headers<T>(&self, parse: impl FnOnce() -> T) -> T {
        let start = self.position.get().saturating_add(crate::archive::padding(self.position.get()));
        self.header_end.set(start.saturating_add(self.limits.max_header_size));
        let parsed = parse();
        self.header_end.set(u64::MAX);
        parsed
    }

    /// Fails unless `more` bytes still fit the size limit.
    pub(super) fn check_room(&self, more: u64) -> Result<(), UnpackError> {
        let (size, max) = (self.position.get().saturating_add(more), self.limits.max_size);
        if size > max { Err(UnpackError::TooLarge { size, max }) } else { Ok(()) }
    }

    /// Whether a read has met the end of the input, after at least one byte.
    pub(super) fn ran_out(&self) -> bool {
        self.ended.get() && self.position.get() > 0
    }

    /// What an error that came out of the parser means.
    pub(super) fn explain(&self, error: io::Error) -> UnpackError {
        error.downcast().unwrap_or_else(|error| match self.ran_out() || error.kind() == io::ErrorKind::UnexpectedEof {
            true => UnpackError::Truncated,
            false => UnpackError::malformed(&error.to_string()),
        })
    }

    fn record(&self, count: usize) -> Result<(), UnpackError> {
        self.position.set(self.position.get() + count as u64);
        self.ended.set(count == 0);
        if self.stop.is_cancelled() {
            return Err(UnpackError::Canceled);
        }
        if self.position.get() > self.header_end.get() {
            return Err(UnpackError::HeaderTooLarge { max: self.limits.max_header_size });
        }
        self.check_room(0)
    }
}

struct Metered<'a, R> {
    inner: R,
    meter: &'a Meter<'a>,
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if buffer.is_empty() {
            return Ok(0);
        }
        let count = self.inner.read(buffer)?;
        self.meter.record(count).map_err(io::Error::other)?;
        Ok(count)
    }
}

/// Hashes what is read through it, if a digest is expected.
pub(super) struct Hashing<R> {
    inner: R,
    expected: Option<Digest>,
    hasher: Hasher,
}

impl<R: Read> Hashing<R> {
    pub(super) fn new(inner: R, expected: Option<Digest>) -> Self {
        Self { inner, expected, hasher: Hasher::default() }
    }

    /// For when it has been read to its end.
    pub(super) fn finish(self) -> Result<(), UnpackError> {
        UnpackError::check_digest(self.expected, self.hasher.finish())
    }
}

impl<R: Read> Read for Hashing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        if self.expected.is_some() {
            self.hasher.update(&buffer[..count]);
        }
        Ok(count)
    }
}

/// A blocking reader, and the future that feeds it from `stream`.
pub(super) fn bridge(stream: impl Stream<Item = Result<Bytes, UnpackError>>) -> (impl Future<Output = ()>, Bridge) {
    let (sender, blocks) = mpsc::channel(4);
    let feeding = async move {
        // The end is spelled out, so that a dropped future is never taken for it.
        let end = stream::iter([Ok(None)]);
        let mut blocks = pin!(stream.map(|block| block.map(Some)).chain(end));
        while let Some(block) = blocks.next().await {
            if sender.send(block).await.is_err() {
                break;
            }
        }
    };
    (feeding, Bridge { blocks, current: Some(Bytes::new()) })
}

pub(super) struct Bridge {
    blocks: mpsc::Receiver<Result<Option<Bytes>, UnpackError>>,
    /// `None` at the end.
    current: Option<Bytes>,
}

impl Read for Bridge {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.current.as_ref().is_some_and(Bytes::is_empty) {
            let block = self.blocks.blocking_recv().ok_or_else(|| io::Error::other(UnpackError::Canceled))?;
            // The stream ends at any error, so not even an interruption may be retried.
            self.current = block.map_err(io::Error::other)?;
        }
        self.current.as_mut().map_or(Ok(0), |block| block.reader().read(buffer))
    }
}
