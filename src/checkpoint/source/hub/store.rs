//! Writing to the cache. Every change that a reader could see is one rename.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use super::client::Remote;
use crate::{
    Error, Result,
    checkpoint::{
        files,
        source::{
            cache::{NO_EXIST, NOT_SERVED, Repository},
            etag::Hash,
        },
    },
    progress::Progress,
};

/// Python's client knows this ending, and clears such files away when asked to prune.
const UNFINISHED: &str = ".infer.incomplete";

/// The place of one file in the cache.
pub(super) struct Slot<'a> {
    pub(super) remote: &'a Remote,
    repository: &'a Repository,
    /// In the snapshot: a link to the blob or, where there are no links, the file itself.
    entry: PathBuf,
    blob: PathBuf,
}

impl<'a> Slot<'a> {
    pub(super) fn new(
        repository: &'a Repository,
        commit: &str,
        name: &str,
        remote: &'a Remote,
    ) -> Self {
        let entry = repository.snapshot(commit).join(name);
        let blob = repository.folder.join("blobs").join(&remote.etag);
        Self { remote, repository, entry, blob }
    }

    pub(super) fn claim_path(&self) -> PathBuf {
        let name = self.repository.folder.file_name().unwrap_or_default();
        let locks = self.repository.cache.join(".locks").join(name);
        locks.join(format!("{}.claim", self.remote.etag))
    }

    pub(super) fn is_occupied(&self) -> bool {
        self.entry.exists() || self.blob.exists()
    }

    /// Whether the entry is right. It is made so if another commit has brought the same file.
    pub(super) fn is_filled(&self, progress: &dyn Progress) -> bool {
        let is_right = |path| self.is_right(path, progress).unwrap_or(false);
        let is_linked = fs::read_link(&self.entry).is_ok_and(|target| target == self.target());
        if is_linked {
            return is_right(&self.entry);
        }
        // A link under another hash would be taken for damage ever after.
        if !self.entry.is_symlink() && is_right(&self.entry) {
            return true;
        }
        is_right(&self.blob) && self.new_link().and_then(|link| self.enter(&link.0)).is_ok()
    }

    /// Whether a file has the size and the hash that the server announced.
    pub(super) fn is_right(&self, path: &Path, progress: &dyn Progress) -> Result<bool> {
        let found = fs::metadata(path).map_err(|error| Error::reading(path, &error))?.len();
        if self.remote.size.is_some_and(|size| size != found) {
            return Ok(false);
        }
        match Hash::of_etag(&self.remote.etag) {
            Some(hash) => hash.is_that_of(path, progress),
            None => Ok(true),
        }
    }

    /// A name for this process alone to download to. The longest download that was left unfinished
    /// is moved there.
    pub(super) fn adopt_unfinished(&self) -> Result<PathBuf> {
        let blobs = self.repository.folder.join("blobs");
        fs::create_dir_all(&blobs).map_err(|error| Error::writing(&blobs, &error))?;
        let start = format!("{}.", self.remote.etag);
        let mut unfinished = Vec::new();
        for file in fs::read_dir(&blobs).into_iter().flatten().flatten() {
            let name = file.file_name().to_string_lossy().into_owned();
            if name.starts_with(&start) && name.ends_with(UNFINISHED) {
                unfinished.push((file.metadata().map_or(0, |file| file.len()), file.path()));
            }
        }
        unfinished.sort();
        let own = unique_name(self.repository, &self.remote.etag);
        // One that cannot be moved or written to, as another user's, only costs its bytes again.
        if let Some((_, longest)) = unfinished.pop()
            && File::options().write(true).open(&longest).is_ok()
        {
            let _ = fs::rename(longest, &own);
        }
        for (_, shorter) in unfinished {
            let _ = fs::remove_file(shorter);
        }
        Ok(own)
    }

    /// Copies an entry that may be a user's edit out of harm's way, and returns where to.
    pub(super) fn set_aside(&self) -> Option<PathBuf> {
        let is_text = self.entry.extension().is_some_and(|end| end == "json" || end == "txt");
        let bytes = is_text.then(|| files::read_small(&self.entry))?.ok()?;
        if files::failed_download(&bytes).is_some() {
            return None;
        }
        let folder = format!(".edited/{:016x}", xxhash_rust::xxh3::xxh3_64(&bytes));
        let copy = self.repository.folder.join(folder).join(self.entry.file_name()?);
        create_parent(&copy).and_then(|()| fs::write(&copy, bytes)).ok()?;
        Some(copy)
    }

    /// Moves a file that is right into the cache.
    pub(super) fn fill(&self, file: &Path) -> Result<()> {
        let outcome = match self.new_link() {
            Ok(link) => fs::rename(file, &self.blob).and_then(|()| self.enter(&link.0)),
            Err(_) => self.enter(file),
        };
        outcome.map_err(|error| Error::writing(&self.entry, &error))
    }

    fn target(&self) -> PathBuf {
        Path::new("../../blobs").join(&self.remote.etag)
    }

    fn new_link(&self) -> io::Result<Link> {
        let link = unique_name(self.repository, "link");
        symlink(self.target(), &link)?;
        Ok(Link(link))
    }

    fn enter(&self, file: &Path) -> io::Result<()> {
        create_parent(&self.entry)?;
        fs::rename(file, &self.entry)
    }
}

/// A link that is removed unless it was moved into a snapshot.
struct Link(PathBuf);

impl Drop for Link {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

pub(super) fn record_commit(repository: &Repository, revision: &str, commit: &str) -> Result<()> {
    if repository.commit(revision).as_deref() == Some(commit) {
        return Ok(());
    }
    let (draft, reference) = (unique_name(repository, "ref"), repository.reference(revision));
    let write = || {
        // Python takes a reference without its snapshot for damage.
        fs::create_dir_all(repository.snapshot(commit))?;
        create_parent(&draft)?;
        create_parent(&reference)?;
        let mut file = File::create_new(&draft)?;
        file.write_all(commit.as_bytes())?;
        file.sync_all()?;
        fs::rename(&draft, &reference)
    };
    write().map_err(|error| Error::writing(&reference, &error))
}

/// If this fails, as in a read-only cache, the server is asked again next time.
pub(super) fn record_absence(repository: &Repository, commit: &str, name: &str, is_sure: bool) {
    let marks = if is_sure { NO_EXIST } else { NOT_SERVED };
    let mark = repository.folder.join(marks).join(commit).join(name);
    let _ = create_parent(&mark).and_then(|()| File::create(mark));
}

fn unique_name(repository: &Repository, stem: &str) -> PathBuf {
    let name = format!("{stem}.{}-{:016x}{UNFINISHED}", std::process::id(), fastrand::u64(..));
    repository.folder.join("blobs").join(name)
}

fn create_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}
