//! What `modules.json` says about where modules lie.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::Read,
    path::{Component, Path, PathBuf},
};

use bytes::Bytes;
use serde_json::Value;

use super::{PackError, tree::Tree};
use crate::{archive::MODULES_FOLDER, disk::if_exists};

pub(super) const MANIFEST: &str = ".terraform/modules/modules.json";

/// Room for tens of thousands of modules.
const MAX_SIZE: u64 = 8 << 20;

/// Paths here start at the working directory.
#[derive(Default)]
pub(super) struct Manifest {
    pub(super) bytes: Bytes,
    /// Each package, with the module folders that are listed in it.
    pub(super) packages: BTreeMap<PathBuf, BTreeSet<PathBuf>>,
    /// Listed folders that are neither in a package nor part of the template.
    pub(super) outside: BTreeSet<PathBuf>,
}

impl Manifest {
    pub(super) fn read(tree: &Tree) -> Result<Option<Self>, PackError> {
        let path = Path::new(MANIFEST);
        let Some(file) = if_exists(tree.open_file(path)).map_err(PackError::reading(path))? else {
            return Ok(None);
        };
        let mut bytes = Vec::new();
        file.take(MAX_SIZE + 1).read_to_end(&mut bytes).map_err(PackError::reading(path))?;
        Self::parse(bytes.into()).map(Some).map_err(|reason| PackError::Manifest { reason })
    }

    /// As lenient as Go's `encoding/json`, which is what reads the file at the other end.
    fn parse(bytes: Bytes) -> Result<Self, String> {
        if bytes.len() as u64 > MAX_SIZE {
            return Err(format!("it is over the limit of {MAX_SIZE} bytes"));
        }
        if [&b"\xef\xbb\xbf"[..], b"\xff\xfe", b"\xfe\xff"].iter().any(|mark| bytes.starts_with(mark)) {
            return Err("it starts with a byte order mark; Terraform reads only UTF-8 without one".into());
        }
        let root = serde_json::from_str(&String::from_utf8_lossy(&bytes)).map_err(|error| error.to_string())?;
        let modules = match field(&root, "Modules")? {
            Value::Array(modules) => &modules[..],
            Value::Null => &[],
            _ => return Err("\"Modules\" is not a list".into()),
        };
        let mut manifest = Self { bytes, ..Self::default() };
        for module in modules {
            match field(module, "Dir")? {
                Value::String(dir) => manifest.add(dir),
                Value::Null => {}
                _ => return Err("a \"Dir\" is not a string".into()),
            }
        }
        Ok(manifest)
    }

    fn add(&mut self, dir: &str) {
        let path = Path::new(dir);
        let folder =
            cleaned(path).filter(|folder| folder.starts_with(MODULES_FOLDER) && folder != Path::new(MODULES_FOLDER));
        if let Some(folder) = folder {
            self.packages.entry(folder.components().take(3).collect()).or_default().insert(folder);
            return;
        }
        let is_plain = path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        // A download that was recorded with backslashes must not pass for a local module.
        if !is_plain || dir.replace('\\', "/").starts_with(MODULES_FOLDER) {
            self.outside.insert(path.to_owned());
        }
    }
}

/// Keys match in any case, and `null` stands for anything that is absent.
fn field<'a>(object: &'a Value, key: &str) -> Result<&'a Value, String> {
    match object {
        Value::Object(fields) => {
            let found = fields.iter().find(|(name, _)| name.eq_ignore_ascii_case(key));
            Ok(found.map_or(&Value::Null, |(_, value)| value))
        }
        Value::Null => Ok(object),
        _ => Err(format!("expected an object with {key:?}")),
    }
}

/// Without `.` and `..`; `None` if the path leaves the folder that it starts from.
fn cleaned(path: &Path) -> Option<PathBuf> {
    let mut clean = PathBuf::new();
    for part in path.components() {
        match part {
            Component::Normal(name) => clean.push(name),
            Component::CurDir => {}
            Component::ParentDir => clean.pop().then_some(())?,
            Component::RootDir | Component::Prefix(_) => return None,
        }
    }
    Some(clean)
}
