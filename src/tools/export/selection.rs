//! Which proteins are exported, and the one pass over them.

use super::IdList;
use crate::{
    Result,
    archive::{Archive, Column, Signal},
    progress::Progress,
};

/// A protein, and the rows of the signal that are its own.
pub(super) struct Protein<'a> {
    pub(super) id: &'a str,
    pub(super) description: &'a str,
    first: u64,
    pub(super) vectors: u64,
}

/// One vector, and the protein that it belongs to.
pub(super) struct Row<'a> {
    pub(super) id: &'a str,
    pub(super) description: &'a str,
    /// Which of the protein's vectors this is, from 0.
    pub(super) index: u64,
    pub(super) vector: &'a [f32],
}

pub(super) struct Selection<'a> {
    pub(super) archive: &'a Archive,
    pub(super) signal: Signal,
    pub(super) proteins: u64,
    pub(super) vectors: u64,
    /// Ascending rows of `Sequences/`, or `None` for all.
    subset: Option<Vec<u64>>,
}

impl<'a> Selection<'a> {
    pub(super) fn new(archive: &'a Archive, signal: Signal, ids: Option<&IdList>) -> Result<Self> {
        let subset = ids.map(|ids| ids.rows(archive)).transpose()?;
        let proteins = subset.as_ref().map_or(archive.proteins(), |rows| rows.len() as u64);
        let mut lengths = archive.integers(Column::EmbeddedLength);
        let vectors = match &subset {
            _ if signal.pooling.is_some() => proteins,
            Some(rows) => rows.iter().map(|&row| lengths.get(row).copied()).sum::<Result<_>>()?,
            None => archive.header().shape.residues,
        };
        Ok(Self { archive, signal, proteins, vectors, subset })
    }

    pub(super) fn is_per_residue(&self) -> bool {
        self.signal.pooling.is_none()
    }

    /// Visits every protein in the archive's order.
    pub(super) fn for_each_protein(
        &self,
        mut visit: impl FnMut(Protein) -> Result<()>,
    ) -> Result<()> {
        let [mut ids, mut descriptions] =
            [Column::Id, Column::Description].map(|column| self.archive.texts(column));
        let [mut offsets, mut lengths] =
            [Column::Offset, Column::EmbeddedLength].map(|column| self.archive.integers(column));
        for protein in 0..self.proteins {
            let row = self.subset.as_ref().map_or(protein, |rows| rows[protein as usize]);
            let (first, vectors) = match self.is_per_residue() {
                true => (*offsets.get(row)?, *lengths.get(row)?),
                false => (row, 1),
            };
            visit(Protein {
                id: ids.get(row)?,
                description: descriptions.get(row)?,
                first,
                vectors,
            })?;
        }
        Ok(())
    }

    /// Visits every vector in the archive's order, holding one chunk at a time.
    pub(super) fn for_each(
        &self,
        progress: &dyn Progress,
        mut visit: impl FnMut(Row) -> Result<()>,
    ) -> Result<()> {
        let mut floats = self.archive.floats(&self.signal);
        self.for_each_protein(|Protein { id, description, first, vectors }| {
            for index in 0..vectors {
                visit(Row { id, description, index, vector: floats.row(first + index)? })?;
            }
            progress.advance(vectors * (self.archive.width() * size_of::<f32>()) as u64);
            Ok(())
        })
    }
}
