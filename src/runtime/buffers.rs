//! Hands large buffers from one piece to the next.
//!
//! The allocator gives such buffers back to the system, and touching a fresh one costs about as
//! much as hashing it.

use std::sync::{Arc, Mutex, Weak};

use bytes::{BufMut, Bytes};

use super::lock;
use crate::protocol::{KIB, MIB};

const SMALLEST: usize = 64 * KIB;
/// For the whole process, however many transfers there are.
const MAX_IDLE: usize = 16 * MIB;
/// Lets a buffer fit the next message, whose index may be longer.
const HEADROOM: usize = 128;
/// A large buffer's content starts halfway between two multiples of this.
///
/// The allocator starts it 16 bytes into a page. Some AMD processors copy seven times slower to
/// an address up to 31 bytes further into its page than the source, as each `read` then would.
const ALIGNMENT: usize = 512;

type Idle = Mutex<Vec<Buffer>>;

/// Bytes that the kernel can fill at full speed.
#[derive(Default)]
pub(crate) struct Buffer {
    padded: Vec<u8>,
    start: usize,
}

impl Buffer {
    fn aligned(capacity: usize) -> Self {
        let mut padded: Vec<u8> = Vec::with_capacity(capacity + ALIGNMENT);
        let start = (ALIGNMENT / 2).wrapping_sub(padded.as_ptr().addr()) % ALIGNMENT;
        padded.resize(start, 0);
        Self { padded, start }
    }

    pub(crate) fn len(&self) -> usize {
        self.padded.len() - self.start
    }

    pub(crate) fn capacity(&self) -> usize {
        self.padded.capacity() - self.start
    }

    /// Sets the length. What it returns may still hold an earlier use's bytes.
    pub(crate) fn resize(&mut self, len: usize) -> &mut [u8] {
        self.padded.resize(self.start + len, 0);
        &mut self.padded[self.start..]
    }

    /// Room to append at most `missing` bytes. A full buffer grows by at most twice its length.
    pub(crate) fn room(&mut self, missing: usize) -> impl BufMut {
        if self.len() == self.capacity() {
            self.padded.reserve_exact(missing.min(2 * self.len()));
        }
        (&mut self.padded).limit(missing)
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.padded[self.start..]
    }
}

/// A handle on the one pool, which is freed with its last handle.
#[derive(Clone)]
pub(crate) struct Buffers(Arc<Idle>);

impl Buffers {
    pub(crate) fn shared() -> Self {
        static POOL: Mutex<Weak<Idle>> = Mutex::new(Weak::new());
        let mut pool = lock(&POOL);
        let idle = pool.upgrade().unwrap_or_default();
        *pool = Arc::downgrade(&idle);
        Self(idle)
    }

    /// Room for `len` bytes and little more. It may still hold what it held before.
    pub(crate) fn take(&self, len: usize) -> Buffer {
        if len < SMALLEST {
            return Buffer { padded: Vec::with_capacity(len), start: 0 };
        }
        let mut idle = lock(&self.0);
        match idle.iter().rposition(|buffer| (len..len + len / 8).contains(&buffer.capacity())) {
            Some(position) => idle.remove(position),
            None => Buffer::aligned(len + HEADROOM),
        }
    }

    /// Like `take`, for appending to.
    pub(crate) fn take_empty(&self, len: usize) -> Buffer {
        let mut buffer = self.take(len);
        buffer.resize(0);
        buffer
    }

    /// The buffer comes back when the last slice of it is dropped.
    pub(crate) fn lend(&self, buffer: Buffer) -> Bytes {
        if buffer.len() < SMALLEST {
            Bytes::from(buffer.padded).slice(buffer.start..)
        } else {
            Bytes::from_owner(Loan { buffer, idle: Arc::downgrade(&self.0) })
        }
    }
}

struct Loan {
    buffer: Buffer,
    idle: Weak<Idle>,
}

impl AsRef<[u8]> for Loan {
    fn as_ref(&self) -> &[u8] {
        self.buffer.as_ref()
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let Some(idle) = self.idle.upgrade() else { return };
        let mut idle = lock(&idle);
        idle.push(std::mem::take(&mut self.buffer));
        while idle.iter().map(Buffer::capacity).sum::<usize>() > MAX_IDLE {
            idle.remove(0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(len: usize) -> Buffer {
        Buffer { padded: vec![7; len], start: 0 }
    }

    #[test]
    fn a_buffer_is_reused_only_when_it_is_free_and_fits() {
        let buffers = Buffers(Arc::default());
        let slice = buffers.lend(filled(MIB)).slice(..1);
        assert_eq!(buffers.take(MIB).len(), 0);
        drop(slice);
        assert_eq!((buffers.take(MIB + 1).len(), buffers.take(MIB / 2).len()), (0, 0));
        assert_eq!(buffers.take(MIB - 100).len(), MIB);
    }

    #[test]
    fn idle_buffers_are_bounded() {
        let buffers = Buffers(Arc::default());
        (0..40).for_each(|_| drop(buffers.lend(filled(MIB))));
        assert_eq!(lock(&buffers.0).len(), 16);
    }

    #[test]
    fn a_large_buffer_starts_far_from_a_page_boundary_and_hides_its_padding() {
        let buffers = Buffers(Arc::default());
        for len in [SMALLEST, MIB, 40 * MIB] {
            let mut buffer = buffers.take_empty(len);
            assert_eq!(buffer.as_ref().as_ptr().addr() % 512, 256);
            assert!(buffer.capacity() >= len);
            buffer.room(len).put_slice(b"short");
            assert_eq!(buffers.lend(buffer), "short");
        }
    }
}
