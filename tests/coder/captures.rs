//! Every recorded connection, replayed against each of our sides.

use std::{
    future::ready,
    io::Read,
    time::{Duration, UNIX_EPOCH},
};

use bytes::{Buf, Bytes};
use hashfirst::provisioner::{
    Config, Error, Files, Init, InitResult, Job, LogLevel, Module, Server, Session, Timing, TimingState, drpc,
};
use prost::encoding::decode_varint;
use serde_json::Value;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream, duplex},
    task::JoinHandle,
    time::timeout,
};

use crate::{
    common::*,
    support::{MIB, formula, vector_json, vector_path},
};

const FILE_ID: &str = "11111111-2222-4333-8444-555555555555";
const MESSAGE: u8 = 2;
const ERROR: u8 = 3;

struct Capture(Value);

trait Io: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

fn captures() -> Vec<Capture> {
    let index = vector_json("captures/index.json");
    let all = index.get("captures").unwrap_or(&index).as_array().unwrap().iter().cloned().map(Capture);
    let captures: Vec<_> = all.filter(|capture| cfg!(feature = "yamux") || !capture.is_yamux()).collect();
    assert!(captures.len() >= 15);
    captures
}

impl Capture {
    fn name(&self) -> &str {
        self.0["name"].as_str().unwrap()
    }

    fn is_yamux(&self) -> bool {
        self.0["transport"] != "drpc"
    }

    fn payload(&self, name: &str) -> Bytes {
        let number = |key| self.0["payloads"][name][key].as_u64().unwrap_or(0);
        formula(number("seed"), number("offset"), number("len"))
    }

    fn logs(&self) -> impl Iterator<Item = (LogLevel, String)> {
        let logs = self.0["client_result"]["logs"].as_array().into_iter().flatten();
        logs.map(|log| ((log["level"].as_i64().unwrap() as i32).into(), log["output"].as_str().unwrap().to_owned()))
    }

    /// The list and the timing that every capture with any has.
    fn details(&self) -> (Vec<Module>, Vec<Timing>) {
        if self.0["client_result"]["init_complete"].get("timings").is_none() {
            return Default::default();
        }
        let at = |millis: u64| UNIX_EPOCH + Duration::from_millis(1_700_000_000_000 + millis);
        let timing = Timing::new(at(250), at(2000), TimingState::COMPLETED).with_action("load").with_source("core");
        let module = Module::new("b", "example.com/a/b/c").with_version("1.0.0");
        (vec![module], vec![timing.with_resource("modules").with_stage("init")])
    }

    fn recorded(&self, side: &str) -> Vec<u8> {
        let name = self.0[side]["file"].as_str().unwrap();
        let (stored, mut plain) = (std::fs::read(vector_path("captures").join(name)).unwrap(), Vec::new());
        if !name.ends_with(".gz") {
            return stored;
        }
        flate2::read::GzDecoder::new(&stored[..]).read_to_end(&mut plain).unwrap();
        plain
    }

    /// The dRPC bytes among those on the wire.
    fn unwrapped(&self, wire: &[u8]) -> Vec<u8> {
        if self.is_yamux() { yamux_frames(wire).flat_map(|(_, data)| data).copied().collect() } else { wire.to_vec() }
    }

    /// What the other side of `ours` writes, cut where it waits for us.
    fn script(&self, ours: &str) -> Vec<Vec<u8>> {
        let wire = self.recorded(if ours == "client" { "server" } else { "client" });
        let (mut rest, mut script) = (&wire[..], Vec::new());
        if !self.is_yamux() {
            for turn in self.0["turns"].as_array().unwrap().iter().filter(|turn| turn["from"] != ours) {
                script.push(rest.split_off(..turn["len"].as_u64().unwrap() as usize).unwrap().to_vec());
            }
            return script;
        }
        // The recorded frames fit the windows that Go granted. Small ones fit ours as well.
        for (head, data) in yamux_frames(&wire) {
            script.extend(data.is_empty().then(|| head.to_vec()));
            script.extend(
                data.chunks(64 << 10).map(|part| [&head[..8], &(part.len() as u32).to_be_bytes(), part].concat()),
            );
        }
        script
    }

