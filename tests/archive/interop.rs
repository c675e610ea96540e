//! Coder's archives, and GNU tar.

use std::{
    fs::{self, File},
    path::Path,
    process::Command,
};

use hashfirst::archive::{PackError, Unpacker, pack};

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
            (Err(PackError::MissingModule { .. }), None, Some("module_dir_unreadable")) => {}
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
#[ignore = "needs GNU tar"]
async fn what_gnu_tar_writes_unpacks_unless_it_is_sparse() {
    let name = format!("m/{}/{}模块.tf", "d".repeat(60), "f".repeat(60));
    let source = Workdir::with(&["m"], &[(&name, Node::Script("x".into()))]);
    source.put_zeros("m/holes", 1 << 20);
    for options in ["-Hgnu", "-Hustar", "-Hpax", "-zHoldgnu", "-SHgnu", "-SHpax"] {
        let archive = Command::new("tar").args(["-cf-", options, "."]).current_dir(&source).output().unwrap().stdout;
        let workdir = Workdir::new();
        match unpack(&archive, &workdir).await {
            Ok(_) => assert!(workdir.modules() == source.modules(), "{options}"),
            Err(error) => assert!(options.contains('S') && error.to_string().contains("sparse"), "{options}: {error}"),
        }
    }
}
