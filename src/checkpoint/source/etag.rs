//! The hash that Hugging Face gives as a file's ETag, and that names the file in the cache.

use std::{fs, io::Read, path::Path};

use sha1::Sha1;
use sha2::{Digest, Sha256};

use crate::{
    Error, Result,
    checkpoint::files,
    progress::{Progress, Unit},
};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Hash {
    /// That by which Git knows a small file or, from some mirrors, that of the bytes alone.
    Sha1(String),
    /// That of a large file.
    Sha256(String),
}

impl Hash {
    /// `None` for the ETag of a mirror that makes up its own.
    pub(super) fn of_etag(etag: &str) -> Option<Self> {
        let is_hexadecimal = etag.bytes().all(|letter| letter.is_ascii_hexdigit());
        match etag.len() {
            40 if is_hexadecimal => Some(Self::Sha1(etag.to_ascii_lowercase())),
            64 if is_hexadecimal => Some(Self::Sha256(etag.to_ascii_lowercase())),
            _ => None,
        }
    }

    /// What an entry of a snapshot should hash to. `None` where the cache has no links.
    pub(crate) fn of_entry(entry: &Path) -> Option<Self> {
        // Not the last link: that may lead on to a store whose names are other hashes.
        Self::of_etag(fs::read_link(entry).ok()?.file_name()?.to_str()?)
    }

    pub(super) fn is_that_of(&self, path: &Path, progress: &dyn Progress) -> Result<bool> {
        let size = fs::metadata(path).map_err(|error| Error::reading(path, &error))?.len();
        match self {
            Self::Sha256(expected) => Ok(*expected == digest(Sha256::new(), path, size, progress)?),
            Self::Sha1(expected) => {
                let as_git_does = Sha1::new_with_prefix(format!("blob {size}\0"));
                Ok(*expected == digest(as_git_does, path, size, progress)?
                    || *expected == digest(Sha1::new(), path, size, progress)?)
            }
        }
    }
}

fn digest(
    mut hasher: impl Digest,
    path: &Path,
    size: u64,
    progress: &dyn Progress,
) -> Result<String> {
    let mut file = files::open(path)?;
    let mut buffer = vec![0; 1 << 18];
    progress.begin("checking the cache", Some(size), Unit::Bytes);
    loop {
        progress.check_stop()?;
        let length = file.read(&mut buffer).map_err(|error| Error::reading(path, &error))?;
        if length == 0 {
            progress.end();
            return Ok(hex::encode(hasher.finalize()));
        }
        hasher.update(&buffer[..length]);
        progress.advance(length as u64);
    }
}
