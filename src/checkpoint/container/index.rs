//! The index that transformers writes beside the shards of a large model.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use serde::Deserialize;

use super::Container;
use crate::{
    Error, Result,
    checkpoint::{
        check::findings::{Check, Findings},
        files,
    },
};

#[derive(Deserialize)]
pub(crate) struct Index {
    /// From a tensor's name to its shard's.
    weight_map: BTreeMap<String, String>,
}

impl Index {
    pub(crate) fn is_at(path: &Path) -> bool {
        path.extension().is_some_and(|extension| extension == "json")
    }

    pub(crate) fn read(path: &Path) -> Result<Self> {
        let index: Self = files::read_json(path)?;
        let is_plain = |shard: &&str| Path::new(shard).file_name() == Some(shard.as_ref());
        let outside = index.shards().find(|shard| !is_plain(shard));
        match outside {
            Some(shard) => Err(Error::data(format!(
                "{} names the shard {shard:?}, which is outside its folder. Shards must lie \
                 beside their index",
                path.display()
            ))),
            None => Ok(index),
        }
    }

    /// File names, in order and without repeats.
    pub(crate) fn shards(&self) -> impl Iterator<Item = &str> + use<'_> {
        self.weight_map.values().map(String::as_str).collect::<BTreeSet<_>>().into_iter()
    }

    /// Shards from two different saves of a model disagree with their index.
    pub(super) fn check(&self, container: &Container, findings: &mut Findings) {
        for (name, shard) in &self.weight_map {
            let holder = container.tensors.get(name).map(|stored| &container.files[stored.file]);
            if !holder.is_some_and(|file| file.path.ends_with(shard)) {
                let fault = format!(
                    "is missing from {shard}, where {} puts it. Download the model again",
                    container.path.display()
                );
                findings.tensor_error(Check::Container, name, fault);
            }
        }
    }
}
