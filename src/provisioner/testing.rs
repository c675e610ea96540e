//! Calling a [`Provisioner`] without a session.

use std::{path::Path, sync::Arc, time::Duration};

use bytes::Bytes;
use tokio::sync::{Semaphore, mpsc};
use tokio_util::sync::CancellationToken;

use super::{
    Config, Error, Init, InitComplete, InitRequest, InitResult, Job, Log, Modules, Provisioner, modules,
    wire::{Answer, Ask},
};
use crate::upload::Upload;

/// Stands in for the runner in a unit test of a [`Provisioner`].
///
/// ```
/// use hashfirst::{Upload, provisioner::*};
///
/// struct Echo;
///
/// impl Provisioner for Echo {
///     async fn init(&mut self, request: InitRequest, job: Job) -> InitResult {
///         if job.is_canceled() {
///             return InitResult::failed("canceled");
///         }
///         job.log(LogLevel::INFO, request.template()).await;
///         InitResult::new().modules(request.modules().upload())
///     }
/// }
///
/// # #[tokio::main] async fn main() -> Result<(), Error> {
/// let (mut test, modules) = (TestJob::new(Config::new()), Upload::from_bytes("a tarball").await?);
/// let done = test.init(&mut Echo, Init::new("the template").modules(modules.clone())).await?;
/// assert_eq!(done.modules().digest(), Some(modules.digest()));
/// assert_eq!(test.take_logs()[0].output(), "the template");
///
/// test.cancel();
/// assert_eq!(test.init(&mut Echo, Init::new("")).await?.error(), Some("canceled"));
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct TestJob {
    job: Job,
    logs: mpsc::Receiver<Bytes>,
}

impl TestJob {
    /// A job whose runner has said `config`. Logging to it never waits.
    pub fn new(config: Config) -> Self {
        let (sender, logs) = mpsc::channel(Semaphore::MAX_PERMITS);
        Self { job: Job { config: Arc::new(config), logs: sender, cancel: CancellationToken::new() }, logs }
    }

    /// The job, to pass to [`Provisioner::request`] or to code of your own.
    pub fn job(&self) -> Job {
        self.job.clone()
    }

    /// Cancels the job, as a runner would.
    pub fn cancel(&self) {
        self.job.cancel.cancel();
    }

    /// The logs since the last call.
    pub fn take_logs(&mut self) -> Vec<Log> {
        let messages = std::iter::from_fn(|| self.logs.try_recv().ok());
        messages
            .filter_map(|message| match Answer::parse(&message) {
                Ok(Answer::Log(log)) => Some(Log::arrived(log, "")),
                _ => None,
            })
            .collect()
    }

    /// Calls [`Provisioner::init`] with what `init` asks, and returns its result as a runner reads it.
    /// [`InitComplete::response`] does not hold the modules.
    ///
    /// # Errors
    ///
    /// If the modules of either side cannot be read or kept, or are too large for Coder.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops the provisioner's.
    pub async fn init(&self, provisioner: &mut impl Provisioner, init: Init) -> Result<InitComplete, Error> {
        let fields = init.to_wire();
        let modules = received(init.modules, provisioner.modules_path(&self.job.config).as_deref()).await?;
        let request = InitRequest { request: Ask::Init(fields.clone()).into_bytes(), fields, modules };
        let InitResult { complete, modules } = provisioner.init(request, self.job()).await;
        let modules =
            if init.omit_module_files { Modules::Omitted } else { received(modules, init.path.as_deref()).await? };
        Ok(InitComplete::new(complete.clone(), modules, Answer::Init(complete).into_bytes()))
    }
}

async fn received(upload: Option<Upload>, path: Option<&Path>) -> Result<Modules, Error> {
    let Some(upload) = upload else { return Ok(Modules::None) };
    let frames = modules::for_coder(&upload, false)?.try_frames();
    Ok(modules::intake(path, Duration::MAX, None).await?.drain(frames).await?)
}
