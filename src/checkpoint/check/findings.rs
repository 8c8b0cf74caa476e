//! What the checks found. They all go on after a fault, so that one run lists every one.

use std::fmt::{self, Display};

use serde::Serialize;

use crate::{Error, ErrorKind, Result, progress::Progress};

/// How many faults a job lists. `validate` lists all.
const LISTED_BY_A_JOB: usize = 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Check {
    Source,
    Config,
    Container,
    Schematic,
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
}

impl Finding {
    pub(crate) fn new(check: Check, message: impl Display) -> Self {
        Self { check, tensor: None, message: message.to_string() }
    }

    /// `predicate` continues a sentence whose subject is the tensor.
    pub(crate) fn of_tensor(check: Check, name: &str, predicate: impl Display) -> Self {
        Self { check, tensor: Some(name.into()), message: format!("tensor {name} {predicate}") }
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
        self.warnings.iter().for_each(|finding| progress.warn(&finding.message));
        if self.errors.is_empty() {
            return Ok(());
        }
        let listed = fmt::from_fn(|out| {
            for finding in self.errors.iter().take(LISTED_BY_A_JOB) {
                write!(out, "\n  {}", finding.message)?;
            }
            match self.errors.len().saturating_sub(LISTED_BY_A_JOB) {
                0 => Ok(()),
                more => write!(out, "\n  and {more} more, which `infer validate` lists"),
            }
        });
        Err(Error::data(format!("cannot use the model {source}:{listed}")))
    }
}
