//! Every change that the archive makes to a file system, so that tests can break each one.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::Path,
};

use crate::{Error, Result};

/// Nothing is durable until it is synced: a file for its bytes, a folder for its names.
pub(crate) trait Disk: Sync {
    /// Makes one folder, never its parents: a straggler must not revive a folder that has moved.
    fn create_folder(&self, path: &Path) -> io::Result<()> {
        fs::create_dir(path)
    }

    /// Adds to a file, which is made if need be.
    fn append(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        File::options().create(true).append(true).open(path)?.write_all(bytes)
    }

    fn sync(&self, path: &Path) -> io::Result<()> {
        match File::open(path)?.sync_all() {
            // Some network file systems have no sync for a folder, and need none.
            Err(error) if is_unsupported(&error) && path.is_dir() => Ok(()),
            result => result,
        }
    }

    /// Fails if `to` exists.
    fn link(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::hard_link(from, to)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    /// Removes a file, or a folder with all that it holds.
    fn remove(&self, path: &Path) -> io::Result<()> {
        match fs::symlink_metadata(path)?.is_dir() {
            true => fs::remove_dir_all(path),
            false => fs::remove_file(path),
        }
    }
}

/// The real file system.
pub(crate) struct LocalDisk;

impl Disk for LocalDisk {}

/// Whether a file system lacks the operation, as against having failed at it.
pub(crate) fn is_unsupported(error: &io::Error) -> bool {
    use io::ErrorKind::{InvalidInput, PermissionDenied, Unsupported};
    matches!(error.kind(), Unsupported | InvalidInput | PermissionDenied)
}

/// Whether a path is gone, perhaps because another machine has moved it.
pub(crate) fn is_gone(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::StaleNetworkFileHandle)
}

/// Names the path in the error of a change.
pub(crate) trait Writing<T> {
    fn writing(self, path: &Path) -> Result<T>;
}

impl<T> Writing<T> for io::Result<T> {
    fn writing(self, path: &Path) -> Result<T> {
        self.map_err(|error| Error::writing(path, &error))
    }
}

impl dyn Disk + '_ {
    /// Makes a new file and syncs its bytes.
    pub(crate) fn write(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        self.append(path, bytes).and_then(|()| self.sync(path)).writing(path)
    }

    /// Makes the name of `path` durable.
    pub(crate) fn sync_parent(&self, path: &Path) -> Result<()> {
        self.sync(parent(path)).writing(parent(path))
    }

    /// Makes a folder unless it exists, and makes its name durable.
    pub(crate) fn ensure_folder(&self, path: &Path) -> Result<()> {
        match self.create_folder(path) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error).writing(path),
            _ => self.sync_parent(path),
        }
    }

    pub(crate) fn remove_if_present(&self, path: &Path) -> Result<()> {
        match self.remove(path) {
            Err(error) if is_gone(&error) => Ok(()),
            result => result.writing(path),
        }
    }
}

pub(crate) fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// A name that no other process or machine will choose.
pub(crate) fn unique_name() -> String {
    use std::hash::{BuildHasher, RandomState};
    // Each `RandomState` differs, and is seeded by the operating system.
    format!("{:016x}", RandomState::new().hash_one(std::process::id()))
}
