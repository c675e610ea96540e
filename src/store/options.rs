use std::{
    fmt,
    path::{Path, PathBuf},
    time::Duration,
};

use super::{
    Error, Store,
    backend::{Backend, PARTIALS},
    folder::Folder,
};
use crate::{disk, error::Task, runtime::blocking};

/// How to open a [`Store`].
#[derive(Clone)]
#[must_use]
pub struct StoreOptions {
    pub(super) quota: Option<u64>,
    pub(super) partial_expiry: Duration,
    #[cfg(feature = "s3")]
    spool_dir: Option<PathBuf>,
    #[cfg(feature = "s3")]
    s3_settings: Vec<(String, String)>,
}

impl Default for StoreOptions {
    fn default() -> Self {
        Self {
            quota: None,
            partial_expiry: Duration::from_secs(24 * 60 * 60),
            #[cfg(feature = "s3")]
            spool_dir: None,
            #[cfg(feature = "s3")]
            s3_settings: Vec::new(),
        }
    }
}

impl StoreOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The most that payloads and partials may take together; by default there is no bound.
    ///
    /// A transfer that is under way counts with its whole size, and others of the same payload wait
    /// for it if there is no room for both. The store keeps about 100 bytes for each payload.
    /// It sees what other processes store within a minute, so several
    /// of them together can pass the quota by what they store in that time.
    pub fn quota(mut self, bytes: u64) -> Self {
        self.quota = Some(bytes);
        self
    }

    /// How long a partial that no transfer holds is kept after its last write; a day by default.
    pub fn partial_expiry(mut self, age: Duration) -> Self {
        self.partial_expiry = age;
        self
    }

    /// Where an S3 store keeps payloads until they are verified; by default in the system's
    /// temporary folder. Each user, bucket and prefix has a folder of its own below it.
    #[cfg(feature = "s3")]
    pub fn spool_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.spool_dir = Some(folder.into());
        self
    }

    /// Sets what the environment variable `name`, such as `AWS_ENDPOINT_URL`, would set, and takes
    /// precedence over it.
    #[cfg(feature = "s3")]
    pub fn s3_setting(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.s3_settings.push((name.into(), value.into()));
        self
    }

    /// Opens a folder, which is created if need be, or `s3://bucket/prefix` with the feature `s3`.
    ///
    /// A bucket is not contacted until it is used.
    ///
    /// # Errors
    ///
    /// If the location or a setting is not understood, or a folder cannot be created.
    pub async fn open(self, location: impl AsRef<Path>) -> Result<Store, Error> {
        let location = location.as_ref();
        let (backend, partials) = match location.to_str().and_then(|text| text.split_once("://")) {
            #[cfg(feature = "s3")]
            Some(("s3", rest)) => self.open_bucket(rest).await?,
            #[cfg(not(feature = "s3"))]
            Some(("s3", _)) => return Err(Error::location("S3 needs a build with the feature `s3`")),
            Some((scheme, _)) => {
                return Err(Error::location(format_args!("{scheme}:// is neither a folder nor s3://")));
            }
            None => open_folder(location).await?,
        };
        Ok(Store::new(backend, partials, &self))
    }

    #[cfg(feature = "s3")]
    async fn open_bucket(&self, location: &str) -> Result<(Box<dyn Backend>, PathBuf), Error> {
        let (options, location) = (self.clone(), location.to_owned());
        // Building the client reads the system's certificates.
        let (bucket, identity) =
            crate::runtime::offload(move || super::s3::Bucket::connect(&location, &options.s3_settings)).await??;
        let user = disk::system::user();
        let name = format!("hashfirst-spool-{user}-{}", crate::Digest::of(identity.as_bytes()));
        let spool = self.spool_dir.clone().unwrap_or_else(std::env::temp_dir).join(name);
        let created: Task<_> = blocking(move || {
            let is_ours = disk::AtPath::at(disk::system::create_private_folder(&spool), &spool);
            Ok(is_ours.map_err(crate::Error::Destination)?.then_some(spool))
        });
        let spool = created.await?.ok_or_else(|| Error::location("its spool folder belongs to another user"))?;
        Ok((Box::new(bucket), spool))
    }
}

async fn open_folder(root: &Path) -> Result<(Box<dyn Backend>, PathBuf), Error> {
    let root = std::path::absolute(root).map_err(Error::location)?;
    let partials = root.join(PARTIALS);
    let created: Task<_> = blocking(move || {
        if !partials.is_dir() {
            disk::create_folder(&partials).map_err(crate::Error::Destination)?;
        }
        Ok(partials)
    });
    Ok((Box::new(Folder { root }), created.await?))
}

/// Leaves out the S3 settings, which hold secrets.
impl fmt::Debug for StoreOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StoreOptions")
            .field("quota", &self.quota)
            .field("partial_expiry", &self.partial_expiry)
            .finish_non_exhaustive()
    }
}
