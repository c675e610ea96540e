//! Coder's protocol: against recordings, scripted peers, our own other side, and a live Go peer.

mod captures;
mod common;
#[cfg(all(unix, feature = "archive"))]
mod examples;
mod files;
mod go;
mod jobs;
#[cfg(all(unix, feature = "archive"))]
#[path = "../support/examples.rs"]
mod launch;
mod metadata;
mod provisioner;
mod runner;
#[path = "../support/mod.rs"]
mod support;
#[cfg(feature = "yamux")]
mod yamux;
