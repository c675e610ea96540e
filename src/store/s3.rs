//! A store in an S3 bucket.

use std::{
    fs::File,
    io,
    ops::Range,
    sync::{Arc, Mutex},
    time::{Duration, SystemTime},
};

use backon::{BackoffBuilder, ExponentialBuilder};
use bytes::Bytes;
use futures::{FutureExt, StreamExt, TryStreamExt, stream, stream::FuturesUnordered};
use object_store::{
    MultipartUpload, ObjectMeta, ObjectStore, ObjectStoreExt,
    aws::{AmazonS3Builder, AmazonS3ConfigKey},
    path::Path,
};
use tokio::{sync::Semaphore, time::Instant};
use tokio_util::task::AbortOnDropHandle;

use super::{
    Entry,
    backend::{Backend, DAMAGED, Eventually, Object, PAYLOADS, key},
    ledger::Ledger,
};
use crate::{
    disk::{AtPath, Staged, system},
    error::Error,
    protocol::{Digest, MIB},
    runtime::{Buffers, Halt, blocking, lock, offload},
    upload::{Blocks, FileSource, Source},
};

/// S3 wants at least 5 MiB in every part but the last, and at most 10,000 parts.
const PART_SIZE: u64 = 8 * MIB as u64;
const MAX_PARTS: u64 = 10_000;
/// Over all uploads of a store, which bounds their memory.
const PARTS_AT_ONCE: usize = 4;
/// The client's timeout covers a whole response, so a slow reader needs many short ones.
const RANGE_SIZE: usize = 2 * MIB;
const RANGES_AT_ONCE: usize = 2;
/// How long an object that was seen may hide again before reading it fails.
const HIDING_TIME: Duration = Duration::from_secs(30);

/// A payload, and its size unless it was removed.
type Change = (Digest, Option<u64>);

pub(super) struct Bucket {
    client: Arc<dyn ObjectStore>,
    prefix: Path,
    parts: Semaphore,
    /// What this process has stored or removed since the last survey, if anyone surveys.
    changes: Mutex<Option<Vec<Change>>>,
}

impl Bucket {
    /// Also returns what tells this bucket and prefix from any other.
    pub(super) fn connect(location: &str, settings: &[(String, String)]) -> Result<(Self, String), super::Error> {
        let (bucket, prefix) = location.split_once('/').unwrap_or((location, ""));
        if bucket.is_empty() {
            return Err(super::Error::location("the URL names no bucket"));
        }
        let mut builder = AmazonS3Builder::from_env().with_bucket_name(bucket);
        for (name, value) in settings {
            builder = builder.with_config(name.to_ascii_lowercase().parse().map_err(super::Error::location)?, value);
        }
        let prefix = Path::parse(prefix).map_err(super::Error::location)?;
        let endpoints = [AmazonS3ConfigKey::S3Endpoint, AmazonS3ConfigKey::Endpoint];
        let endpoint = endpoints.iter().find_map(|key| builder.get_config_value(key)).unwrap_or_default();
        // Like the AWS tools, take an `http://` endpoint as meant.
        if endpoint.starts_with("http://") {
            builder = builder.with_allow_http(true);
        }
        let identity = format!("{endpoint} {bucket} {prefix}");
        Ok((Self::new(Arc::new(builder.build().map_err(super::Error::location)?), prefix), identity))
    }

    fn new(client: Arc<dyn ObjectStore>, prefix: Path) -> Self {
        Self { client, prefix, parts: Semaphore::new(PARTS_AT_ONCE), changes: Mutex::default() }
    }

    fn note_change(&self, digest: Digest, size: Option<u64>) {
        lock(&self.changes).iter_mut().for_each(|changes| changes.push((digest, size)));
    }

    fn path(&self, key: &str) -> Path {
        self.prefix.parts().chain(Path::from(key).parts()).collect()
    }

    async fn upload(&self, path: &Path, source: FileSource) -> Result<(), Error> {
        if source.size() <= PART_SIZE {
            let _turn = self.parts.acquire().await;
            let data = read(&source, 0, PART_SIZE).await?;
            return self.client.put(path, data.into()).await.map(drop).map_err(backend);
        }
        let mut upload = self.client.put_multipart(path).await.map_err(backend)?;
        let result = self.upload_parts(&mut *upload, &source).await;
        if result.is_err()
            && let Err(error) = upload.abort().await
        {
            tracing::warn!(error = &error as &dyn std::error::Error, %path, "cannot abort the multipart upload");
        }
        result
    }

    async fn upload_parts(&self, upload: &mut dyn MultipartUpload, source: &FileSource) -> Result<(), Error> {
        let part_size = part_size(source.size());
        let mut parts = FuturesUnordered::new();
        for offset in (0..source.size()).step_by(part_size as usize) {
            let turn = loop {
                tokio::select! {
                    turn = self.parts.acquire() => break turn,
                    Some(sent) = parts.next() => sent?,
                }
            };
            let part = upload.put_part(read(source, offset, part_size).await?.into());
            parts.push(async move {
                let _turn = turn;
                part.await.map_err(backend)
            });
        }
        while let Some(sent) = parts.next().await {
            sent?;
        }
        upload.complete().await.map(drop).map_err(backend)
    }
}

