//! Running the binary, and reading what it wrote without using the code under test.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use assert_cmd::{Command, assert::Assert};
use zarrs::{
    array::{Array, ElementOwned},
    storage::{StoreKey, WritableStorageTraits, store::MemoryStore},
};

/// The input and the flags of the job that wrote `archives/layout1.zspy`.
pub(crate) const LAYOUT_1_INPUT: &str =
    ">a first protein\nMKTAYIAKQR\n>bad\nMK:T\n>b β-strand\nGSHMW\n>c\nM\n";
pub(crate) const LAYOUT_1_JOB: &str =
    "--max-residues 8 --on-invalid skip --layers 1 --per-residue --chunk-rows 2";

/// The binary, kept off the network.
pub(crate) fn infer() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_infer"));
    command.env("HF_HUB_OFFLINE", "1");
    command
}

/// A file or folder under tests/fixtures.
pub(crate) fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

/// Copies a folder with all that it holds.
pub(crate) fn copy_folder(from: &Path, to: &Path) {
    Command::new("cp").arg("-r").args([from, to]).assert().success();
}

pub(crate) fn stderr(run: &Assert) -> String {
    String::from_utf8_lossy(&run.get_output().stderr).into_owned()
}

/// Standard output, as JSON.
pub(crate) fn json(run: &Assert) -> serde_json::Value {
    serde_json::from_slice(&run.get_output().stdout).unwrap()
}

/// Asserts that a run ended with `code` and said each of `parts`.
#[track_caller]
pub(crate) fn assert_says(run: Assert, code: i32, parts: &[&str]) {
    let message = stderr(&run.code(code));
    for part in parts {
        assert!(message.contains(part), "{part:?} is not in {message:?}");
    }
}

/// A whole array of an archive, such as `Experiments/mean_layer02/data` or `Sequences/id`.
pub(crate) fn array<T: ElementOwned>(archive: &Path, path: &str) -> Vec<T> {
    let store = Arc::new(MemoryStore::new());
    for file in std::fs::read_dir(archive.join(path)).unwrap().map(Result::unwrap) {
        let key = StoreKey::new(format!("{path}/{}", file.file_name().display())).unwrap();
        store.set(&key, std::fs::read(file.path()).unwrap().into()).unwrap();
    }
    let array = Array::open(store, &format!("/{path}")).unwrap();
    array.retrieve_array_subset(&array.subset_all()).unwrap()
}

/// A seeded protein of `length` residues.
pub(crate) fn protein(seed: u64, length: usize) -> String {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..length).map(|_| char::from(b"ACDEFGHIKLMNPQRSTVWY"[random.usize(..20)])).collect()
}

/// Writes `sequences` as FASTA, with the ids `p0`, `p1` and so on.
pub(crate) fn write_fasta(path: &Path, sequences: &[impl AsRef<str>]) {
    let records = sequences.iter().enumerate();
    let text: String =
        records.map(|(i, s)| format!(">p{i} protein {i}\n{}\n", s.as_ref())).collect();
    std::fs::write(path, text).unwrap();
}

/// A folder with `in.fasta`, in which jobs run the tiny ESM-2 on the CPU and write `out.zspy`.
pub(crate) struct Scene(tempfile::TempDir);

impl Scene {
    pub(crate) fn new(sequences: &[impl AsRef<str>]) -> Self {
        let scene = Self(tempfile::TempDir::new().unwrap());
        write_fasta(&scene.path("in.fasta"), sequences);
        scene
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn output(&self) -> PathBuf {
        self.path("out.zspy")
    }

    /// The names in the folder, sorted.
    pub(crate) fn files(&self) -> Vec<String> {
        let entries = std::fs::read_dir(self.0.path()).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// The job, with `flags` over its settings. They may begin with `prepare`.
    pub(crate) fn process(&self, flags: &str) -> std::process::Command {
        let mut words = flags.split_whitespace().peekable();
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_infer"));
        command
            .current_dir(self.0.path())
            .env("HF_HUB_OFFLINE", "1")
            .args(words.next_if_eq(&"prepare"));
        command.arg("--model").arg(fixture("models/esm2"));
        command.args("--input in.fasta --output out.zspy --device cpu".split(' ')).args(words);
        command
    }

    pub(crate) fn command(&self, flags: &str) -> Command {
        Command::from_std(self.process(flags))
    }

    pub(crate) fn run(&self, flags: &str) -> Assert {
        self.command(flags).assert()
    }

    /// Runs any other command in the folder.
    pub(crate) fn tool(&self, words: &str) -> Assert {
        infer().current_dir(self.0.path()).args(words.split_whitespace()).assert()
    }

    /// The path of the archive's one per-protein array.
    pub(crate) fn pooled_path(&self) -> String {
        let entries = std::fs::read_dir(self.output().join("Experiments")).unwrap();
        let signal = entries.map(Result::unwrap).find(|entry| entry.path().is_dir()).unwrap();
        format!("Experiments/{}/data", signal.file_name().to_string_lossy())
    }

    pub(crate) fn pooled(&self) -> Vec<f32> {
        array(&self.output(), &self.pooled_path())
    }
}
