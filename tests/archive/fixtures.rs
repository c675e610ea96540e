use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
    process::Command,
    time::{Duration, Instant},
};

use futures::StreamExt;
use hashfirst::{
    Error, Payload,
    archive::{NoticeKind, Packed, UnpackError, Unpacked, Unpacker},
};
use system::*;
use tempfile::TempDir;

#[cfg(unix)]
mod system {
    pub use std::os::unix::fs::symlink;
    use std::{fs, io, os::unix::fs::PermissionsExt, path::Path};

    pub fn make_executable(path: &Path) -> io::Result<()> {
        fs::set_permissions(path, fs::Permissions::from_mode(0o755))
    }

    pub fn is_executable(about: &fs::Metadata) -> bool {
        about.permissions().mode() & 0o100 != 0
    }
}

#[cfg(windows)]
mod system {
    pub use std::os::windows::fs::symlink_file as symlink;
    use std::{fs, io, path::Path};

    pub fn make_executable(_: &Path) -> io::Result<()> {
        Ok(())
    }

    pub fn is_executable(_: &fs::Metadata) -> bool {
        false
    }
}

pub const MODULES: &str = ".terraform/modules";

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Node {
    Folder,
    File(Vec<u8>),
    Script(Vec<u8>),
    Link(PathBuf),
}

pub type Snapshot = BTreeMap<PathBuf, Node>;

pub fn file(content: &str) -> Node {
    Node::File(content.into())
}

pub fn link(target: impl Into<PathBuf>) -> Node {
    Node::Link(target.into())
}

pub struct Workdir(TempDir);

impl Workdir {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// `dirs` and the names of `nodes` start at `.terraform/modules`.
    pub fn with(dirs: &[&str], nodes: &[(&str, Node)]) -> Self {
        let workdir = Self::new();
        workdir.list(dirs.iter().map(|dir| format!("{MODULES}/{dir}")));
        nodes.iter().for_each(|(name, node)| workdir.put(name, node));
        workdir
    }

    pub fn list(&self, dirs: impl IntoIterator<Item = impl ToString>) {
        let modules: Vec<_> = dirs.into_iter().map(|dir| serde_json::json!({"Dir": dir.to_string()})).collect();
        self.put("modules.json", &file(&serde_json::json!({"Modules": modules}).to_string()));
    }

