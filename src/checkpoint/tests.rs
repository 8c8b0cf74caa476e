//! Weights that change between the scan and the end of loading.

use std::{
    fs::{self, File},
    os::unix::fs::{FileExt, MetadataExt},
    path::Path,
};

use super::{Checkpoint, Options};
use crate::{
    Result,
    network::{Module, Part, Weights},
    progress::Silent,
};

const QUERY: Module = Module::Block(0, Part::Query);

/// Scans a copy of the fixtures `models`, lets `meddle` at its `file`, and reads a matrix.
fn read_after(models: &[&str], file: &str, meddle: fn(&Path)) -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    for model in models {
        let fixture =
            Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/models").join(model);
        for entry in fs::read_dir(fixture).unwrap().flatten() {
            fs::copy(entry.path(), folder.path().join(entry.file_name())).unwrap();
        }
    }
    let options = Options { source: folder.path().to_str().unwrap().into(), ..Options::default() };
    let mut checkpoint = Checkpoint::open(&options, &Silent)?;
    checkpoint.scan(&Silent)?;
    meddle(&folder.path().join(file));
    checkpoint.linear(QUERY)?.read_rows(0, &mut [0.0; 48])
}

/// As `cp -p` does: the size and the time of modification stay.
fn overwrite(path: &Path) {
    let file = File::options().write(true).open(path).unwrap();
    let before = file.metadata().unwrap();
    // The clock of a file system moves in steps.
    while file.metadata().unwrap().ctime_nsec() == before.ctime_nsec() {
        file.write_all_at(&[1], before.len() - 4).unwrap();
        file.set_modified(before.modified().unwrap()).unwrap();
    }
}

fn truncate(path: &Path) {
    File::options().write(true).open(path).unwrap().set_len(100).unwrap();
}

#[test]
fn weights_or_an_adapter_that_are_overwritten_or_truncated_are_refused() {
    for meddle in [overwrite, truncate] {
        for (models, file) in [
            (&["esm2"][..], "model.safetensors"),
            (&["esm2", "esm2_lora"], "adapter_model.safetensors"),
        ] {
            let error = read_after(models, file, meddle).unwrap_err().to_string();
            assert!(error.contains(&format!("{file} changed while it was in use")), "{error}");
        }
    }
}

#[test]
fn weights_whose_path_is_replaced_are_read_as_they_were_checked() {
    let replace = |path: &Path| {
        fs::write(path.with_extension("new"), "other").unwrap();
        fs::rename(path.with_extension("new"), path).unwrap();
    };
    read_after(&["esm2"], "model.safetensors", replace).unwrap();
}
