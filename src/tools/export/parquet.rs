//! Apache Parquet: a row for each vector, which is a list column.

use std::{
    io::Write,
    path::{Path, PathBuf},
    sync::Arc,
};

use parquet::{
    data_type::{ByteArray, ByteArrayType, DataType, FloatType, Int64Type},
    errors::{ParquetError, Result as ParquetResult},
    file::{
        metadata::KeyValue,
        properties::WriterProperties,
        writer::{SerializedFileWriter, SerializedRowGroupWriter},
    },
    schema::{parser::parse_message_type, types::ColumnPath},
};

use super::{
    provenance,
    selection::{Row, Selection},
};
use crate::{
    Error, Result,
    output::{Kind, Pending},
    progress::Progress,
};

/// About how much of a row group is held in memory.
const GROUP_BYTES: usize = 32 << 20;

pub(super) fn write(
    selection: &Selection,
    path: &Path,
    progress: &dyn Progress,
) -> Result<Vec<PathBuf>> {
    let failed = |error| Error::environment(format!("cannot write {}: {error}", path.display()));
    let facts = provenance(selection.archive, &selection.signal);
    let kind = Kind { name: "a Parquet file", starts: &|start| start.starts_with(b"PAR1") };
    let mut file = Pending::create(path, kind)?;
    let mut writer = start(file.writer(), selection.is_per_residue(), facts).map_err(failed)?;
    let mut group = Group::default();
    selection.for_each(progress, |row| {
        group.push(&row, selection.is_per_residue());
        match group.bytes >= GROUP_BYTES {
            true => std::mem::take(&mut group).write(&mut writer).map_err(failed),
            false => Ok(()),
        }
    })?;
    group.write(&mut writer).and_then(|()| writer.close()).map_err(failed)?;
    Ok(vec![file.publish()?])
}

fn start<W: Write + Send>(
    file: W,
    is_per_residue: bool,
    facts: Vec<(&str, String)>,
) -> ParquetResult<SerializedFileWriter<W>> {
    let position = if is_per_residue { "required int64 position;" } else { "" };
    let schema = parse_message_type(&format!(
        "message embeddings {{
            required binary id (STRING);
            required binary description (STRING);
            {position}
            required group embedding (LIST) {{
                repeated group list {{ required float element; }}
            }}
        }}"
    ))?;
    let facts = facts.into_iter().map(|(name, value)| KeyValue::new(name.into(), value));
    let floats = ColumnPath::new(["embedding", "list", "element"].map(String::from).into());
    let properties = WriterProperties::builder()
        .set_column_dictionary_enabled(floats, false)
        .set_key_value_metadata(Some(facts.collect()));
    SerializedFileWriter::new(file, Arc::new(schema), Arc::new(properties.build()))
}

/// The columns of a row group.
#[derive(Default)]
struct Group {
    ids: Vec<ByteArray>,
    descriptions: Vec<ByteArray>,
    /// Empty unless the rows are residues.
    positions: Vec<i64>,
    values: Vec<f32>,
    /// Parquet's repetition levels: 0 starts a list, and 1 goes on with it.
    repetitions: Vec<i16>,
    bytes: usize,
}

impl Group {
    fn push(&mut self, row: &Row, is_per_residue: bool) {
        self.ids.push(row.id.into());
        self.descriptions.push(row.description.into());
        self.positions.extend(is_per_residue.then_some(row.index.cast_signed() + 1));
        self.values.extend(row.vector);
        self.repetitions.push(0);
        self.repetitions.resize(self.values.len(), 1);
        self.bytes += row.id.len() + row.description.len() + size_of_val(row.vector);
    }

    fn write<W: Write + Send>(self, file: &mut SerializedFileWriter<W>) -> ParquetResult<()> {
        if self.ids.is_empty() {
            return Ok(());
        }
        let mut group = file.next_row_group()?;
        write_column::<ByteArrayType, W>(&mut group, &self.ids, None)?;
        write_column::<ByteArrayType, W>(&mut group, &self.descriptions, None)?;
        if !self.positions.is_empty() {
            write_column::<Int64Type, W>(&mut group, &self.positions, None)?;
        }
        write_column::<FloatType, W>(&mut group, &self.values, Some(&self.repetitions))?;
        group.close().map(drop)
    }
}

fn write_column<T: DataType, W: Write + Send>(
    group: &mut SerializedRowGroupWriter<W>,
    values: &[T::T],
    repetitions: Option<&[i16]>,
) -> ParquetResult<()> {
    let absent = || ParquetError::General("the schema has too few columns".into());
    let mut column = group.next_column()?.ok_or_else(absent)?;
    // No list is empty, so every value is defined to the full depth.
    let definitions = repetitions.map(|levels| vec![1; levels.len()]);
    column.typed::<T>().write_batch(values, definitions.as_deref(), repetitions)?;
    column.close()
}
