//! What the checks found. They all go on after a fault, so that one run lists every one.

use std::{collections::HashMap, fmt::Display};

use serde::Serialize;

use super::names::LANGUAGE_MODEL_HEAD;
use crate::{Error, ErrorKind, Result, progress::Progress};

/// How many findings of one check are shown. A file can hold a million faulty tensors.
const ERRORS_OF_A_JOB: usize = 30;
const ERRORS_OF_A_VERDICT: usize = 200;
const WARNINGS: usize = 10;
/// A name or a shape can be megabytes long.
const LONGEST_NAME: usize = 300;
const LONGEST_MESSAGE: usize = 4000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Check {
    Source,
    Config,
    Container,
    Schematic,
    Adapter,
    Vocabulary,
    Values,
    Sha256,
    Perplexity,
    Against,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Finding {
    pub(crate) check: Check,
    pub(crate) tensor: Option<String>,
    /// Complete in itself: it names the tensor too.
    pub(crate) message: String,
}

#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct Findings {
    pub(crate) errors: Vec<Finding>,
    pub(crate) warnings: Vec<Finding>,
    /// Faults outside the encoder, which stop only a command that uses that part.
    #[serde(skip)]
    pub(crate) of_heads: Vec<Finding>,
}

impl Finding {
    pub(crate) fn new(check: Check, message: impl Display) -> Self {
        Self { check, tensor: None, message: shortened(&message.to_string(), LONGEST_MESSAGE) }
    }

    /// `predicate` continues a sentence whose subject is the tensor.
    pub(crate) fn of_tensor(check: Check, name: &str, predicate: impl Display) -> Self {
        let name = shortened(name, LONGEST_NAME);
        let finding = Self::new(check, format!("tensor {name} {predicate}"));
        Self { tensor: Some(name), ..finding }
    }

    pub(crate) fn is_of_language_model_head(&self) -> bool {
        self.tensor.as_ref().is_some_and(|name| name.contains(LANGUAGE_MODEL_HEAD))
    }
}

impl Findings {
    pub(crate) fn error(&mut self, check: Check, message: impl Display) {
        self.errors.push(Finding::new(check, message));
    }

    pub(crate) fn tensor_error(&mut self, check: Check, name: &str, predicate: impl Display) {
        self.errors.push(Finding::of_tensor(check, name, predicate));
    }

    pub(crate) fn warn(&mut self, check: Check, message: impl Display) {
        self.warnings.push(Finding::new(check, message));
    }

    pub(crate) fn append(&mut self, other: Self) {
        self.errors.extend(other.errors);
        self.warnings.extend(other.warnings);
        self.of_heads.extend(other.of_heads);
    }

    /// Counts all errors but the first `kept` as faults of a head.
    pub(crate) fn move_to_heads(&mut self, kept: usize) {
        self.of_heads.extend(self.errors.drain(kept..));
    }

    /// Records a failure that is the checkpoint's fault, and passes on any other.
    pub(crate) fn attempt<T>(&mut self, check: Check, outcome: Result<T>) -> Result<Option<T>> {
        match outcome {
            Err(error) if error.kind() == ErrorKind::Data => {
                self.error(check, error);
                Ok(None)
            }
            outcome => outcome.map(Some),
        }
    }

    pub(crate) fn failed(&self, check: Check) -> bool {
        self.errors.iter().any(|finding| finding.check == check)
    }

    /// Shows the warnings, and makes one error of the faults, if there are any.
    pub(crate) fn conclude(&self, source: &str, progress: &dyn Progress) -> Result<()> {
        // A bad value in a head is a sign of a damaged file, which a misfit is not.
        let damage = self.of_heads.iter().filter(|finding| finding.check == Check::Values);
        for finding in abridged(self.warnings.iter().chain(damage), WARNINGS) {
            progress.warn(&finding.message);
        }
        if self.errors.is_empty() {
            return Ok(());
        }
        Err(Error::data(format!("cannot use the model {source}:\n  {}", self.as_error())))
    }

    /// The faults, one a line.
    pub(crate) fn as_error(&self) -> Error {
        let faults = abridged(self.errors.iter(), ERRORS_OF_A_JOB);
        let lines: Vec<_> = faults.into_iter().map(|fault| fault.message).collect();
        Error::data(lines.join("\n  "))
    }

    /// Shortens both lists to what a verdict shows.
    pub(crate) fn abridge(&mut self) {
        self.errors = abridged(self.errors.iter(), ERRORS_OF_A_VERDICT);
        self.warnings = abridged(self.warnings.iter(), WARNINGS);
    }
}

/// The first `most` findings of each check, and then the number of its others.
fn abridged<'a>(findings: impl Iterator<Item = &'a Finding>, most: usize) -> Vec<Finding> {
    let mut counts = HashMap::new();
    let mut shown = Vec::new();
    let mut overflows = Vec::new();
    for finding in findings {
        let count = counts.entry(finding.check).or_insert(0);
        *count += 1;
        if *count <= most {
            shown.push(finding.clone());
        } else if *count == most + 1 {
            overflows.push(finding.check);
        }
    }
    for check in overflows {
        let name = format!("{check:?}").to_ascii_lowercase();
        let others = counts[&check] - most;
        shown.push(Finding::new(check, format!("and {others} more from the {name} check")));
    }
    shown
}

fn shortened(text: &str, most: usize) -> String {
    match text.char_indices().nth(most) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.into(),
    }
}
