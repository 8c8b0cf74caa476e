//! What config.json says about a model. A family is a set of values here, and nothing more.

use crate::backend::{Activation, cuda::Dimensions};

/// The supported families.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Family {
    Esm2,
    /// ESM-1b and ESM-1v.
    Esm1b,
    EsmC,
}

impl std::fmt::Display for Family {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(match self {
            Self::Esm2 => "ESM-2",
            Self::Esm1b => "ESM-1b/1v",
            Self::EsmC => "ESM C",
        })
    }
}

/// How a token learns its position.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Positions {
    /// `base` gives the frequencies where the checkpoint stores none.
    Rotary { base: f32 },
    /// A table of `rows` rows, of which BOS uses `first`.
    Learned { rows: usize, first: usize },
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Architecture {
    pub(crate) family: Family,
    pub(crate) layers: usize,
    pub(crate) width: usize,
    pub(crate) heads: usize,
    /// The width inside the feed-forward.
    pub(crate) hidden: usize,
    /// Rows of the token table.
    pub(crate) vocabulary: usize,
    pub(crate) epsilon: f32,
    pub(crate) token_dropout: bool,
    pub(crate) positions: Positions,
    /// Whether a LayerNorm follows the embedding.
    pub(crate) embedding_norm: bool,
    /// Whether queries and keys have a LayerNorm each.
    pub(crate) query_key_norm: bool,
    pub(crate) activation: Activation,
    /// Each branch is multiplied by this before it joins the stream.
    pub(crate) branch_scale: f32,
}

impl Architecture {
    pub(crate) fn head_size(&self) -> usize {
        self.width / self.heads
    }

    pub(crate) fn dimensions(&self) -> Dimensions {
        let Self { layers: blocks, width, hidden, activation, .. } = *self;
        Dimensions { blocks, width, head_size: self.head_size(), hidden, activation }
    }

    /// The most residues that the model can take at once, where it has a hard limit.
    pub(crate) fn residue_limit(&self) -> Option<usize> {
        match self.positions {
            Positions::Rotary { .. } => None,
            Positions::Learned { rows, first } => Some(rows.saturating_sub(first + 2)),
        }
    }
}
