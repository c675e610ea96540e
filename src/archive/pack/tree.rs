//! The folder that is packed. Every call here blocks.
//!
//! Paths start where the archive does. A *name* is where something appears in the archive; its
//! *source* is where it really lies, which differs behind a link.

use std::{
    fs, io,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use cap_std::{
    ambient_authority,
    fs::{Dir, File, Metadata, ReadDir},
};

use crate::{archive::NoticeKind, disk::system};

pub(super) const GIT: &str = ".git";
const LEADS_NOWHERE: [ErrorKind; 4] =
    [ErrorKind::NotFound, ErrorKind::NotADirectory, ErrorKind::InvalidFilename, ErrorKind::PermissionDenied];

/// Reads go through one handle, so a link that appears after the walk cannot lead out either.
pub(super) struct Tree {
    dir: Dir,
    pub(super) canonical: PathBuf,
    /// What the archive calls it.
    name: &'static Path,
}

impl Tree {
    pub(super) fn open(folder: &Path, name: &'static str) -> io::Result<Self> {
        let canonical = fs::canonicalize(folder)?;
        Ok(Self { dir: Dir::open_ambient_dir(&canonical, ambient_authority())?, canonical, name: Path::new(name) })
    }

    /// Does not wait for a writer if `source` has become a pipe.
    pub(super) fn open_file(&self, source: &Path) -> io::Result<File> {
        self.dir.open_with(self.within(source), &system::tree::reading())
    }

    pub(super) fn read_dir(&self, source: &Path) -> io::Result<ReadDir> {
        self.dir.read_dir(Path::new(".").join(self.within(source)))
    }

    fn within<'a>(&self, source: &'a Path) -> &'a Path {
        source.strip_prefix(self.name).unwrap_or(source)
    }

    pub(super) fn metadata(&self, source: &Path) -> io::Result<Metadata> {
        self.dir.symlink_metadata(self.within(source))
    }

    /// Where a link ends, or why it is not followed.
    pub(super) fn resolve(&self, link: &Path) -> io::Result<Result<(PathBuf, Metadata), NoticeKind>> {
        let target = match fs::canonicalize(self.canonical.join(self.within(link))) {
            Ok(target) => target,
            Err(error) if system::tree::is_link_loop(&error) => return Ok(Err(NoticeKind::CyclicLink)),
            Err(error) if LEADS_NOWHERE.contains(&error.kind()) => return Ok(Err(NoticeKind::DanglingLink)),
            Err(error) => return Err(error),
        };
        let source = match target.strip_prefix(&self.canonical) {
            Ok(inner) if inner.as_os_str().is_empty() => return Ok(Err(NoticeKind::CyclicLink)),
            Ok(inner) => self.name.join(inner),
            Err(_) => return Ok(Err(NoticeKind::OutsideLink)),
        };
        let found = self.metadata(&source)?;
        let mut folders = source.ancestors().skip(usize::from(!found.is_dir()));
        Ok(if folders.any(|folder| folder.ends_with(GIT)) { Err(NoticeKind::GitLink) } else { Ok((source, found)) })
    }
}
