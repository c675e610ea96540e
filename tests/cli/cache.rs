//! Caches, quotas and busy servers, with real processes.

use crate::*;

pub fn jobs(folder: &Path, commands: impl Iterator<Item = String>) -> Vec<Output> {
    let children: Vec<_> = commands
        .map(|command| hashfirst(folder, &command).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap())
        .collect();
    children.into_iter().map(|child| child.wait_with_output().unwrap()).collect()
}

pub fn write_inputs(folder: &Path, count: u64, len: usize) -> Vec<hashfirst::Digest> {
    (0..count)
        .map(|seed| (fs::write(folder.join(seed.to_string()), noise(seed, len)).unwrap(), sha256(&noise(seed, len))).1)
        .collect()
}

pub fn stored(folder: &Path, store: &str) -> usize {
    succeeds(shell(folder, &format!("hashfirst store list --store {store}"))).lines().count()
}

#[test]
fn six_jobs_make_one_download_which_a_waiter_takes_over_and_then_need_no_server() {
    let (folder, digest) = folder_with_input(1);
    let (folder, pull) = (folder.path(), |out| format!("pull {digest} out{out} --cache cache --json"));
    let server = serve(&mut hashfirst(folder, "serve --store st --listen unix:socket"));
    succeeds(shell(folder, "hashfirst push in --to unix:socket"));
    let doomed =
        Running(hashfirst(folder, &format!("{} --from unix:socket --limit-rate 300k", pull(9))).spawn().unwrap());
    wait_until(|| folder.join("cache/v1/partials").is_dir() && partial_len(&folder.join("cache/v1/partials")) > 0);
    let reports = std::thread::scope(|scope| {
        let waiters = scope.spawn(|| {
            jobs(folder, (0..6).map(|out| format!("{} --from unix:socket --max-message-size 16k", pull(out))))
        });
        wait_until(|| partial_len(&folder.join("cache/v1/partials")) > 150_000);
        drop(doomed);
        waiters.join().unwrap().into_iter().map(report).collect::<Vec<_>>()
    });
    let downloads: Vec<_> = reports.iter().filter(|report| report["source"] != "cache").collect();
    assert!(
        downloads.len() == 1
            && downloads[0]["source"] == "server"
            && downloads[0]["resumed_from"].as_u64() > Some(100_000),
        "{reports:?}"
    );
    drop(server);
    assert_eq!(report(shell(folder, &format!("hashfirst {} --from unix:socket", pull(6))))["source"], "cache");
    (0..7).for_each(|out| assert_eq!(sha256(&fs::read(folder.join(format!("out{out}"))).unwrap()), digest));
    fails(shell(folder, &format!("hashfirst pull {} other --cache cache", sha256(b""))), "the cache lacks it");
}

#[test]
fn jobs_get_right_files_while_a_small_cache_evicts_and_pruners_run() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, digests) = (folder.path(), write_inputs(folder.path(), 4, 300 * KIB));
    let _server = serve(&mut hashfirst(folder, "serve --store st --listen unix:socket"));
    succeeds(shell(folder, "hashfirst push 0 1 2 3 --to unix:socket && mkdir -p cache/v1"));
    let commands = (0..30).map(|job| match job % 5 {
        4 => "store prune --store cache --max-size 0".to_owned(),
        seed => format!("pull {} out{job} --from unix:socket --cache cache --cache-size 700k", digests[seed]),
    });
    for (job, output) in jobs(folder, commands).into_iter().enumerate() {
        succeeds(output);
        assert!(job % 5 == 4 || sha256(&fs::read(folder.join(format!("out{job}"))).unwrap()) == digests[job % 5]);
    }
    assert!(stored(folder, "cache") <= 2);
}

