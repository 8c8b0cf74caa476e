//! The files of one commit of a Hugging Face model: from the cache, or downloaded into it.

use std::{
    cell::{Cell, OnceCell},
    env,
    path::PathBuf,
};

use super::{
    ADAPTER_CONFIG, ADAPTER_WEIGHTS, CONFIG, Trust, WEIGHTS, cache::Repository, etag::Hash,
    hub::Hub, ids,
};
use crate::{
    Error, Result,
    checkpoint::{check::vocabulary, container::Index},
    progress::{Progress, Silent},
};

/// A larger file is hashed only under [`Trust::Nothing`]. The scan computes its SHA-256 anyway.
const LARGEST_ALWAYS_HASHED: u64 = 16 << 20;

pub(super) struct Snapshot<'a> {
    pub(super) repository: Repository,
    pub(super) commit: String,
    revision: &'a str,
    trust: Trust,
    /// Whether the cache held weights to begin with. Then the network is not required.
    is_warm: bool,
    hub: OnceCell<Hub<'a>>,
    is_unreachable: Cell<bool>,
    may_hide_adapter: Cell<bool>,
    progress: &'a dyn Progress,
}

impl<'a> Snapshot<'a> {
    /// A model that is in the cache costs no request, so a branch is not brought up to date.
    pub(super) fn open(
        id: &str,
        revision: &'a str,
        trust: Trust,
        progress: &'a dyn Progress,
    ) -> Result<Self> {
        if revision.split('/').any(|part| matches!(part, "" | "." | "..")) {
            return Err(Error::usage(format!(
                "--revision {revision:?} is no branch, tag or commit"
            )));
        }
        let repository = Repository::new(id);
        let has_weights = |commit: &String| {
            let folder = repository.snapshot(commit);
            WEIGHTS.iter().chain(&ADAPTER_WEIGHTS).any(|name| folder.join(name).exists())
        };
        let cached = repository.commit(revision).filter(has_weights);
        let mut snapshot = Self {
            repository,
            is_warm: cached.is_some(),
            commit: cached.unwrap_or_default(),
            revision,
            trust,
            hub: OnceCell::new(),
            is_unreachable: Cell::new(false),
            may_hide_adapter: Cell::new(false),
            progress,
        };
        if !snapshot.is_warm {
            snapshot.commit = snapshot.resolve()?;
        }
        Ok(snapshot)
    }

    pub(super) fn folder(&self) -> PathBuf {
        self.repository.snapshot(&self.commit)
    }

    /// Puts the file `name` in the folder, if the model has one.
    pub(super) fn fetch(&self, name: &str) -> Result<bool> {
        if self.folder().join(name).exists() {
            self.repair(name)?;
            return Ok(true);
        }
        self.hub(&self.incomplete())?.download(&self.repository, &self.commit, name)
    }

    /// The same for a file that most models lack. Whoever filled the cache may never have asked for
    /// it, so we ask once if we can.
    pub(super) fn fetch_optional(&self, name: &str) -> Result<bool> {
        let Self { repository, commit, .. } = self;
        // Even a broken link shows that there is such a file.
        if self.folder().join(name).symlink_metadata().is_ok() {
            return self.fetch(name);
        }
        let is_wanted_anyway = !self.is_warm && vocabulary::WHOLE.contains(&name);
        if ids::is_published(&repository.id) && !is_wanted_anyway
            || repository.surely_lacks(commit, name)
        {
            return Ok(false);
        }
        if name == ADAPTER_CONFIG {
            return self.fetch_adapter_config();
        }
        if self.is_warm && repository.is_known_to_lack(commit, name) {
            return Ok(false);
        }
        Ok(self.ask(name)? == Some(true) && self.fetch(name)?)
    }

    /// To miss this file is to embed with another model, so a bare 404 for it is believed only if
    /// there are no adapter weights either.
    fn fetch_adapter_config(&self) -> Result<bool> {
        let Self { repository, commit, .. } = self;
        let has_weights = ADAPTER_WEIGHTS.iter().any(|name| self.folder().join(name).exists());
        let is_settled =
            self.is_warm && !has_weights && repository.is_known_to_lack(commit, ADAPTER_CONFIG);
        let answer = if is_settled { Some(false) } else { self.ask(ADAPTER_CONFIG)? };
        match answer {
            Some(true) => return self.fetch(ADAPTER_CONFIG),
            Some(false) if repository.surely_lacks(commit, ADAPTER_CONFIG) => {}
            // Weights that are found are warned of, as in a folder.
            Some(false) => {
                for name in ADAPTER_WEIGHTS {
                    self.fetch_optional(name)?;
                }
            }
            None => self.may_hide_adapter.set(true),
        }
        Ok(false)
    }

    /// What the user should know if the server could not be asked for an adapter.
    pub(super) fn doubt(&self) -> Option<String> {
        self.may_hide_adapter.get().then(|| {
            format!(
                "{} is used without an adapter, since the server could not be asked for \
                 {ADAPTER_CONFIG}. If it has a LoRA adapter, run `infer validate` on it once where \
                 Hugging Face can be reached",
                self.repository.id
            )
        })
    }

