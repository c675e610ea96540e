use std::{fmt, future::pending, time::Duration};

use futures::FutureExt;

use super::{Destination, Pipeline};
use crate::{
    error::Error,
    protocol::{Assembly, DataUpload, Digest, Frame, Limit, Limits, ProtocolError},
    runtime::{STALL_TIMEOUT, Watchdog},
    upload::Progress,
};

/// What every receiver can be told.
#[derive(Debug, Clone)]
pub(crate) struct Settings {
    pub(crate) limits: Limits,
    pub(crate) expected_digest: Option<Digest>,
    pub(crate) stall_timeout: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self { limits: Limits::default(), expected_digest: None, stall_timeout: STALL_TIMEOUT }
    }
}

impl Settings {
    pub(crate) fn open(&self, header: DataUpload, size_limit: Limit) -> Result<Assembly, ProtocolError> {
        let assembly = Assembly::new(header, &self.limits, size_limit)?;
        match self.expected_digest {
            Some(expected) if expected != header.digest() => {
                Err(ProtocolError::UnexpectedDigest { expected, actual: header.digest() })
            }
            _ => Ok(assembly),
        }
    }
}

/// A receiver that you feed by hand, from your own `select!` loop.
///
/// Make one with [`Receiver::intake`](crate::Receiver::intake) or
/// [`Receiver::intake_file`](crate::Receiver::intake_file). Its first error ends it: the temporary
/// file is removed, and later calls return [`Error::Canceled`].
///
/// ```
/// # use futures::StreamExt;
/// # #[tokio::main] async fn main() -> Result<(), hashfirst::Error> {
/// # let mut frames = hashfirst::Upload::from_bytes("modules").await?.frames();
/// let mut intake = hashfirst::Receiver::new().intake();
/// while !intake.has_all_pieces() {
///     tokio::select! {
///         frame = frames.next() => match frame {
///             Some(frame) => intake.feed(frame).await?,
///             None => break,
///         },
///         error = intake.failure() => return Err(error),
///     }
/// }
/// let payload = intake.finish().await?;
/// # assert_eq!(payload.to_bytes(), "modules"); Ok(()) }
/// ```
pub struct Intake<T> {
    settings: Settings,
    stage: Stage<T>,
    watchdog: Watchdog,
}

enum Stage<T> {
    ExpectHeader(Box<dyn Destination<Output = T>>),
    ExpectPieces(Box<Pipeline<T>>),
    Failed,
}

impl<T> Intake<T> {
    pub(crate) fn new(settings: Settings, destination: impl Destination<Output = T> + 'static) -> Self {
        Self {
            watchdog: Watchdog::new(settings.stall_timeout),
            settings,
            stage: Stage::ExpectHeader(Box::new(destination)),
        }
    }

    /// Takes the next frame, and waits while too many bytes are still being hashed or written.
    ///
    /// # Errors
    ///
    /// If this frame is refused, or an earlier piece turned out damaged or could not be written.
    ///
    /// # Cancel safety
    ///
    /// The frame is taken at the first poll. If the future is dropped later, do not feed it again.
    pub async fn feed(&mut self, frame: Frame) -> Result<(), Error> {
        match self.advance(frame).await {
            Ok(()) => Ok(()),
            Err(error) => Err(self.abandon(error).await),
        }
    }

    /// Completes only if the transfer fails between frames: it stalls, a piece turns out damaged,
    /// or a write fails.
    ///
    /// # Cancel safety
    ///
    /// It is cancel safe, and meant to be one branch of a `select!`.
    pub async fn failure(&mut self) -> Error {
        let error = self.watch().await;
        self.stage = Stage::Failed;
        error
    }

    /// How many bytes have been fed, once the header has come.
    pub fn progress(&self) -> Option<Progress> {
        self.assembly().map(|assembly| Progress::new(assembly.admitted_bytes(), assembly.header().size()))
    }

