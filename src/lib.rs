#![doc = include_str!("../README.md")]
#![warn(missing_docs, unreachable_pub, clippy::missing_errors_doc)]
#![cfg_attr(not(test), warn(clippy::unwrap_used, clippy::expect_used, clippy::panic))]

#[cfg(not(unix))]
compile_error!("hashfirst relies on Unix file semantics");

#[cfg(feature = "archive")]
pub mod archive;
mod disk;
mod protocol;
pub mod provisioner;
pub mod resumable;
pub mod store;
mod transfer;
pub mod transport;

pub use protocol::{
    ChunkPiece, DataBuilder, DataUpload, Digest, Frame, Limit, Limits, ParseDigestError, Payload, ProtocolError,
    Reason, Refusal, Split, Splitter, TwoWay, UploadType,
};
pub use transfer::{
    BoxError, Error, Intake, Progress, Receiver, Sender, Sent, Upload, UploadOptions, VerifiedFile, receive, send,
};
