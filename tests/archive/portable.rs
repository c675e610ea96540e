//! What must be the same on every system, and the names that only some can hold.

use std::fs;

use hashfirst::archive::{EntryProblem, UnpackError, pack};

use crate::fixtures::*;

#[tokio::test]
async fn a_tree_has_the_same_digest_on_every_system() {
    let long = format!("m/{}/größe.tf", "n".repeat(90));
    let nodes = [
        ("m/a/z.tf", file("z")),
        ("m/a-b.tf", file("")),
        ("m/B.tf", file("b")),
        ("m/empty", Node::Folder),
        (&long, file("long")),
    ];
    let workdir = Workdir::with(&["m"], &nodes);
    let packed = pack(&workdir).await.unwrap();
    assert_eq!(
        packed.upload().unwrap().digest().to_string(),
        "a25099b29ff5eac22d1168238a42ab9fcb99aed42777733b476cc84857eb72ba"
    );
    assert_eq!(contents(&packed).await, workdir.modules());
}

#[tokio::test]
async fn a_name_that_this_system_cannot_hold_is_an_error_that_names_it() {
    for name in ["CON", "nul.tf", "com1.tar.gz", "a:b", "a.", "a ", "a?", "aux/main.tf", r"..\..\x"] {
        let workdir = Workdir::new();
        match unpack(&tar(&[module_file(name, "x")]), &workdir).await {
            Ok(_) => assert!(!cfg!(windows) && fs::read(workdir.at(name)).unwrap() == b"x", "{name}"),
            Err(UnpackError::Entry { name: shown, problem: EntryProblem::UnsupportedName, .. }) => {
                assert!(cfg!(windows) && shown.ends_with(&name.replace('\\', "/")), "{shown}");
            }
            Err(error) => panic!("{name}: {error}"),
        }
    }
}

#[tokio::test]
async fn names_that_differ_only_in_case_never_get_each_others_content() {
    let probe = Workdir::with(&[], &[("lower", file(""))]);
    let ignores_case = probe.at("LOWER").exists();
    for ([first, second], content) in [(["a.tf", "A.tf"], "1"), (["a.tf", "A.tf"], "2"), (["m/a", "M/b"], "2")] {
        let workdir = Workdir::new();
        match unpack(&tar(&[module_file(first, "1"), module_file(second, content)]), &workdir).await {
            Ok(unpacked) => assert!(!ignores_case && unpacked.files() == 2),
            Err(UnpackError::Entry { name, problem: EntryProblem::NameClash, .. }) => {
                assert!(ignores_case && name.ends_with(second))
            }
            Err(error) => panic!("{second}: {error}"),
        }
    }
}
