//! The pass that hashes a payload before any of it is sent.

use std::{collections::VecDeque, pin::pin};

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};

use super::READ_SIZE;
use crate::{
    error::{Error, Task},
    protocol::{Indexer, KIB},
    runtime::Lane,
};

/// Up to this size, hashing a whole payload is quicker than waking another thread.
pub(crate) const SMALL_PAYLOAD: u64 = 128 * KIB as u64;
/// The same for one piece of a large payload.
pub(crate) const TINY_PIECE: usize = 4 * KIB;
/// How many blocks may wait for the hasher.
const HASH_BACKLOG: usize = 3;

/// Hashes `blocks` on another thread, while the next ones are being produced.
pub(crate) async fn index(
    blocks: impl Stream<Item = Result<Bytes, Error>>,
    indexer: Indexer,
) -> Result<Indexer, Error> {
    let mut blocks = pin!(blocks);
    let lane = Lane::new(indexer);
    let mut backlog: VecDeque<Task<()>> = VecDeque::new();
    let mut size = 0;
    while let Some(block) = blocks.try_next().await? {
        size += block.len() as u64;
        backlog.push_back(lane.run(size <= SMALL_PAYLOAD, move |indexer| {
            indexer.update(&block);
            Ok(())
        }));
        if backlog.len() > HASH_BACKLOG
            && let Some(oldest) = backlog.pop_front()
        {
            oldest.await?;
        }
    }
    lane.run(true, |indexer| Ok(std::mem::replace(indexer, Indexer::new(READ_SIZE)))).await
}
