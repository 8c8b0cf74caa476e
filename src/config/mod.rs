//! The TOML file and the flags, made into one checked description of a job.
//!
//! Both fill the same [`Draft`], key by key, so that a value means the same wherever it is written.

mod draft;
mod file;
mod settings;
#[cfg(test)]
mod tests;
pub(crate) mod values;

pub(crate) use crate::engine::Device;
pub(crate) use draft::{DEFAULT_MAX_RESIDUES, Draft, Key};
pub(crate) use settings::{
    Input, Long, ModelSettings, OutputSettings, RunSettings, Settings, Shard,
};
