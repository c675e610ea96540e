//! The bytes of the archive. Any change here changes every digest.
//!
//! It is a GNU tar, whose long names carry any bytes without an encoding.

use std::{
    io::{self, Read},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    vec,
};

use bytes::{Buf, Bytes};
use cap_std::fs::File;
use tar::{EntryType, Header};

use super::{PackError, tree::Tree};
use crate::archive::{RECORD, padding};

const NAME_FIELD: usize = 100;
/// The owner in Coder's archives.
const OWNER: u64 = 1000;

pub(super) struct Entry {
    pub(super) name: Box<Path>,
    pub(super) content: Content,
}

pub(super) enum Content {
    Folder,
    /// `source` is where it lies, if not under its name.
    File {
        source: Option<PathBuf>,
        size: u64,
        executable: bool,
    },
    Bytes(Bytes),
}

impl Content {
    pub(super) fn size(&self) -> u64 {
        match self {
            Self::Folder => 0,
            Self::File { size, .. } => *size,
            Self::Bytes(bytes) => bytes.len() as u64,
        }
    }
}

impl Entry {
    pub(super) fn new(name: impl AsRef<Path>, content: Content) -> Self {
        Self { name: name.as_ref().into(), content }
    }

    fn encoded_size(&self) -> u64 {
        let name_len = self.name.as_os_str().len() + usize::from(matches!(self.content, Content::Folder));
        let long_name = if name_len > NAME_FIELD { RECORD + padded(name_len as u64 + 1) } else { 0 };
        padded(self.content.size()).saturating_add(long_name + RECORD)
    }

    fn write_headers(&self, out: &mut Vec<u8>) {
        let (kind, mode, suffix) = match self.content {
            Content::Folder => (EntryType::Directory, 0o755, &b"/"[..]),
            Content::File { executable: true, .. } => (EntryType::Regular, 0o755, &b""[..]),
            _ => (EntryType::Regular, 0o644, &b""[..]),
        };
        let name = [self.name.as_os_str().as_bytes(), suffix].concat();
        if name.len() > NAME_FIELD {
            write_header(out, b"././@LongLink", EntryType::GNULongName, 0o644, name.len() as u64 + 1);
            write_padded(out, &[&name[..], b"\0"].concat());
        }
        write_header(out, &name, kind, mode, self.content.size());
    }
}

fn write_header(out: &mut Vec<u8>, name: &[u8], kind: EntryType, mode: u32, size: u64) {
    let mut header = Header::new_gnu();
    let len = name.len().min(NAME_FIELD);
    header.as_old_mut().name[..len].copy_from_slice(&name[..len]);
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size);
    header.set_uid(OWNER);
    header.set_gid(OWNER);
    header.set_mtime(0);
    header.set_cksum();
    out.extend_from_slice(header.as_bytes());
}

fn write_padded(out: &mut Vec<u8>, data: &[u8]) {
    out.extend_from_slice(data);
    out.resize(out.len() + padding(data.len() as u64) as usize, 0);
}

fn padded(size: u64) -> u64 {
    size.saturating_add(padding(size))
}

pub(super) fn size_of_entries(entries: &[Entry]) -> u64 {
    entries.iter().map(Entry::encoded_size).fold(0, u64::saturating_add)
}

/// With the two empty records that end an archive.
pub(super) fn archive_size(entries: &[Entry]) -> u64 {
    size_of_entries(entries).saturating_add(2 * RECORD)
}

/// Makes the archive a block at a time, so that it holds no thread between blocks.
pub(super) struct Encoder {
    tree: Tree,
    size: u64,
    entries: vec::IntoIter<Entry>,
    /// What comes next, before any more of `file`.
    pending: Bytes,
    file: Option<OpenFile>,
}

impl Encoder {
    pub(super) fn new(tree: Tree, entries: Vec<Entry>) -> Self {
        Self { tree, size: archive_size(&entries), entries: entries.into_iter(), pending: Bytes::new(), file: None }
    }

    pub(super) fn size(&self) -> u64 {
        self.size
    }

    /// Blocks. After the last entry come zeros, which is how an archive ends.
    pub(super) fn next_block(&mut self, len: usize) -> Result<Bytes, PackError> {
        let mut block = vec![0; len];
        let mut filled = 0;
        while filled < len {
            let room = &mut block[filled..];
            if !self.pending.is_empty() {
                let count = room.len().min(self.pending.len());
                self.pending.copy_to_slice(&mut room[..count]);
                filled += count;
            } else if let Some(file) = &mut self.file {
                filled += file.read(room)?;
                if file.remaining == 0 {
                    file.check_size()?;
                    self.pending = Bytes::from_static(&[0; RECORD as usize]).slice(..padding(file.size) as usize);
                    self.file = None;
                }
            } else if let Some(entry) = self.entries.next() {
                self.start(entry)?;
            } else {
                break;
            }
        }
        Ok(block.into())
    }

    fn start(&mut self, entry: Entry) -> Result<(), PackError> {
        let mut head = Vec::new();
        entry.write_headers(&mut head);
        match entry.content {
            Content::Folder => {}
            Content::Bytes(bytes) => write_padded(&mut head, &bytes),
            Content::File { source, size, .. } => {
                let path = source.unwrap_or_else(|| entry.name.into());
                let file = self.tree.open_file(&path).map_err(PackError::reading(&path))?;
                self.file = Some(OpenFile { file, path, size, remaining: size });
            }
        }
        self.pending = head.into();
        Ok(())
    }
}

struct OpenFile {
    file: File,
    path: PathBuf,
    /// The size that its header has announced.
    size: u64,
    remaining: u64,
}

impl OpenFile {
    fn read(&mut self, room: &mut [u8]) -> Result<usize, PackError> {
        let count = self.remaining.min(room.len() as u64) as usize;
        self.file.read_exact(&mut room[..count]).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => PackError::Changed { path: self.path.clone() },
            _ => PackError::reading(&self.path)(error),
        })?;
        self.remaining -= count as u64;
        Ok(count)
    }

    fn check_size(&self) -> Result<(), PackError> {
        let found = self.file.metadata().map_err(PackError::reading(&self.path))?;
        if found.is_file() && found.len() == self.size {
            Ok(())
        } else {
            Err(PackError::Changed { path: self.path.clone() })
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_file_that_changes_size_after_the_walk_is_an_error() {
        let workdir = tempfile::tempdir().unwrap();
        let name = Path::new(".terraform/modules/main.tf");
        fs::create_dir_all(workdir.path().join(".terraform/modules")).unwrap();
        fs::write(workdir.path().join(name), "12345").unwrap();
        for size in [0, 4, 5, 6] {
            let entry = Entry::new(name, Content::File { source: None, size, executable: false });
            let mut encoder = Encoder::new(Tree::open(workdir.path()).unwrap().unwrap(), vec![entry]);
            let result = encoder.next_block(encoder.size() as usize);
            assert_eq!(matches!(result, Err(PackError::Changed { path }) if path == name), size != 5, "{size}");
        }
    }
}
