//! Reads `modules.json` as Go's `encoding/json` does, and moves the folders that it names.

use std::{
    collections::BTreeMap,
    io::{self, Read},
};

use bytes::Bytes;
use serde_json::value::RawValue;

/// Room for tens of thousands of modules.
const MAX_SIZE: u64 = 8 << 20;

type Object<'a> = Option<BTreeMap<String, &'a RawValue>>;

/// Stops just past the size that [`relocate`] accepts.
pub(super) fn read(file: impl Read) -> io::Result<Bytes> {
    let mut bytes = Vec::new();
    file.take(MAX_SIZE + 1).read_to_end(&mut bytes).map(|_| bytes.into())
}

/// Puts what `place` makes of each module's `Dir` and `Source` in place of that `Dir`. No other byte changes.
pub(super) fn relocate(bytes: Bytes, mut place: impl FnMut(&str, &str) -> String) -> Result<Bytes, String> {
    if bytes.len() as u64 > MAX_SIZE {
        return Err(format!("it is over the limit of {MAX_SIZE} bytes"));
    }
    if [&b"\xef\xbb\xbf"[..], b"\xff\xfe", b"\xfe\xff"].iter().any(|mark| bytes.starts_with(mark)) {
        return Err("it starts with a byte order mark; Terraform reads only UTF-8 without one".into());
    }
    if bytes.is_empty() {
        return Ok(bytes);
    }
    let text = String::from_utf8_lossy(&bytes);
    let root: Object = serde_json::from_str(&text).map_err(|error| error.to_string())?;
    let modules: Option<Vec<&RawValue>> =
        serde_json::from_str(field(&root, "Modules")).map_err(|_| "\"Modules\" is not a list")?;
    let (mut moved, mut copied) = (String::new(), 0);
    for module in modules.into_iter().flatten() {
        let module: Object = serde_json::from_str(module.get()).map_err(|_| "expected an object with \"Dir\"")?;
        let spelled = field(&module, "Dir");
        let Some(dir) = serde_json::from_str::<Option<String>>(spelled).map_err(|_| "a \"Dir\" is not a string")?
        else {
            continue;
        };
        let placed = place(&dir, &serde_json::from_str::<String>(field(&module, "Source")).unwrap_or_default());
        if placed != dir {
            let start = spelled.as_ptr().addr() - text.as_ptr().addr();
            moved.extend([&text[copied..start], &serde_json::Value::from(placed).to_string()]);
            copied = start + spelled.len();
        }
    }
    Ok(if copied == 0 { bytes.clone() } else { (moved + &text[copied..]).into() })
}

/// A field's JSON, as a slice of the manifest. Keys match in any case, and `null` stands for what is absent.
fn field<'a>(object: &Object<'a>, key: &str) -> &'a str {
    object.iter().flatten().find(|(name, _)| name.eq_ignore_ascii_case(key)).map_or("null", |(_, value)| value.get())
}
