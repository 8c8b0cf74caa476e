//! Settings while they are being gathered: the keys, their defaults, and the rules between them.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

use super::{
    Device, Input, Long, ModelSettings, OutputSettings, RunSettings, Settings,
    values::{self, Parsed, choice, number_or_auto},
};
use crate::{
    Error, Result,
    archive::{Compression, Storage},
    backend::{MOST_THREADS, Pooling, Precision},
    input,
    sequence::{Cut, MAX_RESIDUES},
};

pub(crate) const DEFAULT_MAX_RESIDUES: usize = 400;

// Far above any useful value. They turn a slip of the finger into a message, not an allocation.
const MAX_CHUNK_ROWS: usize = 1 << 20;
const MAX_BATCH_TOKENS: usize = 1 << 24;

/// A setting that both the file and a flag can give.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Key {
    Source,
    Revision,
    Sha256,
    Schematic,
    Fasta,
    MaxResidues,
    Long,
    WindowOverlap,
    Gaps,
    OnInvalid,
    AllowNucleotides,
    Path,
    Layers,
    Pooling,
    PerResidue,
    Dtype,
    Compression,
    ChunkRows,
    Device,
    Precision,
    Attention,
    Residual,
    BatchTokens,
    Threads,
}

/// Every key, with its name in the file and its flag.
pub(super) const KEYS: [(Key, &str, &str); 24] = [
    (Key::Source, "model.source", "--model"),
    (Key::Revision, "model.revision", "--revision"),
    (Key::Sha256, "model.sha256", "--sha256"),
    (Key::Schematic, "model.schematic", "--schematic"),
    (Key::Fasta, "input.fasta", "--input"),
    (Key::MaxResidues, "input.max_residues", "--max-residues"),
    (Key::Long, "input.long", "--long"),
    (Key::WindowOverlap, "input.window_overlap", "--window-overlap"),
    (Key::Gaps, "input.gaps", "--gaps"),
    (Key::OnInvalid, "input.on_invalid", "--on-invalid"),
    (Key::AllowNucleotides, "input.allow_nucleotides", "--allow-nucleotides"),
    (Key::Path, "output.path", "--output"),
    (Key::Layers, "output.layers", "--layers"),
    (Key::Pooling, "output.pooling", "--pooling"),
    (Key::PerResidue, "output.per_residue", "--per-residue"),
    (Key::Dtype, "output.dtype", "--dtype"),
    (Key::Compression, "output.compression", "--compression"),
    (Key::ChunkRows, "output.chunk_rows", "--chunk-rows"),
    (Key::Device, "run.device", "--device"),
    (Key::Precision, "run.precision", "--precision"),
    (Key::Attention, "run.attention", "--attention"),
    (Key::Residual, "run.residual", "--residual"),
    (Key::BatchTokens, "run.batch_tokens", "--batch-tokens"),
    (Key::Threads, "run.threads", "--threads"),
];

impl Key {
    fn names(self) -> (&'static str, &'static str) {
        let (_, name, flag) = KEYS[self as usize];
        (name, flag)
    }
}

/// Settings in which the required keys may still be empty. A later value replaces an earlier one.
#[derive(Clone, Debug)]
pub(crate) struct Draft {
    settings: Settings,
    /// Its default follows `max_residues`, which may yet change.
    window_overlap: Option<usize>,
}

impl Default for Draft {
    fn default() -> Self {
        let input = Input {
            fasta: Vec::new(),
            max_residues: DEFAULT_MAX_RESIDUES,
            long: Long::Truncate,
            window_overlap: 0,
            reading: input::Options::default(),
        };
        let output = OutputSettings {
            path: PathBuf::new(),
            layers: vec![-1],
            pooling: vec![Pooling::Mean],
            per_residue: false,
            dtype: Storage::F32,
            compression: Compression::Zstd,
            chunk_rows: None,
        };
        let (model, run) = (ModelSettings::default(), RunSettings::default());
        Self { settings: Settings { model, input, output, run }, window_overlap: None }
    }
}

impl Draft {
    /// Sets `key` from its flag's values. Paths are relative to the current folder.
    pub(crate) fn set_flag(&mut self, key: Key, given: &[OsString]) -> Result<()> {
        let (_, flag) = key.names();
        self.set(key, given, Path::new("")).map_err(|cause| Error::usage(cause).context(flag))
    }

    /// For the settings that only flags give.
    pub(crate) fn run(&mut self) -> &mut RunSettings {
        &mut self.settings.run
    }

