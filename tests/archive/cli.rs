use std::{
    fs,
    io::Write,
    process::{Command, Stdio},
};

use rustix::process::{Pid, Signal, kill_process};

use crate::{
    fixtures::*,
    support::{names, sha256},
};

fn command(folder: &Workdir, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_hashfirst"));
    command.args(arguments.split(' ')).current_dir(folder);
    command
}

/// The exit code, stdout and stderr.
fn hashfirst(folder: &Workdir, arguments: &str) -> (i32, String, String) {
    let output = command(folder, arguments).output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (output.status.code().unwrap(), stdout, stderr)
}

#[test]
fn pack_prints_the_digest_and_the_report_and_unpack_restores_the_modules() {
    let workdir = Workdir::with(&["m"], &[("m/main.tf", file("x")), ("m/bad", link("nothing"))]);
    let outcome = hashfirst(&workdir, "pack . out.tar");
    let digest = sha256(&fs::read(workdir.as_ref().join("out.tar")).unwrap());
    let notice = ".terraform/modules/m/bad: left out, a link to nothing\n";
    assert_eq!(outcome, (0, format!("{digest}  out.tar\n"), notice.into()));
    assert_eq!(hashfirst(&workdir, "unpack out.tar copy"), (0, String::new(), String::new()));
    fs::remove_file(workdir.at("m/bad")).unwrap();
    assert_eq!(snapshot(workdir.as_ref().join("copy").join(MODULES)), workdir.modules());
}

#[test]
fn what_writes_nothing_says_why() {
    let workdir = Workdir::with(&["m"], &[("m/main.tf", file("x")), ("../../local", Node::Folder)]);
    run(&mut command(&workdir, "pack . in.tar"));
    let before = snapshot(&workdir);
    for (arguments, expected, words) in [
        ("pack local out", 0, "no downloaded modules"),
        ("pack typo out", 1, "cannot read typo"),
        ("pack . out --max-size 1k", 1, "(--max-size); the largest modules are .terraform/modules/m"),
        ("pack . out --max-size 1k --leave-out-to-fit", 0, ".terraform/modules/m: left out"),
        ("pack . out --max-entries 3", 1, "(--max-entries)"),
        ("unpack in.tar out --max-size 1k", 1, "(--max-size)"),
        ("unpack in.tar out --max-entries 3", 1, "(--max-entries)"),
        ("unpack in.tar out --max-header-size 511", 1, "(--max-header-size)"),
        (&format!("unpack in.tar out --expect {}", sha256(b"")), 1, "expected digest e3b0"),
        ("unpack typo.tar out", 1, "typo.tar"),
        ("unpack - out", 0, "no modules"),
    ] {
        let (code, stdout, stderr) = hashfirst(&workdir, arguments);
        assert!(code == expected && stdout.is_empty() && stderr.contains(words), "{arguments}: {code} {stderr}");
        assert_eq!(snapshot(&workdir), before, "{arguments}");
    }
}

#[tokio::test]
async fn ctrl_c_during_unpack_leaves_no_staging_folder() {
    let workdir = Workdir::new();
    let mut child = command(&workdir, "unpack - .").stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    stdin.write_all(&module_file("f", "x")).unwrap();
    until(|| !names(&workdir).is_empty()).await;
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(1));
    assert!(names(&workdir).is_empty());
}

#[test]
fn the_commands_carry_a_template_and_heed_tf_data_dir() {
    let workdir = Workdir::with(&["m"], &[("m/f", file("x")), ("../../main.tf", file("y"))]);
    fs::rename(workdir.as_ref().join(".terraform"), workdir.as_ref().join("data")).unwrap();
    let with = |data_dir, arguments| run(command(&workdir, arguments).env("TF_DATA_DIR", data_dir));
    with("data", "pack --template . .template.tar");
    with("data", "pack . modules.tar");
    with("", "unpack modules.tar copy");
    with("other", "unpack modules.tar copy");
    assert_eq!(hashfirst(&workdir, "unpack --template .template.tar copy"), (0, String::new(), String::new()));
    assert_eq!(names(workdir.as_ref().join("copy")), [".terraform", "main.tf", "other"]);
}
