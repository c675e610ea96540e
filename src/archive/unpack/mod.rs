//! Unpacking: one thread reads the archive into a staging folder, and then moves it into place.

mod error;
mod extract;
mod input;
mod staging;
mod writer;

use std::{
    fmt,
    fs::File,
    future::{Pending, pending},
    io::{self, Read},
    path::Path,
};

use futures::{FutureExt, TryStreamExt};
use tokio::io::AsyncRead;
use tokio_util::{io::ReaderStream, sync::CancellationToken};

pub use self::error::{EntryProblem, UnpackError};
use self::{input::Bounds, staging::Staging};
use super::DEFAULT_MAX_ENTRIES;
use crate::{
    disk::AtPath,
    protocol::{Digest, Payload},
    runtime::{Task, blocking, offload, on_own_thread, unless},
    upload::Upload,
};

/// Unpacks `payload` into `workdir`, with the defaults of [`Unpacker`].
///
/// # Errors
///
/// As [`Unpacker::payload`].
///
/// # Cancel safety
///
/// As for [`Unpacker`].
pub async fn unpack(payload: &Payload, workdir: impl AsRef<Path>) -> Result<Unpacked, UnpackError> {
    Unpacker::new().payload(payload, workdir).await
}

/// How to unpack a module archive, plain or gzipped. The last method names the source.
///
/// `.terraform/modules` is replaced as a whole, if the archive has anything in it. Other entries
/// under `.terraform` are written beside it. Nothing else is touched, and a failure changes nothing.
/// The working directory is created if need be. Files are not synced to disk.
///
/// # Cancel safety
///
/// Dropping any of these futures stops the work and removes the staging folder, in the background.
/// If the moves into place have begun, they are completed. To wait for either outcome, as a process
/// should before it exits, use [`cancel_on`](Self::cancel_on).
#[derive(Clone)]
#[must_use]
pub struct Unpacker<C = Pending<()>> {
    limits: Bounds,
    expected_digest: Option<Digest>,
    canceled: C,
}

impl Default for Unpacker {
    fn default() -> Self {
        let limits = Bounds { max_entries: DEFAULT_MAX_ENTRIES, max_size: 2 << 30, max_header_size: 1 << 20 };
        Self { limits, expected_digest: None, canceled: pending() }
    }
}

impl Unpacker {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }
}

impl<C: Future> Unpacker<C> {
    /// The most entries, counting folders that are only implied; 250,000 by default.
    pub fn max_entries(mut self, count: u64) -> Self {
        self.limits.max_entries = count;
        self
    }

    /// The largest tar, after gzip is undone; 2 GiB by default. It costs disk space, not memory.
    pub fn max_size(mut self, bytes: u64) -> Self {
        self.limits.max_size = bytes;
        self
    }

    /// The most header bytes of one entry, with its PAX records and long name; 1 MiB by default.
    /// They are held in memory.
    pub fn max_header_size(mut self, bytes: u64) -> Self {
        self.limits.max_header_size = bytes;
        self
    }

    /// Changes nothing unless the archive, as it is before any decompression, has this SHA-256.
    pub fn expected_digest(mut self, digest: Digest) -> Self {
        self.expected_digest = Some(digest);
        self
    }

    /// Cleans up and fails with [`UnpackError::Canceled`] if `canceled` completes before the moves
    /// into place begin.
    pub fn cancel_on<F: Future>(self, canceled: F) -> Unpacker<F> {
        Unpacker { limits: self.limits, expected_digest: self.expected_digest, canceled }
    }

    /// Unpacks a payload. An empty one is how Coder says "no modules", and changes nothing.
    ///
    /// # Errors
    ///
    /// If the archive is damaged, passes a limit or has an entry that is refused, or `workdir`
    /// cannot be written.
    pub async fn payload(mut self, payload: &Payload, workdir: impl AsRef<Path>) -> Result<Unpacked, UnpackError> {
        UnpackError::check_digest(self.expected_digest.take(), payload.digest())?;
        self.drive(payload.reader(), workdir.as_ref(), pending(), on_blocking_pool).await
    }

