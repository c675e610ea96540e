//! The rules for entries. The `tar` crate only parses; it never touches the disk.

use std::{
    io::{self, Read},
    path::{Path, PathBuf},
};

use cap_std::fs::Dir;
use tar::{Archive, Entry, EntryType};
use tokio_util::sync::CancellationToken;

use super::{
    EntryProblem, UnpackError, Unpacked,
    input::{BUFFER_SIZE, Bounds, Meter, decoded},
    writer::Writer,
};
use crate::{
    archive::{DATA_FOLDER, MODULES_FOLDER, is_too_long},
    disk::system,
};

/// Blocks. Writes what the archive has under `.terraform` into `root`, which is empty.
pub(super) fn extract(
    source: impl Read,
    root: Dir,
    limits: Bounds,
    stop: &CancellationToken,
) -> Result<Unpacked, UnpackError> {
    let meter = Meter::new(limits, stop);
    let explain = |error| meter.explain(error);
    let mut archive = Archive::new(meter.watch(decoded(source, stop).map_err(explain)?));
    let mut entries = archive.entries().map_err(explain)?;
    let mut writer = Writer::new(root, limits.max_entries);
    let mut buffer = vec![0; BUFFER_SIZE];
    let mut unpacked = Unpacked::default();

    while let Some(mut entry) = meter.headers(|| entries.next()).transpose().map_err(explain)? {
        writer.count_entry()?;
        if entry.header().entry_type().is_pax_global_extensions() {
            meter.headers(|| io::copy(&mut entry, &mut io::sink())).map_err(explain)?;
            continue;
        }
        let (name, is_folder) = check(&mut entry)?;
        unpacked.replaced_modules |= name.starts_with(MODULES_FOLDER);
        if is_folder {
            writer.folder(&name)?;
            continue;
        }
        let size = entry.size();
        meter.check_room(size)?;
        let mut file = writer.file(&name, size, entry.header().mode().map_err(explain)? & 0o100 != 0)?;
        for offset in (0..size).step_by(BUFFER_SIZE) {
            let block = &mut buffer[..(size - offset).min(BUFFER_SIZE as u64) as usize];
            entry.read_exact(block).map_err(explain)?;
            file.append(block)?;
        }
        if !file.is_duplicate() {
            unpacked.files += 1;
            unpacked.size += size;
        }
    }
    if meter.ran_out() {
        return Err(UnpackError::Truncated);
    }

    // Reading on reaches gzip's checksum, and finds entries that a zeroed header would hide.
    let mut rest = archive.into_inner();
    loop {
        match rest.read(&mut buffer).map_err(explain)? {
            0 => return Ok(unpacked),
            count if buffer[..count].iter().all(|&byte| byte == 0) => {}
            _ => return Err(UnpackError::malformed("there is data after its end marker")),
        }
    }
}

/// The entry's name without any `.`, and whether it is a folder.
fn check(entry: &mut Entry<'_, impl Read>) -> Result<(PathBuf, bool), UnpackError> {
    let raw = entry.path_bytes().into_owned();
    let refuse = |problem| UnpackError::entry(Path::new(&*String::from_utf8_lossy(&raw)), problem);
    let is_folder = match entry.header().entry_type() {
        EntryType::Directory => true,
        // The oldest format marks a folder only by its slash.
        EntryType::Regular | EntryType::Continuous => raw.ends_with(b"/"),
        EntryType::Symlink | EntryType::Link => return Err(refuse(EntryProblem::Link)),
        EntryType::GNUSparse => return Err(refuse(EntryProblem::Sparse)),
        _ => return Err(refuse(EntryProblem::Special)),
    };
    // The parser skips a record that it cannot read, and would fall back on a shortened name.
    let unreadable = |_| UnpackError::malformed("a PAX record cannot be read");
    for record in entry.pax_extensions().map_err(unreadable)?.into_iter().flatten() {
        if record.map_err(unreadable)?.key_bytes().starts_with(b"GNU.sparse.") {
            return Err(refuse(EntryProblem::Sparse));
        }
    }
    // Parsers disagree on whether such data is skipped or read as further entries.
    if is_folder && entry.size() > 0 {
        return Err(refuse(EntryProblem::Special));
    }
    Ok((checked_name(&raw, is_folder).map_err(refuse)?, is_folder))
}

fn checked_name(raw: &[u8], is_folder: bool) -> Result<PathBuf, EntryProblem> {
    let mut name = PathBuf::new();
    if raw.starts_with(b"/") || Path::new(&*String::from_utf8_lossy(raw)).is_absolute() || raw.contains(&0) {
        return Err(EntryProblem::UnsafeName);
    }
    for part in raw.split(|&byte| byte == b'/') {
        match part {
            b"" | b"." => {}
            b".." => return Err(EntryProblem::UnsafeName),
            _ => name.push(system::tree::file_name(part).ok_or(EntryProblem::UnsupportedName)?),
        }
    }
    let is_workdir = is_folder && name.as_os_str().is_empty();
    if !is_workdir && !name.starts_with(DATA_FOLDER) {
        Err(EntryProblem::Outside)
    } else if is_too_long(&name) {
        Err(EntryProblem::NameTooLong)
    } else if !is_folder && Path::new(MODULES_FOLDER).starts_with(&name) {
        Err(EntryProblem::Conflict)
    } else {
        Ok(name)
    }
}
