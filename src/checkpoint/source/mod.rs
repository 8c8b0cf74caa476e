//! From what the user typed to the files of a model.

mod cache;
mod etag;
#[cfg_attr(not(feature = "hub"), path = "no_hub.rs")]
mod hub;
pub(super) mod ids;
mod place;
mod snapshot;

use std::path::{Path, PathBuf};

use super::{adapter::AdapterConfig, check::Config};
use crate::{Error, ErrorKind, Result, progress::Progress};
pub(super) use etag::Hash;
use place::Place;

pub(super) const CONFIG: &str = "config.json";
pub(super) const ADAPTER_CONFIG: &str = "adapter_config.json";

/// The names of a model's weights, in the order in which transformers looks for them.
const WEIGHTS: [&str; 4] = [
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
];
const ADAPTER_WEIGHTS: [&str; 2] = ["adapter_model.safetensors", "adapter_model.bin"];

const WEIGHTS_EXTENSIONS: [&str; 5] = ["safetensors", "bin", "pt", "pth", "ckpt"];

/// How much of the cache is taken to be right without a look at its hash.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Trust {
    /// The scan of the weights hashes them anyway.
    LargeFiles,
    Nothing,
}

/// Where a model is on this machine.
pub(crate) struct Location {
    /// With config.json and the full weights. For an adapter alone it is that of its base.
    pub(super) folder: PathBuf,
    /// The weights file or index, if the user named it.
    pub(super) named: Option<PathBuf>,
    /// The Hugging Face id of `folder`.
    pub(super) id: Option<String>,
    /// The commit that the user's id resolved to.
    pub(super) revision: Option<String>,
    pub(super) adapter: Option<AdapterLocation>,
    /// What the user should know about this choice of files.
    pub(super) doubts: Vec<String>,
}

pub(super) struct AdapterLocation {
    pub(super) source: String,
    pub(super) folder: PathBuf,
    pub(super) weights: PathBuf,
    pub(super) revision: Option<String>,
    /// `None` if the full weights lie beside the adapter.
    pub(super) base: Option<String>,
    pub(super) base_revision: Option<String>,
}

impl Location {
    /// Downloads what the cache lacks.
    pub(super) fn find(
        source: &str,
        revision: Option<&str>,
        trust: Trust,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let place = Place::find(source, revision, trust, progress)?;
        if !place.has(ADAPTER_CONFIG)? {
            let stray = first_present(&place.folder, &ADAPTER_WEIGHTS);
            let stray = stray.filter(|stray| Some(stray) != place.named.as_ref());
            let mut location = place.model()?;
            location.doubts.extend(stray.map(|stray| {
                format!("{} has no {ADAPTER_CONFIG} beside it, and is not applied", stray.display())
            }));
            return Ok(location);
        }
        // It may be the merged model.
        if place.named.is_some() && place.named != first_present(&place.folder, &WEIGHTS) {
            let mut location = place.model()?;
            location.doubts.push(format!(
                "the adapter in {} is not applied to {source}. To apply it, name the folder",
                place.folder.display()
            ));
            return Ok(location);
        }

        let config = AdapterConfig::read(&place.folder.join(ADAPTER_CONFIG))?;
        let weights = place.adapter_weights()?;
        let (mut location, base) = match Self::base_of(&place, &config, trust, progress)? {
            Base::Beside(location) => (location, None),
            Base::Named(location) => (location, config.base),
        };
        location.adapter = Some(AdapterLocation {
            source: place.id().unwrap_or(source).into(),
            folder: place.folder.clone(),
            weights,
            revision: place.commit(),
            base_revision: location.revision.take().filter(|_| base.is_some()),
            base,
        });
        location.revision = place.commit();
        Ok(location)
    }

