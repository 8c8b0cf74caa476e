//! Checksums of an archive's files. They find accidents, not forgeries.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

/// Checksums by path within the archive.
pub(crate) type Checksums = BTreeMap<String, Checksum>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Checksum {
    pub(crate) bytes: u64,
    /// XXH3, 64 bits, in hexadecimal.
    xxh3: String,
}

impl Checksum {
    pub(crate) fn new(bytes: u64, digest: u64) -> Self {
        Self { bytes, xxh3: format!("{digest:016x}") }
    }

    pub(crate) fn of(contents: &[u8]) -> Self {
        Self::new(contents.len() as u64, xxh3_64(contents))
    }
}
