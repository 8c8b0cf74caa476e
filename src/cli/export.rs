//! `infer export` and `infer plot`.

use std::path::PathBuf;

use clap::Args;

use super::console::Console;
use crate::{
    Result,
    archive::Archive,
    config::values,
    tools::export::{self, IdList, Sample},
};

/// More points than a browser draws in a few seconds.
const MAX_SAMPLE: usize = 1_000_000;

#[derive(Args)]
pub(super) struct Export {
    /// A finished archive
    archive: PathBuf,
    /// The file to write: .npy, with the ids in a .tsv beside it, or .parquet
    file: PathBuf,
    /// Which vectors, such as mean_layer06, or layer06 for residues [default: the only pooled signal]
    #[arg(long, value_name = "NAME")]
    signal: Option<String>,
    /// Only these proteins: a file with one id a line (- is standard input), or ids with commas or blanks
    #[arg(long, value_name = "FILE|LIST")]
    ids: Option<PathBuf>,
    /// Print only warnings and errors
    #[arg(long)]
    quiet: bool,
}

impl Export {
    pub(super) fn run(&self) -> Result<()> {
        let archive = Archive::open(&self.archive)?;
        let ids = self.ids.as_deref().map(IdList::read).transpose()?;
        let console = Console::new(self.quiet);
        export::export(&archive, self.signal.as_deref(), ids.as_ref(), &self.file, &console)
    }
}

#[derive(Args)]
pub(super) struct Plot {
    /// A finished archive
    archive: PathBuf,
    /// The page to write, ending in .html
    file: PathBuf,
    /// Which vectors, such as mean_layer06 [default: the only pooled signal]
    #[arg(long, value_name = "NAME")]
    signal: Option<String>,
    /// The most proteins to draw; of more, a random sample is taken
    #[arg(long, value_name = "N", default_value_t = 20_000)]
    #[arg(value_parser = |text: &str| values::number(text, 1..=MAX_SAMPLE))]
    sample: usize,
    /// The same seed gives the same sample
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Print only warnings and errors
    #[arg(long)]
    quiet: bool,
}

impl Plot {
    pub(super) fn run(&self) -> Result<()> {
        let archive = Archive::open(&self.archive)?;
        let sample = Sample { size: self.sample, seed: self.seed };
        let console = Console::new(self.quiet);
        export::plot(&archive, self.signal.as_deref(), sample, &self.file, &console)
    }
}