    /// Plays the other side of `ours`, turn by turn. The task returns all that we wrote.
    async fn replay(&self, ours: &'static str) -> (Box<dyn Io>, JoinHandle<Vec<u8>>) {
        let ((near, mut far), script) = (duplex(8 * MIB), self.script(ours));
        let peer = tokio::spawn(async move {
            let mut written = Vec::new();
            for turn in script.iter().chain([&Vec::new()]) {
                // Time is paused, so this runs out only when we have nothing more to say.
                let _ = timeout(Duration::from_millis(1), far.read_to_end(&mut written)).await;
                let _ = far.write_all(turn).await;
            }
            far.shutdown().await.unwrap();
            far.read_to_end(&mut written).await.unwrap();
            written
        });
        (self.stream(near, ours).await, peer)
    }

    async fn stream(&self, io: DuplexStream, _ours: &str) -> Box<dyn Io> {
        #[cfg(feature = "yamux")]
        if self.is_yamux() {
            use hashfirst::provisioner::yamux::Connection;
            return Box::new(match _ours {
                "client" => Connection::client(io).open().await.unwrap(),
                _ => Connection::server(io).accept().await.unwrap(),
            });
        }
        Box::new(io)
    }
}

/// The head and data of each frame.
fn yamux_frames(mut wire: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    std::iter::from_fn(move || {
        let head = wire.split_off(..12)?;
        let len = if head[1] == 0 { (&head[8..]).get_u32() as usize } else { 0 };
        Some((head, wire.split_off(..len).unwrap()))
    })
}

/// The kind and body of each packet, by a parser that shares nothing with the crate's.
fn packets(mut wire: &[u8]) -> Vec<(u8, Vec<u8>)> {
    let (mut packets, mut body) = (Vec::new(), Vec::new());
    while let Some(&control) = wire.split_off_first() {
        let [_, _, len] = [(); 3].map(|()| decode_varint(&mut wire).unwrap());
        body.extend_from_slice(wire.split_off(..len as usize).unwrap());
        if control & 1 == 1 {
            packets.push((control >> 1, std::mem::take(&mut body)));
        }
    }
    packets
}

/// Leaves out invoke metadata, which we never send, and the closing packets, which race.
fn essentials(wire: &[u8]) -> Vec<(u8, Vec<u8>)> {
    packets(wire).into_iter().filter(|(kind, _)| *kind <= MESSAGE).collect()
}

async fn run_session(capture: &Capture, io: Box<dyn Io>) -> Result<(), Error> {
    let config = match capture.name() {
        "inline_result" => Config::new().with_template_id("t-1").with_template_version_id("v-1"),
        "small_upload_omit" => Config::new().with_log_level(LogLevel::INFO),
        _ => Config::new(),
    };
    let init = Init::new(capture.payload("template")).modules(upload(&capture.payload("sent")).await);
    let mut session = Session::connect(io, config);
    let (logs, done) = run_init(&mut session, init.omit_module_files(capture.name() == "small_upload_omit")).await;
    let (done, name) = (done?, capture.name());
    assert_eq!(logs, capture.logs().map(|(_, text)| text).collect::<Vec<_>>(), "{name}");
    assert_eq!(done.error(), capture.0["client_result"]["init_complete"]["error"].as_str(), "{name}");
    assert_eq!((done.module_list().to_vec(), done.timings().to_vec()), capture.details(), "{name}");
    let returned = capture.payload(if name == "announced_hash_differs" { "sent" } else { "returned" });
    assert!(bytes_of(done.modules()) == returned, "{name}");
    session.close().await
}

#[tokio::test(start_paused = true)]
async fn our_client_writes_and_concludes_what_gos_does() {
    for capture in captures() {
        let (name, (io, peer)) = (capture.name(), capture.replay("client").await);
        let result = if name.starts_with("upload_file") {
            Files::new().upload(&mut drpc::Connection::new(io), &upload(&capture.payload("sent")).await).await.map(drop)
        } else if name.starts_with("download_file") {
            let id = if name == "download_file" { FILE_ID } else { "" };
            let payload = Files::new().download(&mut drpc::Connection::new(io), id).await;
            payload.map(|payload| assert!(payload.to_bytes() == capture.payload("returned")))
        } else {
            run_session(&capture, io).await
        };
        match capture.0["client_result"]["failure"].as_str() {
            Some(_) if name == "download_file_failed" => assert_fails(result, "file id is required"),
            Some(failure) => assert_fails(result, failure),
            None => result.unwrap_or_else(|error| panic!("{name}: {error:?}")),
        }
        let (ours, gos) = (capture.unwrapped(&peer.await.unwrap()), capture.unwrapped(&capture.recorded("client")));
        match name {
            // These clients misbehave, which ours cannot be made to.
            "cancel_during_upload" | "bad_piece_index" | "announced_hash_differs" | "missing_config" => {}
            "upload_file_refused" => assert!(essentials(&ours)[..2] == essentials(&gos)[..2]),
            "small_upload_omit" | "upload_file" | "download_file" | "download_file_failed" => {
                assert!(essentials(&ours) == essentials(&gos), "{name}");
            }
            _ => assert!(ours == gos, "{name}"),
        }
    }
}

