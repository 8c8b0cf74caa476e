//! NumPy's `.npy`, with the ids in a `.tsv` beside it.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use half::f16;

use super::{
    pending::Pending,
    selection::{Row, Selection},
};
use crate::{Error, Result, archive::Storage, progress::Progress, tsv};

const PROTEIN_HEADING: &str = "id\tdescription\n";
const RESIDUE_HEADING: &str = "id\tdescription\toffset\tembedded_length\n";

pub(super) fn write(
    selection: &Selection,
    path: &Path,
    progress: &dyn Progress,
) -> Result<Vec<PathBuf>> {
    let table_path = path.with_extension("tsv");
    refuse_foreign(&table_path)?;
    let (mut matrix, mut table) = (Pending::create(path)?, Pending::create(&table_path)?);
    let storage = selection.archive.header().shape.dtype;
    matrix.put(&header(storage, selection.vectors, selection.archive.width()))?;
    let is_per_residue = selection.is_per_residue();
    table.put(if is_per_residue { RESIDUE_HEADING } else { PROTEIN_HEADING }.as_bytes())?;

    let (mut offset, mut bytes) = (0u64, Vec::new());
    selection.for_each(progress, |Row { id, description, index, vectors, vector }| {
        if index == 0 {
            let fields = [id, description, &offset.to_string(), &vectors.to_string()];
            table.put(&tsv::line(if is_per_residue { &fields } else { &fields[..2] }))?;
        }
        offset += 1;
        bytes.clear();
        match storage {
            Storage::F32 => bytes.extend(vector.iter().flat_map(|value| value.to_le_bytes())),
            Storage::F16 => {
                bytes.extend(vector.iter().flat_map(|&value| f16::from_f32(value).to_le_bytes()));
            }
        }
        matrix.put(&bytes)
    })?;

    // Two files cannot be renamed at once. The old matrix goes first and the new one comes last,
    // so that no matrix ever lies beside the ids of another.
    matrix.sync()?;
    table.sync()?;
    match fs::remove_file(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(Error::writing(path, &error)),
        _ => {
            let table = table.publish()?;
            Ok(vec![matrix.publish()?, table])
        }
    }
}

/// Version 1.0 of <https://numpy.org/doc/stable/reference/generated/numpy.lib.format.html>.
fn header(storage: Storage, rows: u64, width: usize) -> Vec<u8> {
    const MAGIC: &[u8] = b"\x93NUMPY\x01\x00";
    /// With the magic and the length itself, 128 bytes: the values must start at a multiple of 64.
    const TEXT_BYTES: u16 = 118;
    let code = match storage {
        Storage::F32 => "<f4",
        Storage::F16 => "<f2",
    };
    let text = format!("{{'descr': '{code}', 'fortran_order': False, 'shape': ({rows}, {width})}}");
    let line = format!("{text:0$}\n", usize::from(TEXT_BYTES) - 1);
    [MAGIC, &TEXT_BYTES.to_le_bytes(), line.as_bytes()].concat()
}

/// The user did not name this file, so it is replaced only if an export wrote it.
fn refuse_foreign(table: &Path) -> Result<()> {
    let mut start = Vec::new();
    let limit = RESIDUE_HEADING.len() as u64;
    let read = File::open(table).and_then(|file| file.take(limit).read_to_end(&mut start));
    let is_ours = [PROTEIN_HEADING, RESIDUE_HEADING].map(|it| start.starts_with(it.as_bytes()));
    if is_ours.contains(&true) || read.is_err_and(|error| error.kind() == io::ErrorKind::NotFound) {
        return Ok(());
    }
    Err(Error::usage(format!(
        "the ids would replace {}, which no export wrote: move it, or give the .npy another name",
        table.display()
    )))
}
