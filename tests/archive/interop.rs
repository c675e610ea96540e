//! Coder's archives, and those of GNU tar, bsdtar and Go.

use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
    path::Path,
    process::Command,
};

use hashfirst::archive::{NoticeKind, PackError, Unpacker, pack};

use crate::{
    fixtures::*,
    support::{vector_json, vector_path},
};

fn tree(name: &str) -> Workdir {
    let workdir = Workdir::new();
    tar::Archive::new(File::open(vector_path(&format!("modules/{name}"))).unwrap()).unpack(&workdir).unwrap();
    workdir
}

#[tokio::test]
async fn the_vectors_unpack_and_their_trees_pack_as_they_do_for_coder() {
    for case in vector_json("modules/index.json").as_array().unwrap() {
        let source = tree(case["tree"].as_str().unwrap());
        match (pack(&source).await, case["packed"].as_str(), case["reason"].as_str()) {
            (Ok(packed), Some(theirs), None) => {
                let workdir = Workdir::new();
                Unpacker::new().file(vector_path(&format!("modules/{theirs}")), &workdir).await.unwrap();
                let (unpacked, original, ours) = (workdir.modules(), source.modules(), contents(&packed).await);
                for entry in case["entries"].as_array().unwrap() {
                    let name = Path::new(entry["name"].as_str().unwrap()).strip_prefix(MODULES).unwrap();
                    assert!(unpacked.contains_key(name), "{name:?}");
                }
                for (name, node) in &unpacked {
                    assert_eq!((node, node), (&original[name], &ours[name]), "{name:?}");
                }
            }
            (Ok(packed), None, None) => assert!(packed.upload().is_none()),
            // Coder fails here, though Terraform does not.
            (Ok(packed), None, Some("module_dir_unreadable")) => {
                assert_eq!(report(&packed)[0].1, NoticeKind::MissingModule)
            }
            (Err(PackError::Manifest { .. }), None, Some("manifest_invalid")) => {}
            other => panic!("{}: {other:?}", case["name"]),
        }
    }
}

#[tokio::test]
#[ignore = "needs GNU tar"]
async fn gnu_tar_lists_and_extracts_ours() {
    let packed = pack(tree("main.tree.tar")).await.unwrap();
    let (workdir, expected) = (Workdir::new(), contents(&packed).await);
    fs::write(workdir.as_ref().join("ours.tar"), payload(&packed).await.to_bytes()).unwrap();
    let tar = |mode| run(Command::new("tar").args([mode, "ours.tar"]).current_dir(&workdir));
    assert_eq!(tar("tf").lines().count(), expected.len() + 1);
    tar("xf");
    assert_eq!(workdir.modules(), expected);
}

#[tokio::test]
#[ignore = "needs GNU tar, bsdtar, Go and compressors"]
async fn what_other_programs_write_gives_the_tree_that_they_read() {
    let name = format!("m/{}/{}模块\n.tf", "d".repeat(60), "f".repeat(60));
    let [source, expected] =
        [(); 2].map(|()| Workdir::with(&["m"], &[(&name, Node::Script("x".into())), ("m/real/f", file("f"))]));
    for workdir in [&source, &expected] {
        workdir.put_zeros("m/holes", 9 << 20);
        let holes = File::options().write(true).open(workdir.at("m/holes")).unwrap();
        (1..90).for_each(|index| holes.write_all_at(b"data", index * 100_000).unwrap());
    }
    source.put("m/link", &link("real"));
    fs::hard_link(source.at("m/real/f"), source.at("m/hard")).unwrap();
    ["m/link/f", "m/hard"].into_iter().for_each(|name| expected.put(name, &file("f")));
    let go = concat!("go run -C ", env!("CARGO_MANIFEST_DIR"), "/tests/go-peer ./tar \"$PWD\"");
    let mut scripts: Vec<_> = [
        "-Hgnu",
        "-Hustar",
        "-Hpax",
        "-zHoldgnu",
        "-SHgnu",
        "-SHpax",
        "-Hpax --sparse-version=0.0",
        "-Hpax --sparse-version=0.1",
        "-Vlabel",
        "-b1",
        "--mtime=@-3600",
        "-Hpax --mtime=@-3600",
        "--zstd",
        ".terraform",
    ]
    .map(|options| format!("tar -cf- {options} ."))
    .into();
    scripts.extend(
        ["", "-z", "--zstd", "--format=pax", "--format=ustar", "--format=gnutar"]
            .map(|options| format!("bsdtar -cf- {options} .")),
    );
    scripts.extend(["GNU", "PAX"].map(|format| format!("{go} {format}")));
    let written = |script: &str| {
        Command::new("sh").args(["-c", script]).env("LC_ALL", "C.UTF-8").current_dir(&source).output().unwrap().stdout
    };
    for script in scripts {
        let workdir = Workdir::new();
        unpack(&written(&script), &workdir).await.unwrap_or_else(|error| panic!("{script}: {error}"));
        assert!(workdir.modules() == expected.modules(), "{script}");
    }
    for (options, format) in [("-J", "xz"), ("-j", "bzip2"), ("--format=zip", "zip")] {
        let error =
            unpack(&written(&format!("bsdtar -cf- {options} {MODULES}/m/real")), Workdir::new()).await.unwrap_err();
        assert!(error.to_string().contains(format), "{error}");
    }
}
