//! Coder's provisioner protocol: the session on both sides, the file RPCs, and what carries them.
//!
//! | You are | Use |
//! | --- | --- |
//! | A runner, which drives a provisioner | [`Session`] |
//! | A provisioner | [`Provisioner`] and [`Server`]; [`metadata`] for its resources; [`TestJob`] for its tests |
//! | A daemon that moves files to and from coderd, or coderd's side of that | [`Files`] |
//!
//! Sessions run over any sink and stream of byte messages, or over [`drpc`] on any byte stream.
//! The `yamux` feature puts many such streams on one connection.
//!
//! ```
//! use std::future::pending;
//!
//! use hashfirst::{Upload, provisioner::*};
//!
//! struct Echo;
//!
//! impl Provisioner for Echo {
//!     async fn init(&mut self, request: InitRequest, job: Job) -> InitResult {
//!         job.log(LogLevel::INFO, "modules verified").await;
//!         InitResult::new().modules(request.modules().upload())
//!     }
//! }
//!
//! # #[tokio::main] async fn main() -> Result<(), Error> {
//! let (near, far) = tokio::io::duplex(64 << 10);
//! tokio::spawn(async { Server::new().serve_connection(far, || Echo).await });
//!
//! let cached = Upload::from_bytes("a tarball").await?;
//! let mut session = Session::connect(near, Config::new());
//! let init = Init::new("the template").modules(cached.clone());
//! let done = session.init(init, |log| println!("{log}"), pending::<()>()).await?;
//! assert_eq!(done.error(), None);
//! assert_eq!(done.modules().digest(), Some(cached.digest()));
//! session.close().await
//! # }
//! ```

pub mod drpc;
mod endpoint;
mod error;
mod exchange;
mod files;
mod init;
mod job;
mod log;
mod messages;
pub mod metadata;
mod modules;
mod runner;
mod server;
mod step;
mod testing;
mod wire;
#[cfg(feature = "yamux")]
pub mod yamux;

#[cfg(test)]
mod tests;

use std::time::Duration;

pub use error::Error;
pub use files::Files;
pub use init::{Init, InitComplete, InitRequest, InitResult};
pub use job::{Job, Provisioner};
pub use log::{Log, LogLevel, LogSource};
pub use messages::{Config, Module, Stage, Timing, TimingState};
pub use modules::Modules;
pub use runner::Session;
pub use server::Server;
pub use step::{InitError, InitStep};
pub use testing::TestJob;

/// The largest message that Coder reads, inclusive: 4 MiB.
pub const MAX_MESSAGE_SIZE: usize = 4 << 20;

/// Terraform may need minutes to stop without losing state.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(600);

#[cfg(doctest)]
#[doc = include_str!("../../docs/coder.md")]
struct Guide;
