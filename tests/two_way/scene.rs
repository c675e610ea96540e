#![allow(dead_code, reason = "each suite uses its own part")]

use std::{fs, path::PathBuf};

use bytes::Bytes;
use hashfirst::{Upload, UploadOptions};

use crate::support;

pub const PIECE: usize = 1024;

/// A payload in pieces of `PIECE`, and a folder to receive it in.
pub struct Scene {
    pub data: Bytes,
    pub upload: Upload,
    pub folder: tempfile::TempDir,
    pub out: PathBuf,
}

impl Scene {
    pub async fn new(data: Bytes) -> Self {
        let upload = UploadOptions::new().max_message_size(PIECE + 128).bytes(data.clone()).await.unwrap();
        // Thousands of syncs are much quicker in memory.
        let folder = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
        Self { data, upload, out: folder.path().join("out"), folder }
    }

    /// Puts `bytes` where an earlier attempt would have left them.
    pub fn leave_partial(&self, bytes: &[u8]) {
        let name = format!(".hashfirst-{}-{}-{:032x}-0.partial", self.upload.digest(), self.data.len(), 7);
        fs::write(self.folder.path().join(name), bytes).unwrap();
    }

    #[track_caller]
    pub fn assert_arrived(&self) {
        assert!(fs::read(&self.out).unwrap() == self.data);
        assert_eq!(support::names(&self.folder), ["out"]);
    }
}
