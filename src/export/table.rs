//! The `.tsv` of ids beside a `.npy`.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader},
    os::unix::fs::MetadataExt,
    path::Path,
};

use super::selection::Selection;
use crate::{
    Error, Result,
    archive::Checksum,
    output::{Kind, Pending, Written},
    tsv,
};

const PROTEIN_HEADING: &str = "id\tdescription";
const RESIDUE_HEADING: &str = "id\tdescription\toffset\tembedded_length";

/// Whether `line` is the first of such a table.
pub(super) fn is_heading(line: &str) -> bool {
    [PROTEIN_HEADING, RESIDUE_HEADING].contains(&line)
}

/// Writes the table that goes with `matrix`, where an older one with `old_rows` rows may be.
///
/// The user did not name this file. So an older one is replaced only if it is the same, or is
/// what an export left beside the older matrix.
pub(super) fn write(
    selection: &Selection,
    matrix: &Path,
    old_rows: Option<u64>,
) -> Result<Written> {
    let path = &matrix.with_extension("tsv");
    let starts =
        |start: &[u8]| String::from_utf8_lossy(start).lines().next().is_some_and(is_heading);
    let mut table =
        Pending::create(path, Kind { name: "an export's table of ids", starts: &starts })?;
    let is_per_residue = selection.is_per_residue();
    let heading = if is_per_residue { RESIDUE_HEADING } else { PROTEIN_HEADING };
    table.put(format!("{heading}\n").as_bytes())?;
    let mut offset = 0;
    selection.for_each_protein(|protein| {
        let (start, count) = (offset.to_string(), protein.vectors.to_string());
        let fields = [protein.id, protein.description, &start, &count];
        offset += protein.vectors;
        table.put(&tsv::line(if is_per_residue { &fields } else { &fields[..2] }))
    })?;
    let table = table.close()?;

    let is_same = || match (Checksum::of_file(path), Checksum::of_file(&table.temporary)) {
        (Ok(old), Ok(new)) => old.bytes == 0 || old.matches(&new),
        _ => false,
    };
    if !path.exists() || old_rows.is_some_and(|rows| goes_with(path, matrix, rows)) || is_same() {
        return Ok(table);
    }
    Err(Error::usage(format!(
        "the ids would replace {}, which is not as an export left it beside {}: move or delete \
         it, or give the .npy another name",
        path.display(),
        matrix.display()
    )))
}

/// Whether `table` describes the `rows` of `matrix`, and has not been written to since that got
/// its name.
fn goes_with(table: &Path, matrix: &Path, rows: u64) -> bool {
    let is_older = match (fs::metadata(table), fs::metadata(matrix)) {
        (Ok(table), Ok(matrix)) => {
            (table.mtime(), table.mtime_nsec()) <= (matrix.ctime(), matrix.ctime_nsec())
        }
        _ => false,
    };
    is_older && described_rows(table) == Some(rows)
}

fn described_rows(table: &Path) -> Option<u64> {
    let mut lines = BufReader::new(File::open(table).ok()?).lines();
    let is_per_residue = lines.next()?.ok()? == RESIDUE_HEADING;
    let mut rows = 0u64;
    for line in lines {
        let line = line.ok()?;
        let count = if is_per_residue { line.rsplit('\t').next()?.parse().ok()? } else { 1 };
        rows = rows.checked_add(count)?;
    }
    Some(rows)
}
