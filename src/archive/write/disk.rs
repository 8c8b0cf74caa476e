//! Every change that the archive makes to a file system, so that tests can break each one.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::Path,
};

use crate::{Error, Result, archive::read::files::is_gone};

/// Nothing is durable until it is synced: a file for its bytes, a folder for its names.
///
/// A network file system may report a failed write, such as one over a quota, only when the
/// descriptor that wrote is synced or closed. A `path` beside a file is what it was made as.
pub(crate) trait Disk: Sync {
    /// Makes one folder, never its parents: a straggler must not revive a folder that has moved.
    fn create_folder(&self, path: &Path) -> io::Result<()> {
        fs::create_dir(path)
    }

    fn create_file(&self, path: &Path) -> io::Result<File> {
        File::create_new(path)
    }

    fn append(&self, mut file: &File, _path: &Path, bytes: &[u8]) -> io::Result<()> {
        file.write_all(bytes)
    }

    fn sync_file(&self, file: &File, _path: &Path) -> io::Result<()> {
        file.sync_all()
    }

    fn close(&self, file: File, _path: &Path) -> io::Result<()> {
        Ok(nix::unistd::close(file)?)
    }

    fn sync_folder(&self, path: &Path) -> io::Result<()> {
        match File::open(path)?.sync_all() {
            // Some network file systems have no sync for a folder, and need none.
            Err(error) if is_unsupported(&error) => Ok(()),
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

/// Whether a file system lacks the operation, as against having failed at it. AFS has no links
/// between folders.
pub(super) fn is_unsupported(error: &io::Error) -> bool {
    use io::ErrorKind::{CrossesDevices, InvalidInput, PermissionDenied, Unsupported};
    matches!(error.kind(), Unsupported | InvalidInput | PermissionDenied | CrossesDevices)
}

/// Names the path in the error of a change.
pub(super) trait Writing<T> {
    fn writing(self, path: &Path) -> Result<T>;
}

impl<T> Writing<T> for io::Result<T> {
    fn writing(self, path: &Path) -> Result<T> {
        self.map_err(|error| Error::writing(path, &error))
    }
}

impl dyn Disk + '_ {
    /// Makes a new file, whose bytes are then durable.
    pub(super) fn write(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        let file = self.create_file(path)?;
        self.append(&file, path, bytes)?;
        self.commit(file, path)
    }

    /// Makes the bytes of a file durable, and closes it.
    pub(super) fn commit(&self, file: File, path: &Path) -> io::Result<()> {
        self.sync_file(&file, path)?;
        self.close(file, path)
    }

    /// Makes the name of `path` durable.
    pub(super) fn sync_parent(&self, path: &Path) -> Result<()> {
        self.sync_folder(parent(path)).writing(parent(path))
    }

    /// Makes a folder unless it exists, and makes its name durable.
    pub(super) fn ensure_folder(&self, path: &Path) -> Result<()> {
        match self.create_folder(path) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error).writing(path),
            _ => self.sync_parent(path),
        }
    }

    pub(super) fn remove_if_present(&self, path: &Path) -> Result<()> {
        match self.remove(path) {
            Err(error) if is_gone(&error) => Ok(()),
            result => result.writing(path),
        }
    }

    /// Renames a folder durably, unless another process has taken it away or filled `to` first.
    pub(super) fn move_if_first(&self, from: &Path, to: &Path) -> Result<()> {
        use io::ErrorKind::{AlreadyExists, DirectoryNotEmpty};
        match self.rename(from, to) {
            Ok(()) => self.sync_parent(to),
            Err(error) if matches!(error.kind(), DirectoryNotEmpty | AlreadyExists) => Ok(()),
            Err(error) if is_gone(&error) && !from.exists() => Ok(()),
            Err(error) => Err(error).writing(to),
        }
    }
}

pub(super) fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// A name that no other process or machine will choose.
pub(super) fn unique_name() -> String {
    use std::hash::{BuildHasher, RandomState};
    // Each `RandomState` differs, and is seeded by the operating system.
    format!("{:016x}", RandomState::new().hash_one(std::process::id()))
}
