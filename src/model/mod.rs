//! The ESM encoders: one forward pass for every family and every back end.

pub(crate) mod alphabet;
mod architecture;
mod block;
mod config;
mod encoder;
mod head;
mod weights;

pub(crate) use crate::backend::Request;
pub(crate) use crate::engine::{Engine, Runner};
pub(crate) use architecture::{Architecture, Family, Positions, TRAINED_RESIDUES};
pub(crate) use block::{Block, Step};
pub(crate) use encoder::Encoder;
pub(crate) use head::Head;
pub(crate) use weights::{Module, Part, Weights};
