//! `.terraform/modules` on disk, and the walk that lists a package. Every call here blocks.
//!
//! Paths start at the working directory. A *name* is where something appears in the archive; its
//! *source* is where it really lies, which differs behind a link.

use std::{
    fs, io,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use cap_std::{
    ambient_authority,
    fs::{Dir, File, Metadata},
};
use tokio_util::sync::CancellationToken;

use super::{
    Notice, NoticeKind, PackError,
    entry::{Content, Entry},
};
use crate::{
    archive::{MODULES_FOLDER, is_too_long},
    disk::{if_exists, system},
    error::Error,
};

const GIT: &str = ".git";
const LEADS_NOWHERE: [ErrorKind; 4] =
    [ErrorKind::NotFound, ErrorKind::NotADirectory, ErrorKind::InvalidFilename, ErrorKind::PermissionDenied];

/// Reads go through one handle, so a link that appears after the walk cannot lead out either.
pub(super) struct Tree {
    dir: Dir,
    canonical: PathBuf,
}

impl Tree {
    /// `None` if Terraform has downloaded nothing. A mistyped `workdir` is an error.
    pub(super) fn open(workdir: &Path) -> Result<Option<Self>, PackError> {
        fs::metadata(workdir).map_err(PackError::reading(workdir))?;
        let path = workdir.join(MODULES_FOLDER);
        let tree = fs::canonicalize(&path)
            .and_then(|canonical| Ok(Self { dir: Dir::open_ambient_dir(&canonical, ambient_authority())?, canonical }));
        if_exists(tree).map_err(PackError::reading(&path))
    }

    /// Does not wait for a writer if `source` has become a pipe.
    pub(super) fn open_file(&self, source: &Path) -> io::Result<File> {
        self.dir.open_with(within(source), &system::tree::reading())
    }

    fn metadata(&self, source: &Path) -> io::Result<Metadata> {
        self.dir.symlink_metadata(within(source))
    }

    /// Where a link ends, or why it is not followed.
    fn resolve(&self, link: &Path) -> io::Result<Result<(PathBuf, Metadata), NoticeKind>> {
        let target = match fs::canonicalize(self.canonical.join(within(link))) {
            Ok(target) => target,
            Err(error) if system::tree::is_link_loop(&error) => return Ok(Err(NoticeKind::CyclicLink)),
            Err(error) if LEADS_NOWHERE.contains(&error.kind()) => return Ok(Err(NoticeKind::DanglingLink)),
            Err(error) => return Err(error),
        };
        let source = match target.strip_prefix(&self.canonical) {
            Ok(inner) if inner.as_os_str().is_empty() => return Ok(Err(NoticeKind::CyclicLink)),
            Ok(inner) => Path::new(MODULES_FOLDER).join(inner),
            Err(_) => return Ok(Err(NoticeKind::OutsideLink)),
        };
        let found = self.metadata(&source)?;
        let mut folders = source.ancestors().skip(usize::from(!found.is_dir()));
        Ok(if folders.any(|folder| folder.ends_with(GIT)) { Err(NoticeKind::GitLink) } else { Ok((source, found)) })
    }
}

fn within(source: &Path) -> &Path {
    source.strip_prefix(MODULES_FOLDER).unwrap_or(source)
}

/// What a walk found, sorted by name.
#[derive(Default)]
pub(super) struct Listing {
    pub(super) entries: Vec<Entry>,
    pub(super) left_out: Vec<Notice>,
}

pub(super) struct Walk<'a> {
    tree: &'a Tree,
    stop: &'a CancellationToken,
    max_entries: u64,
    seen: u64,
    /// The sources of the folders that are being listed, outermost first.
    open: Vec<PathBuf>,
    listing: Listing,
}

impl<'a> Walk<'a> {
    pub(super) fn new(tree: &'a Tree, max_entries: u64, stop: &'a CancellationToken) -> Self {
        // Every archive has the modules folder and the manifest.
        Self { tree, stop, max_entries, seen: 2, open: Vec::new(), listing: Listing::default() }
    }

    pub(super) fn list(&mut self, package: &Path) -> Result<Listing, PackError> {
        if let Some(found) = if_exists(self.tree.metadata(package)).map_err(PackError::reading(package))? {
            self.count(package)?;
            self.visit(package.to_owned(), package.to_owned(), found)?;
        }
        Ok(std::mem::take(&mut self.listing))
    }

    fn visit(&mut self, name: PathBuf, source: PathBuf, found: Metadata) -> Result<(), PackError> {
        let resolved = match found.is_symlink() {
            true => self.tree.resolve(&source).map_err(PackError::reading(&source))?,
            false => Ok((source, found)),
        };
        let why = match resolved {
            Err(why) => why,
            Ok((_, found)) if found.is_dir() && name.ends_with(GIT) => return Ok(()),
            Ok(_) if is_too_long(&name) => NoticeKind::NameTooLong,
            Ok((source, found)) if found.is_file() => {
                let source = (source.as_os_str() != name.as_os_str()).then_some(source);
                let content =
                    Content::File { source, size: found.len(), executable: system::tree::is_executable(&found) };
                self.listing.entries.push(Entry::new(name, content));
                return Ok(());
            }
            Ok((_, found)) if !found.is_dir() => NoticeKind::SpecialFile,
            Ok((source, _)) if self.open.iter().any(|open| open.starts_with(&source)) => NoticeKind::CyclicLink,
            Ok((source, _)) => return self.visit_folder(&name, &source),
        };
        self.listing.left_out.push(Notice::new(name, why));
        Ok(())
    }

    fn visit_folder(&mut self, name: &Path, source: &Path) -> Result<(), PackError> {
        let failed = PackError::reading(source);
        let mut children = Vec::new();
        for child in self.tree.dir.read_dir(within(source)).map_err(&failed)? {
            self.count(name)?;
            let child = child.map_err(&failed)?;
            children.push((child.file_name(), child.metadata().map_err(&failed)?));
        }
        children.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
        self.listing.entries.push(Entry::new(name, Content::Folder));
        self.open.push(source.to_owned());
        for (child, found) in children {
            self.visit(name.join(&child), source.join(&child), found)?;
        }
        self.open.pop();
        Ok(())
    }

    fn count(&mut self, folder: &Path) -> Result<(), PackError> {
        self.seen += 1;
        if self.seen > self.max_entries {
            return Err(PackError::TooManyEntries { max: self.max_entries, path: folder.to_owned() });
        }
        if self.stop.is_cancelled() {
            return Err(PackError::Upload(Error::Canceled));
        }
        Ok(())
    }
}
