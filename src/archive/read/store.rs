//! An archive whose header is sound, finished or not.

use std::path::{Path, PathBuf};

use super::{files, found::Found};
use crate::{
    Result,
    archive::format::{
        header::Header,
        names::{self, MANIFEST, PRECISION, SPARE_MANIFEST},
    },
};

#[derive(Clone, Debug)]
pub(crate) struct Store {
    pub(crate) root: PathBuf,
    pub(crate) header: Header,
}

impl Store {
    /// As [`Found::find`].
    pub(crate) fn find(path: &Path) -> Result<Self> {
        Found::find(path)?.into_store()
    }

    pub(crate) fn is_partial(&self) -> bool {
        names::is_partial(&self.root)
    }

    /// Where the archive is when it is whole.
    pub(crate) fn output(&self) -> PathBuf {
        names::output_path(&self.root)
    }

    /// Whether the archive has neither moved on nor been replaced since it was found.
    pub(crate) fn is_still_there(&self) -> bool {
        matches!(Found::at(&self.root), Ok(Some(now)) if now.token() == self.header.token)
    }

    /// A file's bytes, or `None` if there is no such file.
    pub(crate) fn read(&self, key: &str) -> Result<Option<Vec<u8>>> {
        files::read(&self.root.join(key))
    }

    pub(crate) fn has(&self, key: &str) -> bool {
        self.root.join(key).exists()
    }

    /// The precision, once a process has claimed it.
    pub(crate) fn precision(&self) -> Result<Option<String>> {
        let text = |bytes: Vec<u8>| format!("{:.20}", String::from_utf8_lossy(&bytes));
        Ok(self.read(PRECISION)?.map(text))
    }

    pub(crate) fn record_key(&self, block: u64) -> String {
        names::record_key(&self.header.token, block)
    }

    pub(crate) fn has_manifest(&self) -> bool {
        self.has(SPARE_MANIFEST) || self.has(MANIFEST)
    }

    /// Whether a block is recorded. The manifest is asked for second, because the records go when
    /// it has come.
    pub(crate) fn is_done(&self, block: u64) -> bool {
        self.has(&self.record_key(block)) || self.has_manifest()
    }

    /// The blocks not yet recorded. Each record is asked for by name, since a network file
    /// system's listing may be stale.
    pub(crate) fn missing_blocks(&self) -> Vec<u64> {
        let blocks = 0..self.header.shape.blocks();
        let missing = blocks.filter(|&block| !self.has(&self.record_key(block))).collect();
        if self.has_manifest() { Vec::new() } else { missing }
    }

    /// Whether this archive may take the place of the one with `token`.
    pub(crate) fn replaces(&self, token: &str) -> bool {
        self.has(&names::replacement_folder(token))
    }
}
