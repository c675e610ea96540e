//! A provisioner's output.

use std::{
    borrow::Cow,
    fmt,
    time::{SystemTime, UNIX_EPOCH},
};

use super::wire;
use crate::protocol::printable;

pub(super) const INIT_STAGE: &str = "Initializing Terraform Directory";

/// How much a log matters. Unknown numbers pass through.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LogLevel(i32);

pub(super) const LEVEL_NAMES: [&str; 5] = ["TRACE", "DEBUG", "INFO", "WARN", "ERROR"];

impl LogLevel {
    /// Every detail.
    pub const TRACE: Self = Self(0);
    /// For finding a fault.
    pub const DEBUG: Self = Self(1);
    /// Ordinary output.
    pub const INFO: Self = Self(2);
    /// Something may be wrong.
    pub const WARN: Self = Self(3);
    /// Something failed.
    pub const ERROR: Self = Self(4);
}

impl From<i32> for LogLevel {
    fn from(number: i32) -> Self {
        Self(number)
    }
}

impl From<LogLevel> for i32 {
    fn from(level: LogLevel) -> Self {
        level.0
    }
}

impl fmt::Display for LogLevel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match usize::try_from(self.0).ok().and_then(|index| LEVEL_NAMES.get(index)) {
            Some(name) => f.pad(name),
            None => self.0.fmt(f),
        }
    }
}

/// Who wrote a [`Log`], in coderd's terms.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum LogSource {
    /// The provisioner, as opposed to the daemon that runs it.
    Provisioner,
}

/// One line of a provisioner's output, with all that a runner queues for coderd.
///
/// It displays as its text, made [`printable`]. Two logs are equal if their levels and texts are.
#[derive(Debug, Clone)]
pub struct Log {
    sent: wire::Log,
    created_at: i64,
    stage: Cow<'static, str>,
}

impl PartialEq for Log {
    fn eq(&self, other: &Self) -> bool {
        self.sent == other.sent
    }
}

impl Eq for Log {}

impl Log {
    pub(super) fn arrived(sent: wire::Log, stage: &'static str) -> Self {
        let created_at = SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64);
        Self { sent, created_at, stage: stage.into() }
    }

    /// Makes it an event of the current span.
    pub(super) fn trace(&self) {
        match self.level() {
            level if level <= LogLevel::TRACE => tracing::trace!("{self}"),
            LogLevel::DEBUG => tracing::debug!("{self}"),
            LogLevel::INFO => tracing::info!("{self}"),
            LogLevel::WARN => tracing::warn!("{self}"),
            _ => tracing::error!("{self}"),
        }
    }

    /// Names its [stage](Self::stage).
    #[must_use]
    pub fn with_stage(mut self, stage: impl Into<Cow<'static, str>>) -> Self {
        self.stage = stage.into();
        self
    }

    /// Who wrote it.
    pub fn source(&self) -> LogSource {
        LogSource::Provisioner
    }

    /// When it arrived, in Unix milliseconds.
    pub fn created_at(&self) -> i64 {
        self.created_at
    }

    /// The heading that Coder shows it under: "Initializing Terraform Directory" during init, and later
    /// nothing until the caller [names one](Self::with_stage).
    pub fn stage(&self) -> &str {
        &self.stage
    }

    /// How much it matters.
    pub fn level(&self) -> LogLevel {
        LogLevel(self.sent.level)
    }

    /// The text as the provisioner sent it, terminal escapes included.
    pub fn output(&self) -> &str {
        &self.sent.output
    }
}

impl fmt::Display for Log {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        printable(self.output()).fmt(f)
    }
}
