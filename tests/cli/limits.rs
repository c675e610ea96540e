//! Input far beyond each default limit, in a process that may take 200 MiB and 10 s of CPU.

use std::{fs, io::Write};

use hashfirst::{DataUpload, Frame, UploadType};

use crate::{support::*, *};

fn capped(folder: &Path, script: &str) -> Output {
    // The cap counts every thread's stack, and the number of threads follows the cores.
    shell(folder, &format!("ulimit -d 204800; ulimit -t 10; export RUST_MIN_STACK=524288; {script}"))
}

fn header(size: i64, pieces: i32) -> Vec<u8> {
    let frame = Frame::Header(DataUpload::new(UploadType::MODULE_FILES, &[0; 32], size, pieces).unwrap()).encode();
    [&[frame.len() as u8], &frame[..]].concat()
}

#[test]
fn a_claim_beyond_a_limit_is_refused_by_name_and_one_within_it_costs_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let length_of_a_gibibyte = vec![0x80, 0x80, 0x80, 0x80, 0x04];
    for (input, flags, cause) in [
        (header(i64::MAX, 1), "", "over the limit of 68719476736 (--max-size)"),
        (header(1 << 30, 512), "--coder", "over the limit of 104857600"),
        (header(1 << 35, i32::MAX), "", "piece count 2147483647 is over the limit of 4194304"),
        (length_of_a_gibibyte.clone(), "", "over the limit of 4194304 (--max-message-size)"),
        (header(64 << 30, 1 << 22), "", "0 of 4194304 pieces"),
        (length_of_a_gibibyte, "--max-message-size 2g", "0 bytes into a message"),
    ] {
        fs::write(folder.path().join("in"), input).unwrap();
        fails(capped(folder.path(), &format!("hashfirst receive out {flags} < in")), cause);
        assert_eq!(names(&folder), ["in"]);
    }
}

#[test]
fn endless_and_huge_sources_stop_at_their_limit() {
    let folder = tempfile::tempdir().unwrap();
    let modules = folder.path().join(".terraform/modules");
    fs::create_dir_all(modules.join("m")).unwrap();
    fs::write(modules.join("modules.json"), r#"{"Modules":[{"Key":"m","Dir":".terraform/modules/m"}]}"#).unwrap();
    fs::File::create(modules.join("m/huge")).unwrap().set_len(1 << 38).unwrap();
    for (script, cause) in [
        ("hashfirst send /dev/zero --max-size 32m", "over the limit of 33554432 bytes (--max-size)"),
        ("hashfirst send .terraform/modules/m/huge --coder", "over Coder's limit of 104857600"),
        ("hashfirst pack . out", "104857600"),
    ] {
        fails(capped(folder.path(), script), cause);
    }
}

#[test]
fn a_payload_larger_than_the_memory_cap_goes_through() {
    let folder = tempfile::tempdir().unwrap();
    let mut file = fs::File::create(folder.path().join("in")).unwrap();
    file.write_all(&noise(1, MIB)).and_then(|()| file.set_len(300 << 20)).unwrap();
    let printed = succeeds(capped(
        folder.path(),
        "hashfirst send in | hashfirst receive out && hashfirst push out --exec 'hashfirst serve --stdio --store st'",
    ));
    let lines: Vec<_> = printed.lines().collect();
    assert!(lines.len() == 2 && lines[0] == lines[1], "{printed}");
    assert_eq!(folder.path().join("out").metadata().unwrap().len(), 300 << 20);
}
