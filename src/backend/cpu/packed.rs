//! The weights of a linear, in the order in which the matrix kernel reads them.

use std::ops::Range;

use bytemuck::{Pod, cast_slice};
use half::f16;
use rayon::prelude::*;

use super::{memory::zeros_in_large_pages, tile::ROWS};
use crate::{
    Result,
    backend::{
        LinearSource,
        halves::{narrow, widen},
    },
};

/// About as many weights as are read at once: they stay in the second-level cache.
const PIECE_VALUES: usize = 32 << 10;

/// `[tiles, inputs, ROWS]`, with zeros in the rows that fill the last tile.
pub(super) enum Packed {
    Single(Vec<f32>),
    /// Only where f16 holds every weight exactly, as in the published ESM-2 models.
    Half(Vec<f16>),
}

impl Packed {
    pub(super) fn new(source: &dyn LinearSource) -> Result<Self> {
        let as_half =
            |rows: &[f32], tiles: &mut [f16], (halves, widened): &mut (Vec<_>, Vec<_>)| {
                halves.resize(rows.len(), f16::ZERO);
                widened.resize(rows.len(), 0.0);
                narrow(rows, halves);
                widen(halves, widened);
                interleave(halves, tiles, source.shape()[1]);
                cast_slice::<f32, u8>(widened) == cast_slice::<f32, u8>(rows)
            };
        if let Some(halves) = pack(source, as_half)? {
            return Ok(Self::Half(halves));
        }
        let as_single = |rows: &[f32], tiles: &mut [f32], (): &mut ()| {
            interleave(rows, tiles, source.shape()[1]);
            true
        };
        Ok(Self::Single(pack(source, as_single)?.expect("f32 holds every weight")))
    }

    /// Where value number `index` is, and the bytes that a value takes.
    pub(super) fn locate(&self, index: usize) -> (*const u8, usize) {
        let (start, size) = match self {
            Self::Single(all) => (all.as_ptr().cast::<u8>(), size_of::<f32>()),
            Self::Half(all) => (all.as_ptr().cast::<u8>(), size_of::<f16>()),
        };
        (start.wrapping_add(index * size), size)
    }

    pub(super) fn copy(&self, values: Range<usize>, target: &mut [f32]) {
        match self {
            Self::Single(all) => target.copy_from_slice(&all[values]),
            Self::Half(all) => widen(&all[values], target),
        }
    }
}

/// Has `place` turn each piece of rows into its tiles, with scratch space of its own. Gives `None`
/// as soon as `place` says that a piece does not survive that.
fn pack<T: Pod + Send, Scratch: Default>(
    source: &dyn LinearSource,
    place: impl Fn(&[f32], &mut [T], &mut Scratch) -> bool + Sync,
) -> Result<Option<Vec<T>>> {
    let [outputs, inputs] = source.shape();
    let piece_rows = (PIECE_VALUES / inputs).max(1).next_multiple_of(ROWS);
    let mut packed = zeros_in_large_pages(outputs.next_multiple_of(ROWS) * inputs)?;
    let pieces = packed.par_chunks_mut(piece_rows * inputs).enumerate();
    let outcomes = pieces.map_init(
        || (Vec::new(), Scratch::default()),
        |(rows, scratch), (index, tiles)| {
            let first = index * piece_rows;
            rows.resize(piece_rows.min(outputs - first) * inputs, 0.0);
            source.read_rows(first, rows).map(|()| place(rows, tiles, scratch))
        },
    );
    match outcomes.find_any(|outcome| !matches!(outcome, Ok(true))) {
        Some(outcome) => outcome.map(|_| None),
        None => Ok(Some(packed)),
    }
}

/// `[rows, inputs]` to `[tiles, inputs, ROWS]`.
fn interleave<T: Copy>(rows: &[T], tiles: &mut [T], inputs: usize) {
    for (rows, tile) in rows.chunks(ROWS * inputs).zip(tiles.chunks_mut(ROWS * inputs)) {
        for (row, values) in rows.chunks(inputs).enumerate() {
            for (column, &value) in tile.as_chunks_mut::<ROWS>().0.iter_mut().zip(values) {
                column[row] = value;
            }
        }
    }
}
