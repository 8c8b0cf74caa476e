//! From `O.partial` to `O`. Every step can be repeated, by this process or by another.

use std::{collections::BTreeMap, fs, path::Path};

use super::{
    disk::{Writing, is_gone, parent, unique_name},
    staging::LEFTOVER,
};
use crate::{
    Error, Result,
    archive::{
        Disk, Partial, Store,
        format::{
            checksum::Checksum,
            documents::{self, to_bytes},
        },
        read::store::{BOOKKEEPING, MANIFEST, PRECISION, beside, replacement_folder, work_folder},
    },
};

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Finished,
    /// These blocks are not done.
    Waiting(Vec<u64>),
}

impl Partial<'_> {
    /// Finishes the archive if every block is done.
    pub(crate) fn finish(&self) -> Result<Outcome> {
        let mut outcome = self.try_finish();
        if outcome.is_err() && self.is_sealed() {
            // Another finisher may have taken a step from under this one.
            outcome = self.try_finish();
        }
        match outcome {
            Ok(Outcome::Finished) => {}
            _ if self.is_finished_elsewhere() => {
                self.disk.sync_parent(&self.store.output())?;
                // A slow ingester can lay the archive out again just after it was finished.
                discard(self.disk, &self.store)?;
            }
            other => return other,
        }
        tidy(self.disk, &self.store.output());
        Ok(Outcome::Finished)
    }

    /// Whether another process has found every block done, so that a failure here means nothing.
    pub(crate) fn is_overtaken(&self) -> bool {
        self.is_sealed() || self.is_finished_elsewhere()
    }

    fn is_sealed(&self) -> bool {
        self.store.has(MANIFEST) && is_still_there(&self.store)
    }

    fn is_finished_elsewhere(&self) -> bool {
        let Ok(Some(output)) = Store::at(&self.store.output()) else {
            return false;
        };
        let is_twin = || {
            output.header.is_same_job(&self.store.header)
                && !self.store.replaces(&output)
                && self.store.has(BOOKKEEPING)
        };
        output.header.token == self.store.header.token || is_twin()
    }

    fn try_finish(&self) -> Result<Outcome> {
        let missing = self.store.missing_blocks();
        if !is_still_there(&self.store) {
            let root = self.store.root.display();
            return Err(Error::environment(format!("{root} was moved or replaced during the job")));
        }
        if !missing.is_empty() {
            return Ok(Outcome::Waiting(missing));
        }
        if !self.store.has(MANIFEST) {
            self.seal()?;
        }
        self.disk.sync_parent(&self.path(MANIFEST))?;
        // A straggler may be writing there. `tidy` tries again.
        let _ = self.disk.remove(&self.path(&work_folder(&self.store.header.token)));

        let output = self.store.output();
        if let Some(old) = Store::at(&output)? {
            if !self.store.replaces(&old) {
                return Err(Error::usage(format!(
                    "{} holds another job: move it away, or run the job with --overwrite",
                    output.display()
                )));
            }
            // The target is inside O.partial, so this fails once O is the new archive.
            let target = self.path(&replacement_folder(&old.header.token)).join("old");
            match self.disk.rename(&output, &target) {
                Err(error) if !is_gone(&error) => return Err(error).writing(&target),
                _ => {}
            }
        }
        self.disk.rename(&self.store.root, &output).writing(&output)?;
        self.disk.sync_parent(&output)?;
        Ok(Outcome::Finished)
    }

    /// Writes the last metadata, and folds the blocks' records into the manifest.
    fn seal(&self) -> Result<()> {
        let mut manifest = self.store.manifest()?;
        let damaged = |key: &str| {
            Error::data(format!(
                "{} is missing or damaged: run `infer verify --repair`, then the job again",
                self.path(key).display()
            ))
        };
        // A chunk that has gone since it was recorded, as by a scratch disk's purge, reads as NaN.
        let recorded: BTreeMap<_, _> = manifest.blocks.iter().flatten().collect();
        for key in self.store.header.shape.vector_keys() {
            let bytes = fs::metadata(self.path(&key)).ok().map(|file| file.len());
            if recorded.get(&key).is_none_or(|checksum| Some(checksum.bytes) != bytes) {
                return Err(damaged(&key));
            }
        }
        let precision = self.store.precision()?.ok_or_else(|| damaged(PRECISION))?;
        manifest.closing.insert(PRECISION.into(), Checksum::of(precision.as_bytes()));
        for (key, document) in documents::closing(&self.store.header, &precision) {
            let checksum = self.publish(&key, &to_bytes(&document))?;
            manifest.closing.insert(key, checksum);
        }
        self.sync_folders(&manifest.closing)?;
        self.publish(MANIFEST, &to_bytes(&manifest)).map(drop)
    }
}

fn is_still_there(store: &Store) -> bool {
    matches!(Store::at(&store.root), Ok(Some(now)) if now.header.token == store.header.token)
}

/// Deletes an unfinished archive, if it is still where it was.
pub(crate) fn discard(disk: &dyn Disk, partial: &Store) -> Result<()> {
    match is_still_there(partial) {
        true => throw_away(disk, &partial.root, &partial.output()),
        false => Ok(()),
    }
}

/// Renames first, so that no process ever finds, or publishes, a half-deleted folder.
fn throw_away(disk: &dyn Disk, folder: &Path, output: &Path) -> Result<()> {
    let leftover = beside(output, &format!("{LEFTOVER}{}", unique_name()));
    match disk.rename(folder, &leftover) {
        Err(error) if is_gone(&error) => Ok(()),
        Err(error) => Err(error).writing(folder),
        Ok(()) => disk.sync_parent(&leftover).and_then(|()| disk.remove_if_present(&leftover)),
    }
}

/// Clears what killed processes left in and beside a finished archive. A failure costs only
/// space, and the next run tries again.
pub(crate) fn tidy(disk: &dyn Disk, output: &Path) {
    let with_random_name = |folder: &Path, prefix: &str| -> Vec<_> {
        let is_match = |name: &str| {
            let rest = name.strip_prefix(prefix).unwrap_or_default();
            rest.len() == 16 && rest.bytes().all(|byte| byte.is_ascii_hexdigit())
        };
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        let matches = entries.filter(|entry| is_match(&entry.file_name().to_string_lossy()));
        matches.map(|entry| entry.path()).collect()
    };
    // Without a manifest a repair is under way, and needs its work folder.
    if output.join(MANIFEST).exists() {
        for prefix in ["work-", "replace-"] {
            for folder in with_random_name(&output.join(BOOKKEEPING), prefix) {
                let _ = disk.remove(&folder);
            }
        }
    }
    let name = output.file_name().unwrap_or_default().to_string_lossy();
    for folder in with_random_name(parent(output), &format!("{name}{LEFTOVER}")) {
        let _ = throw_away(disk, &folder, output);
    }
}
