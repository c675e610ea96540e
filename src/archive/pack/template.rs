//! Decides what goes into a template archive, by Coder's rules.

use std::{cmp::Reverse, fs, path::Path};

use tokio_util::sync::CancellationToken;

use super::{
    PackError, Packer, Plan,
    encode::Encoder,
    entry::{Content, Entry, archive_size},
    tree::Tree,
    walk::{Listing, Walk},
};
use crate::archive::{DATA_FOLDER, NoticeKind};

/// Coder's command line packs a template only if it is under 1 MiB.
const DEFAULT_MAX_SIZE: u64 = (1 << 20) - 1;

/// Blocks.
pub(super) fn plan(workdir: &Path, options: &Packer, stop: &CancellationToken) -> Result<Plan, PackError> {
    let tree = Tree::open(workdir, "").map_err(PackError::reading(workdir))?;
    let data = fs::canonicalize(workdir.join(&options.data_dir)).unwrap_or_default();
    let data = data.strip_prefix(&tree.canonical).ok();
    let excluded = |name: &Path| if Some(name) == data { Some(NoticeKind::DataFolder) } else { excluded(name) };
    let Listing { entries, notices } = Walk::new(&tree, options.max_entries, 0, &excluded, stop).list_root()?;
    if !entries.iter().any(is_top_configuration) {
        return Err(PackError::NoTemplate { path: workdir.to_owned() });
    }
    let (size, max) = (archive_size(&entries), options.max_size.unwrap_or(DEFAULT_MAX_SIZE));
    if size > max {
        let mut files: Vec<_> = entries.iter().filter(|entry| entry.content.size() > 0).collect();
        files.sort_by_key(|file| Reverse(file.content.size()));
        let largest = files.iter().take(5).map(|file| (file.name.to_path_buf(), file.content.size())).collect();
        return Err(PackError::TemplateTooLarge { size, max, largest });
    }
    Ok(Plan { encoder: Some(Encoder::new(tree, vec![entries])), report: notices })
}

fn excluded(name: &Path) -> Option<NoticeKind> {
    let (base, is_top) = (name.file_name()?.to_string_lossy(), name.iter().count() == 1);
    let stem = base.strip_suffix(".json").unwrap_or(&base);
    if base == DATA_FOLDER {
        Some(NoticeKind::DataFolder)
    } else if base.starts_with('.') && base != ".terraform.lock.hcl" {
        Some(NoticeKind::DotFile)
    } else if base.contains(".tfstate") {
        Some(NoticeKind::State)
    } else {
        (stem.ends_with(".auto.tfvars") || (is_top && stem == "terraform.tfvars"))
            .then_some(NoticeKind::AutomaticVariables)
    }
}

fn is_top_configuration(entry: &Entry) -> bool {
    let name = entry.name.to_string_lossy();
    matches!(entry.content, Content::File { .. })
        && entry.name.iter().count() == 1
        && (name.ends_with(".tf") || name.ends_with(".tf.json"))
}
