//! Every check at once, for someone about to deploy a checkpoint.

use std::{
    collections::BTreeSet,
    fmt::{self, Display},
    path::PathBuf,
};

use indicatif::{HumanBytes, HumanCount};
use serde::Serialize;

use super::{
    Checkpoint, canary,
    check::{
        Survey,
        findings::{Check, Findings},
        scan::scan,
    },
    report::{
        against::{self, Comparison},
        type_name,
    },
};
use crate::{
    Error, Result,
    backend::Precision,
    config::{ModelSettings, values},
    progress::{Progress, Silent},
};

/// What [`validate`] checks beyond the checkpoint itself, and what it leaves out.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ValidateOptions {
    /// The branch, tag or commit of a Hugging Face id.
    pub revision: Option<String>,
    /// The SHA-256 that the weights must have, in hexadecimal.
    pub sha256: Option<String>,
    /// A report from `infer inspect` that the weights must match.
    pub schematic: Option<PathBuf>,
    /// A checkpoint known to be good, or its report, to compare with.
    pub against: Option<String>,
    /// Leaves out the perplexity check, the only one that runs the model.
    pub no_canary: bool,
}

/// The verdict of [`validate`]. It displays as the text that `infer validate` prints.
#[derive(Clone, Debug)]
pub struct Validation(Verdict);

/// Its fields are those of `infer validate --json`.
#[derive(Clone, Debug, Default, Serialize)]
struct Verdict {
    source: String,
    passed: bool,
    #[serde(flatten)]
    findings: Findings,
    revision: Option<String>,
    sha256: Option<String>,
    model: Option<Summary>,
    perplexity: Option<f64>,
    /// Why there is no perplexity.
    perplexity_not_checked: Option<&'static str>,
    against: Option<Comparison>,
}

#[derive(Clone, Debug, Serialize)]
struct Summary {
    family: String,
    layers: usize,
    width: usize,
    heads: usize,
    /// Of the encoder and the language-model head.
    parameters: u64,
    stored_types: BTreeSet<&'static str>,
    /// On a GPU, in f16 or bf16, with the default token budget.
    device_memory_bytes: u64,
}

/// Checks whether a model may be deployed, on the CPU. `source` is a Hugging Face id, a folder, or
/// a weights file with config.json beside it.
///
/// A faulty checkpoint gives a [`Validation`] that has not passed. An error means that there is no
/// verdict: the options are wrong, or the disk or network failed.
///
/// ```
/// let mut options = esm_infer::ValidateOptions::default();
/// // This model is untrained, and would fail the perplexity check.
/// options.no_canary = true;
/// let validation = esm_infer::validate("tests/fixtures/models/esm2", &options)?;
/// assert!(validation.passed(), "{validation}");
///
/// options.sha256 = Some("0".repeat(64));
/// let validation = esm_infer::validate("tests/fixtures/models/esm2", &options)?;
/// assert!(validation.errors().any(|error| error.contains("SHA-256")));
/// # Ok::<(), esm_infer::Error>(())
/// ```
pub fn validate(source: &str, options: &ValidateOptions) -> Result<Validation> {
    Validation::run(source, options, &Silent)
}

impl Validation {
    /// Whether no check failed.
    pub fn passed(&self) -> bool {
        self.0.passed
    }

    /// Each fault, in words.
    pub fn errors(&self) -> impl Iterator<Item = &str> {
        self.0.findings.errors.iter().map(|finding| finding.message.as_str())
    }

    /// Each doubt that does not fail the checkpoint, in words.
    pub fn warnings(&self) -> impl Iterator<Item = &str> {
        self.0.findings.warnings.iter().map(|finding| finding.message.as_str())
    }

    /// The hash of the weights, if they could be read.
    pub fn sha256(&self) -> Option<&str> {
        self.0.sha256.as_deref()
    }

    /// The perplexity on masked residues, if it was measured.
    pub fn perplexity(&self) -> Option<f64> {
        self.0.perplexity
    }

    pub(crate) fn json(&self) -> serde_json::Value {
        serde_json::json!(self.0)
    }

