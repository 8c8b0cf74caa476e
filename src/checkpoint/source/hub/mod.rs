//! Downloads from Hugging Face into the shared cache, over plain HTTPS.
//!
//! A file enters the cache by one rename, after its size and hash were checked. Nothing else is
//! needed for a sound cache: a [`Claim`] only keeps processes from fetching the same file.

mod claim;
mod client;
mod retry;
mod store;
mod transfer;

use std::cell::Cell;

use super::cache::Repository;
use crate::{Error, ErrorKind, Result, progress::Progress};
use claim::Claim;
use client::{Answer, Attempt, Client, Remote};
use retry::{Retries, Setback};
use transfer::{Outcome, Transfer};

pub(super) struct Hub<'a> {
    client: Client<'a>,
    has_announced: Cell<bool>,
    progress: &'a dyn Progress,
}

impl<'a> Hub<'a> {
    pub(super) fn from_environment(progress: &'a dyn Progress) -> Result<Self> {
        let client = Client::from_environment(progress)?;
        Ok(Self { client, has_announced: Cell::new(false), progress })
    }

    /// Finds and records the commit that `revision` stands for, if it has the file `name`.
    pub(super) fn resolve(
        &self,
        repository: &Repository,
        revision: &str,
        name: &str,
    ) -> Result<Option<String>> {
        let commit = match self.look_up(repository, revision, name, Ok)? {
            Answer::Present(Remote { commit, .. }) => commit,
            Answer::Absent { .. } => return Ok(None),
            Answer::Forbidden(refusal) => return Err(refusal),
        };
        store::record_commit(repository, revision, &commit).map_err(with_remedy)?;
        Ok(Some(commit))
    }

    /// Whether `commit` has the file `name`, unless the server will not say.
    pub(super) fn ask(
        &self,
        repository: &Repository,
        commit: &str,
        name: &str,
    ) -> Result<Option<bool>> {
        let answer = self.look_up(repository, commit, name, Ok)?;
        Ok(record(&answer, repository, commit, name))
    }

    /// The same in one short attempt: `None` if that fails.
    pub(super) fn probe(&self, repository: &Repository, commit: &str, name: &str) -> Option<bool> {
        let answer = self.client.look_up_briefly(&repository.id, commit, name).ok()?;
        record(&answer, repository, commit, name)
    }

    /// Makes the snapshot's entry `name` right. Returns whether `commit` has such a file.
    pub(super) fn download(
        &self,
        repository: &Repository,
        commit: &str,
        name: &str,
    ) -> Result<bool> {
        // The model is known to be open to us, so a refusal is a passing fault.
        let insist = |answer| match answer {
            Answer::Forbidden(_) => {
                Err(Setback::Failure("the server answered 403 Forbidden".into()))
            }
            answer => Ok(answer),
        };
        let answer = self.look_up(repository, commit, name, insist)?;
        record(&answer, repository, commit, name);
        let Answer::Present(remote) = answer else {
            return Ok(false);
        };
        let slot = store::Slot::new(repository, commit, name, &remote);
        let subject = format!("{name} of {}", repository.id);
        while !slot.is_filled(self.progress) {
            self.progress.check_stop()?;
            let Some(_claim) = Claim::take(&slot.claim_path(), &subject, self.progress)? else {
                continue;
            };
            if slot.is_filled(self.progress) {
                break;
            }
            self.announce(repository, &slot, &subject);
            let transfer = Transfer { client: &self.client, slot: &slot, progress: self.progress };
            if transfer.run(name, &subject)? == Outcome::Stored {
                break;
            }
        }
        Ok(true)
    }

    /// Asks until there is an answer that `accept` takes.
    fn look_up(
        &self,
        repository: &Repository,
        revision: &str,
        name: &str,
        accept: impl Fn(Answer) -> Attempt<Answer>,
    ) -> Result<Answer> {
        let subject = format!("{name} of {}", repository.id);
        let mut retries = Retries::new(&subject, self.progress);
        loop {
            match self.client.look_up(&repository.id, revision, name).and_then(&accept) {
                Ok(answer) => return Ok(answer),
                Err(setback) => retries.wait_after(setback)?,
            }
        }
    }

    fn announce(&self, repository: &Repository, slot: &store::Slot, subject: &str) {
        if slot.is_occupied() {
            let kept = slot.set_aside().map(|copy| format!(". It is kept as {}", copy.display()));
            self.progress.warn(&format!(
                "{subject} was edited or damaged in the cache, and is fetched again{}",
                kept.unwrap_or_default()
            ));
        } else if !self.has_announced.replace(true) {
            let Repository { id, cache, .. } = repository;
            self.progress.note(&format!("downloading {id} to {}", cache.display()));
        }
    }
}

/// Whether the answer says that there is a file. Its absence is recorded in the cache.
fn record(answer: &Answer, repository: &Repository, commit: &str, name: &str) -> Option<bool> {
    match *answer {
        Answer::Present(_) => Some(true),
        Answer::Absent { is_sure } => {
            store::record_absence(repository, commit, name, is_sure);
            Some(false)
        }
        Answer::Forbidden(_) => None,
    }
}

/// A failure of the cache's disk.
fn with_remedy(error: Error) -> Error {
    let message = format!("{error}. Check the cache's disk, or move the cache with HF_HOME");
    Error::new(ErrorKind::Environment, message)
}
