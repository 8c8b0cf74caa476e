//! The language-model head. It serves only to check a checkpoint, so it is plain candle.

use candle_core::{D, DType, Device, Module as _, Tensor};
use candle_nn::{LayerNorm, Linear};

use super::{Architecture, Module, Weights};
use crate::{Result, backend::Affine, error::TensorResult};

pub(crate) struct Head {
    width: usize,
    dense: Linear,
    norm: LayerNorm,
    decoder: Linear,
}

impl Head {
    pub(crate) fn load(architecture: &Architecture, weights: &dyn Weights) -> Result<Self> {
        let widened = |module| -> Result<_> {
            let Affine { weight, bias } = weights.module(module)?;
            let widen = |tensor: Tensor| tensor.to_dtype(DType::F32).or_data_error();
            Ok((widen(weight)?, bias.map(widen).transpose()?))
        };
        let linear = |module| widened(module).map(|(weight, bias)| Linear::new(weight, bias));
        let epsilon = architecture.epsilon.into();
        Ok(Self {
            width: architecture.width,
            dense: linear(Module::HeadDense)?,
            norm: match widened(Module::HeadNorm)? {
                (weight, Some(bias)) => LayerNorm::new(weight, bias, epsilon),
                (weight, None) => LayerNorm::new_no_bias(weight, epsilon),
            },
            decoder: linear(Module::HeadDecoder)?,
        })
    }

    /// From the last layer, `[tokens, width]`, to `[tokens, vocabulary]`.
    pub(crate) fn log_probabilities(&self, rows: &[f32]) -> Result<Vec<Vec<f32>>> {
        let forward = || {
            let rows =
                Tensor::from_slice(rows, (rows.len() / self.width, self.width), &Device::Cpu)?;
            let hidden = self.norm.forward(&self.dense.forward(&rows)?.gelu_erf()?)?;
            candle_nn::ops::log_softmax(&self.decoder.forward(&hidden)?, D::Minus1)?.to_vec2()
        };
        forward().or_data_error()
    }
}
