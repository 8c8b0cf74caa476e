//! The checks of a checkpoint. [`Survey`] makes those that need only headers, and [`scan`] those
//! that need every byte.

pub(super) mod findings;
mod names;
pub(super) mod plan;
pub(super) mod scan;
pub(super) mod vocabulary;

use std::path::Path;

use sha2::{Digest, Sha256};

use super::{
    container::Container,
    files,
    report::schematic::Schematic,
    source::{self, Location},
};
use crate::{Error, Result, config::ModelSettings, model::Architecture, progress::Progress};
use findings::{Check, Findings};
use plan::Plan;

/// A config.json that describes a supported model.
pub(crate) struct Config {
    pub(crate) json: serde_json::Value,
    pub(crate) sha256: String,
    pub(crate) architecture: Architecture,
}

impl Config {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        if std::fs::symlink_metadata(path).is_err() {
            return Err(Error::data(format!(
                "{} is missing. A model needs the config.json of transformers beside its weights, \
                 which the .pt files of fair-esm and the .pth files of ESM's SDK do not have",
                path.display()
            )));
        }
        let bytes = files::read_small(path)?;
        let json = files::parse_json(path, &bytes)?;
        let architecture = Architecture::from_config(&json)
            .map_err(|cause| Error::data(format!("{} {cause}", path.display())))?;
        Ok(Self { json, sha256: hex::encode(Sha256::digest(&bytes)), architecture })
    }
}

/// As much of a checkpoint as could be opened.
#[derive(Default)]
pub(crate) struct Survey {
    pub(crate) revision: Option<String>,
    pub(crate) config: Option<Config>,
    pub(crate) container: Option<Container>,
    pub(crate) plan: Plan,
}

impl Survey {
    pub(crate) fn new(
        settings: &ModelSettings,
        findings: &mut Findings,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let location = Location::find(&settings.source, settings.revision.as_deref(), progress);
        let Some(location) = findings.attempt(Check::Source, location)? else {
            return Ok(Self::default());
        };
        let config = Config::read(&location.folder.join(source::CONFIG));
        let config = findings.attempt(Check::Config, config)?;
        let container = match findings.attempt(Check::Source, location.weights())? {
            Some(weights) => Container::open(&weights, findings)?,
            None => None,
        };
        if let Some(config) = &config {
            vocabulary::check(&location.folder, &config.architecture, findings)?;
        }
        let mut plan = Plan::default();
        if let Some(container) = &container {
            if location.has_adapter() {
                let folder = location.folder.display();
                findings
                    .warn(Check::Source, format!("the PEFT adapter in {folder} is not applied"));
            }
            let mut misfits = Findings::default();
            if let Some(config) = &config {
                plan = Plan::new(config, container, &mut misfits);
            }
            // A list of another model's tensors would only hide the cause.
            let fits = config.is_some() && misfits.errors.is_empty();
            match plan::foreign(container).filter(|_| !fits) {
                Some(refusal) => findings.error(Check::Schematic, refusal),
                None => findings.append(misfits),
            }
            if let Some(path) = &settings.schematic
                && let Some(pin) = findings.attempt(Check::Schematic, Schematic::read(path))?
            {
                let name = path.to_string_lossy();
                pin.compare(container, &name, Check::Schematic, findings);
                progress.note(&format!("compared with {name}: {}", pin.coverage()));
            }
        }
        Ok(Self { revision: location.revision, config, container, plan })
    }
}
