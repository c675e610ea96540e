use std::path::Path;

use hashfirst::archive::{NoticeKind::*, PackError, Packer, UnpackError, pack_template, unpack_template};

use crate::{fixtures::*, support::names};

const KEPT: [&str; 5] =
    [".terraform.lock.hcl", "main.tf", "modules/x/terraform.tfvars", "prod.tfvars", "scripts/run.sh"];

fn template(names: &[&str]) -> Workdir {
    let workdir = Workdir::new();
    names.iter().for_each(|name| workdir.put(workdir.as_ref().join(name), &file(name)));
    workdir
}

#[tokio::test]
async fn packing_leaves_out_what_coder_does_and_says_so() {
    let left_out = [
        (".env", DotFile),
        (".git", DotFile),
        (".terraform", DataFolder),
        ("a.auto.tfvars", AutomaticVariables),
        ("build", DataFolder),
        ("scripts/.cache", DotFile),
        ("scripts/b.auto.tfvars.json", AutomaticVariables),
        ("terraform.tfstate.d", State),
        ("terraform.tfvars", AutomaticVariables),
        ("terraform.tfvars.json", AutomaticVariables),
    ];
    let (clean, workdir) = (template(&KEPT), template(&KEPT));
    left_out.iter().for_each(|(name, kind)| {
        workdir.put(
            workdir.as_ref().join(name).join(if *kind == AutomaticVariables { "" } else { "f" }).components().as_path(),
            &file("secret"),
        )
    });
    let packed = Packer::new().data_dir("build").pack_template(&workdir).await.unwrap();
    assert_eq!(notices(packed.report()), left_out.map(|(name, kind)| (name.to_owned(), kind)));
    assert_eq!(packed.to_bytes(), pack_template(&clean).await.unwrap().to_bytes());
    let elsewhere = Workdir::new();
    unpack_template(&packed.to_bytes(), &elsewhere).await.unwrap();
    assert_eq!(snapshot(&elsewhere), snapshot(&clean));
}

#[cfg(unix)]
#[tokio::test]
async fn a_link_brings_in_neither_what_is_left_out_nor_what_lies_outside() {
    let workdir = template(&["real.tf", ".secret/key", "terraform.tfstate"]);
    for (name, target) in [("a", ".secret/key"), ("b", "terraform.tfstate"), ("c", ".."), ("d.tf", "real.tf")] {
        workdir.put(workdir.as_ref().join(name), &link(target));
    }
    let (packed, elsewhere) = (pack_template(&workdir).await.unwrap(), Workdir::new());
    assert_eq!(notices(packed.report())[1..4], [("a".into(), DotFile), ("b".into(), State), ("c".into(), OutsideLink)]);
    unpack_template(&packed.to_bytes(), &elsewhere).await.unwrap();
    assert_eq!(names(&elsewhere), ["d.tf", "real.tf"]);
}

#[tokio::test]
async fn a_template_needs_a_configuration_at_its_top_and_must_be_under_a_mebibyte() {
    for names in [&[][..], &["sub/main.tf", ".hidden.tf", "folder.tf/f"]] {
        assert!(matches!(pack_template(template(names)).await, Err(PackError::NoTemplate { .. })));
    }
    let workdir = template(&["main.tf.json"]);
    let with_file = async |len| {
        workdir.put(workdir.as_ref().join("big"), &Node::File(vec![0; len]));
        pack_template(&workdir).await
    };
    assert_eq!(with_file((1 << 20) - 3072).await.unwrap().to_bytes().len(), (1 << 20) - 512);
    let error = with_file((1 << 20) - 2560).await.unwrap_err().to_string();
    assert!(
        error.ends_with("(Packer::max_size); the largest files are big (1046016 bytes), main.tf.json (12 bytes)"),
        "{error}"
    );
    Packer::new().max_size(1 << 20).pack_template(&workdir).await.unwrap();
}

#[tokio::test]
async fn the_end_marker_may_be_missing_but_a_cut_entry_changes_nothing() {
    let archive = [entry(b'0', "main.tf", "version 2"), entry(b'0', &"n".repeat(120), &"x".repeat(600))].concat();
    for len in (128..=archive.len()).step_by(128) {
        let workdir = version_1();
        match unpack_template(&archive[..len], &workdir).await {
            Ok(unpacked) => assert!([(1024, 1), (archive.len(), 2)].contains(&(len, unpacked.files())), "{len}"),
            Err(UnpackError::Truncated) if len != 1024 && len != archive.len() => {
                assert_eq!(snapshot(&workdir), snapshot(version_1()))
            }
            Err(error) => panic!("{len}: {error}"),
        }
    }
}

#[tokio::test]
async fn the_two_archives_unpack_in_either_order() {
    let modules = tar(&[module_file("m/f", "module")]);
    let template = [
        entry(b'0', "main.tf", "2"),
        entry(b'0', "modules/new", ""),
        module_file("m/f", "stale"),
        link_entry(b'2', "out", "../x"),
    ]
    .concat();
    let [first, second] = [(); 2].map(|()| self::template(&["main.tf", "modules/old"]));
    let unpacked = unpack_template(&template, &first).await.unwrap();
    assert_eq!(notices(unpacked.report()), [("out".into(), OutsideLink), (".terraform".into(), DataFolder)]);
    unpack(&modules, &first).await.and(unpack(&modules, &second).await).unwrap();
    unpack_template(&template, &second).await.unwrap();
    let found = snapshot(&second);
    assert_eq!(snapshot(&first), found);
    assert_eq!(
        ["main.tf", "modules/old", ".terraform/modules/m/f"].map(|name| &found[Path::new(name)]),
        [&file("2"), &file("modules/old"), &file("module")]
    );
    assert!(matches!(unpack_template(&entry(b'0', "../f", ""), &first).await, Err(UnpackError::Entry { .. })));
}

#[tokio::test]
async fn a_data_folder_of_another_name_is_left_alone_too() {
    let (workdir, archive) =
        (Workdir::new(), [entry(b'0', "build/modules/f", ""), entry(b'0', "builder.tf", "")].concat());
    for data_dir in ["./build".into(), workdir.as_ref().join("build")] {
        let unpacked = hashfirst::archive::Unpacker::new()
            .template(true)
            .data_dir(data_dir)
            .reader(&archive[..], &workdir)
            .await
            .unwrap();
        assert_eq!(
            (notices(unpacked.report()), names(&workdir)),
            (vec![("build".into(), DataFolder)], vec!["builder.tf".into()])
        );
    }
}
