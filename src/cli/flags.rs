//! The flags that describe a job.

use std::{ffi::OsString, path::PathBuf};

use clap::Args;

use super::console;
use crate::{
    Result,
    config::{Draft, Key, Settings, Shard, values},
};

// Values stay text here: `config` parses them, exactly as it does the file's.
#[derive(Args)]
#[command(args_override_self = true)]
pub(super) struct JobFlags {
    /// A TOML file of settings, as `infer init` writes. Flags override it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// A Hugging Face id, a folder, or a weights file with config.json beside it
    #[arg(short, long, value_name = "SOURCE", help_heading = "Model")]
    model: Option<OsString>,
    /// The branch, tag or commit of a Hugging Face id
    #[arg(long, help_heading = "Model")]
    revision: Option<OsString>,
    /// The hash that the weights must have
    #[arg(long, value_name = "HASH", help_heading = "Model")]
    sha256: Option<OsString>,
    /// A report from `infer inspect` that the weights must match
    #[arg(long, value_name = "FILE", help_heading = "Model")]
    schematic: Option<OsString>,

    /// FASTA files, plain, gzip or zstd; - is standard input
    #[arg(short, long, value_name = "FILE", num_args = 1.., help_heading = "Input")]
    input: Vec<OsString>,
    /// The most residues that the model sees at once [default: 400]
    #[arg(long, value_name = "N", help_heading = "Input")]
    max_residues: Option<OsString>,
    /// For a longer sequence: truncate, window, skip or error [default: truncate]
    #[arg(long, value_name = "RULE", help_heading = "Input")]
    long: Option<OsString>,
    /// Residues that neighbouring windows share [default: a quarter of --max-residues]
    #[arg(long, value_name = "N", help_heading = "Input")]
    window_overlap: Option<OsString>,
    /// For - and . in a sequence: error, remove or keep [default: error]
    #[arg(long, value_name = "RULE", help_heading = "Input")]
    gaps: Option<OsString>,
    /// For a record that cannot be used: error or skip [default: error]
    #[arg(long, value_name = "RULE", help_heading = "Input")]
    on_invalid: Option<OsString>,
    /// Accept a file that looks like DNA or RNA
    #[arg(long, value_name = "BOOL", help_heading = "Input")]
    #[arg(num_args = 0..=1, default_missing_value = "true")]
    allow_nucleotides: Option<OsString>,

    /// The archive to write; its name ends in .zspy
    #[arg(short, long, value_name = "ARCHIVE", help_heading = "Output")]
    output: Option<OsString>,
    /// Layers to store, such as 3 6 or -1,3: 0 is the embedding and -1 the last [default: -1]
    #[arg(long, value_name = "LIST", allow_hyphen_values = true, help_heading = "Output")]
    layers: Vec<OsString>,
    /// How residues become one vector: any of mean,cls,max [default: mean]
    #[arg(long, value_name = "LIST", num_args = 1.., help_heading = "Output")]
    pooling: Vec<OsString>,
    /// Also store a vector for each residue
    #[arg(long, value_name = "BOOL", help_heading = "Output")]
    #[arg(num_args = 0..=1, default_missing_value = "true")]
    per_residue: Option<OsString>,
    /// The type of the stored vectors: f32 or f16 [default: f32]
    #[arg(long, value_name = "TYPE", help_heading = "Output")]
    dtype: Option<OsString>,
    /// zstd, lz4 or none [default: zstd]
    #[arg(long, value_name = "CODEC", help_heading = "Output")]
    compression: Option<OsString>,
    /// Proteins in a chunk, which is also the unit of resuming [default: auto]
    #[arg(long, value_name = "N", help_heading = "Output")]
    chunk_rows: Option<OsString>,

    /// auto, cpu, cuda (every visible card), or cards such as cuda:0,2 [default: auto]
    #[arg(long, help_heading = "Run")]
    device: Option<OsString>,
    /// auto or f32; on a GPU also f16 or bf16 [default: auto]
    #[arg(long, value_name = "TYPE", help_heading = "Run")]
    precision: Option<OsString>,
    /// The attention kernel on a GPU: auto, flash or plain [default: auto]
    #[arg(long, value_name = "KERNEL", help_heading = "Run")]
    attention: Option<OsString>,
    /// What adds to the residual stream on a GPU: auto, linear or norm [default: auto]
    #[arg(long, value_name = "STEP", help_heading = "Run")]
    residual: Option<OsString>,
    /// The most tokens in a batch [default: auto]
    #[arg(long, value_name = "N", help_heading = "Run")]
    batch_tokens: Option<OsString>,
    /// CPU threads [default: auto, every core that this process may use]
    #[arg(long, value_name = "N", help_heading = "Run")]
    threads: Option<OsString>,
    /// Do share I, counted from 0, of N
    #[arg(long, value_name = "I/N", value_parser = values::shard, help_heading = "Run")]
    shard: Option<Shard>,
    /// Replace the archive of a different job
    #[arg(long, help_heading = "Run")]
    overwrite: bool,
    /// Print only warnings and errors
    #[arg(long, help_heading = "Run")]
    pub(super) quiet: bool,
    /// Print the closing summary as JSON on standard output
    #[arg(long, help_heading = "Run")]
    pub(super) json: bool,
}