    pub fn put(&self, name: impl AsRef<Path>, node: &Node) {
        let path = self.at(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        match node {
            Node::Folder => fs::create_dir_all(&path),
            Node::File(content) => fs::write(&path, content),
            Node::Script(content) => fs::write(&path, content).and_then(|()| make_executable(&path)),
            Node::Link(target) => symlink(target, &path),
        }
        .unwrap();
    }

    pub fn put_zeros(&self, name: &str, len: usize) {
        self.put(name, &file(""));
        File::create(self.at(name)).unwrap().set_len(len as u64).unwrap();
    }

    pub fn at(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(MODULES).join(name)
    }

    pub fn modules(&self) -> Snapshot {
        snapshot(self.at(""))
    }
}

impl AsRef<Path> for Workdir {
    fn as_ref(&self) -> &Path {
        self.0.path()
    }
}

pub fn snapshot(root: impl AsRef<Path>) -> Snapshot {
    let (mut found, mut folders) = (Snapshot::new(), vec![root.as_ref().to_owned()]);
    while let Some(folder) = folders.pop() {
        for child in fs::read_dir(folder).unwrap().map(Result::unwrap) {
            let (path, about) = (child.path(), child.metadata().unwrap());
            let node = match is_executable(&about) {
                _ if about.is_symlink() => Node::Link(fs::read_link(&path).unwrap()),
                _ if about.is_dir() => Node::Folder,
                false => Node::File(fs::read(&path).unwrap()),
                true => Node::Script(fs::read(&path).unwrap()),
            };
            folders.extend(about.is_dir().then(|| path.clone()));
            found.insert(path.strip_prefix(&root).unwrap().to_owned(), node);
        }
    }
    found
}

pub async fn payload(packed: &Packed) -> Payload {
    hashfirst::receive(packed.upload().unwrap().frames().map(Ok::<_, Error>)).await.unwrap()
}

/// The modules folder that `packed` unpacks to.
pub async fn contents(packed: &Packed) -> Snapshot {
    let elsewhere = Workdir::new();
    hashfirst::archive::unpack(&payload(packed).await, &elsewhere).await.unwrap();
    elsewhere.modules()
}

pub fn report(packed: &Packed) -> Vec<(&str, NoticeKind)> {
    let names = packed.report().iter().map(|notice| notice.path().to_str().unwrap());
    let names = names.map(|name| name.strip_prefix(".terraform/modules/").unwrap_or(name));
    names.zip(packed.report().iter().map(|notice| notice.kind())).collect()
}

pub async fn unpack(archive: &[u8], workdir: impl AsRef<Path>) -> Result<Unpacked, UnpackError> {
    Unpacker::new().reader(archive, workdir).await
}

/// A header that no library would write for us. `name` is cut to its field.
pub fn header(kind: u8, name: &str, size: u64) -> Vec<u8> {
    let mut header = tar::Header::new_gnu();
    let len = name.len().min(100);
    header.as_old_mut().name[..len].copy_from_slice(&name.as_bytes()[..len]);
    header.as_old_mut().linkflag = [kind];
    header.as_gnu_mut().unwrap().set_real_size(0);
    header.set_mode(0o644);
    header.set_size(size);
    header.set_cksum();
    header.as_bytes().to_vec()
}

pub fn entry(kind: u8, name: &str, data: &str) -> Vec<u8> {
    let long_name = if name.len() > 100 { entry(b'L', "././@LongLink", name) } else { Vec::new() };
    let mut bytes = [long_name, header(kind, name, data.len() as u64), data.into()].concat();
    bytes.resize(bytes.len().next_multiple_of(512), 0);
    bytes
}

pub fn module_file(name: &str, data: &str) -> Vec<u8> {
    entry(b'0', &format!("{MODULES}/{name}"), data)
}

pub fn pax(kind: u8, key: &str, value: &str) -> Vec<u8> {
    let rest = format!(" {key}={value}\n");
    let len = (rest.len()..).find(|len| len.to_string().len() + rest.len() == *len).unwrap();
    entry(kind, "pax", &format!("{len}{rest}"))
}

pub fn tar(entries: &[Vec<u8>]) -> Vec<u8> {
    [entries.concat(), vec![0; 1024]].concat()
}

pub fn gzip(data: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(data).unwrap();
    encoder.finish().unwrap()
}

/// Returns stdout.
pub fn run(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into()
}

pub async fn until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(20), "it never happened");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

pub fn version_1() -> Workdir {
    let nodes =
        ["m/main.tf", "m/gone.tf", "../providers/p", "../lock", "../../main.tf"].map(|name| (name, file("version 1")));
    Workdir::with(&["m"], &nodes)
}

/// Also checks that nothing has changed.
pub async fn refusal(unpacker: Unpacker, archive: &[u8]) -> UnpackError {
    let workdir = version_1();
    let before = snapshot(&workdir);
    let error = unpacker.reader(archive, &workdir).await.unwrap_err();
    assert_eq!(snapshot(&workdir), before, "{error}");
    error
}

pub fn link_entry(kind: u8, name: &str, target: &str) -> Vec<u8> {
    [pax(b'x', "linkpath", target), entry(kind, name, "")].concat()
}

pub fn notices(report: &[hashfirst::archive::Notice]) -> Vec<(String, NoticeKind)> {
    report
        .iter()
        .map(|notice| {
            (notice.path().to_str().unwrap().replace('\\', "/").replace(".terraform/modules/", ""), notice.kind())
        })
        .collect()
}
