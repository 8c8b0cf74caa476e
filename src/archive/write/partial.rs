//! Adding to `O.partial/`, beside any number of other processes and with no lock.

use std::{
    collections::BTreeSet,
    fs,
    io::{self, ErrorKind::AlreadyExists},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::OnceLock,
};

use super::disk::{Disk, Writing, is_unsupported, parent, unique_name};
use crate::{
    Error, Result,
    archive::{
        format::{
            checksum::{Checksum, Checksums},
            layout::Signal,
            names::{self, PRECISION},
            records::{Origin, Record},
        },
        read::{files::is_gone, store::Store},
    },
};

/// What a token follows in the name of a chunk that is not yet in its place.
pub(super) const UNPLACED_CHUNK: &str = "chunk-";

/// An unfinished archive that this process may add to.
pub(crate) struct Partial<'a> {
    pub(super) disk: &'a dyn Disk,
    pub(crate) store: Store,
    /// As the archive had it when this process began to compute.
    precision: OnceLock<String>,
}

impl<'a> Partial<'a> {
    pub(crate) fn new(disk: &'a dyn Disk, store: Store) -> Self {
        Self { disk, store, precision: OnceLock::new() }
    }

    pub(super) fn path(&self, key: &str) -> PathBuf {
        self.store.root.join(key)
    }

    pub(super) fn work_folder(&self) -> PathBuf {
        self.path(&names::work_folder(&self.store.header.token))
    }

    pub(super) fn origin(&self, precision: &str) -> Origin {
        let header = &self.store.header;
        Origin {
            job: header.fingerprint(),
            token: header.token.clone(),
            precision: precision.into(),
        }
    }

    pub(super) fn expect_still_there(&self) -> Result<()> {
        let root = self.store.root.display();
        match self.store.is_still_there() {
            true => Ok(()),
            false => {
                Err(Error::environment(format!("{root} was moved or replaced during the job")))
            }
        }
    }

    /// Writes `bytes` into the work folder, from where `place` gives them their name.
    fn with_temporary<T>(
        &self,
        prefix: &str,
        bytes: &[u8],
        place: impl FnOnce(&Path) -> io::Result<T>,
    ) -> io::Result<T> {
        let temporary = self.work_folder().join(format!("{prefix}{}", unique_name()));
        let placed = self.disk.write(&temporary, bytes).and_then(|()| place(&temporary));
        // Whatever stays goes with the work folder.
        let _ = self.disk.remove(&temporary);
        placed
    }

    /// Makes a file appear durably and whole, unless another writer was first.
    fn publish(&self, key: &str, bytes: &[u8]) -> Result<()> {
        let path = self.path(key);
        let place = |temporary: &Path| match self.disk.link(temporary, &path) {
            Err(error) if error.kind() == AlreadyExists => Ok(()),
            Err(error) if is_unsupported(&error) && path.exists() => Ok(()),
            // Without hard links there is only rename, and a moment in which two can win.
            Err(error) if is_unsupported(&error) => self.disk.rename(temporary, &path),
            result => result,
        };
        self.with_temporary("", bytes, place).writing(&path)?;
        self.disk.sync_parent(&path)
    }

    /// Makes a file appear whole, in place of any that is there.
    pub(super) fn replace(&self, key: &str, bytes: &[u8]) -> Result<()> {
        let path = self.path(key);
        self.with_temporary("", bytes, |temporary| self.rename_over(temporary, &path))
            .writing(&path)
    }

    pub(super) fn rename_over(&self, temporary: &Path, path: &Path) -> io::Result<()> {
        if path.is_dir() {
            self.displace(path)?;
        }
        self.disk.rename(temporary, path)
    }

    /// Moves a folder that stands where a file belongs, or the reverse. It may be the user's.
    pub(super) fn displace(&self, path: &Path) -> io::Result<()> {
        self.disk.rename(path, &names::beside(path, &format!(".displaced-{}", unique_name())))
    }

    /// Makes the names of `files` durable.
    pub(super) fn sync_folders(&self, files: &Checksums) -> Result<()> {
        let folders: BTreeSet<PathBuf> =
            files.keys().map(|key| parent(&self.path(key)).into()).collect();
        folders.iter().try_for_each(|folder| self.disk.sync_folder(folder).writing(folder))
    }

    /// Proposes a precision, and returns the one that the archive has.
    pub(crate) fn claim_precision(&self, precision: &str) -> Result<String> {
        self.publish(PRECISION, precision.as_bytes())?;
        self.precision().cloned()
    }

    fn precision(&self) -> Result<&String> {
        if let Some(precision) = self.precision.get() {
            return Ok(precision);
        }
        let gone = || Error::writing(&self.path(PRECISION), &io::ErrorKind::NotFound.into());
        let precision = self.store.precision()?.ok_or_else(gone)?;
        Ok(self.precision.get_or_init(|| precision))
    }

    /// Publishes one encoded chunk, which belongs to `block`, unless that is done already.
    pub(crate) fn publish_chunk(
        &self,
        block: u64,
        signal: &Signal,
        chunk: u64,
        bytes: &[u8],
    ) -> Result<Checksums> {
        let key = self.store.header.shape.array(signal).key(chunk);
        let (path, mut checksum) = (self.path(&key), Checksum::of(bytes));
        let place = |temporary: &Path| {
            let written = fs::metadata(temporary)?;
            match self.disk.link(temporary, &path) {
                Err(error) if error.kind() == AlreadyExists || is_unsupported(&error) => {
                    self.supersede(block, &key, &checksum, temporary)?;
                }
                result => result?,
            }
            Ok(written)
        };
        match self.with_temporary(UNPLACED_CHUNK, bytes, place) {
            Ok(written) => {
                // Only now, since linking and unlinking change the stamp.
                let placed = fs::metadata(&path).ok();
                if let Some(placed) = placed.filter(|placed| placed.ino() == written.ino()) {
                    checksum = checksum.stamped(&placed);
                }
            }
            // A finisher has withdrawn it.
            Err(error) if is_gone(&error) && self.store.is_done(block) => {}
            Err(error) => return Err(error).writing(&path),
        }
        Ok([(key, checksum)].into())
    }

    /// Puts a fresh chunk in the place of one that no record vouches for, and so may be damaged.
    ///
    /// It may as well be that of another process, with other last bits, which is about to record
    /// it. The voucher lets the fresh one pass in its place.
    fn supersede(
        &self,
        block: u64,
        key: &str,
        checksum: &Checksum,
        temporary: &Path,
    ) -> io::Result<()> {
        if self.store.is_done(block) {
            return Ok(());
        }
        if self.path(key).symlink_metadata().is_err() {
            // A disk without hard links. If two win here, the check has the block computed again.
            return self.disk.rename(temporary, &self.path(key));
        }
        let voucher = names::voucher_folder(&self.store.header.token, key, checksum);
        match self.disk.create_folder(&self.path(&voucher)) {
            Err(error) if error.kind() != AlreadyExists => Err(error),
            _ => self.rename_over(temporary, &self.path(key)),
        }
    }

    /// Records a block as done, given all its chunks.
    pub(crate) fn record_block(&self, block: u64, chunks: &Checksums) -> Result<()> {
        self.sync_folders(chunks)?;
        let record =
            Record { origin: Some(self.origin(self.precision()?)), chunks: chunks.clone() };
        self.publish(&self.store.record_key(block), &record.to_bytes())
    }
}
