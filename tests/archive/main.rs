//! Packing and unpacking module archives.
#![cfg(feature = "archive")]
#![cfg_attr(windows, allow(dead_code))]

#[cfg(all(unix, feature = "cli"))]
mod cli;
mod fixtures;
#[cfg(unix)]
mod interop;
#[cfg(unix)]
mod pack;
mod portable;
#[cfg(unix)]
mod property;
#[path = "../support/mod.rs"]
mod support;
#[cfg(unix)]
mod terraform;
mod unpack;
