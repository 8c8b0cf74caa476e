//! `O.ingest-<token>/`, where ingest lays out an archive that no other process can see yet.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard, PoisonError},
};

use super::disk::{Writing, parent, unique_name};
use crate::{
    Result,
    archive::{
        Checksums, Disk, Header, Store,
        format::{
            checksum::Checksum,
            documents::{self, to_bytes},
        },
        partial_path,
        read::store::{HEADER, INGESTED, SCHEMATIC, beside, replacement_folder, work_folder},
    },
};

/// What follows an output's name in the name of a folder that is not, or no longer, an archive.
pub(crate) const LEFTOVER: &str = ".ingest-";

/// The folder is removed on drop, unless it has been published.
pub(crate) struct Staging<'a> {
    disk: &'a dyn Disk,
    output: PathBuf,
    root: PathBuf,
    token: String,
    contents: Mutex<Contents>,
}

#[derive(Default)]
struct Contents {
    folders: BTreeSet<PathBuf>,
    files: Checksums,
}

impl<'a> Staging<'a> {
    pub(crate) fn create(disk: &'a dyn Disk, output: &Path) -> Result<Self> {
        let absent: Vec<_> = output.ancestors().skip(1).take_while(|path| !path.exists()).collect();
        for folder in absent.into_iter().rev().filter(|path| !path.as_os_str().is_empty()) {
            disk.ensure_folder(folder)?;
        }
        let token = unique_name();
        let root = beside(output, &format!("{LEFTOVER}{token}"));
        disk.create_folder(&root).writing(parent(&root))?;
        let contents = Contents { folders: [root.clone()].into(), ..Contents::default() };
        Ok(Self { disk, output: output.into(), root, token, contents: contents.into() })
    }

    pub(crate) fn token(&self) -> &str {
        &self.token
    }

    /// Whether a process that finished the archive has cleared this folder away.
    pub(crate) fn is_gone(&self) -> bool {
        !self.root.exists()
    }

    fn contents(&self) -> MutexGuard<'_, Contents> {
        self.contents.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn create_folders(&self, folder: &Path) -> Result<()> {
        let folders = &mut self.contents().folders;
        let new: Vec<_> = folder.ancestors().take_while(|&path| !folders.contains(path)).collect();
        for folder in new.into_iter().rev() {
            self.disk.create_folder(folder).writing(folder)?;
            folders.insert(folder.into());
        }
        Ok(())
    }

    /// Adds to a file. [`Self::close`] must follow the last addition.
    pub(crate) fn append(&self, key: &str, bytes: &[u8]) -> Result<()> {
        let path = self.root.join(key);
        self.create_folders(parent(&path))?;
        self.disk.append(&path, bytes).writing(&path)
    }

    pub(crate) fn close(&self, key: &str, checksum: Checksum) -> Result<()> {
        let path = self.root.join(key);
        self.disk.sync(&path).writing(&path)?;
        self.contents().files.insert(key.into(), checksum);
        Ok(())
    }

    pub(crate) fn write(&self, key: &str, bytes: &[u8]) -> Result<()> {
        self.append(key, bytes)?;
        self.close(key, Checksum::of(bytes))
    }

    /// Writes the metadata, and makes every folder that the job will ever need.
    pub(crate) fn lay_out(&self, header: &Header, schematic: &str) -> Result<()> {
        for (key, document) in documents::opening(header) {
            self.write(&key, &to_bytes(&document))?;
        }
        self.write(HEADER, &to_bytes(header))?;
        self.write(SCHEMATIC, schematic.as_bytes())?;
        self.create_folders(&self.root.join(work_folder(&self.token)).join("blocks"))?;
        let contents = self.contents();
        self.disk.write(&self.root.join(INGESTED), &to_bytes(&contents.files))?;
        contents.folders.iter().try_for_each(|folder| self.disk.sync(folder).writing(folder))
    }

    /// Becomes `O.partial`, with leave to replace `old`, unless another process was first.
    pub(crate) fn publish(&self, old: Option<&Store>) -> Result<()> {
        if let Some(old) = old {
            self.disk.ensure_folder(&self.root.join(replacement_folder(&old.header.token)))?;
        }
        let partial = partial_path(&self.output);
        match self.disk.rename(&self.root, &partial) {
            Ok(()) => self.disk.sync_parent(&partial),
            Err(error) if error.kind() == std::io::ErrorKind::DirectoryNotEmpty => Ok(()),
            Err(_) if partial.exists() => Ok(()),
            Err(error) => Err(error).writing(&partial),
        }
    }
}

impl Drop for Staging<'_> {
    fn drop(&mut self) {
        // Whatever stays is cleared when the archive is finished.
        let _ = self.disk.remove(&self.root);
    }
}
