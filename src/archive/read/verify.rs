//! Finding damage, and reopening an archive so that the damaged blocks are computed again.

use std::{
    collections::BTreeSet,
    fs::File,
    io::{self, Read},
    path::{Component, Path},
};

use rayon::prelude::*;
use serde::Serialize;
use serde_json::Value;
use xxhash_rust::xxh3::Xxh3;

use super::store::{MANIFEST, Manifest, PRECISION, work_folder};
use crate::{
    Error, Result,
    archive::{
        Checksums, Disk, Partial, Store,
        format::{checksum::Checksum, documents::to_bytes},
        partial_path,
        write::disk::{Writing, is_gone, parent},
    },
    progress::{Progress, Unit},
};

/// A file that is not as it was written.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub(crate) struct Damage {
    /// Its path within the archive.
    pub(crate) file: String,
    pub(crate) cause: String,
    /// The block that it belongs to, if any.
    pub(crate) block: Option<u64>,
    /// Whether a later run can write it again. What ingest wrote needs a new archive.
    pub(crate) repairable: bool,
}

/// Reads every file again, and returns how many there are and what is wrong with them.
pub(crate) fn verify(store: &Store, progress: &dyn Progress) -> Result<(usize, Vec<Damage>)> {
    let (ingested, Manifest { blocks, closing }) = (store.ingested()?, store.manifest()?);
    let mut files: Vec<_> = ingested.iter().map(|file| (file, None, false)).collect();
    files.extend(closing.iter().map(|file| (file, None, file.0 != PRECISION)));
    for (block, chunks) in (0..).zip(&blocks) {
        files.extend(chunks.iter().map(|file| (file, Some(block), true)));
    }
    progress.begin("verifying", Some(files.iter().map(|file| file.0.1.bytes).sum()), Unit::Bytes);
    let check = |&((key, expected), block, repairable): &((&String, &Checksum), _, _)| {
        let fault = fault(&store.root, key, expected);
        progress.advance(expected.bytes);
        let damage = |cause| Damage { file: key.clone(), cause, block, repairable };
        fault.map(|cause| cause.map(damage)).transpose()
    };
    let damage: Result<Vec<_>> = files.par_iter().filter_map(check).collect();
    progress.end();
    let mut damage = damage?;

    let beyond_repair = |(file, cause)| Damage { file, cause, block: None, repairable: false };
    damage.extend(wrong_axes(store).into_iter().map(beyond_repair));
    if !store.is_partial() {
        let listed: BTreeSet<_> = files.iter().map(|((key, _), ..)| key.as_str()).collect();
        let unlisted =
            store.header.shape.vector_keys().filter(|key| !listed.contains(key.as_str()));
        let manifest = (!store.has(MANIFEST)).then(|| (MANIFEST.into(), "it is missing"));
        for (file, cause) in
            manifest.into_iter().chain(unlisted.map(|key| (key, "it has no checksum")))
        {
            damage.push(Damage { file, cause: cause.into(), block: None, repairable: true });
        }
    }
    Ok((files.len(), damage))
}

/// What is wrong with one file, if anything.
fn fault(root: &Path, key: &str, expected: &Checksum) -> Result<Option<String>> {
    // A repair deletes damaged files, so a damaged list must not lead it out of the archive.
    if !Path::new(key).components().all(|part| matches!(part, Component::Normal(_))) {
        return Err(Error::data(format!("{} lists a file outside itself: {key}", root.display())));
    }
    let path = root.join(key);
    Ok(match checksum(&path) {
        Ok(found) if found == *expected => None,
        Ok(found) if found.bytes == expected.bytes => Some("its checksum differs".into()),
        Ok(found) => Some(format!("it has {} bytes, not {}", found.bytes, expected.bytes)),
        Err(error) if is_gone(&error) => Some("it is missing".into()),
        Err(error) => return Err(Error::reading(&path, &error)),
    })
}

fn checksum(path: &Path) -> io::Result<Checksum> {
    let (mut file, mut buffer) = (File::open(path)?, vec![0; 1 << 18]);
    let (mut hash, mut bytes) = (Xxh3::new(), 0);
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(Checksum::new(bytes, hash.digest())),
            count => {
                hash.update(&buffer[..count]);
                bytes += count as u64;
            }
        }
    }
}

/// Axes whose size is not their array's. HyperSpy would load those without complaint.
fn wrong_axes(store: &Store) -> Vec<(String, String)> {
    // A file that cannot be read or parsed has already failed its checksum.
    let read = |key: &str| store.read_json::<Value>(key).ok().flatten();
    let mut wrong = Vec::new();
    for signal in store.header.shape.signals() {
        let array = read(&format!("{}/data/.zarray", signal.group()));
        for index in 0..2 {
            let key = format!("{}/axis-{index}/.zattrs", signal.group());
            if let (Some(array), Some(axis)) = (&array, read(&key))
                && array["shape"][index] != axis["size"]
            {
                let (size, length) = (&axis["size"], &array["shape"][index]);
                wrong.push((key, format!("the axis has size {size}, and its array {length}")));
            }
        }
    }
    wrong
}

/// Makes the archive unfinished again, lacking the blocks with `damage`, which is all repairable.
///
/// The damaged files go first. Were one still there when its block is computed again, it would
/// win as the first writer's, and be recorded as sound.
pub(crate) fn repair(disk: &dyn Disk, store: &Store, damage: &[Damage]) -> Result<()> {
    let target = partial_path(&store.output());
    if !store.is_partial() && target.exists() {
        let target = target.display();
        return Err(Error::usage(format!("{target} is in the way: finish it, or move it away")));
    }
    let partial = Partial::new(disk, store.clone());
    let remove = |key: &str| {
        disk.remove_if_present(&partial.path(key))?;
        // A chunk's whole folder may be what was lost.
        disk.ensure_folder(parent(&partial.path(key)))?;
        disk.sync_parent(&partial.path(key))
    };
    let records: Vec<Checksums> = store.manifest()?.blocks;
    damage.iter().try_for_each(|damage| remove(&damage.file))?;

    let work = partial.path(&work_folder(&store.header.token));
    disk.ensure_folder(&work)?;
    disk.ensure_folder(&work.join("blocks"))?;
    let damaged: BTreeSet<_> = damage.iter().filter_map(|damage| damage.block).collect();
    for (block, chunks) in (0..).zip(&records) {
        let key = store.record_key(block);
        if damaged.contains(&block) {
            remove(&key)?;
        } else if !chunks.is_empty() && !store.has(&key) {
            partial.publish(&key, &to_bytes(chunks))?;
        }
    }
    disk.sync_parent(&partial.path(&store.record_key(0)))?;
    // In O.partial a manifest would say that every block is done.
    remove(MANIFEST)?;
    if store.is_partial() {
        return Ok(());
    }
    disk.rename(&store.root, &target).writing(&target)?;
    disk.sync_parent(&target)
}
