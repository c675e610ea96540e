//! Hands large buffers from one piece to the next.
//!
//! The allocator gives such buffers back to the system, and touching a fresh one costs about as
//! much as hashing it.

use std::sync::{Arc, Mutex, Weak};

use bytes::Bytes;

use super::lock;
use crate::protocol::{KIB, MIB};

const SMALLEST: usize = 64 * KIB;
/// For the whole process, however many transfers there are.
const MAX_IDLE: usize = 16 * MIB;
/// Lets a buffer fit the next message, whose index may be longer.
const HEADROOM: usize = 128;

type Idle = Mutex<Vec<Vec<u8>>>;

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
    pub(crate) fn take(&self, len: usize) -> Vec<u8> {
        if len < SMALLEST {
            return Vec::with_capacity(len);
        }
        let mut idle = lock(&self.0);
        match idle.iter().rposition(|buffer| (len..len + len / 8).contains(&buffer.capacity())) {
            Some(position) => idle.remove(position),
            None => Vec::with_capacity(len + HEADROOM),
        }
    }

    /// The buffer comes back when the last slice of it is dropped.
    pub(crate) fn lend(&self, buffer: Vec<u8>) -> Bytes {
        if buffer.len() < SMALLEST {
            buffer.into()
        } else {
            Bytes::from_owner(Loan { buffer, idle: Arc::downgrade(&self.0) })
        }
    }
}

struct Loan {
    buffer: Vec<u8>,
    idle: Weak<Idle>,
}

impl AsRef<[u8]> for Loan {
    fn as_ref(&self) -> &[u8] {
        &self.buffer
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let Some(idle) = self.idle.upgrade() else { return };
        let mut idle = lock(&idle);
        idle.push(std::mem::take(&mut self.buffer));
        while idle.iter().map(Vec::capacity).sum::<usize>() > MAX_IDLE {
            idle.remove(0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buffer_is_reused_only_when_it_is_free_and_fits() {
        let buffers = Buffers(Arc::default());
        let slice = buffers.lend(vec![7; MIB]).slice(..1);
        assert!(buffers.take(MIB).is_empty());
        drop(slice);
        assert!(buffers.take(MIB + 1).is_empty() && buffers.take(MIB / 2).is_empty());
        assert_eq!(buffers.take(MIB - 100).len(), MIB);
    }

    #[test]
    fn idle_buffers_are_bounded() {
        let buffers = Buffers(Arc::default());
        (0..40).for_each(|_| drop(buffers.lend(vec![0; MIB])));
        assert_eq!(lock(&buffers.0).len(), 16);
    }
}
