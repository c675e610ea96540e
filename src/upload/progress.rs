/// How far a transfer has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Progress {
    position: u64,
    total: u64,
}

impl Progress {
    pub(crate) fn new(position: u64, total: u64) -> Self {
        Self { position, total }
    }

    /// Payload bytes moved so far, with any that were resumed from. They are not verified yet.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// The payload's size.
    pub fn total(&self) -> u64 {
        self.total
    }
}
