use crate::{protocol::DataUpload, upload::Progress};

/// How a two-way transfer ended well: the payload is verified and durable at the receiver.
///
/// Its figures count payload bytes, uncompressed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Outcome {
    header: DataUpload,
    already_present: bool,
    resumed_from: u64,
    bytes_transferred: u64,
}

impl Outcome {
    /// The payload's header.
    pub fn header(&self) -> DataUpload {
        self.header
    }

    /// Whether the last attempt found the payload there, instead of storing it.
    pub fn already_present(&self) -> bool {
        self.already_present
    }

    /// The offset at which the last attempt began; 0 if the payload was already present.
    pub fn resumed_from(&self) -> u64 {
        self.resumed_from
    }

    /// How many bytes this side sent or received, over all attempts.
    pub fn bytes_transferred(&self) -> u64 {
        self.bytes_transferred
    }
}

/// What a transfer has done so far, over all of its attempts.
pub(crate) struct Tally<P> {
    on_progress: P,
    bytes_transferred: u64,
    furthest: u64,
}

impl<P: FnMut(Progress)> Tally<P> {
    pub(crate) fn new(on_progress: P) -> Self {
        Self { on_progress, bytes_transferred: 0, furthest: 0 }
    }

    pub(crate) fn moved(&mut self, bytes: u64) {
        self.bytes_transferred += bytes;
    }

    /// The receiver holds the payload up to `position`.
    pub(super) fn reached(&mut self, position: u64, header: DataUpload) {
        self.furthest = self.furthest.max(position);
        (self.on_progress)(Progress::new(position, header.size()));
    }

    pub(super) fn furthest(&self) -> u64 {
        self.furthest
    }

    /// `start` is where this attempt began, or `None` if the payload was present.
    pub(crate) fn outcome(&mut self, header: DataUpload, start: Option<u64>) -> Outcome {
        self.reached(header.size(), header);
        Outcome {
            header,
            already_present: start.is_none(),
            resumed_from: start.unwrap_or(0),
            bytes_transferred: self.bytes_transferred,
        }
    }
}
