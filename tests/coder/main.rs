//! Coder's protocol: against recordings, scripted peers, our own other side, and a live Go peer.

mod captures;
mod common;
#[cfg(feature = "archive")]
mod examples;
mod files;
mod go;
#[cfg(feature = "yamux")]
mod live;
mod metadata;
mod provisioner;
mod runner;
#[path = "../support/mod.rs"]
mod support;
#[cfg(feature = "yamux")]
#[path = "../../examples/daemon/websocket.rs"]
mod websocket;
#[cfg(feature = "yamux")]
mod yamux;