    pub(crate) fn run(
        source: &str,
        options: &ValidateOptions,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let settings = ModelSettings {
            source: source.into(),
            revision: options.revision.clone(),
            sha256: options.sha256.as_deref().map(parse_pin).transpose()?,
            schematic: options.schematic.clone(),
        };
        let mut verdict = Verdict { source: source.into(), ..Verdict::default() };
        let findings = &mut verdict.findings;
        let survey = Survey::new(&settings, findings, progress)?;
        verdict.revision = survey.revision.clone();
        let fits = findings.errors.is_empty();
        if let Some(container) = &survey.container {
            let hash =
                scan(container, &survey.plan, settings.sha256.as_deref(), findings, progress);
            verdict.sha256 = findings.attempt(Check::Container, hash)?;
            if let Some(other) = &options.against {
                let comparison = against::compare(container, other, findings, progress);
                let comparison = comparison.map_err(|error| error.context("--against"));
                verdict.against = findings.attempt(Check::Against, comparison)?;
            }
        }
        let checkpoint = survey.into_checkpoint(&settings).filter(|_| fits);
        verdict.model = checkpoint.as_ref().map(Summary::of);
        let is_sound = !findings.failed(Check::Values) && !findings.failed(Check::Container);
        verdict.perplexity_not_checked = match checkpoint.filter(|_| is_sound) {
            _ if options.no_canary => Some("--no-canary was given"),
            None => Some("the model cannot be run"),
            Some(checkpoint) if !checkpoint.plan.has_head() => {
                Some("the checkpoint has no language-model head")
            }
            Some(checkpoint) => {
                verdict.perplexity = Some(check_behaviour(&checkpoint, findings, progress)?);
                None
            }
        };
        verdict.passed = findings.errors.is_empty();
        Ok(Self(verdict))
    }
}

/// An empty pin is refused: in a script it is a variable that was never set.
fn parse_pin(text: &str) -> Result<String> {
    let pin = values::sha256(text).and_then(|pin| pin.ok_or("the hash is empty".into()));
    pin.map_err(|cause| Error::usage(format!("--sha256: {cause}")))
}

fn check_behaviour(
    checkpoint: &Checkpoint,
    findings: &mut Findings,
    progress: &dyn Progress,
) -> Result<f64> {
    let (perplexity, chance) = (canary::perplexity(checkpoint, progress)?, canary::CHANCE);
    if perplexity >= chance || perplexity.is_nan() {
        let fault = format!(
            "the perplexity on masked residues is {perplexity:.1}, and guessing scores {chance}: \
             the model is untrained, or a conversion put weights in the wrong places. If it was \
             tuned for another task, give --no-canary"
        );
        findings.error(Check::Perplexity, fault);
    }
    Ok(perplexity)
}

impl Summary {
    fn of(checkpoint: &Checkpoint) -> Self {
        let architecture = &checkpoint.architecture;
        let names = checkpoint.plan.parameters();
        let tensors = names.iter().map(|&name| &checkpoint.container.tensors[name]);
        let parameters =
            tensors.clone().map(|stored| stored.shape.iter().product::<usize>() as u64).sum();
        Self {
            family: architecture.family.to_string(),
            layers: architecture.layers,
            width: architecture.width,
            heads: architecture.heads,
            parameters,
            stored_types: tensors.map(|stored| type_name(stored.dtype)).collect(),
            device_memory_bytes: architecture.dimensions().memory_needed(Precision::F16) as u64,
        }
    }
}

impl Display for Validation {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict = &self.0;
        let mut row = |label: &str, value: &dyn Display| writeln!(out, "{label:14} {value}");
        row("model", &verdict.source)?;
        if let Some(revision) = &verdict.revision {
            row("revision", revision)?;
        }
        if let Some(model) = &verdict.model {
            let Summary { family, layers, width, heads, .. } = model;
            row(
                "architecture",
                &format!("{family}, {layers} layers, width {width}, {heads} heads"),
            )?;
            row("parameters", &HumanCount(model.parameters))?;
            row("stored as", &Vec::from_iter(model.stored_types.iter().copied()).join(", "))?;
            let memory = HumanBytes(model.device_memory_bytes);
            row(
                "device memory",
                &format!("about {memory}, at the default precision and batch size"),
            )?;
        }
        if let Some(hash) = &verdict.sha256 {
            row("SHA-256", hash)?;
        }
        if let Some(perplexity) = verdict.perplexity {
            row("perplexity", &format!("{perplexity:.2} (must be below {})", canary::CHANCE))?;
        }
        if let Some(reason) = verdict.perplexity_not_checked {
            row("perplexity", &format!("not checked: {reason}"))?;
        }
        if let Some(Comparison { source, coverage, changed, .. }) = &verdict.against {
            row("against", &format!("{source}: compared {coverage}"))?;
            match changed {
                None => row("values", &"not compared: a report has none")?,
                Some(changed) => {
                    row("values", &format!("changed in {} of the tensors", changed.len()))?
                }
            }
            for change in changed.iter().flatten() {
                let amount = change.relative_change.map(|amount| format!(" by {amount:.2e}"));
                row("changed", &format!("{}{}", change.tensor, amount.unwrap_or_default()))?;
            }
        }
        self.warnings().try_for_each(|message| row("warning", &message))?;
        self.errors().try_for_each(|message| row("error", &message))?;
        out.write_str(if verdict.passed { "passed" } else { "FAILED" })
    }
}
