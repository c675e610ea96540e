use std::{fs, io::Write, process::Stdio};

use crate::{support::*, *};

fn folder_with_input() -> (tempfile::TempDir, hashfirst::Digest) {
    let (folder, data) = (tempfile::tempdir().unwrap(), noise(1, 3 * MIB + 7));
    fs::write(folder.path().join("in"), &data).unwrap();
    (folder, sha256(&data))
}

#[test]
fn send_into_receive_prints_what_sha256sum_would() {
    let (folder, digest) = folder_with_input();
    for script in [
        "hashfirst send in | hashfirst receive out",
        "cat in | hashfirst send - --coder | hashfirst receive --coder out",
        "cat in | hashfirst send /dev/stdin --max-message-size 32k | hashfirst receive out --max-size 4MiB",
        &format!("hashfirst send in > frames && hashfirst receive out --expect sha256:{digest} < frames"),
    ] {
        assert_eq!(succeeds(shell(folder.path(), script)), format!("{digest}  out\n"), "{script}");
        assert_eq!(sha256(&fs::read(folder.path().join("out")).unwrap()), digest);
        fs::remove_file(folder.path().join("out")).unwrap();
    }
    let two = r"(hashfirst send in; hashfirst send /dev/null) | (hashfirst receive a && hashfirst receive 'b\c')";
    assert_eq!(succeeds(shell(folder.path(), two)), format!("{digest}  a\n\\{}  b\\\\c\n", sha256(b"")));
}

#[test]
fn a_failure_is_one_line_and_leaves_the_older_file() {
    let (folder, _) = folder_with_input();
    succeeds(shell(folder.path(), "hashfirst send in > frames; printf older > out"));
    for (script, cause) in [
        ("hashfirst receive out --max-size 1m < frames", "3145735 is over the limit of 1048576 (--max-size)"),
        ("hashfirst receive out --max-message-size 1m < frames", "(--max-message-size)"),
        ("hashfirst receive out --coder < frames", "at most 2 pieces, not 4"),
        (&format!("hashfirst receive out --expect {} < frames", sha256(b"")), "expected digest e3b0"),
        ("head -c 2000000 frames | hashfirst receive out", "truncated"),
        ("hashfirst receive out < /dev/null", "before the header"),
        ("hashfirst receive nowhere/out < frames", "No such file"),
        ("hashfirst send missing", "\"missing\": No such file"),
        ("hashfirst send . ", "is a directory"),
        ("hashfirst send in --max-message-size 100", "too small"),
        ("hashfirst send in > /dev/full", "No space left"),
    ] {
        fails(shell(folder.path(), script), cause);
        assert_eq!(names(&folder), ["frames", "in", "out"]);
        assert_eq!(fs::read(folder.path().join("out")).unwrap(), b"older");
    }
}

#[test]
fn wrong_usage_exits_with_two() {
    for arguments in ["send", "receive -", "receive out --expect abc", "receive out --max-size lots", "fly"] {
        assert_eq!(hashfirst(Path::new("/"), arguments).output().unwrap().status.code(), Some(2), "{arguments}");
    }
}

#[test]
#[ignore = "needs util-linux's script"]
fn send_refuses_a_terminal() {
    let (folder, _) = folder_with_input();
    let output = shell(folder.path(), "script -qec 'hashfirst send in' /dev/null");
    assert!(output.status.code() == Some(1) && String::from_utf8_lossy(&output.stdout).contains("terminal"));
}

#[test]
fn ctrl_c_leaves_no_temporary_file() {
    let (folder, _) = folder_with_input();
    let frames = hashfirst(folder.path(), "send in").output().unwrap().stdout;
    let mut child =
        hashfirst(folder.path(), "receive out").stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    stdin.write_all(&frames[..2 * MIB]).unwrap();
    wait_until(|| names(&folder).len() == 2);
    signal(&child, Signal::INT);
    fails(child.wait_with_output().unwrap(), "canceled");
    assert_eq!(names(&folder), ["in"]);
}
