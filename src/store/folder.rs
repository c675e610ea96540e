//! A store in a local folder.

use std::{
    fs::{self, File},
    io,
    path::{MAIN_SEPARATOR, Path, PathBuf},
    sync::Arc,
};

use futures::FutureExt;

use super::{
    Entry,
    backend::{Backend, DAMAGED, Eventually, Object, PAYLOADS, digest_at, key},
};
use crate::{
    disk,
    disk::{AtPath, Staged, Target, folder_of, if_exists, system},
    error::Error,
    protocol::Digest,
    runtime::blocking,
    upload::{Blocks, FileSource, Source},
};

pub(super) struct Folder {
    pub(super) root: PathBuf,
}

fn reading<T: Send + 'static>(job: impl FnOnce() -> io::Result<T> + Send + 'static) -> Eventually<'static, T> {
    blocking(|| job().map_err(Error::Source)).boxed()
}

fn writing(job: impl FnOnce() -> io::Result<()> + Send + 'static) -> Eventually<'static, ()> {
    blocking(|| job().map_err(Error::Destination)).boxed()
}

impl Backend for Folder {
    fn read_memory(&self, piece_size: usize) -> u64 {
        8 * FileSource::block_size(piece_size) as u64
    }

    fn open(&self, digest: Digest) -> Eventually<'_, Option<Arc<dyn Object>>> {
        let (path, aside) = (self.root.join(key(digest)), self.root.join(DAMAGED).join(digest.to_string()));
        reading(move || {
            let Some(file) = if_exists(File::open(&path)).at(&path)? else { return Ok(None) };
            let (found, identity) = (file.metadata().at(&path)?, system::identity(&file).at(&path)?);
            let source = FileSource::unwatched(Arc::new(file), found.len());
            Ok(Some(Arc::new(StoredFile { source, identity, path, aside }) as Arc<dyn Object>))
        })
    }

    fn commit(&self, digest: Digest, staged: Staged) -> Eventually<'_, ()> {
        let path = self.root.join(key(digest));
        writing(move || {
            disk::create_folder(folder_of(&path))?;
            staged.publish(&Target::resolve(&path)?).map(drop)
        })
    }

    fn remove(&self, digest: Digest) -> Eventually<'_, ()> {
        let path = self.root.join(key(digest));
        writing(move || {
            if_exists(fs::remove_file(&path)).at(&path)?.map_or(Ok(()), |()| disk::sync_folder(folder_of(&path)))
        })
    }

    fn list(&self) -> Eventually<'_, Vec<Entry>> {
        let payloads = self.root.join(PAYLOADS);
        reading(move || {
            let mut entries = Vec::new();
            for folder in paths_in(&payloads)?.iter().filter(|folder| folder.is_dir()) {
                for path in paths_in(folder)? {
                    if let Some(digest) = digest_at(&path.to_string_lossy().replace(MAIN_SEPARATOR, "/"))
                        && let Some(found) = if_exists(path.metadata()).at(&path)?
                    {
                        entries.push(Entry { digest, size: found.len() });
                    }
                }
            }
            Ok(entries)
        })
    }
}

fn paths_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = if_exists(fs::read_dir(folder)).at(folder)?.into_iter().flatten();
    entries.map(|entry| Ok(entry.at(folder)?.path())).collect()
}

struct StoredFile {
    source: FileSource,
    identity: (u64, u64),
    path: PathBuf,
    aside: PathBuf,
}

impl Source for StoredFile {
    fn read(&self, offset: u64, piece_size: usize) -> Blocks {
        self.source.read(offset, piece_size)
    }
}

impl Object for StoredFile {
    fn size(&self) -> u64 {
        self.source.size()
    }

    fn make_durable(&self) -> Eventually<'_, ()> {
        // Its writer synced the file before the rename, but may not have synced the folder yet.
        let path = self.path.clone();
        writing(move || disk::sync_folder(folder_of(&path)))
    }

    fn set_aside(&self) -> Eventually<'_, ()> {
        let (identity, path, aside) = (self.identity, self.path.clone(), self.aside.clone());
        writing(move || {
            if if_exists(File::open(&path).and_then(|file| system::identity(&file))).at(&path)? != Some(identity) {
                return Ok(());
            }
            // On a full disk it is better lost than served again.
            let moved = disk::create_folder(folder_of(&aside)).and_then(|()| disk::rename(&path, &aside));
            if_exists(moved.or_else(|_| fs::remove_file(&path))).at(&path)?;
            disk::sync_folder(folder_of(&path))
        })
    }
}