async fn serve(capture: &Capture, io: Box<dyn Io>) -> Result<(), Error> {
    let (name, returned) = (capture.name(), upload(&capture.payload("returned")).await);
    if name.contains("load_file") {
        let mut connection = drpc::Connection::new(io);
        let call = connection.accept().await?.unwrap();
        let check = |modules| ready((bytes_of(&modules) == capture.payload("sent")).then_some(()).ok_or(String::new()));
        let find = |id| ready(if id == FILE_ID { Ok(returned) } else { Err("file id is required".to_owned()) });
        return match call.rpc() {
            drpc::UPLOAD_FILE => Files::new().serve_upload(call, None, check).await,
            _ => Files::new().serve_download(call, find).await,
        };
    }
    let ((list, timings), error) = (capture.details(), &capture.0["client_result"]["init_complete"]["error"]);
    let result = error.as_str().map_or_else(InitResult::new, InitResult::failed);
    let result = &result.modules(returned).module_list(list).timings(timings);
    let work = |job: Job| async move {
        if name == "small_upload_omit" {
            job.log(LogLevel::DEBUG, "below the runner's level").await;
        }
        for (level, text) in capture.logs().filter(|(_, text)| !text.starts_with("between")) {
            job.log(level, text).await;
        }
        if name == "cancel" {
            job.canceled().await;
        }
        result.clone()
    };
    Server::new().serve_connection(io, || Doing(work)).await
}

#[tokio::test(start_paused = true)]
async fn our_server_writes_what_gos_does_except_where_it_is_stricter() {
    for capture in captures() {
        let (name, (io, peer)) = (capture.name(), capture.replay("server").await);
        let result = serve(&capture, io).await;
        let (ours, gos) = (capture.unwrapped(&peer.await.unwrap()), capture.unwrapped(&capture.recorded("server")));
        let (kinds, words): (&[u8], _) = match name {
            "missing_config" => (&[ERROR], "expected config"),
            "bad_piece_index" => (&[ERROR], "expected piece 0"),
            "download_file_failed" => (&[MESSAGE, ERROR], "file id is required"),
            // Stricter on purpose: Coder accepts this upload.
            "announced_hash_differs" => (&[ERROR], "but the header announces"),
            // Stricter on purpose: Coder answers Empty before its error.
            "upload_file_refused" => (&[ERROR], "expected piece 0"),
            // Coder sends no completion before its error.
            "cancel_during_upload" => (&[MESSAGE, ERROR], "canceled"),
            _ => {
                result.unwrap_or_else(|error| panic!("{name}: {error:?}"));
                let mut expected = essentials(&gos);
                // Like Coder's own provisioner, ours logs only before the header.
                expected.retain(|(_, body)| body.len() > 20 || !String::from_utf8_lossy(body).contains("between"));
                // On purpose, ours names the hash of inline modules, which Coder leaves out.
                let inline = capture.payload("returned");
                if !inline.is_empty() && !name.contains("load_file") && expected.last().unwrap().1.ends_with(&inline) {
                    let mut complete = &expected.last().unwrap().1[1..];
                    decode_varint(&mut complete).unwrap();
                    let named = field(3, [complete, &field(5, crate::support::sha256(&inline).as_bytes())].concat());
                    expected.last_mut().unwrap().1 = named.into();
                    assert!(essentials(&ours) == expected, "{name}");
                    continue;
                }
                assert!(essentials(&ours) == expected, "{name}");
                assert!(ours == gos || ["chunked_logs_interleaved", "upload_file"].contains(&name), "{name}");
                continue;
            }
        };
        assert_fails(result, words);
        let packets = packets(&ours);
        assert_eq!(packets.iter().map(|(kind, _)| *kind).collect::<Vec<_>>(), kinds, "{name}");
        assert!(packets.iter().all(|(_, body)| String::from_utf8_lossy(body).contains(words)), "{name}");
    }
}
