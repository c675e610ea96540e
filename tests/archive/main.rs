//! Packing and unpacking module archives.
#![cfg(feature = "archive")]

#[cfg(feature = "cli")]
mod cli;
mod fixtures;
mod interop;
mod pack;
mod property;
#[path = "../support/mod.rs"]
mod support;
mod terraform;
mod unpack;
