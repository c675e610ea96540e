use std::{
    fs, io,
    path::{Path, PathBuf},
};

use super::{
    AtPath, folder_of, if_exists,
    system::{self, Access},
};

/// As many links in a row as Linux follows.
const MAX_LINKS: usize = 40;

/// A name that a file can be published under.
#[derive(Debug, Clone)]
pub(crate) struct Target {
    path: PathBuf,
    /// Where the file grows until then.
    folder: PathBuf,
    is_descriptor: bool,
}

impl Target {
    /// Follows a link, even to a file that is yet to be made, so that publishing does not replace the link.
    /// Refuses a folder or a device, which a rename would destroy.
    pub(crate) fn resolve(path: &Path) -> io::Result<Self> {
        let found = fs::metadata(path);
        let mut last = path.to_owned();
        for link in
            std::iter::successors(Some(last.clone()), |link| Some(folder_of(link).join(fs::read_link(link).ok()?)))
                .take(MAX_LINKS + 1)
        {
            if found.is_ok()
                && link.file_name().and_then(|name| name.to_str()?.parse::<u32>().ok()).is_some()
                && system::is_descriptor_folder(folder_of(&link))
            {
                return Ok(Self { path: link, folder: std::env::temp_dir(), is_descriptor: true });
            }
            last = link;
        }
        let resolved = match found {
            Ok(found) if found.is_file() => fs::canonicalize(path),
            Ok(_) => Err(io::Error::new(io::ErrorKind::InvalidInput, "not a regular file")),
            Err(error) if error.kind() == io::ErrorKind::NotFound && names_a_file(&last) => std::path::absolute(last),
            Err(error) => Err(error),
        };
        let path = resolved.at(path)?;
        Ok(Self { folder: folder_of(&path).to_owned(), path, is_descriptor: false })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    /// Whether it is something that this process has open, such as `/dev/stdout`. That is written to, not replaced.
    pub(crate) fn is_descriptor(&self) -> bool {
        self.is_descriptor
    }

    /// The owner and permissions of the file that is there now.
    pub(crate) fn access(&self) -> io::Result<Option<Access>> {
        if self.is_descriptor {
            return Ok(Some(Access::PRIVATE));
        }
        let found = if_exists(fs::metadata(&self.path)).at(&self.path)?;
        Ok(found.as_ref().map(Access::of))
    }
}

fn names_a_file(path: &Path) -> bool {
    path.file_name().is_some_and(|name| path.as_os_str().as_encoded_bytes().ends_with(name.as_encoded_bytes()))
}
