//! The cache that all of Hugging Face's clients share:
//! <https://huggingface.co/docs/huggingface_hub/guides/manage-cache>.

use std::{
    collections::HashMap,
    env, fs,
    path::{Path, PathBuf},
};

use serde::{Deserialize, de::IgnoredAny};

use crate::checkpoint::files;

/// Where clients record Hugging Face's word that a commit lacks a file.
pub(super) const NO_EXIST: &str = ".no_exist";
/// Where we record a bare 404, which is all that some mirrors give, and may be a proxy's mistake.
pub(super) const NOT_SERVED: &str = ".not_served";

/// One model's part of the cache.
pub(super) struct Repository {
    pub(super) id: String,
    pub(super) cache: PathBuf,
    pub(super) folder: PathBuf,
}

impl Repository {
    pub(super) fn new(id: &str) -> Self {
        let named = path_variable("HF_HUB_CACHE").or(path_variable("HUGGINGFACE_HUB_CACHE"));
        let cache = named.unwrap_or_else(|| home().join("hub"));
        let folder = cache.join(format!("models--{}", id.replace('/', "--")));
        Self { id: id.into(), cache, folder }
    }

    /// The commit that `revision` stood for when it was last fetched.
    pub(super) fn commit(&self, revision: &str) -> Option<String> {
        if is_commit(revision) {
            return Some(revision.to_ascii_lowercase());
        }
        let text = fs::read_to_string(self.reference(revision)).ok()?;
        is_commit(text.trim()).then(|| text.trim().into())
    }

    pub(super) fn reference(&self, revision: &str) -> PathBuf {
        self.folder.join("refs").join(revision)
    }

    pub(super) fn snapshot(&self, commit: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit)
    }

    /// Whether any client has recorded that `commit` has no file `name`.
    pub(super) fn is_known_to_lack(&self, commit: &str, name: &str) -> bool {
        self.is_marked(NOT_SERVED, commit, name) || self.surely_lacks(commit, name)
    }

    /// The same, on Hugging Face's own word.
    pub(super) fn surely_lacks(&self, commit: &str, name: &str) -> bool {
        /// The list of files that `hf download` leaves.
        #[derive(Deserialize)]
        struct Tree {
            files: HashMap<String, IgnoredAny>,
        }
        if self.is_marked(NO_EXIST, commit, name) {
            return true;
        }
        let tree = self.folder.join("trees").join(format!("{commit}.json"));
        files::read_json::<Tree>(&tree).is_ok_and(|tree| !tree.files.contains_key(name))
    }

    fn is_marked(&self, marks: &str, commit: &str, name: &str) -> bool {
        self.folder.join(marks).join(commit).join(name).exists()
    }
}

pub(super) fn is_commit(text: &str) -> bool {
    text.len() == 40 && text.bytes().all(|letter| letter.is_ascii_hexdigit())
}

/// The folder of the token and, unless it was moved, of the cache.
pub(super) fn home() -> PathBuf {
    let caches = path_variable("XDG_CACHE_HOME").unwrap_or_else(|| user_home().join(".cache"));
    path_variable("HF_HOME").unwrap_or_else(|| caches.join("huggingface"))
}

pub(super) fn path_variable(name: &str) -> Option<PathBuf> {
    let value = env::var_os(name).filter(|value| !value.is_empty())?;
    match Path::new(&value).strip_prefix("~") {
        Ok(rest) => Some(user_home().join(rest)),
        Err(_) => Some(value.into()),
    }
}

fn user_home() -> PathBuf {
    env::home_dir().unwrap_or_default()
}
