//! Writes checked entries into the staging folder. Every call here blocks.

use std::{
    collections::{BTreeSet, HashSet},
    ffi::{OsStr, OsString},
    hash::BuildHasher,
    io::{self, Seek, Write},
    path::{Path, PathBuf},
};

use cap_std::fs::{Dir, File, Metadata};

use super::{EntryProblem, UnpackError};
use crate::{archive::shown, disk::system};

pub(super) struct Writer {
    root: Dir,
    /// What the archive calls `root`. Every name starts with it.
    root_name: &'static Path,
    pub(super) files: u64,
    pub(super) size: u64,
    /// The folders down to the last entry. The next one mostly lies in the same.
    open: Vec<(OsString, Dir)>,
    /// The hashes of the names that have been created, which tell a repeat from a name that the disk confuses.
    created: HashSet<u64>,
    entries: u64,
    max_entries: u64,
}

impl Writer {
    pub(super) fn new(root: Dir, root_name: &'static str, max_entries: u64) -> Self {
        Self {
            root,
            root_name: Path::new(root_name),
            files: 0,
            size: 0,
            open: Vec::new(),
            created: HashSet::new(),
            entries: 0,
            max_entries,
        }
    }

    pub(super) fn count_entry(&mut self) -> Result<(), UnpackError> {
        self.entries += 1;
        if self.entries > self.max_entries {
            Err(UnpackError::TooManyEntries { max: self.max_entries })
        } else {
            Ok(())
        }
    }

    pub(super) fn folder(&mut self, name: &Path) -> Result<(), UnpackError> {
        self.enter(name, name)
    }

    /// A later entry replaces an earlier file of its name, as in any tar.
    pub(super) fn file<'a>(&mut self, name: &'a Path, size: u64, executable: bool) -> Result<Output<'a>, UnpackError> {
        self.enter(name.parent().unwrap_or(name), name)?;
        let create = |writer: &Self| {
            writer.current().open_with(name.file_name().unwrap_or_default(), &system::tree::creating(executable))
        };
        let file = match create(self) {
            Ok(file) => file,
            Err(_) => self.make_way(name).and_then(|()| create(self).map_err(failed(name)))?,
        };
        self.note(name, true, name)?;
        (self.files, self.size) = (self.files + 1, self.size + size);
        Ok(Output { file, name, len: 0 })
    }

    /// Creates the folders above `name`, and removes an earlier file of that name.
    pub(super) fn make_way(&mut self, name: &Path) -> Result<(), UnpackError> {
        self.enter(name.parent().unwrap_or(name), name)?;
        let Some(earlier) = self.metadata(name) else { return Ok(()) };
        if earlier.is_dir() {
            return Err(UnpackError::entry(name, EntryProblem::Conflict));
        }
        self.note(name, false, name)?;
        (self.files, self.size) = (self.files.saturating_sub(1), self.size.saturating_sub(earlier.len()));
        self.current().remove_file(name.file_name().unwrap_or_default()).map_err(failed(name))
    }

    pub(super) fn copy(&mut self, source: &Path, name: &Path, found: &Metadata) -> Result<(), UnpackError> {
        let mut source =
            self.within(source).and_then(|source| self.root.open(source)).map_err(failed(name))?.into_std();
        let mut copy = self.file(name, found.len(), system::tree::is_executable(found))?.file.into_std();
        io::copy(&mut source, &mut copy).map(drop).map_err(failed(name))
    }

    /// Of what has been written under that name.
    pub(super) fn metadata(&self, name: &Path) -> Option<Metadata> {
        self.within(name).and_then(|name| self.root.metadata(name)).ok()
    }

    pub(super) fn children(&self, folder: &Path) -> Result<BTreeSet<OsString>, UnpackError> {
        let children = self.within(folder).and_then(|folder| self.root.read_dir(folder));
        children.and_then(|children| children.map(|child| Ok(child?.file_name())).collect()).map_err(failed(folder))
    }

    fn within(&self, name: &Path) -> io::Result<PathBuf> {
        name.strip_prefix(self.root_name).map(|inner| Path::new(".").join(inner)).map_err(io::Error::other)
    }

    /// Records that `path` was just created, or else checks that it was created under that very name.
    fn note(&mut self, path: &Path, is_new: bool, entry: &Path) -> Result<(), UnpackError> {
        let hash = self.created.hasher().hash_one(path);
        if self.created.insert(hash) && !is_new {
            return Err(UnpackError::entry(entry, EntryProblem::NameClash));
        }
        Ok(())
    }

    fn current(&self) -> &Dir {
        self.open.last().map_or(&self.root, |(_, dir)| dir)
    }

    /// Makes `folder` the current one, for the entry `name`, and creates what is missing.
    fn enter(&mut self, folder: &Path, name: &Path) -> Result<(), UnpackError> {
        let skipped = self.root_name.iter().count();
        let parts: Vec<_> = folder.iter().skip(skipped).collect();
        let shared = self.open.iter().zip(&parts).take_while(|((open, _), part)| open == *part).count();
        self.open.truncate(shared);
        for (index, part) in parts.iter().enumerate().skip(shared) {
            let (dir, is_new) =
                open_or_create(self.current(), part).map_err(|error| match self.current().is_file(part) {
                    true => UnpackError::entry(name, EntryProblem::Conflict),
                    false => failed(name)(error),
                })?;
            self.note(&folder.iter().take(skipped + index + 1).collect::<PathBuf>(), is_new, name)?;
            let is_implied = index + 1 < parts.len() || folder != name;
            if is_new && is_implied {
                self.count_entry()?;
            }
            self.open.push((part.into(), dir));
        }
        Ok(())
    }
}

fn open_or_create(parent: &Dir, name: &OsStr) -> io::Result<(Dir, bool)> {
    let is_new = match parent.create_dir(name) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => false,
        created => created.map(|()| true)?,
    };
    Ok((parent.open_dir(name)?, is_new))
}

pub(super) struct Output<'a> {
    file: File,
    name: &'a Path,
    len: u64,
}

impl Output<'_> {
    pub(super) fn len(&self) -> u64 {
        self.len
    }

    pub(super) fn append(&mut self, data: &[u8]) -> Result<(), UnpackError> {
        self.len += data.len() as u64;
        self.file.write_all(data).map_err(failed(self.name))
    }

    /// Leaves a hole.
    pub(super) fn skip_to(&mut self, len: u64) -> Result<(), UnpackError> {
        if std::mem::replace(&mut self.len, len) < len {
            self.file
                .set_len(len)
                .and_then(|()| self.file.seek(io::SeekFrom::Start(len)))
                .map_err(failed(self.name))?;
        }
        Ok(())
    }
}

fn failed(name: &Path) -> impl Fn(io::Error) -> UnpackError {
    move |error| UnpackError::Write(io::Error::new(error.kind(), format!("{}: {error}", shown(name))))
}
