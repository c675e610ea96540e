//! The small values of a session.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::{LogLevel, log::LEVEL_NAMES, wire};

/// What a runner says first in a session.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[must_use]
pub struct Config(pub(super) wire::Config);

impl Config {
    /// Asks for every log, and names no template.
    pub fn new() -> Self {
        Self::default()
    }

    /// Asks the provisioner to drop logs below `level`.
    pub fn with_log_level(mut self, level: LogLevel) -> Self {
        self.0.provisioner_log_level = level.to_string().to_ascii_lowercase();
        self
    }

    /// Names the template.
    pub fn with_template_id(mut self, id: impl Into<String>) -> Self {
        self.0.template_id = Some(id.into());
        self
    }

    /// Names the template's version.
    pub fn with_template_version_id(mut self, id: impl Into<String>) -> Self {
        self.0.template_version_id = Some(id.into());
        self
    }

    /// The lowest level that the runner wants. A missing or unknown name means `TRACE`.
    pub fn log_level(&self) -> LogLevel {
        let known = LEVEL_NAMES.iter().position(|name| name.eq_ignore_ascii_case(&self.0.provisioner_log_level));
        LogLevel::from(known.unwrap_or(0) as i32)
    }

    /// The template's id.
    pub fn template_id(&self) -> Option<&str> {
        self.0.template_id.as_deref()
    }

    /// The id of the template's version.
    pub fn template_version_id(&self) -> Option<&str> {
        self.0.template_version_id.as_deref()
    }
}

/// A step after init, whose messages this crate passes through as bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Stage {
    /// Reads the template's variables.
    Parse,
    /// Plans the changes.
    Plan,
    /// Applies the plan.
    Apply,
    /// Reports the resources.
    Graph,
}

impl Stage {
    pub(super) fn completion(self) -> &'static str {
        match self {
            Self::Parse => "ParseComplete",
            Self::Plan => "PlanComplete",
            Self::Apply => "ApplyComplete",
            Self::Graph => "GraphComplete",
        }
    }
}

/// How a timed step stands. Unknown numbers pass through.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct TimingState(i32);

impl TimingState {
    /// It has begun.
    pub const STARTED: Self = Self(0);
    /// It succeeded.
    pub const COMPLETED: Self = Self(1);
    /// It failed.
    pub const FAILED: Self = Self(2);
}

impl From<i32> for TimingState {
    fn from(number: i32) -> Self {
        Self(number)
    }
}

impl From<TimingState> for i32 {
    fn from(state: TimingState) -> Self {
        state.0
    }
}

/// How long one step of init took.
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub struct Timing(pub(super) wire::Timing);

impl Timing {
    /// A step with no labels yet.
    pub fn new(start: SystemTime, end: SystemTime, state: TimingState) -> Self {
        let (start, end) = (Some(timestamp(start)), Some(timestamp(end)));
        Self(wire::Timing { start, end, state: state.0, ..Default::default() })
    }

    /// Sets the [action](Self::action).
    pub fn with_action(mut self, action: impl Into<String>) -> Self {
        self.0.action = action.into();
        self
    }

    /// Sets the [source](Self::source).
    pub fn with_source(mut self, source: impl Into<String>) -> Self {
        self.0.source = source.into();
        self
    }

    /// Sets the [resource](Self::resource).
    pub fn with_resource(mut self, resource: impl Into<String>) -> Self {
        self.0.resource = resource.into();
        self
    }

    /// Sets the [stage](Self::stage).
    pub fn with_stage(mut self, stage: impl Into<String>) -> Self {
        self.0.stage = stage.into();
        self
    }

    /// When it began, if the peer sent a valid time.
    pub fn start(&self) -> Option<SystemTime> {
        self.0.start.and_then(system_time)
    }

    /// When it ended, if the peer sent a valid time.
    pub fn end(&self) -> Option<SystemTime> {
        self.0.end.and_then(system_time)
    }

    /// What was done, such as `load`.
    pub fn action(&self) -> &str {
        &self.0.action
    }

    /// Who did it, such as a provider.
    pub fn source(&self) -> &str {
        &self.0.source
    }

    /// What it was done to, such as `modules`.
    pub fn resource(&self) -> &str {
        &self.0.resource
    }

    /// The stage that it belongs to, such as `init`.
    pub fn stage(&self) -> &str {
        &self.0.stage
    }

    /// How it stands.
    pub fn state(&self) -> TimingState {
        TimingState(self.0.state)
    }
}

const NANOS: i128 = 1_000_000_000;

fn timestamp(time: SystemTime) -> wire::Timestamp {
    let nanos = match time.duration_since(UNIX_EPOCH) {
        Ok(after) => after.as_nanos() as i128,
        Err(before) => -(before.duration().as_nanos() as i128),
    };
    wire::Timestamp { seconds: nanos.div_euclid(NANOS) as i64, nanos: nanos.rem_euclid(NANOS) as i32 }
}

fn system_time(time: wire::Timestamp) -> Option<SystemTime> {
    let nanos = u64::try_from(time.nanos).ok().filter(|&nanos| i128::from(nanos) < NANOS)?;
    let seconds = Duration::from_secs(time.seconds.unsigned_abs());
    let whole = if time.seconds < 0 { UNIX_EPOCH.checked_sub(seconds) } else { UNIX_EPOCH.checked_add(seconds) };
    whole?.checked_add(Duration::from_nanos(nanos))
}

/// One entry in the list of modules that a template uses.
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub struct Module(pub(super) wire::Module);

impl Module {
    /// A module with no version and no folder.
    pub fn new(key: impl Into<String>, source: impl Into<String>) -> Self {
        Self(wire::Module { key: key.into(), source: source.into(), ..Default::default() })
    }

    /// Sets the [version](Self::version).
    pub fn with_version(mut self, version: impl Into<String>) -> Self {
        self.0.version = version.into();
        self
    }

    /// Sets the [folder](Self::dir).
    pub fn with_dir(mut self, dir: impl Into<String>) -> Self {
        self.0.dir = dir.into();
        self
    }

    /// Its name in the template.
    pub fn key(&self) -> &str {
        &self.0.key
    }

    /// Where it was fetched from.
    pub fn source(&self) -> &str {
        &self.0.source
    }

    /// Its version, or nothing.
    pub fn version(&self) -> &str {
        &self.0.version
    }

    /// Its folder. Coder's own provisioner leaves this empty.
    pub fn dir(&self) -> &str {
        &self.0.dir
    }
}
