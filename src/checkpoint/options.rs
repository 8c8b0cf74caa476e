//! Which checkpoint is wanted, and what it is pinned to.

use std::path::PathBuf;

use serde::Serialize;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub(crate) struct Options {
    /// A Hugging Face id, a folder or a weights file.
    pub(crate) source: String,
    pub(crate) revision: Option<String>,
    /// Lower-case hexadecimal.
    pub(crate) sha256: Option<String>,
    pub(crate) schematic: Option<PathBuf>,
}
