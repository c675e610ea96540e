//! The examples, run as a user would, and our archives at Coder's end.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Stdio,
    sync::OnceLock,
};

use futures::StreamExt;
use hashfirst::archive;
use tempfile::tempdir;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
};

use crate::{
    go,
    support::{MIB, names, noise, sha256},
};

const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/runner/sample");

/// Builds the examples first, since `cargo test --test coder` does not.
fn example(name: &str, folder: &Path, arguments: &str) -> Command {
    static BUILT: OnceLock<Vec<PathBuf>> = OnceLock::new();
    let built = BUILT.get_or_init(|| {
        let mut cargo = std::process::Command::new(env!("CARGO"));
        cargo.args(["build", "--message-format=json", "--example=runner", "--example=provisioner"]);
        // Build scripts watch these, and would run again here and once more for the next test run.
        for (name, _) in std::env::vars_os() {
            if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|start| name.to_string_lossy().starts_with(start)) {
                cargo.env_remove(name);
            }
        }
        // The same features as this test has, so that nothing is compiled twice.
        let features = [
            ("yamux", cfg!(feature = "yamux")),
            ("zstd", cfg!(feature = "zstd")),
            ("s3", cfg!(feature = "s3")),
            ("cli", cfg!(feature = "cli")),
        ];
        cargo.args(features.iter().filter(|(_, on)| *on).map(|(name, _)| format!("--features={name}")));
        let output = cargo.args(cfg!(feature = "yamux").then_some("--example=daemon")).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<serde_json::Value>();
        messages.filter_map(|message| message.unwrap()["executable"].as_str().map(PathBuf::from)).collect()
    });
    let mut command = Command::new(built.iter().find(|path| path.ends_with(name)).unwrap());
    command.args(arguments.split_whitespace()).current_dir(folder).kill_on_drop(true);
    command
}

/// What it printed: to stdout if it succeeded, else to stderr.
async fn run(command: &mut Command) -> Result<String, String> {
    let output = command.output().await.unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

#[tokio::test]
async fn the_runner_alone_packs_sends_unpacks_and_prints_the_digest() {
    let folder = tempdir().unwrap();
    let runner = async |arguments| run(&mut example("runner", folder.path(), arguments)).await;
    let printed = runner("").await.unwrap();
    let digest = archive::pack(SAMPLE).await.unwrap().upload().unwrap().digest();
    assert!(printed.contains("INFO unpacked 3 files: greeting, modules.json, naming\n"), "{printed}");
    assert!(printed.ends_with(&format!("sha256:{digest}\n")), "{printed}");

    assert!(runner("--workdir .").await.unwrap().ends_with("no modules came back\n"));
    std::os::unix::fs::symlink(SAMPLE, folder.path().join("mine")).unwrap();
    assert_eq!(runner("--workdir mine --out out").await.unwrap(), printed);
    assert_eq!(sha256(&fs::read(folder.path().join("out")).unwrap()), digest);
    assert!(!runner("--modules out").await.unwrap().contains("unpacked"));
    for arguments in ["--modules missing", "--workdir missing", "--connect unix:missing", "--connect missing"] {
        assert!(runner(arguments).await.unwrap_err().contains("missing"), "{arguments}");
    }
}

#[tokio::test]
async fn the_provisioner_returns_its_file_or_else_what_the_runner_sent() {
    let folder = tempdir().unwrap();
    let (folder, sent, own) = (folder.path(), noise(1, 5 * MIB), noise(2, 9));
    fs::write(folder.join("sent"), &sent).unwrap();
    fs::write(folder.join("own"), &own).unwrap();
    for (listen, cases) in [
        ("--listen unix:socket", [("--modules sent", &sent[..]), ("", b"")]),
        ("--listen unix:socket --modules own", [("--modules sent", &own), ("", &own)]),
    ] {
        let mut child = example("provisioner", folder, listen).stdout(Stdio::piped()).spawn().unwrap();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut String::new()).await.unwrap();
        for (arguments, expected) in cases {
            let printed =
                run(&mut example("runner", folder, &format!("--connect unix:socket --out out {arguments}"))).await;
            assert!(printed.unwrap().contains(" INFO "));
            assert!(fs::read(folder.join("out")).unwrap() == expected, "{listen}; {arguments}");
        }
        let id = rustix::process::Pid::from_raw(child.id().unwrap() as i32).unwrap();
        rustix::process::kill_process(id, rustix::process::Signal::TERM).unwrap();
        assert!(child.wait().await.unwrap().success());
        assert_eq!(names(folder), ["out", "own", "sent"]);
    }
}

