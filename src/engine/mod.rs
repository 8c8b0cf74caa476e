//! Running a model on devices: choosing them, loading the model, and checking each GPU.

mod check;
mod devices;
mod gpus;
mod join;
mod ladder;
mod runner;
mod scheduler;
mod startup;

pub(crate) use check::relative_error;
pub(crate) use devices::{Device, Devices, Load, Started};
pub(crate) use join::{Joiner, Rows, Sink};
pub(crate) use ladder::{Fallback, Wanted};
pub(crate) use runner::{Engine, Runner};
pub(crate) use scheduler::{Emit, schedule, smallest_capacity};
