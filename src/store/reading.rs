//! Serves a stored payload, and verifies it on the way.

use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};

use super::{Store, backend::Object};
use crate::{
    error::{Error, Task},
    protocol::{Digest, Hasher, Layout, Split, UploadType},
    runtime::Lane,
    upload::{Blocks, Source, Upload},
};

pub(super) async fn upload(store: Store, digest: Digest, object: Arc<dyn Object>) -> Result<Upload, Error> {
    let (size, stored) = (object.size(), Stored { store, digest, object });
    // With no piece to hold back, the check cannot wait.
    if size == 0 && digest != Digest::of(&[]) {
        return Err(stored.set_aside().await);
    }
    Ok(Upload::new(Layout::new(UploadType::MODULE_FILES, digest, size, Arc::default(), Split::default())?, stored))
}

#[derive(Clone)]
struct Stored {
    store: Store,
    digest: Digest,
    object: Arc<dyn Object>,
}

impl Stored {
    async fn set_aside(&self) -> Error {
        tracing::warn!(digest = %self.digest, "setting a damaged payload aside");
        self.store.doubt(self.digest);
        self.object.set_aside().await.err().unwrap_or(Error::SourceDamaged { digest: self.digest })
    }
}

impl Source for Stored {
    fn read(&self, from: Hasher, piece_size: usize) -> Blocks {
        let reading = Reading {
            stored: self.clone(),
            blocks: self.object.read(from.clone(), piece_size),
            remaining: self.object.size() - from.offset(),
            hasher: Lane::new(from),
            previous: None,
        };
        stream::try_unfold(
            reading,
            |mut reading| async move { Ok(reading.next().await?.map(|block| (block, reading))) },
        )
        .boxed()
    }
}

struct Reading {
    stored: Stored,
    blocks: Blocks,
    remaining: u64,
    hasher: Lane<Hasher>,
    previous: Option<Task<Digest>>,
}

impl Reading {
    async fn next(&mut self) -> Result<Option<Bytes>, Error> {
        let Some(block) = self.blocks.try_next().await? else { return Ok(None) };
        self.remaining -= block.len() as u64;
        let copy = block.clone();
        let hashed = self.hasher.submit(move |hasher| {
            hasher.update(&copy);
            Ok(hasher.finish())
        });
        if self.remaining == 0 {
            if hashed.await? != self.stored.digest {
                return Err(self.stored.set_aside().await);
            }
        } else if let Some(previous) = self.previous.replace(hashed) {
            previous.await?;
        }
        Ok(Some(block))
    }
}
