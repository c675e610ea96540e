use std::{
    collections::HashSet,
    fmt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::Duration,
};

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::TryStreamExt;
use tokio::time::{Instant, sleep, timeout};

use super::{Error, StoreOptions, backend::Backend, quota::Quota, reading};
use crate::{
    disk::Partial,
    error::Task,
    protocol::{Digest, Hasher},
    resumable::Outcome,
    runtime::{blocking, lock},
    upload::Upload,
};

/// How long past a wait's deadline the back end may take over its last answer.
const LAST_ANSWER: Duration = Duration::from_secs(5);
const MAX_DOUBTED: usize = 10_000;

/// Payloads by digest. It is cheap to clone, and several processes may share its location.
///
/// # Cancel safety
///
/// Any future may be dropped. A payload is then either whole in the store or absent.
#[derive(Clone)]
pub struct Store(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub(super) backend: Box<dyn Backend>,
    pub(super) partials: PathBuf,
    partial_expiry: Duration,
    pub(super) quota: Option<Quota>,
    /// Taken out by us, and not stored since. A lagging back end may still show these, so an
    /// offer of one is never skipped.
    pub(super) doubted: Mutex<HashSet<Digest>>,
}

impl Store {
    /// Opens a folder or `s3://bucket/prefix`, with the default [`StoreOptions`].
    ///
    /// # Errors
    ///
    /// As [`StoreOptions::open`].
    pub async fn open(location: impl AsRef<Path>) -> Result<Self, Error> {
        StoreOptions::new().open(location).await
    }

    pub(super) fn new(backend: Box<dyn Backend>, partials: PathBuf, options: &StoreOptions) -> Self {
        let (quota, partial_expiry) = (options.quota.map(Quota::new), options.partial_expiry);
        Self(Arc::new(Shared { backend, partials, partial_expiry, quota, doubted: Mutex::default() }))
    }

    /// Verifies a payload and stores it durably. Storing it again is success.
    ///
    /// Success rests on the back end's answer to the write; nothing is read back.
    ///
    /// # Errors
    ///
    /// If it does not fit the quota or match its digest, or the source or the back end fails.
    pub async fn put(&self, upload: &Upload) -> Result<Outcome, Error> {
        self.store(upload).await
    }

    /// The payload, as an upload of type `MODULE_FILES`. It answers at once; see
    /// [`wait_for`](Self::wait_for) for a payload that was stored a moment ago.
    ///
    /// The upload hashes the bytes as it serves them, and holds back its last piece until they
    /// match. If they do not, it fails with [`SourceDamaged`](crate::Error::SourceDamaged), and the
    /// copy is set aside so that the next upload repairs it.
    ///
    /// # Errors
    ///
    /// [`Error::NotFound`], or if the back end fails.
    pub async fn get(&self, digest: Digest) -> Result<Upload, Error> {
        let object = self.0.backend.open(digest).await?.ok_or(Error::NotFound { digest })?;
        Ok(reading::upload(self.clone(), digest, object).await?)
    }