    /// Whether the last piece has been fed. Only [`finish`](Self::finish) verifies.
    pub fn has_all_pieces(&self) -> bool {
        self.assembly().is_some_and(Assembly::has_all_pieces)
    }

    /// Verifies the payload and releases it. Call it also when the stream ends early, for the
    /// error that says what is missing.
    ///
    /// # Errors
    ///
    /// If the count, the size or the digest differs, or the file cannot be published.
    ///
    /// # Cancel safety
    ///
    /// If dropped, the file is either published whole or removed.
    pub async fn finish(mut self) -> Result<T, Error> {
        match self.stage {
            Stage::ExpectPieces(pipeline) => pipeline.finish().await,
            Stage::ExpectHeader(_) => Err(self.abandon(ProtocolError::NoHeader.into()).await),
            Stage::Failed => Err(Error::Canceled),
        }
    }

    pub(crate) fn header(&self) -> Option<DataUpload> {
        self.assembly().map(Assembly::header)
    }

    /// Starts the stall timer, where the header is due at once.
    pub(crate) fn reset_timer(&mut self) {
        self.watchdog.reset();
    }

    /// Like `failure`, but leaves it to the caller to `abandon`.
    pub(crate) async fn watch(&mut self) -> Error {
        loop {
            let settled = async {
                match &mut self.stage {
                    Stage::ExpectPieces(pipeline) => pipeline.settle().await,
                    Stage::ExpectHeader(_) => pending().await,
                    Stage::Failed => Err(Error::Canceled),
                }
            };
            tokio::select! {
                biased;
                result = settled => if let Err(error) = result { return error },
                halt = self.watchdog.expired() => return halt.into(),
            }
        }
    }

    /// Fails with `error`, and waits until the temporary file is gone.
    pub(crate) async fn abandon(&mut self, error: Error) -> Error {
        match std::mem::replace(&mut self.stage, Stage::Failed) {
            Stage::ExpectPieces(pipeline) => pipeline.abandon(error).await,
            Stage::ExpectHeader(destination) => destination.close().map(|_| error).await,
            Stage::Failed => error,
        }
    }

    fn assembly(&self) -> Option<&Assembly> {
        match &self.stage {
            Stage::ExpectPieces(pipeline) => Some(pipeline.assembly()),
            _ => None,
        }
    }

    async fn advance(&mut self, frame: Frame) -> Result<(), Error> {
        let Stage::ExpectPieces(pipeline) = &mut self.stage else {
            return self.open(frame);
        };
        let len = frame.encoded_len();
        let piece = Assembly::expect_piece(frame)?;
        self.settings.limits.check_message(len)?;
        let is_progress = !piece.data().is_empty();
        pipeline.push(piece)?;
        if !is_progress {
            self.watchdog.check()?;
        }
        while !pipeline.has_room() {
            pipeline.settle().await?;
        }
        // Only now, since a slow disk here is not the peer's stall.
        if is_progress {
            self.watchdog.reset();
        }
        while let Some(settled) = pipeline.settle().now_or_never() {
            settled?;
        }
        tokio::task::coop::consume_budget().await;
        Ok(())
    }

    fn open(&mut self, frame: Frame) -> Result<(), Error> {
        let Stage::ExpectHeader(destination) = &self.stage else {
            return Err(Error::Canceled);
        };
        let header = Assembly::expect_header(frame)?;
        let assembly = self.settings.open(header, destination.size_limit())?;
        tracing::debug!(digest = %header.digest(), size = header.size(), pieces = header.pieces(), "header accepted");
        if let Stage::ExpectHeader(destination) = std::mem::replace(&mut self.stage, Stage::Failed) {
            self.stage = Stage::ExpectPieces(Box::new(Pipeline::new(assembly, destination)));
        }
        self.watchdog.reset();
        Ok(())
    }
}

impl<T> fmt::Debug for Intake<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Intake").field("progress", &self.progress()).finish_non_exhaustive()
    }
}
