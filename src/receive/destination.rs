//! Where received bytes go until they are verified, and what they become then.

use std::{
    future::ready,
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};

use crate::{
    disk::{Staged, Target},
    error::{Error, Task},
    protocol::{Checkpoints, DataUpload, Digest, Limit, Payload, Segments, Verified},
    runtime::{Lane, blocking},
    upload::{FileSource, Upload},
};

pub(crate) trait Destination: Send + Sync {
    type Output;

    /// The limit that a payload's size is held to.
    fn size_limit(&self) -> Limit {
        Limit::FileSize
    }

    fn write(&mut self, data: Bytes) -> Task<()>;

    /// Forgets what lies past `len`, once the writes before it are done.
    fn truncate(&mut self, _len: u64) -> Task<()> {
        Task::ready(Ok(()))
    }

    fn commit(self: Box<Self>, verified: Verified) -> BoxFuture<'static, Result<Self::Output, Error>>;

    /// Like dropping it, but tells when the cleaning up is over.
    fn close(self: Box<Self>) -> Task<()> {
        Task::ready(Ok(()))
    }
}

#[derive(Default)]
pub(crate) struct MemoryDestination(Segments);

impl Destination for MemoryDestination {
    type Output = Payload;

    fn size_limit(&self) -> Limit {
        Limit::MemorySize
    }

    fn write(&mut self, data: Bytes) -> Task<()> {
        self.0.push(data);
        Task::ready(Ok(()))
    }

    fn commit(self: Box<Self>, verified: Verified) -> BoxFuture<'static, Result<Payload, Error>> {
        ready(Ok(Payload::new(verified, self.0))).boxed()
    }
}

/// Keeps nothing, for a caller who passes the bytes on by itself.
pub(crate) struct Nowhere;

impl Destination for Nowhere {
    type Output = DataUpload;

    fn write(&mut self, _: Bytes) -> Task<()> {
        Task::ready(Ok(()))
    }

    fn commit(self: Box<Self>, verified: Verified) -> BoxFuture<'static, Result<DataUpload, Error>> {
        ready(Ok(verified.header())).boxed()
    }
}

/// Turns the verified file into the transfer's result.
type Commit<T> = Box<dyn FnOnce(Staged, Verified) -> BoxFuture<'static, Result<T, Error>> + Send + Sync>;

/// A staged file that is written, and in the end removed or committed, on blocking threads.
pub(crate) struct FileDestination<T> {
    writer: StagedLane,
    commit: Commit<T>,
}

impl<T> FileDestination<T> {
    pub(crate) fn new<F>(staged: Staged, commit: impl FnOnce(Staged, Verified) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        Self {
            writer: StagedLane(Lane::new(Some(staged))),
            commit: Box::new(|staged, verified| commit(staged, verified).boxed()),
        }
    }
}

impl FileDestination<VerifiedFile> {
    pub(crate) fn create(path: &Path) -> Task<Self> {
        let path = path.to_owned();
        blocking(move || {
            let target = Target::resolve(&path).map_err(Error::Destination)?;
            let staged = Staged::beside(&target).map_err(Error::Destination)?;
            Ok(Self::new(staged, |staged, verified| blocking(move || VerifiedFile::publish(staged, verified, &target))))
        })
    }
}

impl<T: 'static> Destination for FileDestination<T> {
    type Output = T;

    fn write(&mut self, data: Bytes) -> Task<()> {
        self.writer.with_file(move |staged| staged.append(&data))
    }

    fn truncate(&mut self, len: u64) -> Task<()> {
        self.writer.with_file(move |staged| staged.truncate(len))
    }

    fn commit(self: Box<Self>, verified: Verified) -> BoxFuture<'static, Result<T, Error>> {
        let staged = self.writer.0.submit(|staged| staged.take().ok_or(Error::Canceled));
        async move { (self.commit)(staged.await?, verified).await }.boxed()
    }

    fn close(self: Box<Self>) -> Task<()> {
        self.writer.close()
    }
}

struct StagedLane(Lane<Option<Staged>>);

impl StagedLane {
    fn with_file(&self, job: impl FnOnce(&mut Staged) -> io::Result<()> + Send + 'static) -> Task<()> {
        self.0.submit(|staged| job(staged.as_mut().ok_or(Error::Canceled)?).map_err(Error::Destination))
    }

    fn close(&self) -> Task<()> {
        self.0.submit(|staged| {
            *staged = None;
            Ok(())
        })
    }
}

impl Drop for StagedLane {
    fn drop(&mut self) {
        // Removing a large file takes too long for an async worker.
        self.close();
    }
}

/// A file that was verified, synced and published under its name.
///
/// It holds the file open. Turn it into an [`Upload`] to send it on without hashing it again.
#[derive(Debug, Clone)]
pub struct VerifiedFile {
    path: PathBuf,
    header: DataUpload,
    checkpoints: Arc<Checkpoints>,
    source: FileSource,
}

impl VerifiedFile {
    pub(crate) fn new(target: &Target, header: DataUpload, checkpoints: Checkpoints, source: FileSource) -> Self {
        Self { path: target.path().to_owned(), header, checkpoints: Arc::new(checkpoints), source }
    }

    /// Blocks.
    pub(crate) fn publish(staged: Staged, verified: Verified, target: &Target) -> Result<Self, Error> {
        let source = staged.publish(target).and_then(FileSource::watched).map_err(Error::Destination)?;
        Ok(Self::new(target, verified.header(), verified.into_checkpoints(), source))
    }

    /// Where it lies, as an absolute path.
    pub fn path(&self) -> &Path {
        &self.path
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
}

impl From<VerifiedFile> for Upload {
    fn from(file: VerifiedFile) -> Self {
        Self::verified(file.header, file.checkpoints, file.source)
    }
}
