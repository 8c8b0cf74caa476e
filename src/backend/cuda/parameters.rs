//! A model's parameters on a card. Each goes up alone, and no copy stays on the host.

use std::sync::Arc;

use candle_core::Tensor;

use super::{
    Cuda,
    context::{Memory, Stream},
    operand,
};
use crate::{
    Result,
    backend::{Affine, LinearSource, Precision, Role, floats, source::read_in_pieces},
    error::TensorResult,
};

/// `[rows, width]` in f32.
pub(crate) struct Table {
    pub(super) values: Memory,
    pub(super) rows: usize,
    pub(super) width: usize,
}

/// A LayerNorm in f32. A missing bias is zeros.
pub(crate) struct Norm {
    pub(super) weight: Memory,
    pub(super) bias: Memory,
    pub(super) epsilon: f32,
    pub(super) width: usize,
}

pub(crate) struct Linear {
    pub(super) weight: Memory,
    /// Zeros if there is none. A branch's is f32 and has the branch's scale in it, since cuBLASLt
    /// scales only the product. Any other has the type of the weight.
    pub(super) bias: Arc<Memory>,
    pub(super) role: Role,
    pub(super) inputs: usize,
    pub(super) outputs: usize,
}

impl Table {
    pub(super) fn load(stream: &Stream, table: &Tensor) -> Result<Self> {
        let (rows, width) = table.dims2().or_data_error()?;
        Ok(Self { values: stream.store(&floats(table)?)?, rows, width })
    }
}

impl Norm {
    pub(super) fn load(stream: &Stream, parameters: &Affine, epsilon: f32) -> Result<Self> {
        let width = parameters.weight.dims1().or_data_error()?;
        Ok(Self {
            weight: stream.store(&floats(&parameters.weight)?)?,
            bias: stream.store(&parameters.bias()?)?,
            epsilon,
            width,
        })
    }
}

impl Linear {
    pub(super) fn load(cuda: &Cuda, source: &dyn LinearSource, role: Role) -> Result<Self> {
        let [outputs, inputs] = source.shape();
        let (scale, bias_precision) = match role {
            Role::AttentionOut { scale } | Role::Down { scale } => (scale, Precision::F32),
            Role::Qkv | Role::Up(_) => (1.0, cuda.precision),
        };
        let bias: Vec<f32> = source.bias()?.into_iter().map(|value| value * scale).collect();
        let bias = operand::store(&cuda.gpu.compute, &bias, bias_precision)?;
        let weight = upload(cuda, source)?;
        Ok(Self { weight, bias: Arc::new(bias), role, inputs, outputs })
    }
}

/// All cores read and round rows straight into pinned memory, which then goes up in one copy.
fn upload(cuda: &Cuda, source: &dyn LinearSource) -> Result<Memory> {
    let (gpu, precision) = (&cuda.gpu, cuda.precision);
    let [outputs, inputs] = source.shape();
    let row_bytes = inputs * operand::bytes(precision);
    let weight = Memory::new(&gpu.context, outputs * row_bytes)?;
    let mut staging = gpu.staging();
    // SAFETY: each copy from this memory is waited for before the lock is given up.
    let staging = unsafe { staging.values::<u8>() };
    let staged_rows = staging.len() / row_bytes;
    for first in (0..outputs).step_by(staged_rows) {
        let staged = &mut staging[..staged_rows.min(outputs - first) * row_bytes];
        let round = |rows: &[f32], piece: &mut [u8]| {
            operand::round(rows, precision, piece);
            true
        };
        cuda.threads.install(|| read_in_pieces(source, first, (staged, row_bytes), 1, round))?;
        gpu.compute.write(staged, &weight, first * row_bytes)?;
    }
    Ok(weight)
}
