//! A store as a runner's cache: a hit, and a push when it is full.

use std::{future::ready, io, process::Command, time::SystemTime};

use hashfirst::{
    Digest, Upload,
    archive::Unpacker,
    store::{Store, StoreOptions},
    transport::{ChannelSink, ChannelStream},
};

use crate::{
    archive::tree,
    store::filled,
    support::{
        Bench, Case, MIB,
        data::{on_tmpfs, tarball, text},
        process::{Role, hashfirst, measure, pipeline},
        runtime,
    },
};

const PUSHES: u32 = 200;

pub fn run(bench: &Bench) {
    let workdir = tree(bench.size(20 * MIB));
    let (archive, cache) = (&workdir.path().join("modules.tar"), &workdir.path().join("cache"));
    pipeline([hashfirst().arg("pack").args([workdir.path(), archive]).stderr(std::process::Stdio::null())]);
    let put = async { Store::open(cache).await?.put(&Upload::from_file(archive).await?).await };
    let digest = &runtime().block_on(put).unwrap().header().digest().to_string();
    let cases = vec![
        Case::new("sha256sum, then tar x", "", || {
            let to = on_tmpfs();
            pipeline([Command::new("sh").args(["-c", "sha256sum $0 && tar xf $0"]).arg(archive).current_dir(&to)])
        }),
        Case::new("fetch and unpack", "target 1 × first", || {
            let to = on_tmpfs();
            Role::run([Role::spawn("cache/hit", &[text(cache), digest, text(to.path())])])
        }),
    ];
    bench.compare("A cache hit of 20 MiB, unpacked to tmpfs", archive, cases);

    let stores = [100, if bench.quick { 1000 } else { 100_000 }].map(|count| (count, filled(count)));
    pipeline([&mut Command::new("sync")]);
    for (role, title) in
        [("cache/evict", "pushes into a full, evicting store"), ("cache/refuse", "refusals by a full store")]
    {
        let cases = stores.iter().map(|(count, folder)| {
            Case::new(format!("of {count}"), "target 2 × first", move || {
                Role::run([Role::spawn(role, &[text(folder.path()), &(4 * count).to_string()])])
            })
        });
        bench.compare(&format!("{PUSHES} {title}, after a first one that lists it"), &tarball(MIB), cases.collect());
    }
}

pub fn play(role: &str, arguments: &[String]) {
    runtime().block_on(async {
        if let [cache, digest, workdir] = arguments {
            let no_server = || ready(Err::<(ChannelSink, ChannelStream), _>(io::Error::other("no server")));
            let job = async {
                let modules = Store::open(cache)
                    .await
                    .unwrap()
                    .fetch(digest.parse::<Digest>().unwrap(), no_server)
                    .await
                    .unwrap();
                Unpacker::new().upload(&modules, workdir).await.unwrap()
            };
            assert!(measure("", job).await.replaced_modules());
            return;
        }
        let store = StoreOptions::new()
            .quota(arguments[1].parse().unwrap())
            .evict(role == "evict")
            .open(&arguments[0])
            .await
            .unwrap();
        let mut random = fastrand::Rng::with_seed(SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64);
        let mut push = async || {
            let upload = Upload::from_bytes(random.u32(1 << 20..).to_be_bytes().to_vec()).await.unwrap();
            assert_eq!(store.put(&upload).await.is_ok(), role == "evict");
        };
        push().await;
        measure("", async {
            for _ in 0..PUSHES {
                push().await;
            }
        })
        .await;
    });
}
