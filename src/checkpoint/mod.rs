//! Finding a checkpoint, checking it, and reading its tensors.
//!
//! One set of checks serves a job and `validate`.

mod canary;
mod check;
mod container;
mod files;
mod report;
mod rows;
mod source;
mod validate;

use std::path::{Path, PathBuf};

use crate::{
    Error, Result,
    backend::{Affine, LinearSource},
    config::ModelSettings,
    model::{Architecture, Module, Weights},
    progress::Progress,
};
use check::{Config, Survey, findings::Findings, plan::Plan, scan};
use container::Container;
pub(crate) use report::Extent;
use report::Report;
use source::Location;
pub use validate::{ValidateOptions, Validation, validate};

/// A checkpoint whose container and schematic fit its config.json.
pub(crate) struct Checkpoint {
    pub(crate) architecture: Architecture,
    /// config.json, and the SHA-256 of its bytes.
    pub(crate) config: serde_json::Value,
    pub(crate) config_sha256: String,
    /// The commit that a Hugging Face id resolved to.
    pub(crate) revision: Option<String>,
    settings: ModelSettings,
    container: Container,
    plan: Plan,
}

impl Checkpoint {
    /// Finds or downloads the model, and checks all that its headers can show.
    pub(crate) fn open(settings: &ModelSettings, progress: &dyn Progress) -> Result<Self> {
        let mut findings = Findings::default();
        let survey = Survey::new(settings, &mut findings, progress)?;
        findings.conclude(&settings.source, progress)?;
        Ok(survey.into_checkpoint(settings).expect("a part that is absent has left a finding"))
    }

    /// Reads the weights once, checks their values and the `sha256` pin, and returns their hash.
    pub(crate) fn scan(&self, progress: &dyn Progress) -> Result<String> {
        let mut findings = Findings::default();
        let pin = self.settings.sha256.as_deref();
        let hash = scan::scan(&self.container, &self.plan, pin, &mut findings, progress)?;
        findings.conclude(&self.settings.source, progress)?;
        Ok(hash)
    }

    /// The schematic report, with every tensor listed.
    pub(crate) fn report(&self) -> String {
        let source = &self.container.path.file_name().unwrap_or_default().to_string_lossy();
        let extent = Extent { limit: usize::MAX, ..Extent::DEFAULT };
        Report { container: &self.container, source, extent }.to_string()
    }
}

impl Weights for Checkpoint {
    fn module(&self, module: Module) -> Result<Affine> {
        let absent = || Error::data(format!("{} has no {module:?}", self.settings.source));
        let (weight, bias) = self.plan.modules.get(&module).ok_or_else(absent)?;
        let read = |name: &String| self.container.tensor(&self.container.tensors[name]);
        Ok(Affine { weight: read(weight)?, bias: bias.as_ref().map(read).transpose()? })
    }

    fn linear(&self, module: Module) -> Result<Box<dyn LinearSource + '_>> {
        let container = &self.container;
        match self.plan.modules.get(&module) {
            Some((weight, bias)) if !container.tensors[weight].by_columns => {
                let bias = bias.as_ref().map(|bias| &container.tensors[bias]);
                let weight = &container.tensors[weight];
                Ok(Box::new(rows::StoredLinear { container, weight, bias }))
            }
            _ => Ok(Box::new(self.module(module)?)),
        }
    }

    fn rotary_frequencies(&self) -> Result<Option<Vec<f32>>> {
        let read = |name: &String| self.container.floats(&self.container.tensors[name]);
        self.plan.frequencies.first().map(read).transpose()
    }
}

/// The path and the schematic report of a weights file, an index of shards, or a model's folder.
pub(crate) fn inspect(path: &Path, extent: Extent) -> Result<(PathBuf, String)> {
    let path = if path.is_dir() { Location::local(path).weights()? } else { path.into() };
    let container = &Container::open_whole(&path)?;
    let report = Report { container, source: &path.to_string_lossy(), extent }.to_string();
    Ok((path, report))
}

impl Survey {
    fn into_checkpoint(self, settings: &ModelSettings) -> Option<Checkpoint> {
        let Config { json, sha256, architecture } = self.config?;
        Some(Checkpoint {
            architecture,
            config: json,
            config_sha256: sha256,
            revision: self.revision,
            settings: settings.clone(),
            container: self.container?,
            plan: self.plan,
        })
    }
}
