//! Reads one object, and sets it aside if it is damaged.

use std::{ops::Range, sync::Arc};

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt, path::Path};
use tokio_util::task::AbortOnDropHandle;

use super::{backend, if_found, once_visible};
use crate::{
    error::Error,
    protocol::MIB,
    runtime::Halt,
    store::backend::{Eventually, Object},
    upload::{Blocks, Source},
};

/// A response is held whole, so that a slow reader keeps no request waiting.
const RANGE_SIZE: usize = 2 * MIB;
const RANGES_AT_ONCE: usize = 2;

pub(super) struct StoredObject {
    pub(super) client: Arc<dyn ObjectStore>,
    pub(super) meta: ObjectMeta,
    pub(super) aside: Path,
}

impl Source for StoredObject {
    fn read(&self, range: Range<u64>, _: usize) -> Blocks {
        let (client, path, size) = (self.client.clone(), self.meta.location.clone(), range.end);
        stream::iter(range.step_by(RANGE_SIZE))
            .map(move |start| {
                // A task, so that the request goes on while nobody polls for its bytes.
                let request = read_range(client.clone(), path.clone(), start..size.min(start + RANGE_SIZE as u64));
                AbortOnDropHandle::new(tokio::spawn(request)).map(|joined| joined.map_err(Halt::from)?)
            })
            .buffered(RANGES_AT_ONCE)
            .boxed()
    }
}

async fn read_range(client: Arc<dyn ObjectStore>, path: Path, range: Range<u64>) -> Result<Bytes, Error> {
    let data = once_visible(|| client.get_range(&path, range.clone())).await.map_err(backend)?;
    // A short answer is the back end's fault, and must not pass for damage.
    if data.len() as u64 != range.end - range.start {
        return Err(Error::Backend { source: "a range came back short".into(), retryable: true });
    }
    Ok(data)
}

impl Object for StoredObject {
    fn size(&self) -> u64 {
        self.meta.size
    }

    fn make_durable(&self) -> Eventually<'_, ()> {
        // S3 shows an object only once it is durable.
        Box::pin(std::future::ready(Ok(())))
    }

    fn set_aside(&self) -> Eventually<'_, ()> {
        Box::pin(async move {
            let Self { client, meta, aside } = self;
            if if_found(client.head(&meta.location).await)?.is_some_and(|now| now.e_tag != meta.e_tag) {
                return Ok(());
            }
            // S3 copies at most 5 GB in one request; a larger object is only deleted.
            if let Err(error) = client.copy(&meta.location, aside).await {
                tracing::warn!(error = &error as &dyn std::error::Error, "cannot keep the damaged copy");
            }
            if_found(client.delete(&meta.location).await).map(drop)
        })
    }
}