    /// Unpacks an upload, such as one from a [`Store`](crate::store::Store). It is read once, and
    /// verified before anything is moved into place.
    ///
    /// # Errors
    ///
    /// As [`payload`](Self::payload), and [`UnpackError::Transfer`] if its source fails or is damaged.
    pub async fn upload(mut self, upload: &Upload, workdir: impl AsRef<Path>) -> Result<Unpacked, UnpackError> {
        UnpackError::check_digest(self.expected_digest.take(), upload.digest())?;
        let (feeding, source) = input::bridge(upload.stream().err_into());
        let unpacked = self.drive(source, workdir.as_ref(), feeding, on_own_thread).await;
        // A damaged copy may upset the parser before its digest has been compared. Only that sets it aside.
        if let Err(
            UnpackError::Malformed { .. }
            | UnpackError::Truncated
            | UnpackError::Entry { .. }
            | UnpackError::TooLarge { .. }
            | UnpackError::HeaderTooLarge { .. },
        ) = unpacked
        {
            upload.stream().map_ok(drop).try_collect::<()>().await?;
        }
        unpacked
    }

    /// Unpacks a file, which may be a pipe.
    ///
    /// # Errors
    ///
    /// As [`payload`](Self::payload), and if the file cannot be read.
    pub async fn file(self, archive: impl AsRef<Path>, workdir: impl AsRef<Path>) -> Result<Unpacked, UnpackError> {
        let path = archive.as_ref().to_owned();
        let opening = offload(move || File::open(&path).and_then(|file| Ok((file.metadata()?, file))).at(&path));
        let mut canceled = std::pin::pin!(self.canceled);
        // Opening a pipe waits for its writer.
        let (found, file) = unless(&mut canceled, opening).await??.map_err(UnpackError::Read)?;
        let unpacker = Unpacker { limits: self.limits, expected_digest: self.expected_digest, canceled };
        match found.is_file() {
            true => unpacker.drive(file, workdir.as_ref(), pending(), on_blocking_pool).await,
            false => unpacker.reader(tokio::fs::File::from_std(file), workdir).await,
        }
    }

    /// Unpacks what a reader yields. Nothing is moved into place before the reader has ended.
    ///
    /// # Errors
    ///
    /// As [`payload`](Self::payload), and if the reader fails.
    pub async fn reader(self, reader: impl AsyncRead, workdir: impl AsRef<Path>) -> Result<Unpacked, UnpackError> {
        let (feeding, source) =
            input::bridge(ReaderStream::with_capacity(reader, input::BUFFER_SIZE).map_err(UnpackError::Read));
        // Not on the blocking pool: the job waits for a reader that may itself need a thread there.
        self.drive(source, workdir.as_ref(), feeding, on_own_thread).await
    }

    /// Starts the job, and polls `feeding` until the job has ended and cleaned up.
    async fn drive(
        self,
        source: impl Read + Send + 'static,
        workdir: &Path,
        feeding: impl Future<Output = ()>,
        start: fn(Job) -> io::Result<Task<Unpacked, UnpackError>>,
    ) -> Result<Unpacked, UnpackError> {
        let (limits, workdir, stop) = (self.limits, workdir.to_owned(), CancellationToken::new());
        let expected_digest = self.expected_digest;
        let stop_on_drop = stop.clone().drop_guard();
        let mut result = start(Box::new(move || run(source, &workdir, limits, expected_digest, &stop)))
            .map_err(UnpackError::Read)?;
        tokio::select! {
            biased;
            _ = self.canceled => drop(stop_on_drop),
            result = &mut result => return result,
            () = feeding.then(|()| pending()) => {}
        }
        result.await
    }
}

type Job = Box<dyn FnOnce() -> Result<Unpacked, UnpackError> + Send>;

fn on_blocking_pool(job: Job) -> io::Result<Task<Unpacked, UnpackError>> {
    Ok(blocking(job))
}

fn run(
    source: impl Read,
    workdir: &Path,
    limits: Bounds,
    expected: Option<Digest>,
    stop: &CancellationToken,
) -> Result<Unpacked, UnpackError> {
    let staging = Staging::create(workdir).map_err(UnpackError::Write)?;
    let mut source = input::Hashing::new(source, expected);
    let unpacked = extract::extract(&mut source, staging.open_new().map_err(UnpackError::Write)?, limits, stop)?;
    source.finish()?;
    if stop.is_cancelled() {
        return Err(UnpackError::Canceled);
    }
    staging.commit()?;
    Ok(unpacked)
}

impl<C> fmt::Debug for Unpacker<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Unpacker").field("limits", &self.limits).finish_non_exhaustive()
    }
}

/// What is now in the working directory.
#[derive(Debug, Clone, Default)]
pub struct Unpacked {
    files: u64,
    size: u64,
    replaced_modules: bool,
}

impl Unpacked {
    /// How many files were written. A duplicate counts once.
    pub fn files(&self) -> u64 {
        self.files
    }

    /// Their size in bytes.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Whether `.terraform/modules` is now the archive's. If not, it was left alone.
    pub fn replaced_modules(&self) -> bool {
        self.replaced_modules
    }
}
