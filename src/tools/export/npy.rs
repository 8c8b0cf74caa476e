//! NumPy's `.npy`, with the ids in a `.tsv` beside it.

use std::path::{Path, PathBuf};

use half::f16;

use super::{
    selection::{Row, Selection},
    table,
};
use crate::{
    Result,
    archive::Storage,
    output::{self, Kind, Pending},
    progress::Progress,
};

pub(super) fn write(
    selection: &Selection,
    path: &Path,
    progress: &dyn Progress,
) -> Result<Vec<PathBuf>> {
    let kind = Kind { name: "a .npy file", starts: &|start| start.starts_with(b"\x93NUMPY") };
    let mut matrix = Pending::create(path, kind)?;
    let old_rows = output::start_of(path)?.and_then(|start| first_releases_rows(&start));
    let table = table::write(selection, path, old_rows)?;
    let storage = selection.archive.header().shape.dtype;
    matrix.put(&header(storage, selection.vectors, selection.archive.width()))?;

    let mut bytes = Vec::new();
    selection.for_each(progress, |Row { vector, .. }| {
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
    let matrix = matrix.close()?;
    matrix.make_way()?;
    let table = table.publish()?;
    Ok(vec![matrix.publish()?, table])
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

/// The number of rows, if `start` is that of a file of the first release, whose shape ends in a comma.
fn first_releases_rows(start: &[u8]) -> Option<u64> {
    let text = String::from_utf8_lossy(start);
    let (shape, _) = text.lines().next()?.split_once("'shape': (")?.1.split_once(", ), }")?;
    shape.split_once(',')?.0.parse().ok()
}
