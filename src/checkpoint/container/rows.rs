//! A linear whose weight goes from its file straight into a back end's buffer.

use bytemuck::{Pod, cast_slice_mut};
use half::{bf16, f16, slice::HalfFloatSliceExt};

use super::{Container, Dtype, Stored};
use crate::{Result, backend::LinearSource};

pub(crate) struct StoredLinear<'a> {
    pub(crate) container: &'a Container,
    /// A matrix of floats, stored row by row.
    pub(crate) weight: &'a Stored,
    pub(crate) bias: Option<&'a Stored>,
}

impl StoredLinear<'_> {
    fn read<T: Pod>(&self, first: usize, values: &mut [T]) -> Result<()> {
        let skipped = first * self.weight.shape[1] * size_of::<T>();
        let file = &self.container.files[self.weight.file];
        file.read_at(cast_slice_mut(values), self.weight.bytes.start + skipped as u64)
    }

    fn read_widened<T: Pod>(&self, first: usize, values: &mut [f32]) -> Result<()>
    where
        [T]: HalfFloatSliceExt,
    {
        let mut halves: Vec<T> = bytemuck::zeroed_vec(values.len());
        self.read(first, &mut halves)?;
        halves.convert_to_f32_slice(values);
        Ok(())
    }
}

impl LinearSource for StoredLinear<'_> {
    fn shape(&self) -> [usize; 2] {
        [self.weight.shape[0], self.weight.shape[1]]
    }

    fn read_rows(&self, first: usize, values: &mut [f32]) -> Result<()> {
        match self.weight.dtype {
            Dtype::F16 => self.read_widened::<f16>(first, values),
            Dtype::BF16 => self.read_widened::<bf16>(first, values),
            _ => self.read(first, values),
        }
    }

    fn bias(&self) -> Result<Vec<f32>> {
        match self.bias {
            Some(bias) => self.container.floats(bias),
            None => Ok(vec![0.0; self.weight.shape[0]]),
        }
    }
}
