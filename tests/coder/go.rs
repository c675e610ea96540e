//! Builds the Go peer, for the live tests and the benchmark.
#![allow(dead_code, reason = "not every feature set has a live test")]

use std::{
    path::{Path, PathBuf},
    process::Command,
    sync::OnceLock,
};

pub fn peer() -> Command {
    static PATH: OnceLock<PathBuf> = OnceLock::new();
    Command::new(PATH.get_or_init(|| {
        let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("go-peer");
        let mut go = Command::new("go");
        go.args(["build", "-buildvcs=false", "-o"]).arg(&path);
        let mut sources = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().map(|folder| folder.join("tests/go-peer"));
        let built = go.current_dir(sources.find(|folder| folder.is_dir()).unwrap()).status();
        assert!(built.expect("Go is needed").success(), "the Go peer does not build");
        path
    }))
}
