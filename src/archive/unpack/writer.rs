//! Writes checked entries into the staging folder. Every call here blocks.

use std::{
    collections::HashSet,
    ffi::{OsStr, OsString},
    hash::BuildHasher,
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use cap_std::fs::{Dir, File};

use super::{EntryProblem, UnpackError};
use crate::{archive::shown, disk::system};

/// Names start with `.terraform`, for which `root` stands.
pub(super) struct Writer {
    root: Dir,
    /// The folders down to the last entry. The next one mostly lies in the same.
    open: Vec<(OsString, Dir)>,
    /// The hashes of the names that have been created, which tell a repeat from a name that the disk confuses.
    created: HashSet<u64>,
    entries: u64,
    max_entries: u64,
}

impl Writer {
    pub(super) fn new(root: Dir, max_entries: u64) -> Self {
        Self { root, open: Vec::new(), created: HashSet::new(), entries: 0, max_entries }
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

    pub(super) fn file<'a>(&mut self, name: &'a Path, size: u64, executable: bool) -> Result<Output<'a>, UnpackError> {
        self.enter(name.parent().unwrap_or(name), name)?;
        let base = name.file_name().unwrap_or_default();
        match self.current().open_with(base, &system::tree::creating(executable)) {
            Ok(file) => return self.note(name, true, name).map(|()| Output { file, name, is_duplicate: false }),
            // Windows has another error for a folder that is in the way.
            Err(_) if self.current().is_dir(base) => return Err(UnpackError::entry(name, EntryProblem::Conflict)),
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => self.note(name, false, name)?,
            Err(error) => return Err(failed(name, error)),
        }
        let earlier = self.current().open(base).and_then(|file| Ok((file.metadata()?, file)));
        match earlier.map_err(|error| failed(name, error))? {
            (found, file) if found.is_file() && found.len() == size => Ok(Output { file, name, is_duplicate: true }),
            _ => Err(UnpackError::entry(name, EntryProblem::Conflict)),
        }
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
        let parts: Vec<_> = folder.iter().skip(1).collect();
        let shared = self.open.iter().zip(&parts).take_while(|((open, _), part)| open == *part).count();
        self.open.truncate(shared);
        for (index, part) in parts.iter().enumerate().skip(shared) {
            let (dir, is_new) =
                open_or_create(self.current(), part).map_err(|error| match self.current().is_file(part) {
                    true => UnpackError::entry(name, EntryProblem::Conflict),
                    false => failed(name, error),
                })?;
            self.note(&folder.iter().take(index + 2).collect::<PathBuf>(), is_new, name)?;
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
    let is_new = match parent.create_dir_with(name, &system::tree::folder_builder()) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => false,
        created => created.map(|()| true)?,
    };
    Ok((parent.open_dir(name)?, is_new))
}

/// A new file that is written, or an earlier one of the same name that is compared.
pub(super) struct Output<'a> {
    file: File,
    name: &'a Path,
    is_duplicate: bool,
}

impl Output<'_> {
    pub(super) fn is_duplicate(&self) -> bool {
        self.is_duplicate
    }

    pub(super) fn append(&mut self, data: &[u8]) -> Result<(), UnpackError> {
        if !self.is_duplicate {
            return self.file.write_all(data).map_err(|error| failed(self.name, error));
        }
        let mut earlier = vec![0; data.len()];
        self.file.read_exact(&mut earlier).map_err(|error| failed(self.name, error))?;
        if earlier == data { Ok(()) } else { Err(UnpackError::entry(self.name, EntryProblem::Conflict)) }
    }
}

fn failed(name: &Path, error: io::Error) -> UnpackError {
    UnpackError::Write(io::Error::new(error.kind(), format!("{}: {error}", shown(name))))
}
