//! Plain candle in f32: short, slow, and the yardstick for the other back ends.

use std::{collections::VecDeque, ops::Range};

use candle_core::{D, DType, Device, Module, Tensor};

use super::{
    Activation, Affine, Backend, Batch, Buffer, Layout, LinearSource, Output, Pooling, Probe, Role,
    floats,
};
use crate::{Error, Result, error::TensorResult};

type Candle<T> = candle_core::Result<T>;

pub(crate) struct Reference;

pub(crate) struct Workspace {
    layout: Layout,
    batch: Batch,
    /// Indexed by [`Buffer`].
    buffers: [Tensor; 5],
    taps: Vec<Output>,
    pending: VecDeque<Output>,
}

impl Workspace {
    fn get(&self, buffer: Buffer) -> &Tensor {
        &self.buffers[buffer as usize]
    }

    fn set(&mut self, buffer: Buffer, value: Candle<Tensor>) -> Result<()> {
        self.buffers[buffer as usize] = value.or_data_error()?;
        Ok(())
    }

    fn embed(&self, tokens: &Tensor, scales: &[f32], positions: Option<&Tensor>) -> Candle<Tensor> {
        let ids = Tensor::new(self.batch.tokens.as_slice(), &Device::Cpu)?;
        let spans = self.batch.spans.iter().zip(scales);
        let scales = spans.flat_map(|(span, &scale)| span.rows.clone().map(move |_| scale));
        let scales = Tensor::from_iter(scales, &Device::Cpu)?.unsqueeze(1)?;
        let rows = tokens.index_select(&ids.to_dtype(DType::U32)?, 0)?.broadcast_mul(&scales)?;
        let Some(positions) = positions else {
            return Ok(rows);
        };
        let within = self.batch.spans.iter().flat_map(|span| 0..span.rows.len() as u32);
        rows + positions.index_select(&Tensor::from_iter(within, &Device::Cpu)?, 0)?
    }

    fn linear(&self, linear: &candle_nn::Linear, role: Role) -> Candle<Tensor> {
        let residual = |input, scale: f32| {
            self.get(Buffer::Stream) + (linear.forward(self.get(input))? * f64::from(scale))?
        };
        match role {
            Role::Qkv => linear.forward(self.get(Buffer::Normed)),
            Role::AttentionOut { scale } => residual(Buffer::Context, scale),
            Role::Up(Activation::Gelu) => linear.forward(self.get(Buffer::Normed))?.gelu_erf(),
            Role::Up(Activation::SwiGlu) => {
                let halves = linear.forward(self.get(Buffer::Normed))?.chunk(2, 1)?;
                halves[0].silu()? * &halves[1]
            }
            Role::Down { scale } => residual(Buffer::Hidden, scale),
        }
    }

    fn attention(&self, norms: Option<&[Norm; 2]>) -> Candle<Tensor> {
        let (heads, head_size) = (self.layout.heads, self.layout.head_size());
        let mut qkv = self.get(Buffer::Qkv).chunk(3, 1)?;
        for (part, norm) in qkv.iter_mut().zip(norms.into_iter().flatten()) {
            *part = norm.apply(part)?;
        }
        let tables = self.layout.rotary_tables();
        let mut contexts = Vec::new();
        for span in &self.batch.spans {
            let length = span.rows.len();
            // [heads, length, head_size]
            let split = |part: &Tensor| {
                let rows = part.narrow(0, span.rows.start, length)?;
                rows.reshape((length, heads, head_size))?.transpose(0, 1)?.contiguous()
            };
            let turn = |part: Tensor| {
                let Some((cosines, sines)) = &tables else {
                    return Ok(part);
                };
                let shape = (length, head_size / 2);
                let table = |all: &[f32]| {
                    Tensor::from_slice(&all[..shape.0 * shape.1], shape, &Device::Cpu)
                };
                let part = part.unsqueeze(0)?;
                candle_nn::rotary_emb::rope(&part, &table(cosines)?, &table(sines)?)?.squeeze(0)
            };
            let (queries, keys) = (turn(split(&qkv[0])?)?, turn(split(&qkv[1])?)?);
            let scores = (queries.matmul(&keys.t()?)? / (head_size as f64).sqrt())?;
            let context = candle_nn::ops::softmax_last_dim(&scores)?.matmul(&split(&qkv[2])?)?;
            contexts.push(context.transpose(0, 1)?.reshape((length, self.layout.width))?);
        }
        Tensor::cat(&contexts, 0)
    }

    fn collect(&self) -> Candle<Output> {
        let stream = self.get(Buffer::Stream);
        let mut output = Output::default();
        for pooling in &self.batch.request.pooling {
            for span in &self.batch.spans {
                let rows = stream.narrow(0, span.pooled.start, span.pooled.len())?;
                let vector = match pooling {
                    Pooling::Mean => rows.mean(0)?,
                    Pooling::Cls => stream.get(span.rows.start)?,
                    // 0 x is 0 for a finite x, and NaN for any other.
                    Pooling::Max => (rows.max(0)? + (&rows * 0.0)?.sum(0)?)?,
                };
                output.pooled.extend(vector.to_vec1::<f32>()?);
            }
        }
        if self.batch.request.rows {
            output.rows = stream.flatten_all()?.to_vec1()?;
        }
        Ok(output)
    }
}

pub(crate) struct Norm {
    parameters: Affine,
    epsilon: f32,
}

