use std::{
    fs,
    io::{BufRead, BufReader},
    os::unix::fs::PermissionsExt,
    process::Stdio,
};

use serde_json::{Value, json};

use crate::{support::*, *};

const SIZE: usize = 2 * MIB;

/// A child that does not outlive its test.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn serve(command: &mut Command) -> (Running, String) {
    let mut server = Running(command.stderr(Stdio::piped()).spawn().unwrap());
    let mut line = String::new();
    BufReader::new(server.0.stderr.as_mut().unwrap()).read_line(&mut line).unwrap();
    (server, line.trim_end().strip_prefix("listening on ").expect(&line).to_owned())
}

fn folder_with_input(seed: u64) -> (tempfile::TempDir, hashfirst::Digest) {
    let (folder, data) = (tempfile::tempdir().unwrap(), noise(seed, SIZE));
    fs::write(folder.path().join("in"), &data).unwrap();
    (folder, sha256(&data))
}

fn report(output: Output) -> Value {
    serde_json::from_str(&succeeds(output)).unwrap()
}

fn partial_len(folder: &Path) -> u64 {
    let partials = names(folder).into_iter().filter(|name| name.ends_with(".partial"));
    partials.filter_map(|name| fs::metadata(folder.join(name)).ok()).map(|found| found.len()).max().unwrap_or(0)
}

#[test]
fn push_pull_and_upkeep_work_over_a_unix_socket_tcp_and_a_command() {
    for listen in ["unix:socket", "127.0.0.1:0", "exec"] {
        let (folder, digest) = folder_with_input(1);
        let run = |script: &str| shell(folder.path(), script);
        let server = (listen != "exec")
            .then(|| serve(&mut hashfirst(folder.path(), &format!("serve --store st --listen {listen}"))));
        let way = |flag| {
            server
                .as_ref()
                .map_or("--exec 'hashfirst serve --stdio --store st'".into(), |server| format!("{flag} {}", server.1))
        };
        let (to, from) = (way("--to"), way("--from"));
        let expected = |outcome, moved| json!({"digest": digest.to_string(), "size": SIZE, "outcome": outcome, "resumed_from": 0, "bytes_transferred": moved});

        fails(run(&format!("hashfirst pull {digest} out {from} 2>&1 | tail -n 1 >&2; exit 1")), "not found");
        assert_eq!(report(run(&format!("hashfirst push in {to} --json --compress"))), expected("stored", SIZE));
        assert_eq!(report(run(&format!("hashfirst push - {to} --json < in"))), expected("already_present", 0));
        assert_eq!(
            succeeds(run(&format!("hashfirst pull sha256:{digest} out {from} --compress"))),
            format!("{digest}  out\n")
        );
        assert_eq!(report(run(&format!("hashfirst pull {digest} out {from} --json"))), expected("already_present", 0));
        assert_eq!(sha256(&fs::read(folder.path().join("out")).unwrap()), digest);
        assert_eq!(
            succeeds(run("hashfirst store check --store st && hashfirst store list --store st")),
            format!("{digest}  {SIZE}\n")
        );
        assert_eq!(
            succeeds(run(&format!("hashfirst store remove {digest} --store st && hashfirst store list --store st"))),
            ""
        );
    }
}

#[test]
fn failures_name_their_cause() {
    let (folder, digest) = folder_with_input(1);
    let _server = serve(&mut hashfirst(folder.path(), "serve --store st --listen unix:socket --quota 1m"));
    let damage = format!("mkdir -p st/v1/sha256/{0:.2} && echo x > st/v1/sha256/{0:.2}/{0}", digest.to_string());
    for (script, cause) in [
        (
            "hashfirst push in --to unix:socket",
            "over the quota (the limit is 1048576): 2097152 bytes do not fit its --quota",
        ),
        ("hashfirst push in --to unix:nobody --retries 0", "cannot connect to unix:nobody"),
        (&format!("hashfirst pull {digest} out --from unix:socket"), "not found"),
        (&format!("hashfirst pull {digest} out --from unix:socket --wait 10ms"), "not visible yet"),
        (&format!("{damage} && hashfirst pull {digest} out --from unix:socket"), "damaged"),
        (&format!("{damage} && hashfirst store check --store st"), "1 damaged"),
        (
            &format!("{damage} && mkdir -p st/v1/sha256/00/{} && hashfirst store check --store st", "0".repeat(64)),
            "1 damaged and set aside, 1 unreadable",
        ),
        ("hashfirst store list --store typo", "no store"),
        ("hashfirst store check --store .", "no store"),
        ("hashfirst serve --store st --listen 0.0.0.0:0", "--allow-remote"),
        ("hashfirst serve --store st --listen unix:socket", "in use"),
        ("hashfirst serve --store st --listen unix:in", "in use"),
    ] {
        fails(shell(folder.path(), script), cause);
        assert_eq!(names(&folder), ["in", "socket", "st"]);
    }
    for arguments in [
        "push in",
        "push in --to a:1 --exec b",
        "push in --to nowhere",
        "push in --to unix:s --limit-rate 0",
        "serve --store st",
    ] {
        assert_eq!(hashfirst(folder.path(), arguments).output().unwrap().status.code(), Some(2), "{arguments}");
    }
}

