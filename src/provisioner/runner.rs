//! The runner's side of a session.

use std::{
    fmt,
    pin::{Pin, pin},
    time::Duration,
};

use bytes::Bytes;
use futures::{Sink, Stream};
use tokio::io::{AsyncRead, AsyncWrite};

use super::{
    CANCEL_TIMEOUT, Config, Error, Init, InitComplete, Log, Modules, drpc,
    endpoint::{Endpoint, Event},
    modules, wire,
    wire::{Answer, Ask},
};
use crate::{
    error::BoxError,
    protocol::{ChunkPiece, DataUpload, Frame, UploadType},
    receive::Intake,
    runtime::{STALL_TIMEOUT, Watchdog},
    upload::Upload,
};

/// A runner's session with a provisioner: init, then any of parse, plan, apply and graph.
///
/// Each exchange passes the provisioner's logs to `on_log` in order. When `canceled` completes, one
/// `Cancel` is sent, after the last piece of an upload since Coder takes it no earlier, and the
/// exchange goes on until the provisioner completes.
///
/// # Cancel safety
///
/// Dropping an exchange's future aborts: the sink and the stream are dropped, and later calls fail
/// with [`Error::Aborted`]. So does any error, except one that is found before anything is sent.
pub struct Session<Si = drpc::Sender, St = drpc::Receiver> {
    /// An exchange takes it out, and puts it back if it ends in order.
    endpoint: Option<Endpoint<Si, St>>,
    stall_timeout: Duration,
    cancel_timeout: Duration,
    send_checkpoints: bool,
}

impl Session {
    /// A session over dRPC, on a byte stream of its own: a socket, or a yamux stream.
    pub fn connect(io: impl AsyncRead + AsyncWrite + Send + 'static, config: Config) -> Self {
        let (sink, stream) = drpc::Connection::new(io).into_call(drpc::SESSION);
        Self::open(sink, stream, config)
    }
}

