//! An entry and its bytes in the archive. Any change here changes every digest.
//!
//! It is a GNU tar, whose long names carry any bytes without an encoding.

use std::path::Path;

use bytes::Bytes;
use tar::{EntryType, Header};

use crate::{
    archive::{RECORD, padding},
    disk::system::tree::spelled,
};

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
        source: Option<Box<Path>>,
        size: u64,
        executable: bool,
    },
    Bytes(Box<Bytes>),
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

    pub(super) fn write_headers(&self, out: &mut Vec<u8>) {
        let (kind, mode, suffix) = match self.content {
            Content::Folder => (EntryType::Directory, 0o755, &b"/"[..]),
            Content::File { executable: true, .. } => (EntryType::Regular, 0o755, &b""[..]),
            _ => (EntryType::Regular, 0o644, &b""[..]),
        };
        let name = [&*spelled(&self.name), suffix].concat();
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

pub(super) fn write_padded(out: &mut Vec<u8>, data: &[u8]) {
    out.extend_from_slice(data);
    out.resize(out.len() + padding(data.len() as u64) as usize, 0);
}

fn padded(size: u64) -> u64 {
    size.saturating_add(padding(size))
}

pub(super) fn size_of_entries<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> u64 {
    entries.into_iter().map(Entry::encoded_size).fold(0, u64::saturating_add)
}

/// With the two empty records that end an archive.
pub(super) fn archive_size<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> u64 {
    size_of_entries(entries).saturating_add(2 * RECORD)
}