impl JobFlags {
    /// The defaults, overridden by the file, overridden by the flags.
    pub(super) fn settings(&self) -> Result<Settings> {
        let mut draft = match &self.config {
            Some(path) => Draft::from_file(path)?,
            None => Draft::default(),
        };
        let flags = [
            (Key::Source, self.model.as_slice()),
            (Key::Revision, self.revision.as_slice()),
            (Key::Sha256, self.sha256.as_slice()),
            (Key::Schematic, self.schematic.as_slice()),
            (Key::Fasta, self.input.as_slice()),
            (Key::MaxResidues, self.max_residues.as_slice()),
            (Key::Long, self.long.as_slice()),
            (Key::WindowOverlap, self.window_overlap.as_slice()),
            (Key::Gaps, self.gaps.as_slice()),
            (Key::OnInvalid, self.on_invalid.as_slice()),
            (Key::AllowNucleotides, self.allow_nucleotides.as_slice()),
            (Key::Path, self.output.as_slice()),
            (Key::Layers, self.layers.as_slice()),
            (Key::Pooling, self.pooling.as_slice()),
            (Key::PerResidue, self.per_residue.as_slice()),
            (Key::Dtype, self.dtype.as_slice()),
            (Key::Compression, self.compression.as_slice()),
            (Key::ChunkRows, self.chunk_rows.as_slice()),
            (Key::Device, self.device.as_slice()),
            (Key::Precision, self.precision.as_slice()),
            (Key::Attention, self.attention.as_slice()),
            (Key::Residual, self.residual.as_slice()),
            (Key::BatchTokens, self.batch_tokens.as_slice()),
            (Key::Threads, self.threads.as_slice()),
        ];
        for (key, given) in flags.into_iter().filter(|(_, given)| !given.is_empty()) {
            draft.set_flag(key, given)?;
        }
        let pins = [
            ("--sha256", &self.sha256),
            ("--revision", &self.revision),
            ("--schematic", &self.schematic),
        ];
        for (flag, value) in pins {
            // As often an unset variable of the shell as a wish.
            if value.as_ref().is_some_and(|value| value.to_string_lossy().trim().is_empty()) {
                console::line(&format!(
                    "warning: {flag} is empty, so the model is not pinned by it"
                ));
            }
        }
        draft.run().shard = self.shard;
        draft.run().overwrite = self.overwrite;
        draft.finish()
    }
}

/// Turns `--layers 3 -1` into `--layers 3 --layers -1`. clap can take several values, or values such
/// as `-1,3`, but with both it would take every later flag too.
pub(super) fn attach_layers(words: Vec<OsString>) -> Vec<OsString> {
    let mut attached: Vec<OsString> = Vec::new();
    let mut follows_layer = false;
    for word in words {
        let text = word.to_string_lossy();
        let is_layer =
            text.strip_prefix('-').unwrap_or(&text).starts_with(|it: char| it.is_ascii_digit());
        if follows_layer && is_layer {
            attached.push("--layers".into());
        }
        follows_layer =
            text.starts_with("--layers=") || attached.last().is_some_and(|flag| flag == "--layers");
        attached.push(word);
    }
    attached
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Call {
        #[command(flatten)]
        flags: JobFlags,
    }

    const FILE: &str = r#"
        model = { source = "org/name", revision = "v1", schematic = "/m.txt" }
        input = { fasta = ["/a.fa", "/b.fa"], max_residues = 80, long = "window", window_overlap = 7, gaps = "keep", on_invalid = "skip", allow_nucleotides = true }
        output = { path = "/o.zspy", layers = [-2, 3, 4], pooling = ["cls", "max"], per_residue = true, dtype = "f16", compression = "lz4", chunk_rows = 8 }
        run = { device = "cuda:1", precision = "bf16", attention = "flash", residual = "norm", batch_tokens = 512, threads = 3 }"#;

    fn settings(flags: &str) -> Settings {
        let words = ["infer"].into_iter().chain(flags.split_whitespace());
        Call::try_parse_from(words).unwrap().flags.settings().unwrap()
    }

    #[test]
    fn each_flag_means_what_its_key_means() {
        let flags = "--model org/name --revision v1 --schematic /m.txt --input /a.fa /b.fa \
            --max-residues 80 --long skip --long WINDOW --window-overlap 7 --gaps keep \
            --on-invalid skip --allow-nucleotides --output /o.zspy/ --layers -2,3 --layers=4 \
            --pooling max,cls --per-residue --dtype f16 --compression lz4 --chunk-rows 8 \
            --device cuda:1 --precision bf16 --attention flash --residual norm \
            --batch-tokens 512 --threads 3";
        assert_eq!(settings(flags), Settings::from_toml(FILE, "".as_ref()).unwrap());
    }

    #[test]
    fn flags_can_undo_everything_in_the_file() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, FILE).unwrap();
        let required = "--model other/name --input c.fa --output p.zspy";
        let flags = format!(
            "--config {} {required} --revision= --schematic= --max-residues 400 --long truncate \
             --window-overlap auto --gaps error --on-invalid error --allow-nucleotides=false \
             --layers=-1 --pooling mean --per-residue=false --dtype f32 --compression zstd \
             --chunk-rows auto --device auto --precision auto --attention auto --residual auto \
             --batch-tokens auto --threads auto",
            file.path().display()
        );
        assert_eq!(settings(&flags), settings(required));
    }
}
