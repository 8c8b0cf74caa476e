//! From what the user typed to the files of a model.

mod cache;
mod etag;
#[cfg_attr(not(feature = "hub"), path = "no_hub.rs")]
mod hub;
mod ids;
mod snapshot;

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::check::{Config, vocabulary};
use crate::{Error, Result, progress::Progress};
use snapshot::Snapshot;

pub(super) const CONFIG: &str = "config.json";

/// The names of a model's weights, in the order in which transformers looks for them.
const WEIGHTS: [&str; 4] = [
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
];

const ADAPTER_CONFIG: &str = "adapter_config.json";
const ADAPTER_WEIGHTS: [&str; 2] = ["adapter_model.safetensors", "adapter_model.bin"];

/// How much of the cache is taken to be right without a look at its hash.
#[derive(Clone, Copy, PartialEq)]
enum Trust {
    LargeFiles,
    Nothing,
}

const WEIGHTS_EXTENSIONS: [&str; 5] = ["safetensors", "bin", "pt", "pth", "ckpt"];

/// Where a model is on this machine.
pub(super) struct Location {
    pub(super) folder: PathBuf,
    /// The weights file or index, if the user named it.
    named: Option<PathBuf>,
    /// The commit that a Hugging Face id resolved to.
    pub(super) revision: Option<String>,
}

impl Location {
    /// A path that exists wins over a Hugging Face id of the same spelling.
    pub(super) fn find(
        source: &str,
        revision: Option<&str>,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let path = Path::new(source);
        let Err(error) = fs::symlink_metadata(path) else {
            return match revision {
                None => Ok(Self::local(path)),
                Some(_) => Err(Error::usage(format!(
                    "{source} is a path on this machine, and only a Hugging Face id has a \
                     revision. Leave --revision out, and pin the weights with --sha256"
                ))),
            };
        };
        if let Some(id) = ids::hub_id(source) {
            let revision = revision.unwrap_or("main");
            let snapshot = Snapshot::open(&id, revision, Trust::LargeFiles, progress)?;
            snapshot.fetch(CONFIG)?;
            // Gigabytes are not worth fetching for a model that will be refused.
            let family = Config::read(&snapshot.folder().join(CONFIG))?.architecture.family;
            snapshot.fetch_optional(vocabulary::file_name(family))?;
            snapshot.fetch_weights(&WEIGHTS)?;
            let folder = snapshot.folder();
            return Ok(Self { folder, named: None, revision: Some(snapshot.commit) });
        }
        Err(Error::data(format!(
            "cannot read {source}: {error}. A model is a folder, a weights file with {CONFIG} \
             beside it, or a Hugging Face id such as facebook/esm2_t6_8M_UR50D"
        )))
    }

    pub(super) fn local(path: &Path) -> Self {
        if path.is_dir() {
            return Self { folder: path.into(), named: None, revision: None };
        }
        let named = (!path.ends_with(CONFIG)).then(|| path.into());
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
        Self { folder: folder.unwrap_or(".".as_ref()).into(), named, revision: None }
    }

    /// The weights file, or the index of the shards.
    pub(super) fn weights(&self) -> Result<PathBuf> {
        if let Some(named) = &self.named {
            return Ok(named.clone());
        }
        // A broken link counts, so that it is reported as what it is.
        let mut usual = WEIGHTS.iter().map(|name| self.folder.join(name));
        usual.find(|path| fs::symlink_metadata(path).is_ok()).ok_or_else(|| self.no_weights())
    }

    pub(super) fn has_adapter(&self) -> bool {
        self.folder.join(ADAPTER_CONFIG).exists()
    }

    fn no_weights(&self) -> Error {
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let other = entries.map(|entry| entry.path()).filter(|path| has_weights_extension(path));
        let remedy = match other.min() {
            _ if self.has_adapter() => "It holds a PEFT adapter: merge that into its base model, \
                with `merge_and_unload`, and save the result"
                .into(),
            Some(path) => format!("To use another file, name it, as in {}", path.display()),
            None => "Name the folder that `save_pretrained` wrote".into(),
        };
        let (folder, names) = (self.folder.display(), WEIGHTS.join(", "));
        Error::data(format!("{folder} has no weights: none of {names}. {remedy}"))
    }
}

fn has_weights_extension(path: &Path) -> bool {
    path.extension().is_some_and(|found| WEIGHTS_EXTENSIONS.iter().any(|known| found == *known))
}
