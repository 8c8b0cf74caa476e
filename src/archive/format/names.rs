//! The names of an archive's bookkeeping, and of the folders beside it.

use std::{
    ffi::OsString,
    fs,
    path::{Component, Path, PathBuf},
};

use xxhash_rust::xxh3::xxh3_128;

use super::checksum::Checksum;

pub(crate) const BOOKKEEPING: &str = ".infer";
pub(crate) const HEADER: &str = ".infer/job.json";
pub(crate) const SCHEMATIC: &str = ".infer/schematic.txt";
/// The checksums of all that ingest wrote.
pub(crate) const INGESTED: &str = ".infer/ingested.json";
pub(crate) const PRECISION: &str = ".infer/precision";
/// Once this exists, every block is done.
pub(crate) const MANIFEST: &str = ".infer/manifest.json";
/// A copy of the manifest, named so that it survives a copy that leaves out hidden files.
pub(crate) const SPARE_MANIFEST: &str = "infer-checksums.json";
pub(crate) const SKIPPED: &str = "skipped.tsv";

/// What a token follows in the name of a folder within [`BOOKKEEPING`].
pub(crate) const WORK: &str = "work-";
pub(crate) const REPLACE: &str = "replace-";
/// What follows an output's name in the name of a folder that is not, or no longer, an archive.
pub(crate) const LEFTOVER: &str = ".ingest-";
/// The same for an unfinished archive that has made way for another job.
pub(crate) const ASIDE: &str = ".aside-";
/// The same for one that has lost all that tells its job.
pub(crate) const UNKNOWN: &str = ".unknown-";

/// As many as Linux follows.
const MOST_LINKS: usize = 40;

/// `output` with `suffix` after its name.
pub(crate) fn beside(output: &Path, suffix: &str) -> PathBuf {
    let mut name = OsString::from(output);
    name.push(suffix);
    name.into()
}

/// Where the archive `output` is until it is whole.
pub(crate) fn partial_path(output: &Path) -> PathBuf {
    beside(output, ".partial")
}

pub(crate) fn is_partial(root: &Path) -> bool {
    root.extension().is_some_and(|extension| extension == "partial")
}

/// Where the archive at `root` is when it is whole.
pub(crate) fn output_path(root: &Path) -> PathBuf {
    if is_partial(root) { root.with_extension("") } else { root.into() }
}

/// The path that can be renamed for what a user means by `path`: with no trailing slash or dot,
/// and at the end of any symbolic links, where nothing need exist yet.
pub(crate) fn resolve(path: &Path) -> PathBuf {
    let mut path: PathBuf = path.components().collect();
    for _ in 0..MOST_LINKS {
        let Ok(target) = fs::read_link(&path) else { break };
        path = path.with_file_name(target).components().collect();
    }
    match path.file_name() {
        Some(_) => path,
        None => fs::canonicalize(&path).unwrap_or(path),
    }
}

/// The folder of temporary files and block records. Its name holds the archive's token, so a
/// straggler from another archive at the same path finds nowhere to write.
pub(crate) fn work_folder(token: &str) -> String {
    format!("{BOOKKEEPING}/{WORK}{token}")
}

pub(crate) fn records_folder(token: &str) -> String {
    format!("{}/blocks", work_folder(token))
}

pub(crate) fn record_key(token: &str, block: u64) -> String {
    format!("{}/{block}", records_folder(token))
}

/// This folder, where it exists, says that a process of the job computed these bytes for `key`.
pub(crate) fn voucher_folder(token: &str, key: &str, checksum: &Checksum) -> String {
    let name = xxh3_128(format!("{key} {} {}", checksum.bytes, checksum.xxh3).as_bytes());
    format!("{}/voucher-{name:032x}", work_folder(token))
}

/// This folder, where it exists, permits the archive to replace the one with `token`.
pub(crate) fn replacement_folder(token: &str) -> String {
    format!("{BOOKKEEPING}/{REPLACE}{token}")
}

/// Tokens become part of paths that are removed.
pub(crate) fn is_token(text: &str) -> bool {
    text.len() == 16 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// What `folder` holds under the name `prefix` and a token: each token, and its path.
pub(crate) fn with_token(folder: &Path, prefix: &str) -> Vec<(String, PathBuf)> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = entry.file_name();
        if let Some(token) = name.to_string_lossy().strip_prefix(prefix).filter(|it| is_token(it)) {
            found.push((token.into(), entry.path()));
        }
    }
    found.sort();
    found
}

/// Whether a key that a file lists names something within the archive.
pub(crate) fn is_within(key: &str) -> bool {
    let is_plain = |part| matches!(part, Component::Normal(_));
    !key.is_empty() && !key.contains('\0') && Path::new(key).components().all(is_plain)
}

/// Whether `key` is Zarr's metadata.
pub(crate) fn is_document(key: &str) -> bool {
    matches!(key.rsplit('/').next(), Some(".zgroup" | ".zattrs" | ".zarray" | ".zmetadata"))
}
