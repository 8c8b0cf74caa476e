//! End-to-end tests of the `infer` binary. They are one program, so that they link once.

mod checkpoints;
#[cfg(target_os = "linux")]
mod cuda;
mod export;
mod families;
mod gate;
#[cfg(feature = "hub")]
mod hub;
mod input;
mod inspect;
mod job;
mod model;
mod mutations;
mod resume;
mod support;
mod weights;