impl Norm {
    /// Two passes: candle's fused LayerNorm loses digits when the mean is large.
    pub(crate) fn apply(&self, rows: &Tensor) -> Candle<Tensor> {
        let centred = rows.broadcast_sub(&rows.mean_keepdim(D::Minus1)?)?;
        let variance = centred.sqr()?.mean_keepdim(D::Minus1)?;
        let scaled = centred
            .broadcast_div(&(variance + f64::from(self.epsilon))?.sqrt()?)?
            .broadcast_mul(&self.parameters.weight)?;
        match &self.parameters.bias {
            Some(bias) => scaled.broadcast_add(bias),
            None => Ok(scaled),
        }
    }
}

fn widen(parameters: &Affine) -> Result<Affine> {
    let widen = |tensor: &Tensor| tensor.to_dtype(DType::F32).or_data_error();
    Ok(Affine {
        weight: widen(&parameters.weight)?,
        bias: parameters.bias.as_ref().map(widen).transpose()?,
    })
}

impl Backend for Reference {
    type Table = Tensor;
    type Norm = Norm;
    type Linear = (candle_nn::Linear, Role);
    type Workspace = Workspace;

    fn load_table(&self, table: &Tensor) -> Result<Tensor> {
        table.to_dtype(DType::F32).and_then(|table| table.contiguous()).or_data_error()
    }

    fn load_norm(&self, parameters: &Affine, epsilon: f32) -> Result<Norm> {
        Ok(Norm { parameters: widen(parameters)?, epsilon })
    }

    fn load_linear(&self, source: &dyn LinearSource, role: Role) -> Result<Self::Linear> {
        let [outputs, inputs] = source.shape();
        let mut weight = vec![0.0; outputs * inputs];
        source.read_rows(0, &mut weight)?;
        let weight = Tensor::from_vec(weight, (outputs, inputs), &Device::Cpu).or_data_error()?;
        let bias = Tensor::new(source.bias()?, &Device::Cpu).or_data_error()?;
        Ok((candle_nn::Linear::new(weight, Some(bias)), role))
    }

    fn workspace(&self, layout: &Layout) -> Result<Workspace> {
        let empty = Tensor::zeros(0, DType::F32, &Device::Cpu).or_data_error()?;
        Ok(Workspace {
            layout: layout.clone(),
            batch: Batch::default(),
            buffers: std::array::from_fn(|_| empty.clone()),
            taps: Vec::new(),
            pending: VecDeque::new(),
        })
    }

    fn begin(&self, space: &mut Workspace, batch: &Batch) -> Result<()> {
        space.layout.admit(batch)?;
        space.batch = batch.clone();
        space.taps = vec![Output::default(); batch.request.layers.len()];
        Ok(())
    }

    fn embed(
        &self,
        space: &mut Workspace,
        tokens: &Tensor,
        scales: &[f32],
        positions: Option<&Tensor>,
    ) -> Result<()> {
        space.set(Buffer::Stream, space.embed(tokens, scales, positions))
    }

    fn norm(&self, space: &mut Workspace, norm: &Norm) -> Result<()> {
        space.set(Buffer::Normed, norm.apply(space.get(Buffer::Stream)))
    }

    fn norm_stream(&self, space: &mut Workspace, norm: &Norm) -> Result<()> {
        space.set(Buffer::Stream, norm.apply(space.get(Buffer::Stream)))
    }

    fn linear(&self, space: &mut Workspace, (linear, role): &Self::Linear) -> Result<()> {
        let target = match role {
            Role::Qkv => Buffer::Qkv,
            Role::Up(_) => Buffer::Hidden,
            Role::AttentionOut { .. } | Role::Down { .. } => Buffer::Stream,
        };
        space.set(target, space.linear(linear, *role))
    }

    fn attention(&self, space: &mut Workspace, norms: Option<&[Norm; 2]>) -> Result<()> {
        space.set(Buffer::Context, space.attention(norms))
    }

    fn collect(&self, space: &mut Workspace, tap: usize) -> Result<()> {
        space.taps[tap] = space.collect().or_data_error()?;
        Ok(())
    }

    fn submit(&self, space: &mut Workspace) -> Result<()> {
        let mut output = Output::default();
        for tap in &mut space.taps {
            output.pooled.append(&mut tap.pooled);
            output.rows.append(&mut tap.rows);
        }
        space.pending.push_back(output);
        Ok(())
    }

    fn wait(&self, space: &mut Workspace, output: &mut Output) -> Result<()> {
        *output = space.pending.pop_front().ok_or_else(|| Error::usage("no batch is pending"))?;
        Ok(())
    }
}

impl Probe for Reference {
    fn read(&self, space: &mut Workspace, buffer: Buffer, rows: Range<usize>) -> Result<Vec<f32>> {
        floats(&space.get(buffer).narrow(0, rows.start, rows.len()).or_data_error()?)
    }

    fn write(
        &self,
        space: &mut Workspace,
        buffer: Buffer,
        rows: Range<usize>,
        values: &[f32],
    ) -> Result<()> {
        let columns = values.len() / rows.len();
        let part = Tensor::from_slice(values, (rows.len(), columns), &Device::Cpu);
        if rows.len() == space.batch.tokens.len() {
            return space.set(buffer, part);
        }
        let whole =
            part.and_then(|part| space.get(buffer).slice_assign(&[rows, 0..columns], &part));
        space.set(buffer, whole)
    }
}
