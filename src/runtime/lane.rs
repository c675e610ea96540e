//! Work that must stay off the async workers.

use std::{
    collections::VecDeque,
    panic::{AssertUnwindSafe, catch_unwind},
    pin::Pin,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    task::{Context, Poll},
};

use tokio::{runtime::Handle, sync::oneshot};

use super::{Halt, halt::panic_message};

/// The result of a job that runs whether or not anyone waits for it.
pub(crate) struct Task<T, E>(oneshot::Receiver<Result<T, E>>);

impl<T, E: From<Halt>> Task<T, E> {
    pub(crate) fn ready(result: Result<T, E>) -> Self {
        let (done, task) = oneshot::channel();
        let _ = done.send(result);
        Self(task)
    }
}

impl<T, E: From<Halt>> Future for Task<T, E> {
    type Output = Result<T, E>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(cx).map(|result| result.unwrap_or_else(|_| Err(Halt::Canceled.into())))
    }
}

/// A job, and the task that gets its result.
fn package<T, E: From<Halt>>(job: impl FnOnce() -> Result<T, E>) -> (impl FnOnce(), Task<T, E>) {
    let (done, task) = oneshot::channel();
    (move || drop(done.send(catch(job).unwrap_or_else(|panic| Err(Halt::Panicked(panic).into())))), Task(task))
}

fn catch<T>(job: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(job)).map_err(|panic| panic_message(&*panic))
}

/// Starts `job` on a blocking thread now.
pub(crate) fn blocking<T: Send + 'static, E: From<Halt> + Send + 'static>(
    job: impl FnOnce() -> Result<T, E> + Send + 'static,
) -> Task<T, E> {
    let (job, task) = package(job);
    spawn(job);
    task
}

/// Like `blocking`, for a job that waits for others which may need the pool's threads.
#[cfg(feature = "archive")]
pub(crate) fn on_own_thread<T: Send + 'static, E: From<Halt> + Send + 'static>(
    job: impl FnOnce() -> Result<T, E> + Send + 'static,
) -> std::io::Result<Task<T, E>> {
    let (job, task) = package(job);
    std::thread::Builder::new().name("hashfirst".into()).spawn(job).map(|_| task)
}

/// Like `blocking`, for a job that has no error of its own.
pub(crate) fn offload<T: Send + 'static>(job: impl FnOnce() -> T + Send + 'static) -> Task<T, Halt> {
    blocking(|| Ok(job()))
}

fn spawn(job: impl FnOnce() + Send + 'static) {
    match Handle::try_current() {
        Ok(runtime) => drop(runtime.spawn_blocking(job)),
        Err(_) => job(),
    }
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs jobs on one state, in order and back to back. It holds a thread only while it has work.
pub(crate) struct Lane<S>(Arc<Mutex<Queue<S>>>);

struct Queue<S> {
    /// The state rests here while no worker has it.
    idle: Option<Intact<S>>,
    jobs: VecDeque<Job<S>>,
    /// The worker was lost to the runtime's shutdown.
    lost: bool,
}

/// The state, or the message of the panic that destroyed it.
type Intact<S> = Result<S, String>;

type Job<S> = Box<dyn FnOnce(&mut Intact<S>) + Send>;

/// A panic may leave the state half changed, so it fails the lane's later jobs too.
fn apply<S, T, E: From<Halt>>(state: &mut Intact<S>, job: impl FnOnce(&mut S) -> Result<T, E>) -> Result<T, E> {
    let result = state.as_mut().map_err(|panic| panic.clone()).and_then(|state| catch(|| job(state)));
    result.unwrap_or_else(|panic| {
        *state = Err(panic.clone());
        Err(Halt::Panicked(panic).into())
    })
}

impl<S: Send + 'static> Lane<S> {
    pub(crate) fn new(state: S) -> Self {
        Self(Arc::new(Mutex::new(Queue { idle: Some(Ok(state)), jobs: VecDeque::new(), lost: false })))
    }

    pub(crate) fn submit<T: Send + 'static, E: From<Halt> + Send + 'static>(
        &self,
        job: impl FnOnce(&mut S) -> Result<T, E> + Send + 'static,
    ) -> Task<T, E> {
        let (done, task) = oneshot::channel();
        let mut queue = lock(&self.0);
        if !queue.lost {
            queue.jobs.push_back(Box::new(move |state| drop(done.send(apply(state, job)))));
        }
        let state = queue.idle.take();
        drop(queue);
        if state.is_some() {
            let worker = Worker { queue: self.0.clone(), state };
            spawn(move || worker.run());
        }
        Task(task)
    }

    /// Like `submit`, but a `cheap` job, which costs less than a hand-off, runs right here if it can.
    pub(crate) fn run<T: Send + 'static, E: From<Halt> + Send + 'static>(
        &self,
        cheap: bool,
        job: impl FnOnce(&mut S) -> Result<T, E> + Send + 'static,
    ) -> Task<T, E> {
        if cheap && let Some(state) = &mut lock(&self.0).idle {
            return Task::ready(apply(state, job));
        }
        self.submit(job)
    }
}

struct Worker<S> {
    queue: Arc<Mutex<Queue<S>>>,
    state: Option<Intact<S>>,
}

impl<S> Worker<S> {
    fn run(mut self) {
        while let Some(state) = &mut self.state {
            let mut queue = lock(&self.queue);
            match queue.jobs.pop_front() {
                Some(job) => {
                    drop(queue);
                    job(state);
                }
                None => queue.idle = self.state.take(),
            }
        }
    }
}

impl<S> Drop for Worker<S> {
    fn drop(&mut self) {
        if self.state.is_some() {
            // Dropping the jobs fails their tasks, so that nobody waits for ever.
            let mut queue = lock(&self.queue);
            queue.lost = true;
            queue.jobs.clear();
        }
    }
}
