//! `O.ingest-<token>/`, where ingest lays out an archive that no other process can see yet.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard, PoisonError},
};

use xxhash_rust::xxh3::Xxh3;

use super::{
    clear::allow_replacing,
    disk::{Disk, Writing, parent, unique_name},
};
use crate::{
    Result,
    archive::{
        format::{
            checksum::{Checksum, Checksums},
            documents::{self, to_bytes},
            header::Header,
            names::{self, HEADER, INGESTED, LEFTOVER, SCHEMATIC},
        },
        read::found::Found,
    },
};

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

/// A file that is written piece by piece. It counts once it is closed.
pub(super) struct StagedFile<'a> {
    staging: &'a Staging<'a>,
    key: String,
    path: PathBuf,
    file: File,
    bytes: u64,
    hash: Xxh3,
}

impl<'a> Staging<'a> {
    pub(crate) fn create(disk: &'a dyn Disk, output: &Path) -> Result<Self> {
        let absent: Vec<_> = output.ancestors().skip(1).take_while(|path| !path.exists()).collect();
        for folder in absent.into_iter().rev().filter(|path| !path.as_os_str().is_empty()) {
            disk.ensure_folder(folder)?;
        }
        let token = unique_name();
        let root = names::beside(output, &format!("{LEFTOVER}{token}"));
        disk.create_folder(&root).writing(parent(&root))?;
        let contents = Contents { folders: [root.clone()].into(), ..Contents::default() };
        Ok(Self { disk, output: output.into(), root, token, contents: contents.into() })
    }

    pub(crate) fn token(&self) -> &str {
        &self.token
    }

    /// Whether it was published, or a process that finished the archive has cleared it away.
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

    pub(super) fn create_file(&self, key: &str) -> Result<StagedFile<'_>> {
        let path = self.root.join(key);
        self.create_folders(parent(&path))?;
        let file = self.disk.create_file(&path).writing(&path)?;
        Ok(StagedFile { staging: self, key: key.into(), path, file, bytes: 0, hash: Xxh3::new() })
    }

    pub(super) fn write(&self, key: &str, bytes: &[u8]) -> Result<()> {
        let mut file = self.create_file(key)?;
        file.append(bytes)?;
        file.close()
    }

    /// Writes the metadata, and makes every folder that the job will ever need.
    pub(crate) fn lay_out(&self, header: &Header, schematic: &str) -> Result<()> {
        for (key, document) in documents::opening(header) {
            self.write(&key, &to_bytes(&document))?;
        }
        self.write(HEADER, &to_bytes(header))?;
        self.write(SCHEMATIC, schematic.as_bytes())?;
        self.create_folders(&self.root.join(names::records_folder(&self.token)))?;
        let (contents, list) = (self.contents(), self.root.join(INGESTED));
        self.disk.write(&list, &to_bytes(&contents.files)).writing(&list)?;
        contents.folders.iter().try_for_each(|folder| self.disk.sync_folder(folder).writing(folder))
    }

    /// The key, path and checksum of each file that the header alone does not give.
    pub(super) fn files_from_the_input(&self) -> Vec<(String, PathBuf, Checksum)> {
        let mut files = self.contents().files.clone();
        files.retain(|key, _| !names::is_document(key) && key != HEADER);
        files.into_iter().map(|(key, sum)| (key.clone(), self.root.join(key), sum)).collect()
    }

    /// Becomes `O.partial`, with leave to replace `old`, unless another process was first.
    pub(crate) fn publish(&self, old: Option<&Found>) -> Result<()> {
        if let Some(old) = old {
            allow_replacing(self.disk, &self.root, old)?;
        }
        self.disk.move_if_first(&self.root, &names::partial_path(&self.output))
    }
}

impl Drop for Staging<'_> {
    fn drop(&mut self) {
        // Whatever stays is cleared when the archive is finished.
        let _ = self.disk.remove(&self.root);
    }
}

impl StagedFile<'_> {
    pub(super) fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.hash.update(bytes);
        self.bytes += bytes.len() as u64;
        self.staging.disk.append(&self.file, &self.path, bytes).writing(&self.path)
    }

    pub(super) fn close(self) -> Result<()> {
        let Self { staging, key, path, file, bytes, hash } = self;
        let written = staging.disk.commit(file, &path).and_then(|()| fs::metadata(&path));
        let checksum = Checksum::new(bytes, hash.digest()).stamped(&written.writing(&path)?);
        staging.contents().files.insert(key, checksum);
        Ok(())
    }
}