/// The digest that `path` ends in, if it lies where [`key`] would put it.
fn digest_at(path: &str) -> Option<Digest> {
    let digest = path.rsplit('/').next()?.parse().ok()?;
    path.ends_with(&key(digest)).then_some(digest)
}

fn part_size(size: u64) -> u64 {
    size.div_ceil(MAX_PARTS).max(PART_SIZE)
}

async fn read(source: &FileSource, offset: u64, most: u64) -> Result<Bytes, Error> {
    let source = source.clone();
    blocking(move || source.read_block(offset, most.min(source.size() - offset) as usize, &Buffers::shared())).await
}

fn backend(error: object_store::Error) -> Error {
    use object_store::Error::{NotFound, PermissionDenied, Unauthenticated};
    let retryable = !matches!(error, NotFound { .. } | PermissionDenied { .. } | Unauthenticated { .. });
    Error::Backend { source: error.into(), retryable }
}

fn if_found<T>(result: object_store::Result<T>) -> Result<Option<T>, Error> {
    match result {
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        other => other.map(Some).map_err(backend),
    }
}

impl Backend for Bucket {
    fn prepare(&self, spool: &std::path::Path) -> io::Result<()> {
        match system::create_private_folder(spool).at(spool)? {
            true => Ok(()),
            false => Err(io::Error::other("the spool folder belongs to another user")).at(spool),
        }
    }

    fn survey(&self, mut ledger: Ledger) -> Eventually<'_, Ledger> {
        Box::pin(async move {
            if ledger.is_stale() {
                lock(&self.changes).get_or_insert_default();
                ledger = Ledger::default();
                self.list().await?.into_iter().for_each(|entry| ledger.insert(entry));
                ledger.checked_at = Some(Instant::now());
            }
            for (digest, size) in lock(&self.changes).replace(Vec::new()).into_iter().flatten() {
                ledger.remove(digest);
                size.into_iter().for_each(|size| ledger.insert(Entry { digest, size, last_used: SystemTime::now() }));
            }
            Ok(ledger)
        })
    }

    fn open(&self, digest: Digest) -> Eventually<'_, Option<Arc<dyn Object>>> {
        Box::pin(async move {
            let found = if_found(self.client.head(&self.path(&key(digest))).await)?;
            let (client, aside) = (self.client.clone(), self.path(&format!("{DAMAGED}/{digest}")));
            Ok(found.map(|meta| Arc::new(StoredObject { client, meta, aside }) as Arc<dyn Object>))
        })
    }

    fn commit(&self, digest: Digest, mut staged: Staged) -> Eventually<'_, Option<Arc<File>>> {
        Box::pin(async move {
            let source = FileSource::unwatched(staged.file().clone(), staged.len());
            let result = self.upload(&self.path(&key(digest)), source).await;
            // If the bucket failed, the next attempt needs only the last piece again.
            staged.set_keep(result.is_err());
            result.iter().for_each(|()| self.note_change(digest, Some(staged.len())));
            offload(|| drop(staged)).await?;
            result.map(|()| None)
        })
    }

    fn remove(&self, digest: Digest) -> Eventually<'_, ()> {
        Box::pin(async move {
            if_found(self.client.delete(&self.path(&key(digest))).await).map(|_| self.note_change(digest, None))
        })
    }

    fn list(&self) -> Eventually<'_, Vec<Entry>> {
        Box::pin(async move {
            let (mut objects, mut entries) = (self.client.list(Some(&self.path(PAYLOADS))), Vec::new());
            while let Some(meta) = objects.try_next().await.map_err(backend)? {
                let digest =
                    digest_at(meta.location.as_ref()).filter(|&digest| meta.location == self.path(&key(digest)));
                entries.extend(digest.map(|digest| Entry {
                    digest,
                    size: meta.size,
                    last_used: meta.last_modified.into(),
                }));
            }
            Ok(entries)
        })
    }
}

struct StoredObject {
    client: Arc<dyn ObjectStore>,
    meta: ObjectMeta,
    aside: Path,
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
    let pauses = ExponentialBuilder::new().with_min_delay(Duration::from_millis(25)).without_max_times();
    let mut pauses = pauses.with_total_delay(Some(HIDING_TIME)).build();
    loop {
        match (client.get_range(&path, range.clone()).await, pauses.next()) {
            (Err(object_store::Error::NotFound { .. }), Some(pause)) => tokio::time::sleep(pause).await,
            // A short answer is the back end's fault, and must not pass for damage.
            (Ok(data), _) if data.len() as u64 != range.end - range.start => {
                return Err(Error::Backend { source: "a range came back short".into(), retryable: true });
            }
            (result, _) => return result.map_err(backend),
        }
    }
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

#[cfg(test)]
mod tests {
    #[test]
    fn parts_stay_within_s3s_size_and_count() {
        for size in [9 << 20, 64 << 30, (80_000 << 20) + 1, 5 << 40] {
            let part = super::part_size(size);
            assert!((5 << 20..=5 << 30).contains(&part) && size.div_ceil(part) <= 10_000, "{size}");
        }
    }
}
