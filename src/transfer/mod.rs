//! One-way transfer over `Sink` and `Stream`, and the machinery that every other mode shares.

mod buffers;
mod destination;
mod duplex;
mod error;
mod intake;
mod lane;
mod pipeline;
mod prepare;
mod progress;
mod receiver;
mod sender;
mod source;
mod upload;
mod watchdog;

#[cfg(test)]
mod tests;

pub(crate) use buffers::{Buffer, Buffers};
pub use destination::VerifiedFile;
pub(crate) use destination::{Destination, FileDestination, MemoryDestination};
pub(crate) use duplex::{Duplex, Event};
pub use error::{BoxError, Error};
pub use intake::Intake;
pub(crate) use intake::Settings;
pub(crate) use lane::{Lane, Task, blocking, lock};
pub(crate) use pipeline::Pipeline;
pub use prepare::UploadOptions;
pub(crate) use prepare::index;
pub use progress::Progress;
pub use receiver::{Receiver, receive};
pub use sender::{Sender, Sent, send};
pub(crate) use source::{BLOCK_SIZE, Blocks, FileSource, Source};
pub use upload::Upload;
pub(crate) use watchdog::{FAREWELL_TIMEOUT, STALL_TIMEOUT, Watchdog};
