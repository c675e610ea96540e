//! Real input: the sources in cargo's registry.

use std::{
    env,
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use tempfile::TempDir;

pub fn registry_sources() -> PathBuf {
    let home = env::var_os("CARGO_HOME").map_or_else(|| env::home_dir().unwrap().join(".cargo"), PathBuf::from);
    home.join("registry/src")
}

/// Where inputs are kept between runs.
pub fn cache() -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("bench-data");
    fs::create_dir_all(&folder).unwrap();
    folder
}

/// The first `size` bytes of a tar of the registry's sources, repeated if it is shorter.
pub fn tarball(size: u64) -> PathBuf {
    let path = cache().join(format!("{size}.tar"));
    if path.metadata().is_ok_and(|found| found.len() == size) {
        return path;
    }
    let mut file = File::create(&path).unwrap();
    let mut missing = size;
    while missing > 0 {
        let mut tar = Command::new("tar");
        tar.args(["c", "--sort=name", "-C"]).arg(registry_sources()).arg(".");
        let mut tar = tar.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let copied = io::copy(&mut tar.stdout.take().unwrap().take(missing), &mut file).unwrap();
        tar.wait().unwrap();
        assert!(copied > 0, "GNU tar is needed, and sources in cargo's registry");
        missing -= copied;
    }
    file.sync_all().unwrap();
    path
}

/// A scratch folder on the disk that holds the build.
pub fn on_disk() -> TempDir {
    TempDir::new_in(cache()).unwrap()
}

/// A scratch folder in memory. Its path is short enough for a Unix socket.
pub fn on_tmpfs() -> TempDir {
    TempDir::new_in("/dev/shm").unwrap()
}

pub fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

pub type Scratch = fn() -> TempDir;

/// Disk times are noisy, so what ends in a file is measured in both places.
pub const PLACES: [(&str, Scratch); 2] = [("disk", on_disk), ("tmpfs", on_tmpfs)];
