//! `cargo bench -p hashfirst-extras --bench peers [-- 20|100|2048|next…]`: the same tarballs from file to file, over loopback.
//!
//! A contestant that is not installed is named and left out.

#[allow(dead_code)]
#[path = "../../examples/grpc/generated.rs"]
mod generated;
#[path = "../../../tests/coder/go.rs"]
mod go;
mod grpc;
mod ours;
mod programs;
#[path = "../../../benches/support/mod.rs"]
mod support;

use std::path::Path;

use support::{
    Bench, Case, MIB, Sample,
    data::{PLACES, tarball},
    process::is_installed,
    releases::{LARGE, OLD, UPDATED, packed, update},
    runtime,
};

struct Contestant {
    name: &'static str,
    guarantees: &'static str,
    needs: &'static [&'static str],
    max_mib: u64,
    /// Moves the file into the empty folder.
    run: fn(&Path, &Path) -> Sample,
}

const fn contestant(name: &'static str, guarantees: &'static str, run: fn(&Path, &Path) -> Sample) -> Contestant {
    Contestant { name, guarantees, needs: &[], max_mib: u64::MAX, run }
}

const CONTESTANTS: &[Contestant] = &[
    contestant("hashfirst push", "SHA-256 verified, synced, resumable", |file, to| ours::push(file, to, false)),
    contestant("hashfirst push, digest known", "SHA-256 verified, synced, resumable", |file, to| {
        ours::push(file, to, true)
    }),
    Contestant {
        needs: &["go"],
        max_mib: 100,
        ..contestant("Go peer (Coder's logic)", "SHA-256 verified, synced afterwards", programs::go)
    },
    contestant("tonic, hash first", "SHA-256 verified, synced", |file, to| grpc::upload(file, to, "first")),
    contestant("tonic, hash last", "SHA-256 verified, synced", |file, to| grpc::upload(file, to, "last")),
    Contestant {
        needs: &["nats-server"],
        ..contestant(
            "NATS object store",
            "SHA-256 recorded but checked only on reading, synced afterwards",
            programs::nats,
        )
    },
    Contestant {
        needs: &["tusd", "curl"],
        ..contestant("tusd", "not verified, synced afterwards, resumable", programs::tusd)
    },
    Contestant {
        needs: &["rsync"],
        ..contestant("rsync daemon", "checksummed but not by SHA-256, synced, resumable", programs::rsync)
    },
];

fn main() {
    let play = |role: &str, arguments: &[String]| {
        runtime().block_on(async {
            match role {
                "push" => ours::client(arguments).await,
                "grpc-client" => grpc::client(arguments).await,
                "grpc-server" => grpc::server(arguments).await,
                "nats" => programs::nats_client(arguments).await,
                _ => panic!("{role}"),
            }
        });
    };
    let Some(bench) = Bench::start(play) else { return };
    let (present, absent): (Vec<&Contestant>, Vec<&Contestant>) =
        CONTESTANTS.iter().partition(|contestant| contestant.needs.iter().all(|program| is_installed(program)));
    for Contestant { name, needs, .. } in absent {
        println!("Left out: {name}, which needs {} on PATH.", needs.join(" and "));
    }
    if bench.wants("next") {
        next_version(&bench, [&packed(&OLD), &packed(&UPDATED)]);
        next_version(&bench, [&packed(&LARGE[..1]), &packed(&LARGE[1..])]);
    }
    for mib in [20, 100, 2048].into_iter().filter(|mib: &u64| bench.wants(&mib.to_string())) {
        let input = &tarball(bench.size(mib * MIB));
        for (place, scratch) in PLACES {
            let cases = present.iter().filter(|contestant| mib <= contestant.max_mib).map(|contestant| {
                Case::new(contestant.name, contestant.guarantees, move || {
                    let folder = scratch();
                    // Nobody pays for the write-back that the one before has left.
                    programs::sync(folder.path());
                    (contestant.run)(input, folder.path())
                })
            });
            bench.compare(&format!("{mib} MiB to {place}; memory is client + server"), input, cases.collect());
        }
    }
}

/// The other contestants send every byte, as our plain push does.
fn next_version(bench: &Bench, pair: [&Path; 2]) {
    const RATE: f64 = 50.0;
    let ours = [&["--delta"][..], &["--compress"], &[]].map(|flags| {
        Case::new(format!("hashfirst push {}", flags.concat()), "", move || update("push", flags, pair, Some(RATE)).0)
    });
    let rsync =
        is_installed("rsync").then(|| Case::new("rsync daemon, -z", "", move || programs::rsync_update(pair, RATE)));
    let title = format!(
        "The next version of {} MB, at {RATE} Mbit/s with a round trip of 50 ms",
        pair[1].metadata().unwrap().len() / 1_000_000
    );
    bench.compare(&title, pair[1], ours.into_iter().chain(rsync).collect());
}
