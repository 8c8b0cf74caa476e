//! Parameters on their way to a back end.

use std::cell::RefCell;

use candle_core::{DType, Tensor};
use rayon::prelude::*;

use crate::{Result, error::TensorResult};

/// The parameters of a linear (`[outputs, inputs]`) or a LayerNorm (`[width]`), in host memory,
/// as f32, f16 or bf16.
#[derive(Clone, Debug)]
pub(crate) struct Affine {
    pub(crate) weight: Tensor,
    pub(crate) bias: Option<Tensor>,
}

/// The parameters of a linear, read a few rows at a time into a buffer that the back end reuses.
/// A fresh buffer for each matrix would cost more in page faults than the reading does.
pub(crate) trait LinearSource: Sync {
    /// `[outputs, inputs]`.
    fn shape(&self) -> [usize; 2];

    /// Fills `values` with whole rows of the weight, from row `first` on.
    fn read_rows(&self, first: usize, values: &mut [f32]) -> Result<()>;

    /// `[outputs]`: zeros, if the linear has no bias.
    fn bias(&self) -> Result<Vec<f32>>;
}

/// Has the threads of the current pool read rows of `source`, from row `first` on, and gives each
/// piece of them to `take` with its part of `target`, which holds `row_size` values for each row.
/// Pieces are whole multiples of `group` rows, but for the last. Ends early if `take` gives false.
pub(super) fn read_in_pieces<T: Send>(
    source: &dyn LinearSource,
    first: usize,
    (target, row_size): (&mut [T], usize),
    group: usize,
    take: impl Fn(&[f32], &mut [T]) -> bool + Sync,
) -> Result<bool> {
    /// About as many weights as stay in the second-level cache while they are converted.
    const PIECE_VALUES: usize = 32 << 10;
    thread_local!(static ROWS: RefCell<Vec<f32>> = const { RefCell::new(Vec::new()) });

    let [outputs, inputs] = source.shape();
    let piece_rows = (PIECE_VALUES / inputs).max(1).next_multiple_of(group);
    let read = |(index, part): (usize, &mut [T])| {
        let first = first + index * piece_rows;
        let count = (part.len() / row_size).min(outputs - first) * inputs;
        // Taken out, not borrowed: reading may run other tasks of the pool on this thread.
        let mut rows = ROWS.take();
        rows.resize(rows.len().max(count), 0.0);
        let outcome =
            source.read_rows(first, &mut rows[..count]).map(|()| take(&rows[..count], part));
        ROWS.set(rows);
        outcome
    };
    let outcomes = target.par_chunks_mut(piece_rows * row_size).enumerate().map(read);
    outcomes.find_any(|outcome| !matches!(outcome, Ok(true))).unwrap_or(Ok(true))
}

/// The values of a tensor of any shape, row by row.
pub(crate) fn floats(tensor: &Tensor) -> Result<Vec<f32>> {
    tensor.to_dtype(DType::F32).and_then(|wide| wide.flatten_all()?.to_vec1()).or_data_error()
}

impl LinearSource for Affine {
    fn shape(&self) -> [usize; 2] {
        let outputs = self.weight.dims()[0];
        [outputs, self.weight.elem_count() / outputs]
    }

    fn read_rows(&self, first: usize, values: &mut [f32]) -> Result<()> {
        let [_, inputs] = self.shape();
        let rows = self.weight.narrow(0, first, values.len() / inputs).or_data_error()?;
        values.copy_from_slice(&floats(&rows)?);
        Ok(())
    }

    fn bias(&self) -> Result<Vec<f32>> {
        match &self.bias {
            Some(bias) => floats(bias),
            None => Ok(vec![0.0; self.shape()[0]]),
        }
    }
}

/// Linears of the same input as one, whose outputs are theirs side by side. Never empty.
pub(crate) struct Stacked<'a>(pub(crate) Vec<Box<dyn LinearSource + 'a>>);

impl LinearSource for Stacked<'_> {
    fn shape(&self) -> [usize; 2] {
        let outputs = self.0.iter().map(|part| part.shape()[0]).sum();
        [outputs, self.0[0].shape()[1]]
    }

    fn read_rows(&self, mut first: usize, mut values: &mut [f32]) -> Result<()> {
        for part in &self.0 {
            let [outputs, inputs] = part.shape();
            if first < outputs && !values.is_empty() {
                let count = values.len().min((outputs - first) * inputs);
                let (own, rest) = values.split_at_mut(count);
                part.read_rows(first, own)?;
                values = rest;
            }
            first = first.saturating_sub(outputs);
        }
        Ok(())
    }

    fn bias(&self) -> Result<Vec<f32>> {
        let parts = self.0.iter().map(|part| part.bias());
        Ok(parts.collect::<Result<Vec<_>>>()?.concat())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_run_on_from_one_stacked_linear_into_the_next() {
        let part = |values: std::ops::Range<u8>| -> Box<dyn LinearSource> {
            let weight = Tensor::from_iter(values.map(f32::from), &candle_core::Device::Cpu);
            Box::new(Affine { weight: weight.unwrap().reshape(((), 2)).unwrap(), bias: None })
        };
        let stacked = Stacked(vec![part(0..4), part(4..6), part(6..12)]);
        assert_eq!(stacked.shape(), [6, 2]);
        for (first, count) in (0..6).flat_map(|first| (1..=6 - first).map(move |n| (first, n))) {
            let mut values = vec![-1.0; 2 * count];
            stacked.read_rows(first, &mut values).unwrap();
            let expected: Vec<_> = (2 * first..2 * (first + count)).map(|n| n as f32).collect();
            assert_eq!(values, expected);
        }
    }
}