impl<Si, St, E> Session<Si, St>
where
    Si: Sink<Bytes, Error: Into<BoxError>>,
    St: Stream<Item = Result<Bytes, E>>,
    E: Into<BoxError>,
{
    /// A session over a sink of encoded `Request`s and a stream of encoded `Response`s.
    ///
    /// `config` has no answer, so it goes out with the first request.
    pub fn open(sink: Si, stream: St, config: Config) -> Self {
        let mut endpoint = Endpoint::new(sink, stream, STALL_TIMEOUT);
        endpoint.queue(Ask::Config(config.0).into_bytes());
        Self {
            endpoint: Some(endpoint),
            stall_timeout: STALL_TIMEOUT,
            cancel_timeout: CANCEL_TIMEOUT,
            send_checkpoints: false,
        }
    }

    /// How long one send may block, and how long the next piece may take once a header has come;
    /// 60 seconds by default, and `Duration::MAX` for ever. A provisioner at work may be silent
    /// for any time.
    #[must_use]
    pub fn stall_timeout(mut self, timeout: Duration) -> Self {
        self.stall_timeout = timeout;
        if let Some(endpoint) = &mut self.endpoint {
            endpoint.set_stall_timeout(timeout);
        }
        self
    }

    /// How long an exchange goes on after `canceled`; 10 minutes by default.
    #[must_use]
    pub fn cancel_timeout(mut self, timeout: Duration) -> Self {
        self.cancel_timeout = timeout;
        self
    }

    /// Whether the modules that this side sends carry checkpoints; no by default, which gives Coder's
    /// bytes exactly. Coder skips them, and a peer of this crate verifies several times as fast with them.
    #[must_use]
    pub fn send_checkpoints(mut self, send: bool) -> Self {
        self.send_checkpoints = send;
        self
    }

    /// Sends the template and the modules, and returns the result with its modules verified.
    ///
    /// # Errors
    ///
    /// Before anything is sent: if the template or the modules are too large for Coder, or the
    /// file to receive into cannot be created. Later: if the transport fails or stalls, the
    /// provisioner breaks the protocol or ends the RPC, or the modules fail verification.
    /// A failure of init itself is `Ok`, with [`InitComplete::error`] set.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future aborts the session.
    pub async fn init(
        &mut self,
        init: Init,
        on_log: impl FnMut(Log),
        canceled: impl Future,
    ) -> Result<InitComplete, Error> {
        let Init { template, modules: upload, omit_module_files: omit, path } = init;
        let upload = upload.as_ref().map(|upload| modules::for_coder(upload, self.send_checkpoints)).transpose()?;
        let request = Ask::Init(wire::InitRequest {
            template_source_archive: template,
            omit_module_files: omit,
            initial_module_tar_hash: upload.as_ref().map(|upload| upload.digest().to_wire()).unwrap_or_default(),
        });
        Error::check_size("the init request", request.encoded_len() as u64)?;

        let endpoint = self.endpoint.take().ok_or(Error::Aborted)?;
        let mut intake = match modules::intake(path.as_deref().filter(|_| !omit), self.stall_timeout, None).await {
            Ok(intake) => intake,
            Err(error) => {
                self.endpoint = Some(endpoint);
                return Err(error);
            }
        };
        let canceled = pin!(canceled);
        let mut exchange = Exchange::start(endpoint, request.into_bytes(), on_log, canceled, self.cancel_timeout);
        if let Some(upload) = upload {
            exchange.endpoint.start_upload(upload, Ask::wrap);
        }
        let (complete, response) = match exchange.init(&mut intake, omit).await {
            Ok(completion) => completion,
            Err(error) => {
                drop(exchange);
                modules::discard(intake).await;
                return Err(error);
            }
        };
        let modules = match settle(intake, &complete, omit).await {
            Ok(modules) => modules,
            // The provisioner's own error explains more than the pieces that it left unsent.
            Err(_) if !complete.error.is_empty() => Modules::None,
            Err(error) => return Err(error),
        };
        // After half an upload, the two sides no longer agree on what comes next.
        self.endpoint = Some(exchange.endpoint).filter(|endpoint| !endpoint.is_uploading());
        Ok(InitComplete::new(complete, modules, response))
    }

    /// Sends an encoded `Request` for parse, plan, apply or graph, and returns the encoded
    /// `Response` that completes it.
    ///
    /// # Errors
    ///
    /// Before anything is sent: if `request` is too large, or none of those four. Later: if the
    /// transport fails or stalls, or the provisioner ends the RPC or answers with something else.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future aborts the session.
    pub async fn request(
        &mut self,
        request: impl Into<Bytes>,
        on_log: impl FnMut(Log),
        canceled: impl Future,
    ) -> Result<Bytes, Error> {
        let request: Bytes = request.into();
        Error::check_size("the request", request.len() as u64)?;
        let ask = Ask::parse(&request)?;
        let stage = ask.stage().ok_or_else(|| Error::unexpected("parse, plan, apply or graph", ask.name()))?;

        let endpoint = self.endpoint.take().ok_or(Error::Aborted)?;
        let canceled = pin!(canceled);
        let mut exchange = Exchange::start(endpoint, request, on_log, canceled, self.cancel_timeout);
        let (answer, response) = exchange.next().await?;
        if answer.stage() != Some(stage) {
            return Err(Error::unexpected(stage.completion(), answer.name()));
        }
        self.endpoint = Some(exchange.endpoint);
        Ok(response)
    }

    /// Ends the session by closing the sink. After [`connect`](Session::connect), that is a dRPC Close.
    ///
    /// # Errors
    ///
    /// If the session was aborted, or the sink fails or stalls.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops the transport.
    pub async fn close(self) -> Result<(), Error> {
        let mut endpoint = self.endpoint.ok_or(Error::Aborted)?;
        endpoint.queue_close();
        match endpoint.flush().await {
            // The provisioner has taken the hint, and hung up first.
            Err(Error::Transfer(crate::Error::Disconnected)) => Ok(()),
            result => result,
        }
    }
}

impl<Si, St> fmt::Debug for Session<Si, St> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("aborted", &self.endpoint.is_none()).finish_non_exhaustive()
    }
}

/// The log-and-cancel loop of one request.
struct Exchange<'a, Si, St, L, C> {
    endpoint: Endpoint<Si, St>,
    on_log: L,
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
    fn start(
        mut endpoint: Endpoint<Si, St>,
        request: Bytes,
        on_log: L,
        canceled: Pin<&'a mut C>,
        timeout: Duration,
    ) -> Self {
        endpoint.queue(request);
        let deadline = Watchdog::new(timeout);
        Self { endpoint, on_log, canceled, cancel: Cancel::Unwanted, cancel_timeout: timeout, deadline }
    }

    /// The next response that is no log, decoded and raw. Cancel safe, unless the source fails.
    async fn next(&mut self) -> Result<(Answer, Bytes), Error> {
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
                    Answer::Log(log) => (self.on_log)(Log(log)),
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
    async fn init(&mut self, intake: &mut Intake<Modules>, omit: bool) -> Result<(wire::InitComplete, Bytes), Error> {
        let mut completion = None;
        while intake.take(self.next_frame(omit, &mut completion)).await?.is_some() {}
        Ok(completion.ok_or(crate::Error::Disconnected)?)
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
async fn settle(mut intake: Intake<Modules>, complete: &wire::InitComplete, omit: bool) -> Result<Modules, Error> {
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
