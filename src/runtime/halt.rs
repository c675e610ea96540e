use std::{any::Any, error::Error, time::Duration};

use tokio::task::JoinError;

/// Why something that was awaited will not come.
#[derive(Debug)]
pub(crate) enum Halt {
    Stalled(Duration),
    /// By the caller, or by the runtime's shutdown.
    Canceled,
    Panicked(String),
    Transport(Box<dyn Error + Send + Sync>),
    Disconnected,
}

impl From<JoinError> for Halt {
    fn from(error: JoinError) -> Self {
        error.try_into_panic().map_or(Self::Canceled, |panic| Self::Panicked(panic_message(&*panic)))
    }
}

pub(super) fn panic_message(panic: &(dyn Any + Send)) -> String {
    let message = panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref::<&str>().copied());
    message.unwrap_or("no message").to_owned()
}
