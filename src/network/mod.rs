//! The ESM encoders: one forward pass for every family and every back end.

mod architecture;
mod block;
mod config;
mod encoder;
mod head;
mod weights;

pub(crate) use architecture::{Architecture, Family, Positions, TRAINED_RESIDUES};
pub(crate) use block::{Block, Step};
pub(crate) use encoder::Encoder;
pub(crate) use head::Head;
pub(crate) use weights::{Module, Part, Weights};
