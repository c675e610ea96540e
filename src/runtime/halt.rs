use std::{error::Error, time::Duration};

/// Why something that was awaited will not come.
#[derive(Debug)]
pub(crate) enum Halt {
    Stalled(Duration),
    /// By the caller, or by the runtime's shutdown.
    Canceled,
    Transport(Box<dyn Error + Send + Sync>),
    Disconnected,
}
