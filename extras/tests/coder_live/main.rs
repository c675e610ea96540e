//! Coder's protocol against a live Go peer, over each transport that Coder uses.

#[allow(dead_code)]
#[path = "../../../tests/coder/common.rs"]
mod common;
mod daemon;
#[path = "../../../tests/coder/go.rs"]
mod go;
#[path = "../../../tests/support/examples.rs"]
mod launch;
mod live;
mod spans;
#[path = "../../../tests/support/mod.rs"]
mod support;
#[path = "../../examples/daemon/websocket.rs"]
mod websocket;
mod yamux;