#[test]
fn several_files_go_over_one_connection_and_the_server_logs_each_request() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, digests) = (folder.path(), write_inputs(folder.path(), 3, 100));
    let exec = "--exec 'echo >> connections; hashfirst serve --stdio --store st -v --quota 250 --evict 2>> log'";
    let output = shell(folder, &format!("hashfirst push 0 missing 1 0 2 {exec}"));
    let lines = [0, 1, 0, 2].map(|seed| format!("{}  {seed}\n", digests[seed])).concat();
    assert!(output.status.code() == Some(1) && output.stdout == lines.as_bytes(), "{output:?}");
    assert!(String::from_utf8(output.stderr).unwrap().ends_with("1 of 5 files were not pushed\n"));
    assert_eq!(fs::read(folder.join("connections")).unwrap(), b"\n");
    let log = fs::read_to_string(folder.join("log")).unwrap();
    assert_eq!(
        log.lines().nth(2).unwrap(),
        format!("push {} size=100 bytes_transferred=0 outcome=already_present", digests[0])
    );

    let listed = succeeds(shell(folder, "hashfirst store list --store st --json"));
    let first: Value = serde_json::from_str(listed.lines().next().unwrap()).unwrap();
    assert!(
        first["digest"] == digests[0].min(digests[2]).to_string()
            && first["size"] == 100
            && first["last_used"].as_u64() > Some(1_700_000_000)
    );
    assert_eq!(succeeds(shell(folder, "hashfirst store prune --store st --older-than 1h")), "");
    assert_eq!(
        succeeds(shell(folder, "hashfirst store prune --store st --max-size 100")),
        format!("{}  100\n", digests[0])
    );
    let refused = shell(folder, "hashfirst push 0 --exec 'hashfirst serve --stdio --store st --read-only 2> log'");
    fails(refused, "the store is read-only");
}

#[test]
fn a_listing_ends_quietly_when_its_reader_has_gone() {
    let (folder, _) = folder_with_input(1);
    succeeds(shell(folder.path(), "hashfirst push in --exec 'hashfirst serve --stdio --store st'"));
    let (_, closed) = std::io::pipe().unwrap();
    let output = hashfirst(folder.path(), "store list --store st").stdout(closed).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

#[test]
fn two_servers_on_one_folder_keep_one_quota() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, _) = (folder.path(), write_inputs(folder.path(), 20, 100 * KIB));
    let _servers = [0, 1]
        .map(|name| serve(&mut hashfirst(folder, &format!("serve --store st --listen unix:s{name} --quota 1000k"))));
    let outputs = jobs(folder, (0..20).map(|seed| format!("push {seed} --to unix:s{}", seed % 2)));
    assert_eq!((outputs.iter().filter(|output| output.status.success()).count(), stored(folder, "st")), (10, 10));
}

#[tokio::test]
async fn three_hundred_pushes_arrive_at_a_server_with_few_descriptors() {
    let folder = tempfile::tempdir().unwrap();
    let script =
        format!("ulimit -n 256; exec {} serve --store st --listen unix:socket", env!("CARGO_BIN_EXE_hashfirst"));
    let _server = serve(Command::new("sh").args(["-c", &script]).current_dir(&folder));
    let pushes = (0..300).map(async |seed| {
        let upload = hashfirst::Upload::from_bytes(noise(seed, 20 * KIB)).await?;
        let connect = async || {
            tokio::net::UnixStream::connect(folder.path().join("socket"))
                .await
                .map(|socket| hashfirst::transport::byte_stream(socket, &Default::default()))
        };
        hashfirst::resumable::Sender::new().send_with_retry(connect, &upload).await
    });
    futures::future::try_join_all(pushes).await.unwrap();
    assert_eq!(stored(folder.path(), "st"), 300);
}

#[test]
fn a_delta_moves_little_by_push_by_pull_and_through_a_cache() {
    let (folder, old) = folder_with_input(1);
    let (folder, data) = (folder.path(), [&noise(1, SIZE)[..], b"new"].concat());
    fs::write(folder.join("next"), &data).unwrap();
    let (new, _server) = (sha256(&data), serve(&mut hashfirst(folder, "serve --store st --listen unix:socket")));
    let is_small = |command: String| {
        report(shell(folder, &format!("hashfirst {command} --json")))["wire_bytes"].as_u64().unwrap() < 20_000
    };
    assert!(!is_small("push in --to unix:socket --delta".into()));
    for (flags, small) in
        [("--delta".into(), true), (format!("--base {old}"), true), (format!("--base {}", sha256(b"")), false)]
    {
        assert_eq!(is_small(format!("push next --to unix:socket {flags}")), small, "{flags}");
        for cache in ["", "--cache cache"] {
            succeeds(shell(
                folder,
                &format!(
                    "rm -rf cache out; hashfirst pull {old} out --from unix:socket {cache} && [ -z '{cache}' ] || rm out"
                ),
            ));
            assert_eq!(
                is_small(format!("pull {new} out --from unix:socket {flags} {cache}")),
                small,
                "{flags} {cache}"
            );
            assert!(fs::read(folder.join("out")).unwrap() == data);
        }
        succeeds(shell(folder, &format!("hashfirst store remove {new} --store st")));
    }
}
