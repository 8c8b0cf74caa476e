//! Checksums of an archive's files. They find accidents, not forgeries.

use std::{
    collections::BTreeMap,
    fs::{File, Metadata},
    io::{self, Read},
    os::unix::fs::MetadataExt,
    path::Path,
};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

/// A smaller file is read about as quickly as its stamp.
const STAMPED_BYTES: u64 = 16 << 10;

/// Checksums by path within the archive.
pub(crate) type Checksums = BTreeMap<String, Checksum>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Checksum {
    pub(crate) bytes: u64,
    /// XXH3, 64 bits, in hexadecimal.
    pub(crate) xxh3: String,
    /// The inode and change time of a file that had these bytes. No write or copy keeps them, so
    /// while they are the same only the disk itself can have changed the bytes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) stamp: Option<String>,
}

impl Checksum {
    pub(crate) fn new(bytes: u64, digest: u64) -> Self {
        Self { bytes, xxh3: format!("{digest:016x}"), stamp: None }
    }

    pub(crate) fn of(contents: &[u8]) -> Self {
        Self::new(contents.len() as u64, xxh3_64(contents))
    }

    /// Reads a file, in little memory.
    pub(crate) fn of_file(path: &Path) -> io::Result<Self> {
        let mut file = File::open(path)?;
        let before = file.metadata()?;
        let mut buffer = vec![0; before.len().clamp(1, 1 << 18) as usize];
        let (mut hash, mut bytes) = (Xxh3::new(), 0);
        loop {
            let count = file.read(&mut buffer)?;
            if count == 0 {
                return Ok(Self::new(bytes, hash.digest()).stamped(&before));
            }
            hash.update(&buffer[..count]);
            bytes += count as u64;
        }
    }

    /// Adds the stamp of `file`, which has these bytes.
    pub(crate) fn stamped(self, file: &Metadata) -> Self {
        Self { stamp: (self.bytes >= STAMPED_BYTES).then(|| stamp(file)), ..self }
    }

    /// Whether nothing has touched `file` since it had these bytes.
    pub(crate) fn is_untouched(&self, file: &Metadata) -> bool {
        self.bytes == file.len() && self.stamp == Some(stamp(file))
    }

    /// Whether both are of the same bytes.
    pub(crate) fn matches(&self, other: &Self) -> bool {
        self.bytes == other.bytes && self.xxh3 == other.xxh3
    }
}

fn stamp(file: &Metadata) -> String {
    format!("{} {}.{:09}", file.ino(), file.ctime(), file.ctime_nsec())
}
