//! Threads, buffers, timers and the duplex pump. It knows nothing of payloads.

mod buffers;
mod duplex;
mod halt;
mod lane;
mod watchdog;

pub(crate) use buffers::{Buffer, Buffers};
pub(crate) use duplex::{Duplex, Traffic};
pub(crate) use halt::Halt;
pub(crate) use lane::{Lane, Task, blocking, lock, offload};
pub(crate) use watchdog::{FAREWELL_TIMEOUT, STALL_TIMEOUT, Watchdog, unless};
