//! One-way transfer: in memory, over a Unix socket, and through the command line.

use std::{
    fs,
    path::Path,
    process::Command,
    time::{Duration, Instant},
};

use bytes::Bytes;
use hashfirst::{
    DataBuilder, Limits, Payload, Receiver, Splitter, Upload, UploadType,
    transport::{FrameReader, FrameWriter, pair},
};
use tokio::net::{UnixListener, UnixStream};

use crate::support::{
    Bench, Case, GIB, MIB, Sample,
    data::{on_tmpfs, tarball, text},
    process::{Role, hashfirst, measure, measure_own, pipeline},
    runtime,
};

/// The default socket buffer holds a fifth of a piece, so the two sides wake each other all the
/// time. Under `block_on`, each of those wakes passes through a worker thread first.
const SETUPS: [(&str, &str); 3] = [("task", ""), ("wide", ", 2 MiB socket buffer"), ("main", ", under block_on")];

pub fn run(bench: &Bench) {
    for mib in [1, 20, 100] {
        let input = &tarball(bench.size(mib * MIB));
        let target = |note: &'static str| if mib == 100 { note } else { "" };
        let mut cases = vec![
            Case::new("split and build", target("target 1.75 H"), || alone("split", input, "")),
            Case::new("channel", target("target 1.45 H, 4 MiB"), || alone("channel", input, "bytes")),
            Case::new("channel, already hashed", target("target 0.42 H"), || alone("channel", input, "hashed")),
            Case::new("channel, already hashed, one core", "", || alone("one-core", input, "hashed")),
            Case::new("longest gap of a 1 ms ticker", target("target 12 ms"), || alone("ticker", input, "bytes")),
        ];
        cases.extend(sockets("Unix socket", target("target 2.6 H, receiver 116 MiB"), input, "bytes"));
        cases.extend(sockets("Unix socket, already hashed", target("target 1.6 H"), input, "hashed"));
        bench.compare(
            &format!("{mib} MiB in memory; in one process, memory is what comes on top of the payload"),
            input,
            cases,
        );
    }
    for mib in [200, 2048] {
        let input = &tarball(bench.size(mib * MIB));
        let cases = sockets("Unix socket", if mib == 2048 { "target 2.4 H, 32 MiB a side" } else { "" }, input, "file");
        bench.compare(&format!("{mib} MiB from a file, to a writer that discards"), input, cases.into());
    }
    command_line(bench);
}

fn command_line(bench: &Bench) {
    let folder = on_tmpfs();
    let (input, out) = (&folder.path().join("in"), &folder.path().join("out"));
    fs::copy(tarball(bench.size(GIB)), input).unwrap();
    let by_hand = || {
        let script = r#"openssl dgst -sha256 "$0" && cat "$0" | tee "$1" | openssl dgst -sha256"#;
        let time = pipeline([Command::new("sh").args(["-c", script]).args([input, out])]).time;
        fs::remove_file(out).unwrap();
        Sample { time, memory: vec![] }
    };
    let ours = || {
        let sample = pipeline([hashfirst().arg("send").arg(input), hashfirst().arg("receive").arg(out)]);
        fs::remove_file(out).unwrap();
        sample
    };
    hashfirst();
    let cases = vec![
        Case::new("openssl, then cat, tee and openssl", "", by_hand),
        Case::new("send into receive", "target below 1 × first, 40 MiB a side", ours),
    ];
    bench.compare("1 GiB through the command line, on tmpfs", input, cases);
}

fn alone(role: &str, input: &Path, source: &str) -> Sample {
    let mut role = Role::spawn(&format!("one-way/{role}"), &[text(input), source]);
    role.go();
    let report = role.report();
    Sample { time: report.time, memory: vec![report.peak.saturating_sub(report.before)] }
}

fn sockets<'a>(name: &str, target: &str, input: &'a Path, source: &'a str) -> [Case<'a>; 3] {
    SETUPS.map(|(setup, suffix)| {
        Case::new(format!("{name}{suffix}"), if suffix.is_empty() { target } else { "" }, move || {
            let folder = on_tmpfs();
            let path = folder.path().join("socket");
            let receiver = Role::spawn("one-way/receive", &[text(&path), source, setup]);
            Role::run([Role::spawn("one-way/send", &[text(input), source, setup, text(&path)]), receiver])
        })
    })
}

