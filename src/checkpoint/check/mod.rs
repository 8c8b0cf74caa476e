//! The checks of a checkpoint. [`Survey`] makes those that need only headers, and [`scan`] those
//! that need every byte.

pub(super) mod findings;
pub(super) mod foreign;
pub(super) mod names;
pub(super) mod plan;
pub(super) mod scan;
pub(super) mod vocabulary;

use std::path::Path;

use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{
    Options,
    adapter::Adapter,
    container::Container,
    files,
    report::schematic::Schematic,
    source::{CONFIG, Location, Trust},
};
use crate::{Error, Result, network::Architecture, progress::Progress};
use findings::{Check, Findings};
use foreign::Foreign;
use plan::Plan;

/// A config.json that describes a supported model.
pub(crate) struct Config {
    pub(super) json: Value,
    pub(super) sha256: String,
    pub(super) architecture: Architecture,
}

/// What a config.json that can be read turns out to be.
enum Description {
    Supported(Box<Config>),
    Foreign(Foreign),
}

impl Config {
    pub(super) fn is_usable(path: &Path) -> bool {
        Self::read_usable(path).is_some()
    }

    pub(super) fn read_usable(path: &Path) -> Option<Self> {
        match Self::read(path) {
            Ok(Description::Supported(config)) => Some(*config),
            _ => None,
        }
    }

    fn read(path: &Path) -> Result<Description> {
        let bytes = files::read_small(path)?;
        let json = files::parse_json(path, &bytes)?;
        if let Some(foreign) = Foreign::of_config(&json) {
            return Ok(Description::Foreign(foreign));
        }
        let architecture = Architecture::from_config(&json)
            .map_err(|cause| Error::data(format!("{} {cause}", path.display())))?;
        let sha256 = hex::encode(Sha256::digest(&bytes));
        Ok(Description::Supported(Box::new(Self { json, sha256, architecture })))
    }
}

/// As much of a checkpoint as could be opened, and what is wrong with it.
#[derive(Default)]
pub(super) struct Survey {
    pub(super) location: Option<Location>,
    pub(super) config: Option<Config>,
    pub(super) container: Option<Container>,
    pub(super) plan: Plan,
    pub(super) adapter: Option<Adapter>,
    pub(super) findings: Findings,
}

impl Survey {
    /// A fault in a file from the cache may be the cache's, so that is ruled out first.
    pub(super) fn new(options: &Options, trust: Trust, progress: &dyn Progress) -> Result<Self> {
        let mut survey = Self::default();
        let location =
            Location::find(&options.source, options.revision.as_deref(), trust, progress);
        let Some(location) = survey.findings.attempt(Check::Source, location)? else {
            return Ok(survey);
        };
        survey.examine(options, &location, progress)?;
        if trust != Trust::Nothing && location.is_cached() && !survey.findings.errors.is_empty() {
            return Self::new(options, Trust::Nothing, progress);
        }
        if let Some(path) = &options.schematic
            && let Some(container) = &survey.container
            && let Some(pin) = survey.findings.attempt(Check::Schematic, Schematic::read(path))?
        {
            let name = path.to_string_lossy();
            pin.compare_as_spelled(container, &name, &mut survey.findings);
            progress.note(&format!("compared with {name}: {}", pin.coverage()));
        }
        survey.location = Some(location);
        Ok(survey)
    }

    /// Stops at a cause that explains all else, such as another model.
    fn examine(
        &mut self,
        options: &Options,
        location: &Location,
        progress: &dyn Progress,
    ) -> Result<()> {
        let findings = &mut self.findings;
        for doubt in &location.doubts {
            findings.warn(Check::Source, doubt);
        }
        let base = location.adapter.as_ref().and_then(|adapter| adapter.base.as_ref());
        let source = base.unwrap_or(&options.source);
        let config_path = location.folder.join(CONFIG);
        if config_path.symlink_metadata().is_err() {
            findings.error(Check::Config, foreign::without_config(source, location));
            return Ok(());
        }
        match findings.attempt(Check::Config, Config::read(&config_path))? {
            Some(Description::Supported(config)) => self.config = Some(*config),
            Some(Description::Foreign(foreign)) => {
                findings.error(Check::Config, foreign.refusal(&config_path, source, location));
                return Ok(());
            }
            // Its weights were not downloaded.
            None if location.id.is_some() => return Ok(()),
            None => {}
        }

        if let Some(weights) = findings.attempt(Check::Source, location.weights())? {
            self.container = Container::open(&weights, findings)?;
        }
        if let Some(container) = &self.container {
            let mut misfits = Findings::default();
            if let Some(config) = &self.config {
                self.plan = Plan::new(config, container, &mut misfits);
            }
            let fits = self.config.is_some() && misfits.errors.is_empty();
            if !fits && let Some(foreign) = Foreign::of_tensors(container) {
                findings.errors.clear();
                findings
                    .error(Check::Schematic, foreign.refusal(&container.path, source, location));
                return Ok(());
            }
            findings.append(misfits);
        }
        let Some(Config { architecture, .. }) = &self.config else {
            return Ok(());
        };
        vocabulary::check(&location.folder, architecture, findings)?;
        if let Some(adapter) = &location.adapter {
            if adapter.folder != location.folder {
                vocabulary::check_files(&adapter.folder, architecture, findings)?;
            }
            self.adapter = Adapter::open(adapter, architecture, findings, progress)?;
        }
        Ok(())
    }
}
