use std::{fs::File, io, time::SystemTime};

use super::system;

/// What tells that a file has changed, short of reading it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Stamp {
    pub(crate) size: u64,
    modified: Option<SystemTime>,
    /// Catches an edit whose modification time was set back.
    changed: Option<(i64, i64)>,
}

impl Stamp {
    /// Whether only a chmod, a link, a rename or an edit with a false date can lie between the two.
    pub(crate) fn looks_unedited(&self, later: &Self) -> bool {
        (self.size, self.modified) == (later.size, later.modified)
    }

    pub(crate) fn of(file: &File) -> io::Result<Self> {
        let found = file.metadata()?;
        Ok(Self { size: found.len(), modified: found.modified().ok(), changed: system::change_time(&found) })
    }
}
