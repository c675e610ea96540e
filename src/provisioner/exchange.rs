//! One request of a runner, from its sending to its completion.

use std::{pin::Pin, time::Duration};

use bytes::Bytes;
use futures_util::{Sink, Stream, TryFutureExt};

use super::{
    Error, InitError, Log, Modules,
    endpoint::{Endpoint, Event},
    modules, wire,
    wire::{Answer, Ask},
};
use crate::{
    error::BoxError,
    protocol::{ChunkPiece, DataUpload, Frame, UploadType},
    receive::Intake,
    runtime::Watchdog,
    upload::Upload,
};

/// The log-and-cancel loop of one request.
pub(super) struct Exchange<'a, Si, St, L, C> {
    pub(super) endpoint: Endpoint<Si, St>,
    on_log: L,
    /// The stage that logs are given.
    pub(super) stage: &'static str,
    canceled: Pin<&'a mut C>,
    cancel: Cancel,
    cancel_timeout: Duration,
    deadline: Watchdog,
}

#[derive(PartialEq)]
enum Cancel {
    Unwanted,
    Due,
    Sent,
}

impl<'a, Si, St, E, L, C> Exchange<'a, Si, St, L, C>
where
    Si: Sink<Bytes, Error: Into<BoxError>>,
    St: Stream<Item = Result<Bytes, E>>,
    E: Into<BoxError>,
    L: FnMut(Log),
    C: Future,
{
    pub(super) fn start(
        mut endpoint: Endpoint<Si, St>,
        request: Bytes,
        on_log: L,
        canceled: Pin<&'a mut C>,
        timeout: Duration,
    ) -> Self {
        endpoint.queue(request);
        let deadline = Watchdog::new(timeout);
        Self { endpoint, on_log, stage: "", canceled, cancel: Cancel::Unwanted, cancel_timeout: timeout, deadline }
    }

    /// The next response that is no log, decoded and raw. Cancel safe, unless the source fails.
    pub(super) async fn next(&mut self) -> Result<(Answer, Bytes), Error> {
        loop {
            if self.cancel == Cancel::Due && !self.endpoint.is_uploading() {
                self.endpoint.queue(Ask::Cancel(()).into_bytes());
                self.cancel = Cancel::Sent;
            }
            // The value of `canceled` may not be `Send`, so it must not outlive its poll.
            let canceled = async { drop(self.canceled.as_mut().await) };
            let event = tokio::select! {
                biased;
                () = canceled, if self.cancel == Cancel::Unwanted => {
                    self.cancel = Cancel::Due;
                    self.deadline.reset();
                    continue;
                }
                _ = self.deadline.expired() => return Err(Error::CancelTimeout { timeout: self.cancel_timeout }),
                event = self.endpoint.next() => event?,
            };
            match event {
                Event::Message(message) => match Answer::parse(&message)? {
                    Answer::Log(log) => {
                        let log = Log::arrived(log, self.stage);
                        log.trace();
                        (self.on_log)(log);
                    }
                    answer => return Ok((answer, message)),
                },
                Event::Idle => {}
                Event::Ended => return Err(crate::Error::Disconnected.into()),
                Event::SourceFailed(error, failure) => {
                    self.endpoint.farewell(Ask::wrap(failure)).await;
                    return Err(error.into());
                }
            }
        }
    }

    /// Feeds `intake` until `InitComplete`.
    pub(super) async fn init(
        &mut self,
        intake: &mut Intake<Modules>,
        omit: bool,
    ) -> Result<(wire::InitComplete, Bytes), InitError> {
        let (mut completion, mut has_link_failed) = (None, false);
        loop {
            let frame = self.next_frame(omit, &mut completion).inspect_err(|_| has_link_failed = true);
            match intake.take(frame).await {
                Ok(Some(_)) => {}
                Ok(None) => {
                    return completion.ok_or(crate::Error::Disconnected).map_err(InitError::at(self.endpoint.step));
                }
                Err(error) if has_link_failed => return Err(InitError::at(self.endpoint.step)(error)),
                Err(error) => return Err(InitError::of_modules(error)),
            }
        }
    }

    /// The next frame of the modules, or none once `InitComplete` has been put into `completion`.
    async fn next_frame(
        &mut self,
        omit: bool,
        completion: &mut Option<(wire::InitComplete, Bytes)>,
    ) -> Result<Option<Frame>, Error> {
        let (answer, message) = self.next().await?;
        let frame = match answer {
            Answer::Init(complete) if complete.error.is_empty() && self.endpoint.is_uploading() => {
                return Err(Error::EarlyAnswer);
            }
            Answer::Init(complete) => {
                *completion = Some((complete, message));
                return Ok(None);
            }
            Answer::DataUpload(_) | Answer::ChunkPiece(_) if omit => return Err(Error::ModulesNotOmitted),
            Answer::DataUpload(header) => Frame::Header(DataUpload::from_wire(&header)?),
            Answer::ChunkPiece(piece) => Frame::Piece(ChunkPiece::from_wire(piece, message.len())?),
            other => return Err(Error::unexpected("InitComplete", other.name())),
        };
        modules::checked(frame).map(Some)
    }
}

/// Releases the modules only if `complete` vouches for them.
pub(super) async fn settle(
    mut intake: Intake<Modules>,
    complete: &wire::InitComplete,
    omit: bool,
) -> Result<Modules, Error> {
    let absent = match reconcile(&mut intake, complete, omit).await {
        Ok(true) => return Ok(intake.finish().await?),
        Ok(false) => Ok(if omit { Modules::Omitted } else { Modules::None }),
        Err(error) => Err(error),
    };
    modules::discard(intake).await;
    absent
}

/// Whether `intake` holds the modules that `complete` means. Inline ones are fed to it here, so
/// that they are verified and published as pieces are.
async fn reconcile(intake: &mut Intake<Modules>, complete: &wire::InitComplete, omit: bool) -> Result<bool, Error> {
    let named = wire::optional_digest(&complete.module_files_hash)?;
    let inline = &complete.module_files;
    if let Some(uploaded) = intake.header().map(|header| header.digest()) {
        return if named == Some(uploaded) { Ok(true) } else { Err(Error::ModulesDiffer { uploaded, named }) };
    }
    let digest = match named {
        Some(digest) if inline.is_empty() => return Err(Error::ModulesMissing { digest }),
        _ if inline.is_empty() || omit => return Ok(false),
        Some(digest) => digest,
        None => Upload::from_bytes(inline.clone()).await?.digest(),
    };
    let header = DataUpload::new(UploadType::MODULE_FILES, digest.as_bytes(), inline.len() as i64, 1)?;
    intake.feed(Frame::Header(header)).await?;
    intake.feed(Frame::Piece(ChunkPiece::new(inline.clone(), digest.as_bytes(), 0)?)).await?;
    Ok(true)
}
