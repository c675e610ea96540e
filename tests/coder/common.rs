use std::{
    convert::Infallible,
    fmt::Debug,
    future::ready,
    path::{Path, PathBuf},
};

use bytes::Bytes;
use futures::{Stream, StreamExt, channel::mpsc};
use hashfirst::{
    Digest, Frame, Split, Splitter, Upload, UploadType,
    provisioner::{
        Config, Error, Files, Init, InitComplete, InitRequest, InitResult, Job, LogLevel, Modules, Provisioner, Stage,
        drpc,
    },
};

pub const CONFIG: Bytes = Bytes::from_static(b"\x0a\x00");
pub const CANCEL: Bytes = Bytes::from_static(b"\x3a\x00");
/// An empty request, and also its empty completion.
pub const INIT: Bytes = Bytes::from_static(b"\x1a\x00");
pub const PLAN: Bytes = Bytes::from_static(b"\x22\x00");
pub const APPLY: Bytes = Bytes::from_static(b"\x2a\x00");

/// The most bytes of modules that go inline.
pub const INLINE: usize = 4_194_294;

/// One length-delimited protobuf field.
pub fn field(number: u8, body: impl AsRef<[u8]>) -> Bytes {
    let mut encoded = vec![number << 3 | 2];
    prost::encoding::encode_varint(body.as_ref().len() as u64, &mut encoded);
    [&encoded, body.as_ref()].concat().into()
}

pub fn log(text: &str) -> Bytes {
    field(1, field(2, text))
}

pub fn frames(upload_type: UploadType, data: &Bytes) -> Vec<Frame> {
    let splitter = Splitter::with_split(upload_type, data.clone(), Split::coder()).unwrap();
    [Frame::Header(splitter.header())].into_iter().chain(splitter.pieces().map(Frame::Piece)).collect()
}

pub fn as_request(frame: &Frame) -> Bytes {
    field(8, frame.encode())
}

/// Members 1 and 2 of a `FileUpload` are members 7 and 8 of a `Response`.
pub fn as_response(frame: &Frame) -> Bytes {
    let mut encoded = frame.encode().to_vec();
    encoded[0] += 6 << 3;
    encoded.into()
}

pub fn announcing(digest: Digest) -> Bytes {
    field(3, field(4, digest.as_bytes()))
}

/// A channel that holds one message.
pub fn channel() -> (mpsc::Sender<Bytes>, impl Stream<Item = Result<Bytes, Infallible>> + Unpin + Send) {
    let (sender, receiver) = mpsc::channel(0);
    (sender, receiver.map(Ok))
}

/// Says `messages`, and then nothing for ever.
pub fn saying(messages: Vec<Bytes>) -> impl Stream<Item = Result<Bytes, Infallible>> + Unpin + Send {
    futures::stream::iter(messages).map(Ok).chain(futures::stream::pending())
}

pub fn never() -> impl Future<Output = ()> {
    std::future::pending()
}

pub async fn upload(data: &Bytes) -> Upload {
    Upload::from_bytes(data.clone()).await.unwrap()
}

pub fn bytes_of(modules: &Modules) -> Bytes {
    match modules {
        Modules::Memory(payload) => payload.to_bytes(),
        Modules::File(file) => std::fs::read(file.path()).unwrap().into(),
        _ => Bytes::new(),
    }
}

#[track_caller]
pub fn assert_fails<T: Debug>(result: Result<T, Error>, words: &str) {
    let error = result.expect_err(words).to_string();
    assert!(error.contains(words), "{error:?} does not say {words:?}");
}

/// Runs init, cancels at the log "waiting", and returns the logs too.
pub async fn run_init(
    session: &mut hashfirst::provisioner::Session,
    init: Init,
) -> (Vec<String>, Result<InitComplete, Error>) {
    let (mut logs, waiting) = (Vec::new(), tokio::sync::Notify::new());
    let on_log = |log: hashfirst::provisioner::Log| {
        if log.output() == "waiting" {
            waiting.notify_one();
        }
        logs.push(log.output().to_owned());
    };
    let result = session.init(init, on_log, waiting.notified()).await;
    (logs, result)
}

/// Behaves as the Go peer's provisioner: the template says how init ends.
#[derive(Clone, Default)]
pub struct Echo {
    pub path: Option<PathBuf>,
}

impl Provisioner for Echo {
    async fn init(&mut self, request: InitRequest, job: Job) -> InitResult {
        let received = request.modules().upload();
        job.log(LogLevel::INFO, format!("received {}", received.as_ref().map_or(0, Upload::size))).await;
        match &request.template()[..] {
            b"fail" => InitResult::failed("no such module"),
            b"wait" => {
                job.log(LogLevel::INFO, "waiting").await;
                job.canceled().await;
                InitResult::failed("init canceled")
            }
            _ => {
                job.log(LogLevel::INFO, "done").await;
                InitResult::new().modules(received)
            }
        }
    }

    async fn request(&mut self, _: Stage, request: Bytes, _: Job) -> Result<Bytes, String> {
        Ok(request)
    }

    fn modules_path(&mut self, _: &Config) -> Option<PathBuf> {
        self.path.clone()
    }
}

/// A provisioner whose init is a closure.
pub struct Doing<F>(pub F);

impl<F: FnMut(Job) -> W, W: Future<Output = InitResult> + Send> Provisioner for Doing<F> {
    fn init(&mut self, _: InitRequest, job: Job) -> impl Future<Output = InitResult> + Send {
        (self.0)(job)
    }
}

/// Keeps files under their digests, as the Go peer does.
pub async fn serve_files(call: drpc::Call<'_>, store: &Path) -> Result<(), Error> {
    if call.rpc() == drpc::UPLOAD_FILE {
        let keep = |modules| {
            let data = bytes_of(&modules);
            ready(std::fs::write(store.join(hashfirst::Digest::of(&data).to_string()), data).map_err(|_| "full".into()))
        };
        Files::new().serve_upload(call, None, keep).await
    } else {
        let find =
            |id: String| async move { Upload::from_file(store.join(id)).await.map_err(|_| "no such file".to_owned()) };
        Files::new().serve_download(call, find).await
    }
}