#[cfg(feature = "yamux")]
#[tokio::test]
async fn the_daemon_opens_an_https_address_with_tls() {
    use tokio::io::AsyncReadExt;
    let (listener, folder) = (tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap(), tempdir().unwrap());
    let mut daemon =
        example("daemon", folder.path(), &format!("https://{} --upload x", listener.local_addr().unwrap()));
    let first_byte = async { listener.accept().await.unwrap().0.read_u8().await.unwrap() };
    let (failure, first_byte) = tokio::join!(run(daemon.env("CODER_PROVISIONER_DAEMON_KEY", "key")), first_byte);
    assert!(failure.unwrap_err().starts_with("error: "));
    assert_eq!(first_byte, 0x16, "a TLS handshake");
}

#[cfg(feature = "yamux")]
#[tokio::test]
#[ignore = "needs Go"]
async fn the_daemon_downloads_and_uploads_over_a_websocket_with_its_key() {
    let (go, data) = (crate::live::GoServer::start("websocket").await, noise(1, 5 * MIB));
    let folder = go.store.path();
    fs::write(folder.join("id"), &data).unwrap();
    let mut daemon = example("daemon", folder, &format!("http://{} --download id --out out --upload out", go.address));
    assert!(run(daemon.env("CODER_PROVISIONER_DAEMON_KEY", "wrong")).await.unwrap_err().contains("401"));
    run(daemon.env("CODER_PROVISIONER_DAEMON_KEY", "test-key")).await.unwrap();
    assert!(fs::read(folder.join(sha256(&data).to_string())).unwrap() == data);
}

#[tokio::test]
#[ignore = "needs Go"]
async fn extraction_under_coders_rules_gives_the_tree_that_we_packed() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let folder = tempdir().unwrap();
    let (folder, long) = (folder.path(), format!("repo/{}/größe.tf", "deep/".repeat(60)));
    let modules = folder.join("work/.terraform/modules");
    let manifest = r#"{"Modules":[{"Key":"repo","Source":"git::x//sub","Dir":".terraform/modules/repo/sub"}]}"#;
    for (name, text) in [("modules.json", manifest), ("repo/sub/main.tf", "a"), ("repo/run.sh", "b"), (&long, "c")] {
        fs::create_dir_all(modules.join(name).parent().unwrap()).unwrap();
        fs::write(modules.join(name), text).unwrap();
    }
    fs::set_permissions(modules.join("repo/run.sh"), fs::Permissions::from_mode(0o755)).unwrap();
    fs::create_dir(modules.join("repo/empty")).unwrap();
    symlink("../run.sh", modules.join("repo/sub/link")).unwrap();

    let packed = archive::pack(folder.join("work")).await.unwrap();
    let frames = packed.upload().unwrap().frames().map(Ok::<_, hashfirst::Error>);
    hashfirst::Receiver::new().receive_file(frames, folder.join("tar")).await.unwrap();
    let in_folder =
        async |mut command: Command, arguments: &str| run(command.args(arguments.split(' ')).current_dir(folder)).await;
    assert_eq!(in_folder(go::peer().into(), "extract -file tar -out out").await.as_deref(), Ok(""));
    assert_eq!(in_folder(Command::new("diff"), "-r work out").await.as_deref(), Ok(""));
    let link = fs::symlink_metadata(folder.join("out/.terraform/modules/repo/sub/link")).unwrap();
    assert!(link.is_file() && link.permissions().mode() & 0o100 != 0);
}
