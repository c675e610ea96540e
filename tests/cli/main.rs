//! The command line, as real processes.
#![cfg(feature = "cli")]

mod limits;
mod one_way;
#[cfg(feature = "s3")]
#[path = "../support/s3.rs"]
mod s3;
mod store;
#[path = "../support/mod.rs"]
mod support;

use std::{
    path::Path,
    process::{Child, Command, Output},
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, kill_process};

fn hashfirst(folder: &Path, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_hashfirst"));
    command.current_dir(folder).args(arguments.split(' '));
    command
}

/// Runs a script in which `hashfirst` is the command under test.
fn shell(folder: &Path, script: &str) -> Output {
    let bin = Path::new(env!("CARGO_BIN_EXE_hashfirst")).parent().unwrap();
    let path = format!("{}:{}", bin.display(), std::env::var("PATH").unwrap());
    Command::new("sh").args(["-c", script]).env("PATH", path).current_dir(folder).output().unwrap()
}

#[track_caller]
fn succeeds(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn fails(output: Output, cause: &str) {
    let text = String::from_utf8(output.stderr).unwrap();
    assert!(
        output.status.code() == Some(1) && text.lines().count() == 1 && text.contains(cause),
        "{}: {text}",
        output.status
    );
}

fn signal(child: &Child, signal: Signal) {
    kill_process(Pid::from_child(child), signal).unwrap();
}

/// Another process has no clock that could be paused, so its effects are polled for.
#[track_caller]
fn wait_until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(60));
        std::thread::sleep(Duration::from_millis(2));
    }
}