    /// Whether the server has a file that a job can do without, if it says.
    fn ask(&self, name: &str) -> Result<Option<bool>> {
        if self.is_warm {
            return Ok(self.probe(name));
        }
        self.hub(&self.incomplete())?.ask(&self.repository, &self.commit, name)
    }

    /// The same where the answer is needed, and only a record that the file is absent saves asking.
    pub(super) fn fetch_unless_absent(&self, name: &str) -> Result<bool> {
        let is_absent = !self.folder().join(name).exists()
            && self.repository.is_known_to_lack(&self.commit, name);
        Ok(!is_absent && self.fetch(name)?)
    }

    /// Puts the first of `forms` that the model has in the folder, with its shards. A form that is
    /// already there wins.
    pub(super) fn fetch_weights(&self, forms: &[&str]) -> Result<()> {
        let (id, folder) = (&self.repository.id, self.folder());
        let present = forms.iter().position(|name| folder.join(name).exists());
        for name in &forms[present.unwrap_or(0)..] {
            if !self.fetch(name)? {
                continue;
            }
            // An index that cannot be read is reported where the weights are opened.
            let path = folder.join(name);
            if Index::is_at(&path)
                && let Ok(index) = Index::read(&path)
            {
                for shard in index.shards() {
                    if !self.fetch(shard)? {
                        return Err(Error::data(format!("{id} lacks {shard}, which {name} lists")));
                    }
                }
            }
            return Ok(());
        }
        Err(Error::data(format!("{id} has no weights: none of {}", forms.join(", "))))
    }

    /// Asks which commit the revision stands for. The branch may move while we are at work.
    fn resolve(&self) -> Result<String> {
        let (id, revision) = (&self.repository.id, self.revision);
        let hub = self.hub(&self.incomplete())?;
        for name in [CONFIG, ADAPTER_CONFIG] {
            if let Some(commit) = hub.resolve(&self.repository, revision, name)? {
                return Ok(commit);
            }
        }
        Err(Error::data(format!(
            "{id} is no folder, and Hugging Face has no {CONFIG} for it at revision {revision}. \
             Check the spelling of both"
        )))
    }

    /// Downloads an entry again if it is wrong.
    fn repair(&self, name: &str) -> Result<()> {
        let entry = self.folder().join(name);
        let is_small = entry.metadata().is_ok_and(|file| file.len() <= LARGEST_ALWAYS_HASHED);
        let may_be_wrong = match Hash::of_entry(&entry) {
            Some(hash) if is_small => !hash.is_that_of(&entry, &Silent)?,
            _ if self.trust == Trust::LargeFiles => false,
            Some(hash) => !hash.is_that_of(&entry, self.progress)?,
            // Only the server knows its hash.
            None => self.probe(name) == Some(true),
        };
        if !may_be_wrong {
            return Ok(());
        }
        let damage = format!("{} is damaged: it does not have its hash", entry.display());
        if !self.hub(&damage)?.download(&self.repository, &self.commit, name)? {
            return Err(Error::data(format!("{damage}, and the server no longer has the file")));
        }
        Ok(())
    }

    /// Whether the server has the file, if it can be asked and answers at once.
    fn probe(&self, name: &str) -> Option<bool> {
        if self.is_unreachable.get() {
            return None;
        }
        let hub = self.hub("").ok();
        let answer = hub.and_then(|hub| hub.probe(&self.repository, &self.commit, name));
        self.is_unreachable.set(answer.is_none());
        answer
    }

    fn incomplete(&self) -> String {
        let Repository { id, cache, .. } = &self.repository;
        format!(
            "{id} is no folder, its revision {} is not whole in the Hugging Face cache at {}",
            self.revision,
            cache.display()
        )
    }

    /// `need` says why the network is wanted, in case it is forbidden.
    fn hub(&self, need: &str) -> Result<&Hub<'a>> {
        if let Some(hub) = self.hub.get() {
            return Ok(hub);
        }
        if let Some(obstacle) = obstacle() {
            return Err(Error::data(format!(
                "{need}, and {obstacle}. Fetch it where there is a network, with `infer prepare` \
                 or `infer validate`"
            )));
        }
        let hub = Hub::from_environment(self.progress)?;
        Ok(self.hub.get_or_init(|| hub))
    }
}

/// What rules out a download, if anything does.
fn obstacle() -> Option<String> {
    if cfg!(not(feature = "hub")) {
        return Some("this program was built without its `hub` feature".into());
    }
    let switch = ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"].into_iter().find(|name| is_on(name))?;
    Some(format!("{switch} forbids a download"))
}

/// Reads a switch as Python's client does.
pub(super) fn is_on(variable: &str) -> bool {
    let value = env::var(variable).unwrap_or_default().to_ascii_lowercase();
    matches!(&*value, "1" | "on" | "yes" | "true")
}
