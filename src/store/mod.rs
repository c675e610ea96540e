//! Payloads by digest, in a folder or in S3, and a [`Server`] that shares them.
//!
//! ```
//! use hashfirst::{Upload, store::Store};
//!
//! # #[tokio::main] async fn main() -> Result<(), hashfirst::BoxError> {
//! # let folder = tempfile::tempdir()?;
//! let store = Store::open(folder.path()).await?;
//! let digest = store.put(&Upload::from_bytes("modules").await?).await?.header().digest();
//! let upload = store.get(digest).await?; // ready for `send` or `init`
//! # assert_eq!(upload.size(), 7); Ok(()) }
//! ```
//!
//! Clients reach a server with [`resumable::Sender`](crate::resumable::Sender) and
//! [`resumable::Receiver::pull`](crate::resumable::Receiver::pull).

mod backend;
mod error;
mod folder;
mod handle;
mod options;
mod quota;
mod reading;
#[cfg(feature = "s3")]
mod s3;
mod server;
mod writing;

#[cfg(test)]
mod tests;

pub use error::Error;
pub use handle::{Check, Entry, Store};
pub use options::StoreOptions;
pub use server::{Request, Server};