enum Source {
    Bytes(Bytes),
    Hashed(Upload),
    File(String),
}

impl Source {
    async fn prepare(path: &str, kind: &str) -> Self {
        match kind {
            "bytes" => Self::Bytes(fs::read(path).unwrap().into()),
            "hashed" => Self::Hashed(Upload::from_bytes(fs::read(path).unwrap()).await.unwrap()),
            _ => Self::File(path.to_owned()),
        }
    }

    async fn upload(&self) -> Upload {
        match self {
            Self::Bytes(data) => Upload::from_bytes(data.clone()).await.unwrap(),
            Self::Hashed(upload) => upload.clone(),
            Self::File(path) => Upload::from_file(path).await.unwrap(),
        }
    }
}

pub fn play(role: &str, arguments: &[String]) {
    #[cfg(target_os = "linux")]
    if role == "one-core" {
        let mut first = rustix::thread::CpuSet::new();
        first.set(rustix::thread::sched_getcpu());
        rustix::thread::sched_setaffinity(None, &first).unwrap();
    }
    let work = perform(role.to_owned(), arguments.to_vec());
    match (role, arguments.get(2).map(String::as_str)) {
        ("ticker", _) => tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work),
        (_, Some("task" | "wide")) => runtime().block_on(async { tokio::spawn(work).await.unwrap() }),
        _ => runtime().block_on(work),
    }
}

async fn perform(role: String, arguments: Vec<String>) {
    let (path, kind, limits) = (&arguments[0], &arguments[1], &Limits::default());
    match role.as_str() {
        "split" => {
            let data = Bytes::from(fs::read(path).unwrap());
            measure("", async { split_and_build(data) }).await;
        }
        "channel" | "one-core" => drop(measure("", channel(&Source::prepare(path, kind).await)).await),
        "ticker" => drop(measure_own("", longest_gap(channel(&Source::prepare(path, kind).await))).await),
        "send" => {
            let source = Source::prepare(path, kind).await;
            let socket = UnixStream::connect(&arguments[3]).await.unwrap();
            if arguments[2] == "wide" {
                rustix::net::sockopt::set_socket_send_buffer_size(&socket, 2 << 20).unwrap();
            }
            let sink = FrameWriter::new(socket, limits);
            measure("", async { hashfirst::send(sink, &source.upload().await).await.unwrap() }).await;
        }
        _ => {
            let listener = UnixListener::bind(path).unwrap();
            let receiving = async {
                let frames = FrameReader::new(listener.accept().await.unwrap().0, limits);
                match kind.as_str() {
                    "file" => Receiver::new().receive_writer(frames, tokio::io::sink()).await.map(|_| None),
                    _ => hashfirst::receive(frames).await.map(Some),
                }
            };
            measure("", receiving).await.unwrap();
        }
    }
}

fn split_and_build(data: Bytes) -> Payload {
    let splitter = Splitter::new(UploadType::MODULE_FILES, data).unwrap();
    let mut builder = DataBuilder::new(splitter.header(), &Limits::default()).unwrap();
    splitter.pieces().for_each(|piece| builder.add(piece).unwrap());
    builder.complete().unwrap()
}

async fn channel(source: &Source) -> Payload {
    let ((sink, _), (_, stream)) = pair(&Limits::default());
    let upload = source.upload().await;
    tokio::try_join!(hashfirst::send(sink, &upload), hashfirst::receive(stream)).unwrap().1
}

async fn longest_gap<T>(work: impl Future<Output = T>) -> (T, Duration) {
    let mut work = std::pin::pin!(work);
    let mut ticker = tokio::time::interval(Duration::from_millis(1));
    let (mut last, mut longest) = (Instant::now(), Duration::ZERO);
    loop {
        tokio::select! {
            result = &mut work => return (result, longest.max(last.elapsed())),
            _ = ticker.tick() => (longest, last) = (longest.max(last.elapsed()), Instant::now()),
        }
    }
}
