//! What a store needs from the place that holds its payloads, and the names that they have there.

use std::sync::Arc;

use futures::future::BoxFuture;

use super::Entry;
use crate::{disk::Staged, error::Error, protocol::Digest, upload::Source};

pub(super) const PAYLOADS: &str = "v1/sha256";
pub(super) const PARTIALS: &str = "v1/partials";
pub(super) const DAMAGED: &str = "v1/damaged";

pub(super) fn key(digest: Digest) -> String {
    format!("{PAYLOADS}/{:02x}/{digest}", digest.as_bytes()[0])
}

/// The digest that `path` ends in, if it lies where [`key`] would put it.
pub(super) fn digest_at(path: &str) -> Option<Digest> {
    let digest = path.rsplit('/').next()?.parse().ok()?;
    path.ends_with(&key(digest)).then_some(digest)
}

pub(super) type Eventually<'a, T> = BoxFuture<'a, Result<T, Error>>;

/// Reads may show the state from before a write that has been confirmed.
pub(super) trait Backend: Send + Sync {
    fn open(&self, digest: Digest) -> Eventually<'_, Option<Arc<dyn Object>>>;

    /// Stores a verified file durably, in place of whatever is there.
    fn commit(&self, digest: Digest, staged: Staged) -> Eventually<'_, ()>;

    /// Succeeds also if it is not there.
    fn remove(&self, digest: Digest) -> Eventually<'_, ()>;

    fn list(&self) -> Eventually<'_, Vec<Entry>>;

    /// The memory for reading, hashing, compressing and sending one object in such pieces.
    fn read_memory(&self, _piece_size: usize) -> u64 {
        8 << 20
    }
}

/// One stored copy, whose bytes have not been checked.
pub(super) trait Object: Source {
    fn size(&self) -> u64;

    /// Makes sure that it survives a power cut, before anyone is told so.
    fn make_durable(&self) -> Eventually<'_, ()>;

    /// Takes this copy out of the store, but not one that has replaced it.
    fn set_aside(&self) -> Eventually<'_, ()>;
}
