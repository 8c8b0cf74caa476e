//! The files that vouch for vectors: a record for each block, and in the end the manifest.
//!
//! They are all that ties the vectors to a job once the header is lost, so each names the job and
//! starts with a checksum of the rest of itself. The first release wrote neither.

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use xxhash_rust::xxh3::xxh3_64;

use super::{
    checksum::Checksums,
    documents::to_bytes,
    names::{is_token, is_within},
};

const BEFORE_CHECKSUM: &str = "{\n  \"xxh3\": ";

/// What made some vectors.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Origin {
    /// The header's `fingerprint` and `token`.
    pub(crate) job: String,
    pub(crate) token: String,
    pub(crate) precision: String,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Record {
    pub(crate) origin: Option<Origin>,
    pub(crate) chunks: Checksums,
}

/// The checksums of all that was written after ingest.
#[derive(Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub(crate) origin: Option<Origin>,
    /// The chunks of each block.
    pub(crate) blocks: Vec<Checksums>,
    pub(crate) closing: Checksums,
}

impl Record {
    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        with_checksum(self)
    }

    /// `None` if the bytes are damaged.
    pub(crate) fn parse(bytes: &[u8]) -> Option<Self> {
        let unchecked = || Some(Self { origin: None, chunks: serde_json::from_slice(bytes).ok()? });
        let record = checked(bytes).or_else(unchecked)?;
        is_safe(record.origin.as_ref(), [&record.chunks]).then_some(record)
    }
}

impl Manifest {
    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        with_checksum(self)
    }

    /// `None` if the bytes are damaged.
    pub(crate) fn parse(bytes: &[u8]) -> Option<Self> {
        let manifest: Self = match bytes.starts_with(BEFORE_CHECKSUM.as_bytes()) {
            true => checked(bytes)?,
            false => serde_json::from_slice(bytes).ok().filter(|it: &Self| it.origin.is_none())?,
        };
        let lists = manifest.blocks.iter().chain([&manifest.closing]);
        is_safe(manifest.origin.as_ref(), lists).then_some(manifest)
    }
}

/// The list of `ingested.json`, or `None` if the bytes are damaged.
pub(crate) fn parse_ingested(bytes: &[u8]) -> Option<Checksums> {
    serde_json::from_slice(bytes).ok().filter(|files| is_safe(None, [files]))
}

/// Whether nothing that is named could lead out of the archive.
fn is_safe<'a>(origin: Option<&Origin>, lists: impl IntoIterator<Item = &'a Checksums>) -> bool {
    origin.is_none_or(|origin| is_token(&origin.token))
        && lists.into_iter().flat_map(Checksums::keys).all(|key| is_within(key))
}

/// The start of a JSON object whose other fields are `rest`.
fn opening(rest: &[u8]) -> String {
    format!("{BEFORE_CHECKSUM}\"{:016x}\",", xxh3_64(rest))
}

fn with_checksum(object: &impl Serialize) -> Vec<u8> {
    let rest = &to_bytes(object)[1..];
    [opening(rest).as_bytes(), rest].concat()
}

fn checked<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    let (start, rest) = bytes.split_at_checked(opening(&[]).len())?;
    (start == opening(rest).as_bytes()).then(|| serde_json::from_slice(bytes).ok())?
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::archive::format::checksum::Checksum;

    #[test]
    fn any_flipped_bit_of_a_manifest_is_noticed() {
        let origin = Origin { job: "ab".into(), token: "0".repeat(16), precision: "f32".into() };
        let blocks = vec![[("a/0.0".into(), Checksum::of(b"chunk"))].into()];
        let bytes = Manifest { origin: Some(origin), blocks, closing: Checksums::new() }.to_bytes();
        assert!(Manifest::parse(&bytes).is_some());
        for bit in 0..8 * bytes.len() {
            let mut flipped = bytes.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            assert!(Manifest::parse(&flipped).is_none(), "bit {bit}");
        }
    }

    #[test]
    fn a_list_cannot_name_a_file_outside_the_archive() {
        let list = |key: &str| format!(r#"{{"{key}": {{"bytes": 1, "xxh3": "0"}}}}"#);
        assert!(parse_ingested(list("a/b").as_bytes()).is_some());
        for key in ["../b", "/a", "a/../../b", ""] {
            assert!(parse_ingested(list(key).as_bytes()).is_none(), "{key}");
            assert!(Record::parse(list(key).as_bytes()).is_none(), "{key}");
        }
    }
}
