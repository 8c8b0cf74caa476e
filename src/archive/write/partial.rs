//! Adding to `O.partial/`, beside any number of other processes and with no lock.

use std::{collections::BTreeSet, io, path::PathBuf};

use super::disk::{Writing, is_unsupported, parent, unique_name};
use crate::{
    Error, Result,
    archive::{
        Checksums, Disk, Signal, Store,
        format::{checksum::Checksum, documents::to_bytes},
        read::store::{PRECISION, replacement_folder, work_folder},
    },
};

/// An unfinished archive that this process may add to.
pub(crate) struct Partial<'a> {
    pub(crate) disk: &'a dyn Disk,
    pub(crate) store: Store,
}

impl<'a> Partial<'a> {
    pub(crate) fn new(disk: &'a dyn Disk, store: Store) -> Self {
        Self { disk, store }
    }

    pub(crate) fn path(&self, key: &str) -> PathBuf {
        self.store.root.join(key)
    }

    /// Makes a file appear whole or not at all. The first writer wins, and the checksum returned
    /// is that of the winner's bytes: two cards may differ in their last bits.
    pub(crate) fn publish(&self, key: &str, bytes: &[u8]) -> Result<Checksum> {
        let work = self.path(&work_folder(&self.store.header.token));
        let (temporary, path) = (work.join(unique_name()), self.path(key));
        let placed = self.disk.write(&temporary, bytes).and_then(|()| {
            let linked = match self.disk.link(&temporary, &path) {
                // Without hard links there is only rename, and a moment in which two can win.
                Err(error) if is_unsupported(&error) => match path.exists() {
                    true => Err(io::ErrorKind::AlreadyExists.into()),
                    false => self.disk.rename(&temporary, &path),
                },
                result => result,
            };
            match linked {
                Ok(()) => Ok(true),
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
                Err(error) => Err(error).writing(&path),
            }
        });
        // Whatever stays goes with the work folder.
        let _ = self.disk.remove(&temporary);
        if placed? {
            return Ok(Checksum::of(bytes));
        }
        let gone = || Error::writing(&path, &io::ErrorKind::NotFound.into());
        Ok(Checksum::of(&self.store.read(key)?.ok_or_else(gone)?))
    }

    /// Makes the names of `files` durable.
    pub(crate) fn sync_folders(&self, files: &Checksums) -> Result<()> {
        let folders: BTreeSet<PathBuf> =
            files.keys().map(|key| parent(&self.path(key)).into()).collect();
        folders.iter().try_for_each(|folder| self.disk.sync(folder).writing(folder))
    }

    /// Publishes a file after those that it vouches for.
    pub(crate) fn publish_durably(&self, key: &str, bytes: &[u8]) -> Result<()> {
        self.publish(key, bytes)?;
        self.disk.sync_parent(&self.path(key))
    }

    /// Proposes a precision, and returns the one that the archive has.
    pub(crate) fn claim_precision(&self, precision: &str) -> Result<String> {
        self.publish_durably(PRECISION, precision.as_bytes())?;
        let gone = || Error::writing(&self.path(PRECISION), &io::ErrorKind::NotFound.into());
        self.store.precision()?.ok_or_else(gone)
    }

    /// Permits this archive to take the place of `old` when it is finished.
    pub(crate) fn allow_replacing(&self, old: &Store) -> Result<()> {
        self.disk.ensure_folder(&self.path(&replacement_folder(&old.header.token)))
    }

    /// Publishes one encoded chunk, which belongs to `block`.
    pub(crate) fn publish_chunk(
        &self,
        _block: u64,
        signal: &Signal,
        chunk: u64,
        bytes: &[u8],
    ) -> Result<Checksums> {
        let key = self.store.header.shape.array(signal).key(chunk);
        let checksum = self.publish(&key, bytes)?;
        Ok([(key, checksum)].into())
    }

    /// Records a block as done, given all its chunks.
    pub(crate) fn record_block(&self, block: u64, chunks: &Checksums) -> Result<()> {
        self.sync_folders(chunks)?;
        self.publish_durably(&self.store.record_key(block), &to_bytes(chunks))
    }
}