    /// Like [`get`](Self::get), but polls with backoff until the payload shows.
    ///
    /// # Errors
    ///
    /// [`Error::NotVisibleYet`] when `wait` has passed, or the back end's error if its last answer
    /// was a failure.
    pub async fn wait_for(&self, digest: Digest, wait: Duration) -> Result<Upload, Error> {
        let start = Instant::now();
        let pauses = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(25))
            .with_max_delay(Duration::from_millis(500));
        let mut pauses = pauses.without_max_times().with_jitter().build();
        loop {
            let patience = wait.saturating_sub(start.elapsed()).saturating_add(LAST_ANSWER);
            let error = match timeout(patience, self.get(digest)).await {
                Ok(Ok(upload)) => return Ok(upload),
                Ok(Err(Error::NotFound { .. })) => Error::NotVisibleYet { digest, waited: wait },
                Ok(Err(error)) => error,
                Err(elapsed) => crate::Error::Backend { source: elapsed.into(), retryable: true }.into(),
            };
            let remaining = wait.saturating_sub(start.elapsed());
            if remaining.is_zero() || !error.is_retryable() {
                return Err(error);
            }
            sleep(pauses.next().map_or(remaining, |pause| pause.min(remaining))).await;
        }
    }

    /// Whether the back end shows the payload now. Its bytes are not read.
    ///
    /// # Errors
    ///
    /// If the back end fails.
    pub async fn contains(&self, digest: Digest) -> Result<bool, Error> {
        Ok(self.0.backend.open(digest).await?.is_some())
    }

    /// Every payload, in the order of the digests.
    ///
    /// # Errors
    ///
    /// If the back end fails.
    pub async fn list(&self) -> Result<Vec<Entry>, Error> {
        let mut entries = self.0.backend.list().await?;
        entries.sort_unstable_by_key(Entry::digest);
        Ok(entries)
    }

    /// Removes a payload. Removing one that is not there is success.
    ///
    /// # Errors
    ///
    /// If the back end fails.
    pub async fn remove(&self, digest: Digest) -> Result<(), Error> {
        self.doubt(digest);
        Ok(self.0.backend.remove(digest).await?)
    }

    /// Reads every payload, and sets aside those that fail their digest.
    ///
    /// # Errors
    ///
    /// If the back end fails.
    pub async fn check(&self) -> Result<Check, Error> {
        let mut check = Check { sound: 0, damaged: Vec::new(), unreadable: Vec::new() };
        for Entry { digest, .. } in self.list().await? {
            match self.read_through(digest).await {
                Ok(()) => check.sound += 1,
                Err(Error::Transfer(crate::Error::SourceDamaged { .. })) => check.damaged.push(digest),
                Err(Error::Transfer(crate::Error::Source(_) | crate::Error::SourceChanged)) => {
                    check.unreadable.push(digest)
                }
                Err(Error::NotFound { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(check)
    }

    /// Removes the partials that have [expired](StoreOptions::partial_expiry), and counts them.
    /// Every new upload does this too.
    ///
    /// # Errors
    ///
    /// If their folder cannot be read.
    pub async fn expire_partials(&self) -> Result<usize, Error> {
        let (folder, expiry) = (self.0.partials.clone(), self.0.partial_expiry);
        let removed: Task<usize> = blocking(move || {
            let partials = Partial::list(&folder).map_err(crate::Error::Destination)?;
            let old = partials.iter().filter(|partial| partial.modified.elapsed().is_ok_and(|age| age >= expiry));
            Ok(old.filter(|partial| partial.remove_if_idle()).count())
        });
        Ok(removed.await?)
    }

    async fn read_through(&self, digest: Digest) -> Result<(), Error> {
        let mut pieces = self.get(digest).await?.pieces(Hasher::default());
        while pieces.try_next().await?.is_some() {}
        Ok(())
    }

    pub(super) fn doubt(&self, digest: Digest) {
        let mut doubted = lock(&self.0.doubted);
        if doubted.len() == MAX_DOUBTED {
            doubted.clear();
        }
        doubted.insert(digest);
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store").field("partials", &self.0.partials).finish_non_exhaustive()
    }
}

/// One payload in a [listing](Store::list).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Entry {
    pub(super) digest: Digest,
    pub(super) size: u64,
}

impl Entry {
    /// Its SHA-256.
    pub fn digest(&self) -> Digest {
        self.digest
    }

    /// Its size in bytes.
    pub fn size(&self) -> u64 {
        self.size
    }
}

/// What [`Store::check`] found.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Check {
    sound: usize,
    damaged: Vec<Digest>,
    unreadable: Vec<Digest>,
}

impl Check {
    /// How many payloads matched their digest.
    pub fn sound(&self) -> usize {
        self.sound
    }

    /// Those that did not, and have been set aside.
    pub fn damaged(&self) -> &[Digest] {
        &self.damaged
    }

    /// Those whose file could not be read. They stay, since the cause may pass.
    pub fn unreadable(&self) -> &[Digest] {
        &self.unreadable
    }
}
