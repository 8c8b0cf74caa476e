//! Finding this job's archive, finished or not, or else making it.

use serde_json::Value;

use super::{Context, Plan, ingest};
use crate::{
    Error, Result,
    archive::{self, Partial, Staging, Store, partial_path},
};

/// Each look but the last ends in one attempt to publish, which another process may win.
const LOOKS: usize = 5;

pub(super) fn open(plan: &Plan, context: Context) -> Result<Store> {
    let (output, overwrite) = (&plan.settings.output.path, plan.settings.run.overwrite);
    let stamp = ingest::stamp(&plan.settings.input);
    let mut input = Input { plan, context, stamp, sha256: None, staging: None };
    for _ in 0..LOOKS {
        // In the order in which an archive moves, so that it cannot slip between the two looks.
        let partial = Store::at(&partial_path(output))?;
        let finished = Store::at(output)?;

        let mut old = None;
        if let Some(finished) = finished {
            let differences = input.differences(&finished)?;
            if differences.is_empty() {
                finished.expect_manifest()?;
                let is_twin = |twin: &Store| {
                    twin.header.is_same_job(&finished.header) && !twin.replaces(&finished)
                };
                if let Some(twin) = partial.filter(is_twin) {
                    archive::discard(context.disk, &twin)?;
                }
                return Ok(finished);
            }
            if !overwrite && !partial.as_ref().is_some_and(|partial| partial.replaces(&finished)) {
                return Err(refusal(&finished, &differences));
            }
            old = Some(finished);
        }
        if let Some(partial) = &partial {
            let differences = input.differences(partial)?;
            if differences.is_empty() {
                if let Some(old) = old.filter(|old| !partial.replaces(old)) {
                    Partial::new(context.disk, partial.clone()).allow_replacing(&old)?;
                }
                return Ok(partial.clone());
            }
            if !overwrite {
                return Err(refusal(partial, &differences));
            }
        }

        // The input is read before anything is given up for it.
        input.stage()?;
        if let Some(staging) = &input.staging {
            if let Some(partial) = &partial {
                archive::discard(context.disk, partial)?;
            }
            match staging.publish(old.as_ref()) {
                Err(_) if staging.is_gone() && !partial_path(output).exists() => {}
                result => result?,
            }
        }
    }
    Err(Error::environment(format!("other processes keep changing {}", output.display())))
}

/// The job's input, read at most once.
struct Input<'a> {
    plan: &'a Plan<'a>,
    context: Context<'a>,
    /// Taken before reading, so that a file that changes meanwhile is read again next time.
    stamp: Value,
    sha256: Option<String>,
    staging: Option<Staging<'a>>,
}

impl Input<'_> {
    /// How `store`'s job differs from this one.
    fn differences(&mut self, store: &Store) -> Result<Vec<String>> {
        let header = &store.header;
        let identity = self.plan.identity(header.shape.proteins);
        let mut differences = identity.changes_from(&header.identity);
        if let (Some(wanted), Some(claimed)) =
            (self.plan.settings.run.precision, store.precision()?)
            && wanted.to_string() != claimed
        {
            differences.push(format!("run.precision was {claimed:?} and is now \"{wanted}\""));
        }
        let is_unchanged = !self.stamp.is_null() && self.stamp == header.input_stamp;
        if !differences.is_empty() || is_unchanged {
            return Ok(differences);
        }
        if self.sha256.is_none() && self.plan.settings.run.overwrite {
            // A pipe cannot be read again if it turns out to differ.
            self.stage()?;
        }
        if self.sha256.is_none() {
            self.sha256 = Some(ingest::read(self.plan, None, self.context)?.sha256);
        }
        let is_same = self.sha256.as_ref() == Some(&header.input_sha256);
        Ok((!is_same).then(|| "the input's records differ".into()).into_iter().collect())
    }

    /// Lays out an archive, unless that is done, or another process finishes one first.
    fn stage(&mut self) -> Result<()> {
        if self.staging.is_some() {
            return Ok(());
        }
        let staging = Staging::create(self.context.disk, &self.plan.settings.output.path)?;
        match ingest::stage(self.plan, &staging, self.stamp.clone(), self.context) {
            Ok(ingested) => (self.sha256, self.staging) = (Some(ingested.sha256), Some(staging)),
            // A finisher took the folder for a leftover. A pipe is spent, but files can be read again.
            Err(_) if staging.is_gone() && !self.stamp.is_null() => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

fn refusal(store: &Store, differences: &[String]) -> Error {
    Error::usage(format!(
        "{} holds a different job:\n  {}\nChoose another --output, or replace it with --overwrite.",
        store.root.display(),
        differences.join("\n  ")
    ))
}
