//! A folder or a bucket, and the ways to get behind a store's back.

use std::{fs, path::PathBuf};

use hashfirst::{
    Digest,
    store::{Store, StoreOptions},
};

pub struct Place {
    pub folder: tempfile::TempDir,
    #[cfg(feature = "s3")]
    pub s3: Option<crate::s3::S3>,
}

pub fn key(digest: Digest) -> String {
    format!("v1/sha256/{}/{digest}", &digest.to_string()[..2])
}

impl Place {
    pub fn folder() -> Self {
        Self {
            folder: tempfile::tempdir().unwrap(),
            #[cfg(feature = "s3")]
            s3: None,
        }
    }

    #[cfg(feature = "s3")]
    pub fn bucket() -> Self {
        Self { s3: Some(crate::s3::S3::new()), ..Self::folder() }
    }

    pub async fn open(&self) -> Store {
        self.open_with(StoreOptions::new()).await
    }

    pub async fn open_with(&self, options: StoreOptions) -> Store {
        #[cfg(feature = "s3")]
        if let Some(s3) = &self.s3 {
            let options =
                s3.settings().into_iter().fold(options, |options, (name, value)| options.s3_setting(name, value));
            return options.spool_dir(self.folder.path()).open(&s3.location).await.unwrap();
        }
        options.open(self.folder.path()).await.unwrap()
    }

    pub async fn overwrite(&self, key: &str, bytes: Vec<u8>) {
        #[cfg(feature = "s3")]
        if let Some(s3) = &self.s3 {
            use object_store::{ObjectStoreExt, aws::AmazonS3Builder};
            let builder = AmazonS3Builder::new().with_bucket_name("hashfirst").with_allow_http(true);
            let builder = s3.settings().into_iter().fold(builder, |builder, (name, value)| {
                builder.with_config(name.to_lowercase().parse().unwrap(), value)
            });
            let path = format!("{}/{key}", s3.location.strip_prefix("s3://hashfirst/").unwrap());
            builder.build().unwrap().put(&path.into(), bytes.into()).await.unwrap();
            return;
        }
        let path = self.folder.path().join(key);
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, bytes)).unwrap();
    }

    pub fn partials(&self) -> Vec<PathBuf> {
        let paths = |folder: PathBuf| fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
        let spool = paths(self.folder.path().into()).find(|path| path.to_str().unwrap().contains("hashfirst-spool-"));
        paths(spool.unwrap_or(self.folder.path().join("v1/partials"))).collect()
    }
}
