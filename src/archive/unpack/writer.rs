//! Writes checked entries into the staging folder. Every call here blocks.

use std::{
    ffi::{OsStr, OsString},
    io::{self, Read, Write},
    path::Path,
};

use cap_std::fs::{Dir, DirBuilder, DirBuilderExt, File, OpenOptions, OpenOptionsExt};

use super::{EntryProblem, UnpackError};
use crate::archive::shown;

/// Names start with `.terraform`, for which `root` stands.
pub(super) struct Writer {
    root: Dir,
    /// The folders down to the last entry. The next one mostly lies in the same.
    open: Vec<(OsString, Dir)>,
    entries: u64,
    max_entries: u64,
}

impl Writer {
    pub(super) fn new(root: Dir, max_entries: u64) -> Self {
        Self { root, open: Vec::new(), entries: 0, max_entries }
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
        let mode = if executable { 0o755 } else { 0o644 };
        match self.current().open_with(base, OpenOptions::new().write(true).create_new(true).mode(mode)) {
            Ok(file) => return Ok(Output { file, name, is_duplicate: false }),
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            Err(error) => return Err(failed(name, error)),
        }
        let earlier = self.current().open(base).and_then(|file| Ok((file.metadata()?, file)));
        match earlier.map_err(|error| failed(name, error))? {
            (found, file) if found.is_file() && found.len() == size => Ok(Output { file, name, is_duplicate: true }),
            _ => Err(UnpackError::entry(name, EntryProblem::Conflict)),
        }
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
            let (dir, is_new) = open_or_create(self.current(), part).map_err(|error| match error.kind() {
                io::ErrorKind::NotADirectory => UnpackError::entry(name, EntryProblem::Conflict),
                _ => failed(name, error),
            })?;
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
    let is_new = match parent.create_dir_with(name, DirBuilder::new().mode(0o755)) {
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
