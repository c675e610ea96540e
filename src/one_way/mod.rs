//! One-way transfer over a `Sink` or a `Stream`.

mod receiver;
mod sender;

pub use receiver::{Receiver, receive};
pub use sender::{Sender, Sent, send};
