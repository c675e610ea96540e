//! The examples, run as a user would, and our archives at Coder's end.

use std::{fs, process::Stdio};

use futures::StreamExt;
use hashfirst::archive;
use tempfile::tempdir;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
};

use crate::{
    go,
    launch::{example, run},
    support::{MIB, names, noise, sha256},
};

const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/runner/sample");

#[tokio::test]
async fn the_runner_alone_packs_sends_unpacks_and_prints_the_digest() {
    let folder = tempdir().unwrap();
    let runner = async |arguments| run(&mut example("runner", folder.path(), arguments)).await;
    let printed = runner("").await.unwrap();
    let digest = archive::pack(SAMPLE).await.unwrap().upload().unwrap().digest();
    assert!(
        printed.contains("INFO unpacked 1 files of the template\n INFO unpacked 3 files of modules\n"),
        "{printed}"
    );
    assert!(printed.ends_with(&format!("sha256:{digest}\n")), "{printed}");

    assert!(runner("--workdir .").await.unwrap_err().contains("not a template"));
    fs::write(folder.path().join("main.tf"), "").unwrap();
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

#[tokio::test]
async fn the_fleet_downloads_each_payload_once_a_runner_despite_its_cut_link() {
    let folder = tempdir().unwrap();
    let printed = run(&mut example("fleet", folder.path(), "")).await.unwrap();
    let figures: Vec<u64> = printed.split_whitespace().filter_map(|word| word.parse().ok()).collect();
    let [36, 3, used, moved] = figures[..] else { panic!("{printed}") };
    assert!(
        printed.starts_with("a link is cut\n") && (used / 4..used / 4 + 2 * MIB as u64).contains(&moved),
        "{printed}"
    );
}
