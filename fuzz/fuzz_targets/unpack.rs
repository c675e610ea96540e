//! Any bytes as an archive, and any entries under valid checksums, unpacked over an older version.
#![no_main]

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use arbitrary::Arbitrary;
use futures::executor::block_on;
use hashfirst::archive::{UnpackError, Unpacker};

const OLD: &str = "what was here before, at more length than a fuzzer will guess";
const KINDS: &[u8] = b"0000555\x0011222367xgLKSV";
const PARTS: [&str; 10] = ["modules", "a", "b", "lock", ".terraform", "main.tf", "..", ".", "", "\0"];

#[derive(Debug, Arbitrary)]
enum Chunk<'a> {
    Raw(&'a [u8]),
    Entry {
        kind: u8,
        in_data_folder: bool,
        parts: Vec<u8>,
        claimed_size: Option<u32>,
        data: &'a [u8],
    },
    Pax {
        key: u8,
        value: &'a str,
    },
    /// The target of the next entry, if that is a link.
    Target(Vec<u8>),
    End,
}

fn entry(out: &mut Vec<u8>, kind: u8, name: &str, size: usize, data: &[u8]) {
    let mut header = [0; 512];
    let mut set = |offset: usize, field: &[u8]| header[offset..][..field.len()].copy_from_slice(field);
    set(0, &name.as_bytes()[..name.len().min(100)]);
    set(100, b"0000644");
    set(124, format!("{size:011o}").as_bytes());
    set(148, b"        ");
    set(156, &[kind]);
    set(257, b"ustar  \0");
    let sum: u32 = header.iter().map(|&byte| u32::from(byte)).sum();
    header[148..155].copy_from_slice(format!("{sum:06o}\0").as_bytes());
    out.extend(header.iter().chain(data));
    out.resize(out.len().next_multiple_of(512), 0);
}

fn pax(out: &mut Vec<u8>, rest: &str) {
    let len = (rest.len()..).find(|len| len.to_string().len() + rest.len() == *len).unwrap();
    entry(out, b'x', "pax", len, format!("{len}{rest}").as_bytes());
}

fn encode(chunks: &[Chunk]) -> Vec<u8> {
    let mut out = Vec::new();
    for chunk in chunks {
        match chunk {
            Chunk::Raw(bytes) => out.extend(*bytes),
            Chunk::Entry { kind, in_data_folder, parts, claimed_size, data } => {
                let parts = parts.iter().map(|&part| PARTS[part as usize % PARTS.len()]);
                let name =
                    in_data_folder.then_some(".terraform").into_iter().chain(parts).collect::<Vec<_>>().join("/");
                let size = claimed_size.map_or(data.len(), |size| size as usize);
                entry(&mut out, KINDS[*kind as usize % KINDS.len()], &name, size, data);
            }
            Chunk::Pax { key, value } => {
                let rest = format!(
                    " {}{value}\n",
                    ["path=.terraform/", "size=", "GNU.sparse.", "GNU.sparse.map=", ""][*key as usize % 5]
                );
                pax(&mut out, &rest);
            }
            Chunk::Target(parts) => {
                let parts: Vec<_> = parts.iter().map(|&part| PARTS[part as usize % PARTS.len()]).collect();
                pax(&mut out, &format!(" linkpath={}\n", parts.join("/")));
            }
            Chunk::End => out.extend([0; 1024]),
        }
    }
    out
}

/// Every file's content, and `None` for a folder. Anything else is a failure.
fn snapshot(folder: &Path) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
    let mut found = BTreeMap::new();
    for child in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let kind = child.file_type().unwrap();
        if !kind.is_file() {
            assert!(kind.is_dir());
            found.extend(snapshot(&child.path()));
        }
        found.insert(child.path(), kind.is_file().then(|| fs::read(child.path()).unwrap()));
    }
    found
}

libfuzzer_sys::fuzz_target!(|input: (bool, Vec<Chunk>)| {
    let (is_template, chunks) = input;
    let root = tempfile::tempdir().unwrap();
    let (workdir, data) = (root.path().join("work"), root.path().join("work/.terraform"));
    fs::create_dir_all(data.join("modules/a")).unwrap();
    for name in ["main.tf", ".terraform/lock", ".terraform/modules/a/main.tf"] {
        fs::write(workdir.join(name), OLD).unwrap();
    }
    let mut before = snapshot(root.path());
    let unpacker = Unpacker::new().template(is_template).max_entries(200).max_size(1 << 20).max_header_size(4096);
    let result = block_on(unpacker.reader(&encode(&chunks)[..], &workdir));
    let mut after = snapshot(root.path());
    assert!(!matches!(result, Err(UnpackError::Transfer(_))));
    // No link may have copied a file that was there before.
    assert!(
        after.iter().all(|(path, content)| content.as_deref() != Some(OLD.as_bytes()) || before.contains_key(path))
    );
    if let Ok(unpacked) = result {
        let is_kept = |path: &Path| {
            if is_template {
                return !path.starts_with(&workdir) || path.starts_with(&data);
            }
            !path.starts_with(&data) || (path.starts_with(data.join("modules")) && !unpacked.replaced_modules())
        };
        before.retain(|path, _| is_kept(path));
        after.retain(|path, _| is_kept(path));
    }
    assert_eq!(before, after);
});
