//! Decides what goes into the archive, before any module's file is read.

use std::{
    cmp::Reverse,
    path::{Path, PathBuf},
};

use tokio_util::sync::CancellationToken;

use super::{
    Notice, NoticeKind, PackError, Packer,
    encode::Encoder,
    entry::{Content, Entry, archive_size, size_of_entries},
    manifest::{MANIFEST, Manifest},
    report::{CODER_MAX_ARCHIVE_SIZE, CODER_MAX_FILE_SIZE},
    tree::{Listing, Tree, Walk},
};
use crate::archive::MODULES_FOLDER;

#[derive(Default)]
pub(super) struct Plan {
    /// `None` if there is nothing to pack.
    pub(super) encoder: Option<Encoder>,
    pub(super) report: Vec<Notice>,
}

struct Package {
    path: PathBuf,
    size: u64,
    listing: Listing,
}

impl Plan {
    /// Blocks.
    pub(super) fn new(workdir: &Path, options: &Packer, stop: &CancellationToken) -> Result<Self, PackError> {
        let Some(tree) = Tree::open(workdir)? else { return Ok(Self::default()) };
        let Some(manifest) = Manifest::read(&tree)? else { return Ok(Self::default()) };

        let mut walk = Walk::new(&tree, options.max_entries, stop);
        let mut packages = Vec::new();
        for (path, modules) in manifest.packages {
            let listing = walk.list(&path)?;
            if let Some(path) = modules.into_iter().find(|module| !accounts_for(&listing, module)) {
                return Err(PackError::MissingModule { path });
            }
            packages.push(Package { path, size: size_of_entries(&listing.entries), listing });
        }

        let mut entries =
            vec![Entry::new(MODULES_FOLDER, Content::Folder), Entry::new(MANIFEST, Content::Bytes(manifest.bytes))];
        let mut report: Vec<_> =
            manifest.outside.into_iter().map(|path| Notice::new(path, NoticeKind::OutsideModule)).collect();
        report.extend(fit(&mut packages, archive_size(&entries), options)?);
        let has_modules = packages.iter().any(|package| package.size > 0);
        for Package { listing, .. } in packages {
            entries.extend(listing.entries);
            report.extend(listing.left_out);
        }
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        report.extend(coder_notices(&entries));
        Ok(Self { encoder: has_modules.then(|| Encoder::new(tree, entries)), report })
    }
}

/// Whether a module's folder is either packed or reported.
fn accounts_for(listing: &Listing, module: &Path) -> bool {
    match listing.entries.binary_search_by(|entry| (*entry.name).cmp(module)) {
        Ok(index) => matches!(listing.entries[index].content, Content::Folder),
        Err(_) => module.ancestors().any(|path| listing.left_out.binary_search_by_key(&path, Notice::path).is_ok()),
    }
}

/// Removes the largest packages until the rest fit beside `overhead`, if that is allowed.
fn fit(packages: &mut Vec<Package>, overhead: u64, options: &Packer) -> Result<Vec<Notice>, PackError> {
    let mut by_size: Vec<_> = packages.iter().filter(|package| package.size > 0).collect();
    by_size.sort_by_key(|package| Reverse(package.size));
    let (mut size, max) = (overhead, options.max_size);
    let mut excess = Vec::new();
    for package in by_size.iter().rev() {
        size = size.saturating_add(package.size);
        if size > max {
            excess.push(Notice::new(&package.path, NoticeKind::DoesNotFit { size: package.size }));
        }
    }
    if !excess.is_empty() && !options.leave_out_to_fit {
        let largest = by_size.iter().take(5).map(|package| (package.path.clone(), package.size)).collect();
        return Err(PackError::TooLarge { size, max, largest });
    }
    excess.sort_by(|a, b| a.path().cmp(b.path()));
    packages.retain(|package| excess.binary_search_by_key(&&*package.path, Notice::path).is_err());
    Ok(excess)
}

fn coder_notices(entries: &[Entry]) -> impl Iterator<Item = Notice> {
    let files = entries.iter().filter(|entry| entry.content.size() > CODER_MAX_FILE_SIZE);
    let size = archive_size(entries);
    let archive = Notice::new(MODULES_FOLDER, NoticeKind::ArchiveTooLargeForCoder { size });
    files
        .map(|file| Notice::new(&*file.name, NoticeKind::FileTooLargeForCoder { size: file.content.size() }))
        .chain((size > CODER_MAX_ARCHIVE_SIZE).then_some(archive))
}
