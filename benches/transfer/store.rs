//! The store's server: one large push, many at once, and lookups.

use std::{fs, path::Path};

use bytes::Bytes;
use hashfirst::{Digest, Limits, Upload, resumable::Sender, store::Store, transport::byte_stream};
use tokio::{net::TcpStream, task::JoinSet};

use crate::support::{
    Bench, Case, GIB, MIB,
    data::{PLACES, on_disk, tarball, text},
    process::{Role, hashfirst, measure, pipeline, serve},
    runtime,
};

const LOOKUPS: u32 = 20_000;

pub fn run(bench: &Bench) {
    let input = &tarball(bench.size(2 * GIB));
    let cases = PLACES.map(|(place, scratch)| {
        Case::new(format!("to a store on {place}"), "target 4.2 H", move || {
            let folder = scratch();
            let (server, address) = serve(folder.path());
            let mut sample = pipeline([hashfirst().arg("push").arg(input).args(["--to", &address])]);
            sample.memory.push(server.peak());
            sample
        })
    });
    bench.compare("A durable push of 2 GiB over loopback TCP, hashing included", input, cases.into());

    let (each, count) = (bench.size(20 * MIB), if bench.quick { 10 } else { 200 });
    let many = Case::new("all stored; the server's memory", "target 256 MiB", || {
        let folder = on_disk();
        let (server, address) = serve(folder.path());
        let mut sample =
            Role::run([Role::spawn("store/many", &[text(input), &address, &each.to_string(), &count.to_string()])]);
        sample.memory = vec![server.peak()];
        sample
    });
    bench.compare("200 pushes of 20 MiB at once, already hashed; H is that of 2 GiB", input, vec![many]);

    let stores = [100, if bench.quick { 1000 } else { 100_000 }].map(|count| (count, filled(count)));
    let cases = stores.iter().map(|(count, folder)| {
        Case::new(format!("among {count}"), "target 1 × first", || {
            Role::run([Role::spawn("store/lookup", &[text(folder.path())])])
        })
    });
    bench.compare(&format!("{LOOKUPS} lookups, half of them of absent digests"), &tarball(MIB), cases.collect());
}

/// Written by the documented layout, since 100,000 syncs would take minutes.
pub fn filled(count: u32) -> tempfile::TempDir {
    let folder = on_disk();
    for payload in (0..count).map(u32::to_be_bytes) {
        let name = Digest::of(&payload).to_string();
        let parent = folder.path().join("v1/sha256").join(&name[..2]);
        fs::create_dir_all(&parent).and_then(|()| fs::write(parent.join(name), payload)).unwrap();
    }
    folder
}

pub fn play(role: &str, arguments: &[String]) {
    runtime().block_on(async {
        match (role, arguments) {
            ("many", [input, address, each, count]) => {
                push_many(input.as_ref(), address, each.parse().unwrap(), count.parse().unwrap()).await
            }
            ("lookup", [folder]) => {
                let store = Store::open(folder).await.unwrap();
                let lookups = async {
                    for number in 0..LOOKUPS / 2 {
                        assert!(store.contains(Digest::of(&(number % 100).to_be_bytes())).await.unwrap());
                        assert!(!store.contains(Digest::of(&(!(number % 100)).to_be_bytes())).await.unwrap());
                    }
                };
                measure("", lookups).await;
            }
            _ => panic!("{role}"),
        }
    });
}

async fn push_many(input: &Path, address: &str, each: usize, count: usize) {
    let mut data = Vec::new();
    std::io::Read::read_to_end(&mut std::io::Read::take(fs::File::open(input).unwrap(), each as u64), &mut data)
        .unwrap();
    data.extend_from_within(..count);
    let data = Bytes::from(data);
    let mut uploads = Vec::new();
    for shift in 0..count {
        uploads.push(Upload::from_bytes(data.slice(shift..shift + each)).await.unwrap());
    }
    let pushing = async {
        let mut pushes = JoinSet::new();
        for upload in uploads {
            let socket = TcpStream::connect(address).await.unwrap();
            socket.set_nodelay(true).unwrap();
            let (sink, stream) = byte_stream(socket, &Limits::default());
            pushes.spawn(async move { Sender::new().send(sink, stream, &upload).await });
        }
        assert!(pushes.join_all().await.into_iter().all(|outcome| !outcome.unwrap().already_present()));
    };
    measure("", pushing).await;
}
