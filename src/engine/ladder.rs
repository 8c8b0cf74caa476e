//! What to try when a GPU fails its start-up check: other ways to do the step that failed, each
//! slower than the last. No rung leads to the CPU.

use std::fmt;

use serde::Serialize;

use super::check::Stage;
use crate::{
    Error,
    backend::{
        Precision,
        cuda::{Attention, Bias, Matmul, Method, Residual, Way},
    },
    model::Step,
};

/// How many of the heuristic's algorithms are tried. A fault in so many is not the algorithm's.
const MOST_ALGORITHMS: usize = 4;

/// What the user has chosen by hand. No rung undoes it. `None` is `auto`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub(crate) struct Wanted {
    pub(crate) attention: Option<Attention>,
    pub(crate) residual: Option<Residual>,
}

/// A rung that was taken, as a summary records it.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Fallback {
    pub(super) device: String,
    pub(super) fallback: &'static str,
    pub(super) cause: String,
}

impl fmt::Display for Fallback {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} on {}", self.fallback, self.device)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Rung {
    PlainAttention,
    ResidualInNorm,
    NextAlgorithm(Matmul),
    SeparateBias(Matmul),
    /// If there is one. All its linears start again from the top.
    NextLibrary,
}

impl Rung {
    /// The answer to a failure of `stage`. `algorithms` counts those that cuBLASLt offers.
    pub(super) fn after(
        stage: Stage,
        method: &Method,
        wanted: Wanted,
        algorithms: impl FnOnce(Matmul) -> usize,
    ) -> Option<Self> {
        let suspects = Suspects::of(stage, method);
        if suspects.flash && wanted.attention.is_none() {
            return Some(Self::PlainAttention);
        }
        if suspects.residual && wanted.residual.is_none() {
            return Some(Self::ResidualInNorm);
        }
        if stage == Stage::InFlight {
            return Some(Self::NextLibrary);
        }
        let matmul = matmul_of(stage)?;
        let way = method.way(matmul);
        if way.rank + 1 < algorithms(matmul).min(MOST_ALGORITHMS) {
            Some(Self::NextAlgorithm(matmul))
        } else if way.bias == Bias::Fused && !method.leaves_to_norm(matmul) {
            Some(Self::SeparateBias(matmul))
        } else {
            Some(Self::NextLibrary)
        }
    }

    pub(super) fn apply(self, method: Method, wanted: Wanted) -> Method {
        match self {
            Self::PlainAttention => method.with_attention(Attention::Plain),
            Self::ResidualInNorm => method.with_residual(Residual::InNorm),
            Self::NextAlgorithm(matmul) => {
                let way = method.way(matmul);
                method.with_way(matmul, Way { rank: way.rank + 1, ..way })
            }
            Self::SeparateBias(matmul) => {
                method.with_way(matmul, Way { rank: 0, bias: Bias::Separate })
            }
            Self::NextLibrary => {
                Method::new(method.attention, wanted.residual.unwrap_or(Residual::InLinear))
            }
        }
    }

    /// Its name in a summary.
    pub(super) fn key(self) -> &'static str {
        match self {
            Self::PlainAttention => "plain_attention",
            Self::ResidualInNorm => "residual_in_norm",
            Self::NextAlgorithm(_) => "next_algorithm",
            Self::SeparateBias(_) => "separate_bias",
            Self::NextLibrary => "next_cublaslt",
        }
    }
}

impl fmt::Display for Rung {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::PlainAttention => "plain attention",
            Self::ResidualInNorm => "the residual in the norm",
            Self::NextAlgorithm(_) => "cuBLASLt's next algorithm",
            Self::SeparateBias(_) => "a separate bias",
            Self::NextLibrary => "the next cuBLASLt",
        })
    }
}

fn matmul_of(stage: Stage) -> Option<Matmul> {
    match stage {
        Stage::Block(Step::Qkv) => Some(Matmul::Qkv),
        Stage::Block(Step::AttentionOut) => Some(Matmul::AttentionOut),
        Stage::Block(Step::Up) => Some(Matmul::Up),
        Stage::Block(Step::Down) => Some(Matmul::Down),
        _ => None,
    }
}

/// Which of the two choices that have a flag may be behind a failure.
struct Suspects {
    flash: bool,
    residual: bool,
}

impl Suspects {
    fn of(stage: Stage, method: &Method) -> Self {
        let is_attention = matches!(stage, Stage::Block(Step::Attention) | Stage::InFlight);
        let is_branch = stage == Stage::InFlight || matmul_of(stage).is_some_and(Matmul::is_branch);
        Self {
            flash: is_attention && method.attention == Attention::Flash,
            residual: is_branch && method.residual == Residual::InLinear,
        }
    }
}

/// For a failure that this process cannot answer: adds the settings with which the next one would
/// not run what failed.
pub(super) fn way_around(
    error: Error,
    stage: Stage,
    method: &Method,
    precision: Precision,
) -> Error {
    let Suspects { flash, residual } = Suspects::of(stage, method);
    let mut error =
        error.reworded(|cause| format!("{cause}.\n`infer doctor` tests each kernel alone"));
    if flash {
        error = error.remedy("attention", "plain", "");
    }
    if residual {
        error = error.remedy("residual", "norm", "");
    }
    if precision != Precision::F32 && (stage == Stage::InFlight || !(flash || residual)) {
        error = error.remedy("precision", "f32", "for other kernels");
    }
    offer_cpu(error)
}

pub(super) fn offer_cpu(error: Error) -> Error {
    error.remedy("device", "cpu", "to run without a GPU")
}
