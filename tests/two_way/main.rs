//! Two-way transfer, through the public API.

#[cfg(feature = "zstd")]
mod compression;
mod faults;
mod link;
mod real_transports;
mod simulation;
#[path = "../support/mod.rs"]
mod support;
mod timers;
mod vectors;

use std::{fs, path::PathBuf};

use bytes::Bytes;
use hashfirst::{Error, Reason, Upload, UploadOptions};

const PIECE: usize = 1024;

/// A payload in pieces of `PIECE`, and a folder to receive it in.
struct Scene {
    data: Bytes,
    upload: Upload,
    folder: tempfile::TempDir,
    out: PathBuf,
}

impl Scene {
    async fn new(data: Bytes) -> Self {
        let upload = UploadOptions::new().max_message_size(PIECE + 128).bytes(data.clone()).await.unwrap();
        // Thousands of syncs are much quicker in memory.
        let folder = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
        Self { data, upload, out: folder.path().join("out"), folder }
    }

    /// Puts `bytes` where an earlier attempt would have left them.
    fn leave_partial(&self, bytes: &[u8]) {
        let name = format!(".hashfirst-{}-{}-{:032x}-0.partial", self.upload.digest(), self.data.len(), 7);
        fs::write(self.folder.path().join(name), bytes).unwrap();
    }

    #[track_caller]
    fn assert_arrived(&self) {
        assert!(fs::read(&self.out).unwrap() == self.data);
        assert_eq!(support::names(&self.folder), ["out"]);
    }
}

#[track_caller]
fn refusal<T: std::fmt::Debug>(result: Result<T, Error>) -> (Reason, Option<u64>) {
    match result {
        Err(Error::Refused(refusal)) => (refusal.reason(), refusal.limit()),
        other => panic!("expected a refusal, got {other:?}"),
    }
}