    pub(super) fn set(&mut self, key: Key, given: &[OsString], base: &Path) -> Parsed<()> {
        let one = || match given {
            [value] => Ok(value.as_os_str()),
            _ => Err("it takes one value, not a list".to_string()),
        };
        let text = || one()?.to_str().ok_or_else(|| "the value is not UTF-8".to_string());
        let Settings { model, input, output, run } = &mut self.settings;
        match key {
            Key::Source => model.source = values::source(text()?, base)?,
            Key::Revision => {
                model.revision = Some(text()?.trim().to_string()).filter(|pin| !pin.is_empty());
            }
            Key::Sha256 => model.sha256 = values::sha256(text()?)?,
            Key::Schematic if one()?.is_empty() => model.schematic = None,
            Key::Schematic => model.schematic = Some(values::path(text()?.as_ref(), base)?),
            Key::Fasta => {
                let paths = given.iter().map(|path| values::input(path, base));
                input.fasta = paths.collect::<Parsed<_>>()?;
            }
            Key::MaxResidues => input.max_residues = values::max_residues(text()?)?,
            Key::Long => input.long = choice(text()?)?,
            Key::WindowOverlap => {
                self.window_overlap = number_or_auto(text()?, 0..=MAX_RESIDUES)?;
            }
            Key::Gaps => input.reading.gaps = choice(text()?)?,
            Key::OnInvalid => input.reading.on_invalid = choice(text()?)?,
            Key::AllowNucleotides => input.reading.allow_nucleotides = choice(text()?)?,
            Key::Path => output.path = values::output(one()?, base)?,
            Key::Layers => output.layers = list(given, values::layer)?,
            Key::Pooling => {
                output.pooling = list(given, choice)?;
                output.pooling.sort();
                output.pooling.dedup();
            }
            Key::PerResidue => output.per_residue = choice(text()?)?,
            Key::Dtype => output.dtype = choice(text()?)?,
            Key::Compression => output.compression = choice(text()?)?,
            Key::ChunkRows => output.chunk_rows = number_or_auto(text()?, 1..=MAX_CHUNK_ROWS)?,
            Key::Device => run.device = values::device(text()?)?,
            Key::Precision => run.precision = choice(text()?)?,
            Key::Attention => run.method.attention = choice(text()?)?,
            Key::Residual => run.method.residual = choice(text()?)?,
            Key::BatchTokens => run.batch_tokens = number_or_auto(text()?, 1..=MAX_BATCH_TOKENS)?,
            Key::Threads => run.threads = number_or_auto(text()?, 1..=MOST_THREADS)?,
        }
        Ok(())
    }

    /// Checks all that can be checked without the model.
    pub(crate) fn finish(self) -> Result<Settings> {
        let Self { mut settings, window_overlap } = self;
        let input = &mut settings.input;
        input.window_overlap = window_overlap.unwrap_or(Cut::default_overlap(input.max_residues));
        if input.window_overlap >= input.max_residues {
            return Err(Error::usage(format!(
                "the window overlap ({}) must be less than max_residues ({}): lower \
                 --window-overlap, or set it to auto",
                input.window_overlap, input.max_residues
            )));
        }
        check_required(&settings)?;
        check_run(&settings)?;
        Ok(settings)
    }
}

/// Each value may itself be a list with commas.
fn list<T>(given: &[OsString], parse: fn(&str) -> Parsed<T>) -> Parsed<Vec<T>> {
    if given.is_empty() {
        return Err("the list is empty: give at least one value".into());
    }
    given.join(",".as_ref()).to_string_lossy().split(',').map(str::trim).map(parse).collect()
}

fn check_required(Settings { model, input, output, .. }: &Settings) -> Result<()> {
    let required = [
        (Key::Source, "model", model.source.is_empty()),
        (Key::Fasta, "input", input.fasta.is_empty()),
        (Key::Path, "output", output.path.as_os_str().is_empty()),
    ];
    let missing = required.into_iter().filter(|&(.., is_missing)| is_missing);
    let missing = missing.map(|(key, what, _)| {
        let (name, flag) = key.names();
        format!("no {what} is given: pass {flag}, or set {name} in the file given to --config")
    });
    match missing.collect::<Vec<_>>().join("\n       ") {
        message if message.is_empty() => Ok(()),
        message => Err(Error::usage(message)),
    }
}

fn check_run(Settings { input, run, .. }: &Settings) -> Result<()> {
    if let (Device::Cpu, Some(half @ (Precision::F16 | Precision::Bf16))) =
        (&run.device, run.precision)
    {
        return Err(Error::usage(format!(
            "the CPU computes in f32, not {half}: pass --precision auto or --device cuda \
             (--dtype f16 stores half-size vectors on any device)"
        )));
    }
    if run.shard.is_none() {
        return Ok(());
    }
    if run.overwrite {
        return Err(Error::usage(
            "--overwrite cannot be used with --shard, since shards would discard each other's \
             work: run `infer prepare --overwrite` once, then start the shards without it",
        ));
    }
    match input.fasta.iter().find(|path| input::is_pipe(path)) {
        Some(pipe) => Err(Error::usage(format!(
            "{} is a pipe, which cannot be used with --shard, since every shard must see the \
             same input: save it to a file first",
            input::input_name(pipe)
        ))),
        None => Ok(()),
    }
}