#[test]
fn the_socket_is_for_its_owner_and_sigterm_ends_the_server_cleanly() {
    let (folder, _) = folder_with_input(1);
    let (mut server, address) = serve(&mut hashfirst(folder.path(), "serve --store st --listen unix:socket"));
    assert_eq!(address, "unix:socket");
    assert_eq!(folder.path().join("socket").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let mut push = hashfirst(folder.path(), "push in --to unix:socket --limit-rate 200k --retries 0");
    let push = push.stderr(Stdio::piped()).spawn().unwrap();
    wait_until(|| partial_len(&folder.path().join("st/v1/partials")) > 0);
    signal(&server.0, Signal::TERM);
    assert!(server.0.wait().unwrap().success());
    fails(push.wait_with_output().unwrap(), "shutting down");
    assert_eq!(names(&folder), ["in", "st"]);
}

#[test]
fn a_push_outlives_a_server_that_is_killed_at_random_points() {
    let (folder, digest) = folder_with_input(1);
    let start = || serve(&mut hashfirst(folder.path(), "serve --store st --listen unix:socket")).0;
    let mut server = start();
    let mut push = hashfirst(folder.path(), "push in --to unix:socket --limit-rate 2m --max-message-size 16k --json");
    let push = push.stdout(Stdio::piped()).spawn().unwrap();
    let (mut random, mut point) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..3 {
        point += random.u64(100_000..300_000);

        wait_until(|| partial_len(&folder.path().join("st/v1/partials")) >= point);
        drop(server);
        server = start();
    }
    let report = report(push.wait_with_output().unwrap());
    assert!(report["resumed_from"].as_u64().unwrap() + 16384 >= point, "{report}");
    assert!(report["bytes_transferred"].as_u64().unwrap() < SIZE as u64 * 3 / 2, "{report}");
    assert_eq!(
        succeeds(shell(folder.path(), "hashfirst store check --store st && hashfirst store list --store st")),
        format!("{digest}  {SIZE}\n")
    );
    assert!(names(folder.path().join("st/v1/partials")).is_empty());
}

#[test]
fn a_killed_push_or_pull_is_resumed_by_the_next() {
    let (folder, digest) = folder_with_input(1);
    let (mut server, _) = serve(&mut hashfirst(folder.path(), "serve --store st --listen unix:socket"));
    let mut complaints = BufReader::new(server.0.stderr.take().unwrap()).lines();
    for (command, partials) in [
        ("push in --to unix:socket".to_owned(), "st/v1/partials"),
        (format!("pull {digest} out --from unix:socket"), "."),
    ] {
        let doomed = Running(hashfirst(folder.path(), &format!("{command} --limit-rate 1m")).spawn().unwrap());
        wait_until(|| partial_len(&folder.path().join(partials)) >= 300_000);
        drop(doomed);
        complaints.next().unwrap().unwrap();
        let report =
            report(hashfirst(folder.path(), &format!("{command} --max-message-size 64k --json")).output().unwrap());
        let [start, moved] = ["resumed_from", "bytes_transferred"].map(|key| report[key].as_u64().unwrap());
        assert!(start >= 200_000 && start + moved == SIZE as u64, "{report}");
    }
    assert_eq!((sha256(&fs::read(folder.path().join("out")).unwrap()), partial_len(folder.path())), (digest, 0));
}

#[cfg(feature = "s3")]
#[test]
#[ignore = "needs an S3 server"]
fn two_servers_on_one_bucket_share_a_payload_while_reads_lag() {
    let ((folder, digest), s3) = (folder_with_input(1), crate::s3::S3::new());
    let _servers = ["a", "b"].map(|name| {
        let spool = folder.path().join(format!("spool-{name}"));
        let mut command = hashfirst(folder.path(), &format!("serve --store {} --listen unix:{name}", s3.location));
        serve(command.env_clear().envs(s3.settings()).env("TMPDIR", spool))
    });
    s3.hide_reads(&[0, 1, 2, 3, 4, 6]);
    assert_eq!(report(shell(folder.path(), "hashfirst push in --to unix:a --json"))["outcome"], "stored");
    fails(shell(folder.path(), &format!("hashfirst pull {digest} out --from unix:b")), "not found");
    succeeds(shell(folder.path(), &format!("hashfirst pull {digest} out --from unix:b --wait 20s")));
    assert_eq!(sha256(&fs::read(folder.path().join("out")).unwrap()), digest);
    assert_eq!(report(shell(folder.path(), "hashfirst push in --to unix:b --json"))["outcome"], "already_present");
    assert_eq!(s3.count("PUT", ""), 1);
}

#[test]
fn a_command_that_hangs_does_not_outlive_its_attempt() {
    let (folder, _) = folder_with_input(1);
    // Its stderr is ours, so the output would not end while it lived.
    fails(shell(folder.path(), "hashfirst push in --exec 'sleep 600' --stall-timeout 50ms --retries 1"), "stalled");
}
