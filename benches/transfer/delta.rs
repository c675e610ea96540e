//! Sending only what is new, beside real rsync and zstd.

use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
    path::Path,
    process::Command,
};

use crate::support::{
    Bench, Case, GIB,
    data::{on_tmpfs, tarball},
    releases::{LARGE, OLD, UPDATED, packed, patched, update},
};

pub fn run(bench: &Bench) {
    let (old, patch) = (&packed(&OLD), &patched());
    println!("\n### Kilobytes on the wire, in both directions\n");
    println!(
        "| change | size | zstd -3 | --compress | rsync -z | push --delta | pull --delta |\n| --- | --: | --: | --: | --: | --: | --: |"
    );
    for (change, old, new) in [
        ("a patch of one package", old, patch),
        ("all packages updated", old, &packed(&UPDATED)),
        ("one package added", old, &packed(&[&OLD[..], &["axum@0.8.4"]].concat())),
        ("a large tree's next release", &packed(&LARGE[..1]), &packed(&LARGE[1..])),
        ("one package eight times, first send", &tarball(1), &packed(&[OLD[1]; 8])),
        ("nothing shared", &packed(&OLD[2..]), &packed(&OLD[..1])),
    ] {
        let ours = |verb, flag| update(verb, &[flag], [old, new], None).1;
        let zstd =
            Command::new("zstd").args(["-3", "--zstd=wlog=23", "-c"]).arg(new).output().unwrap().stdout.len() as u64;
        let figures = [
            new.metadata().unwrap().len(),
            zstd,
            ours("push", "--compress"),
            rsync(old, new),
            ours("push", "--delta"),
            ours("pull", "--delta"),
        ];
        println!("| {change} | {} |", figures.map(|bytes| format!("{:.1}", bytes as f64 / 1e3)).join(" | "));
    }

    let cases = |pair, rate| {
        [&["--compress"][..], &["--delta"]]
            .map(|flags| Case::new(flags[0], "", move || update("push", flags, pair, rate).0))
    };
    bench.compare(
        "A patch at 10 Mbit/s with a round trip of 50 ms; target a third",
        patch,
        cases([old, patch], Some(10.0)).into(),
    );
    let plain = Case::new("plain", "", || update("push", &[], [old, patch], None).0);
    bench.compare("A patch over loopback", patch, [plain].into_iter().chain(cases([old, patch], None)).collect());

    for size in [GIB / 5, 2 * GIB] {
        let (old, folder) = (&tarball(bench.size(size)), on_tmpfs());
        let new = &folder.path().join("new");
        let (len, edited) = (fs::copy(old, new).unwrap(), File::options().write(true).open(new).unwrap());
        (0..len).step_by(1_000_000).for_each(|offset| edited.write_all_at(b"edited", offset).unwrap());
        let case = Case::new("push --delta", "target 96 MiB a side, and the same H at each size", || {
            update("push", &["--delta"], [old, new], None).0
        });
        bench.compare(&format!("{} MiB with an edit in every megabyte", size >> 20), new, vec![case]);
    }
}

fn rsync(old: &Path, new: &Path) -> u64 {
    let folder = on_tmpfs();
    let out = folder.path().join("out");
    fs::copy(old, &out).unwrap();
    let stats = Command::new("rsync")
        .args(["-z", "--no-whole-file", "--ignore-times", "--stats", "--no-h"])
        .args([new, &out])
        .output()
        .unwrap()
        .stdout;
    let totals = str::from_utf8(&stats).unwrap().lines().filter(|line| line.starts_with("Total bytes"));
    totals.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
}