    /// As in transformers, a folder's own weights are the base, and an id's are not: they may
    /// already have the adapter merged into them.
    fn base_of(
        place: &Place,
        config: &AdapterConfig,
        trust: Trust,
        progress: &dyn Progress,
    ) -> Result<Base> {
        let names_itself =
            |base: &str| ids::hub_id(base).is_some_and(|id| Some(&*id) == place.id());
        let base = config.base.as_deref();
        let base = base.filter(|base| !names_itself(base) || config.base_revision.is_some());
        // A path on its author's machine. An id that cannot be reached is no reason for other weights.
        let lost = base.filter(|base| !Path::new(base).exists() && ids::hub_id(base).is_none());
        if (place.id().is_none() || base.is_none() || lost.is_some()) && place.has_model()? {
            let mut location = place.model()?;
            if let Some(base) = lost.filter(|_| place.id().is_some()) {
                location.doubts.push(format!(
                    "the adapter's base model {base} cannot be found, so it is applied to the \
                     weights beside it. That is wrong if it was already merged into them"
                ));
            }
            return Ok(Base::Beside(location));
        }
        let config_path = place.folder.join(ADAPTER_CONFIG);
        let copy = match place.id() {
            Some(id) => {
                format!("Copy it to a folder, with `hf download {id} --local-dir`. There, set")
            }
            None => "Set".into(),
        };
        let remedy = format!(
            "{copy} base_model_name_or_path in {ADAPTER_CONFIG}, or put the base's {CONFIG} and \
             weights beside it"
        );
        let Some(base) = base else {
            return Err(Error::data(format!(
                "{} names no base model. {remedy}",
                config_path.display()
            )));
        };
        let revision = config.base_revision.as_deref().filter(|_| !Path::new(base).exists());
        let base_place = match Place::find(base, revision, trust, progress) {
            Ok(base_place) => base_place,
            Err(error) if error.kind() == ErrorKind::Environment => return Err(error),
            Err(error) => {
                return Err(Error::data(format!(
                    "the adapter's base model {base} cannot be found: {error}. If the adapter \
                     should have another base: {remedy}"
                )));
            }
        };
        if !names_itself(base) && base_place.has(ADAPTER_CONFIG)? {
            return Err(Error::data(format!(
                "{base}, the base model that {} names, has an adapter of its own, and only one is \
                 applied. Merge that one, with peft's `merge_and_unload`",
                config_path.display()
            )));
        }
        let mut location = base_place.model()?;
        let described =
            |folder: &Path| Some(Config::read_usable(&folder.join(CONFIG))?.architecture);
        if place.has(CONFIG)? && described(&place.folder) != described(&location.folder) {
            location.doubts.push(format!(
                "the {CONFIG} beside the adapter differs from that of its base model {base}, and is \
                 not used"
            ));
        }
        Ok(Base::Named(location))
    }

    /// Whether any of the files are Hugging Face's, and can be fetched again.
    pub(super) fn is_cached(&self) -> bool {
        self.id.is_some() || self.revision.is_some()
    }

    /// The weights file, or the index of the shards.
    pub(super) fn weights(&self) -> Result<PathBuf> {
        let usual = || first_present(&self.folder, &WEIGHTS);
        self.named.clone().or_else(usual).ok_or_else(|| no_weights(&self.folder))
    }

    /// The file to remove so that the next run looks up the newest commit.
    pub(super) fn cached_reference(&self) -> Option<PathBuf> {
        let repository = cache::Repository::new(self.id.as_ref()?);
        let is_main = self.folder.ends_with(repository.commit("main")?);
        is_main.then(|| repository.reference("main"))
    }
}

enum Base {
    Beside(Location),
    Named(Location),
}

/// The weights in a folder: a model's, or else an adapter's.
pub(super) fn weights_in(folder: &Path) -> Result<PathBuf> {
    let weights = first_present(folder, &WEIGHTS).or(first_present(folder, &ADAPTER_WEIGHTS));
    weights.ok_or_else(|| no_weights(folder))
}

/// A broken link counts, so that it is reported as what it is.
fn first_present(folder: &Path, names: &[&str]) -> Option<PathBuf> {
    names.iter().map(|name| folder.join(name)).find(|path| path.symlink_metadata().is_ok())
}

/// The first file in a folder that looks like weights, whatever its name.
pub(super) fn any_weights_in(folder: &Path) -> Option<PathBuf> {
    let paths = folder.read_dir().ok()?.flatten().map(|entry| entry.path());
    paths.filter(|path| has_weights_extension(path)).min()
}

fn no_weights(folder: &Path) -> Error {
    let remedy = match any_weights_in(folder) {
        Some(path) => format!("To use another file, name it, as in {}", path.display()),
        None => "Name the folder that `save_pretrained` wrote".into(),
    };
    let (folder, names) = (folder.display(), WEIGHTS.join(", "));
    Error::data(format!("{folder} has no weights: none of {names}. {remedy}"))
}

fn has_weights_extension(path: &Path) -> bool {
    path.extension().is_some_and(|found| WEIGHTS_EXTENSIONS.iter().any(|known| found == *known))
}
