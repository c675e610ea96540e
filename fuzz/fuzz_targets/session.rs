//! Any sequence of right and wrong messages, to each side of a session. Both come to an end, and
//! release only modules that have their digest.
#![no_main]

use std::{convert::Infallible, time::Duration};

use arbitrary::Arbitrary;
use bytes::Bytes;
use futures::{Stream, StreamExt, sink::drain, stream};
use hashfirst::{
    ChunkPiece, DataUpload, Frame, UploadType,
    provisioner::{Config, Init, InitRequest, InitResult, Job, LogLevel, Modules, Provisioner, Server, Session, Stage},
};
use sha2::{Digest, Sha256};
use tokio::time::sleep;

#[derive(Arbitrary, Debug)]
struct Input {
    omit: bool,
    cancel_after: u8,
    data: [u8; 8],
    steps: Vec<Step>,
}

#[derive(Arbitrary, Debug)]
enum Step {
    /// A member of the request or response that holds nothing.
    Empty(u8),
    Init {
        named: bool,
        inline: bool,
        failed: bool,
    },
    Header {
        size: i8,
        pieces: i8,
    },
    Piece {
        index: i8,
        data: Option<[u8; 8]>,
    },
    Raw(Vec<u8>),
}

/// One protobuf field of less than 128 bytes.
fn field(number: u8, body: &[u8]) -> Vec<u8> {
    [&[number << 3 | 2, body.len() as u8], body].concat()
}

impl Input {
    fn encode(&self, step: &Step, is_request: bool) -> Option<Vec<u8>> {
        let hash = &Sha256::digest(self.data)[..];
        let optional = |is_set: bool, number, body| if is_set { field(number, body) } else { Vec::new() };
        let frame = match *step {
            Step::Empty(number) => return Some(field(number % 10, &[])),
            Step::Raw(ref bytes) => return Some(bytes.clone()),
            Step::Init { named, .. } if is_request => return Some(field(3, &optional(named, 4, hash))),
            Step::Init { named, inline, failed } => {
                let fields = [optional(failed, 1, b"no"), optional(inline, 4, &self.data), optional(named, 5, hash)];
                return Some(field(3, &fields.concat()));
            }
            Step::Header { size, pieces } => Frame::Header(
                DataUpload::new(UploadType::MODULE_FILES, hash, (size % 10).into(), (pieces % 3).into()).ok()?,
            ),
            Step::Piece { index, data } => {
                Frame::Piece(ChunkPiece::new(data.unwrap_or(self.data).to_vec(), hash, (index % 2).into()).ok()?)
            }
        };
        let encoded = frame.encode();
        Some(if is_request { field(8, &encoded) } else { field(6 + (encoded[0] >> 3), &encoded[2..]) })
    }

    fn messages(&self, is_request: bool) -> impl Stream<Item = Result<Bytes, Infallible>> {
        let steps = self.steps.iter().filter_map(move |step| self.encode(step, is_request));
        stream::iter(is_request.then(|| field(1, &[])).into_iter().chain(steps)).then(|message| async {
            sleep(Duration::from_secs(1)).await;
            Ok(message.into())
        })
    }
}

fn check(modules: &Modules) {
    if let Modules::Memory(payload) = modules {
        assert_eq!(payload.digest().as_bytes(), &Sha256::digest(payload.to_bytes())[..]);
    }
}

struct Checking;

impl Provisioner for Checking {
    async fn init(&mut self, request: InitRequest, job: Job) -> InitResult {
        check(request.modules());
        job.log(LogLevel::INFO, request.template()).await;
        sleep(Duration::from_millis(500 * request.template().len() as u64)).await;
        InitResult::new().modules(request.modules().upload())
    }

    async fn request(&mut self, _: Stage, request: Bytes, _: Job) -> Result<Bytes, String> {
        Ok(request)
    }
}

libfuzzer_sys::fuzz_target!(|input: Input| {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let _ = Server::new().serve(drain(), input.messages(true), Checking).await;

        let canceled = || sleep(Duration::from_secs(input.cancel_after.into()));
        let mut session = Session::open(drain(), input.messages(false), Config::new());
        while let Ok(done) = session.init(Init::new("").omit_module_files(input.omit), drop, canceled()).await {
            check(done.modules());
            assert!(!input.omit || done.modules().upload().is_none());
            if done.error().is_none() {
                let _ = session.request(field(4, &[]), drop, canceled()).await;
            }
        }
    });
});
