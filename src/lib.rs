//! Protein FASTA to ESM embeddings, on CUDA devices or the CPU, in HyperSpy archives.

mod api;
mod archive;
mod backend;
mod checkpoint;
#[doc(hidden)]
pub mod cli;
mod collate;
mod config;
mod doctor;
mod engine;
mod error;
mod export;
mod fasta;
mod job;
mod model;
mod output;
mod progress;
mod tsv;

pub use api::{Model, ModelOptions};
pub use archive::Archive;
pub use checkpoint::{ValidateOptions, Validation, validate};
pub use error::{Error, ErrorKind, Result};
#[cfg(feature = "bench")]
#[doc(hidden)]
pub use job::bench;
pub use job::{Job, Summary};
pub use progress::{Progress, Silent, Unit};
