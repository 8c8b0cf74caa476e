//! What a [`super::Model`] is loaded with.

use crate::{
    Error, Result,
    backend::Precision,
    config::{Long, ModelSettings, values},
    engine::{Device, Wanted},
    input,
    network::TRAINED_RESIDUES,
};

/// The settings of a [`Model`](super::Model). Each means what a job's key of that name does, and
/// takes the same words. `None` is the default.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ModelOptions {
    /// The branch, tag or commit of a Hugging Face id.
    pub revision: Option<String>,
    /// The SHA-256 that the weights must have, in hexadecimal.
    pub sha256: Option<String>,
    /// `auto`, `cpu`, `cuda`, or GPUs such as `cuda:0,2`.
    pub device: Option<String>,
    /// `auto`, `f32`, `f16` or `bf16`.
    pub precision: Option<String>,
    /// `auto`, `flash` or `plain`.
    pub attention: Option<String>,
    /// `auto`, `linear` or `norm`.
    pub residual: Option<String>,
    /// CPU threads. By default, every core that the process may use.
    pub threads: Option<usize>,
    /// For `-` and `.` in a sequence: `error`, `remove` or `keep`.
    pub gaps: Option<String>,
    /// Accepts sequences that look like DNA or RNA.
    pub allow_nucleotides: bool,
    /// The most residues that the model sees at once. By default 1022, or the model's own limit.
    pub max_residues: Option<usize>,
    /// For a longer sequence: `window`, `truncate` or `error`. Unlike a job, a model cuts no
    /// protein unless it is asked to.
    pub long: Option<String>,
}

/// The same, parsed.
pub(super) struct Parsed {
    pub(super) model: ModelSettings,
    pub(super) device: Device,
    pub(super) precision: Option<Precision>,
    pub(super) wanted: Wanted,
    pub(super) threads: Option<usize>,
    pub(super) reading: input::Options,
    max_residues: Option<usize>,
    pub(super) long: Long,
}

impl Parsed {
    pub(super) fn new(source: &str, options: &ModelOptions) -> Result<Self> {
        let long = word("long", &options.long, "window", values::choice)?;
        if long == Long::Skip {
            let error = Error::usage("a model gives a result for every sequence, and skips none");
            return Err(error.remedy("long", "window", "").remedy("long", "truncate", ""));
        }
        if options.threads == Some(0) {
            return Err(Error::usage("threads: there must be at least 1"));
        }
        let max_residues = options.max_residues.map(|it| values::max_residues(&it.to_string()));
        Ok(Self {
            model: ModelSettings {
                source: named("source", values::source(source, "".as_ref()))?,
                revision: options.revision.clone(),
                sha256: word("sha256", &options.sha256, "", values::sha256)?,
                ..ModelSettings::default()
            },
            device: word("device", &options.device, "auto", values::device)?,
            precision: word("precision", &options.precision, "auto", values::choice)?,
            wanted: Wanted {
                attention: word("attention", &options.attention, "auto", values::choice)?,
                residual: word("residual", &options.residual, "auto", values::choice)?,
            },
            threads: options.threads,
            reading: input::Options {
                gaps: word("gaps", &options.gaps, "error", values::choice)?,
                allow_nucleotides: options.allow_nucleotides,
                ..input::Options::default()
            },
            max_residues: named("max_residues", max_residues.transpose())?,
            long,
        })
    }

    /// For a model that has positions for `limit` residues, if it has a limit.
    pub(super) fn max_residues(&self, limit: Option<usize>) -> usize {
        self.max_residues.unwrap_or(TRAINED_RESIDUES.min(limit.unwrap_or(usize::MAX)))
    }
}

fn word<T>(
    name: &str,
    given: &Option<String>,
    default: &str,
    parse: fn(&str) -> values::Parsed<T>,
) -> Result<T> {
    named(name, parse(given.as_deref().unwrap_or(default)))
}

pub(super) fn named<T>(name: &str, parsed: values::Parsed<T>) -> Result<T> {
    parsed.map_err(|cause| Error::usage(cause).context(name))
}
