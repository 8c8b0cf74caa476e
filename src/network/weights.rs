//! The model's view of a checkpoint: parameters by their place, whatever they are called.

use crate::{
    Result,
    backend::{Affine, LinearSource},
};

/// A part of a model that has a weight, and perhaps a bias.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Module {
    Tokens,
    Positions,
    EmbeddingNorm,
    /// A part of the block with this index, from 0.
    Block(usize, Part),
    FinalNorm,
    HeadDense,
    HeadNorm,
    /// The token table itself, where the two are tied.
    HeadDecoder,
}

/// A part of a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Part {
    AttentionNorm,
    Query,
    Key,
    Value,
    QueryNorm,
    KeyNorm,
    AttentionOut,
    FeedForwardNorm,
    Gate,
    Up,
    Down,
}

/// A source of parameters whose shapes are known to fit the architecture.
pub(crate) trait Weights: Sync {
    /// Reads one module. Nothing is kept, so host memory never holds the whole checkpoint.
    fn module(&self, module: Module) -> Result<Affine>;

    /// One linear of a block, which a source may leave in its file until its rows are asked for.
    fn linear(&self, module: Module) -> Result<Box<dyn LinearSource + '_>> {
        Ok(Box::new(self.module(module)?))
    }

    /// The stored `inv_freq`, `[head_size / 2]`, if there is one.
    fn rotary_frequencies(&self) -> Result<Option<Vec<f32>>>;
}
