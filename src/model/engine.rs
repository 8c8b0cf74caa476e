//! An encoder with its workspace, behind an interface that hides the back end.

use super::Encoder;
use crate::{
    ErrorKind, Result,
    backend::{Backend, Batch, Capacity, Output},
};

/// Turns batches into outputs, in order. It may move between threads.
pub(crate) trait Engine: Send {
    fn capacity(&self) -> Capacity;
    /// Starts a batch. At most [`crate::backend::IN_FLIGHT`] may be pending.
    fn submit(&mut self, batch: &Batch) -> Result<()>;
    /// Gives the result of the oldest pending batch.
    fn wait(&mut self, output: &mut Output) -> Result<()>;
    /// Whether `submit` returns before the work is done, so that a second batch is worth queueing.
    fn is_asynchronous(&self) -> bool;
}

/// The [`Engine`] of an encoder.
pub(crate) struct Runner<B: Backend> {
    space: B::Workspace,
    encoder: Encoder<B>,
    capacity: Capacity,
}

impl<B: Backend> Runner<B> {
    /// Allocates a workspace. Running out of memory halves `capacity`, down to a single span.
    pub(crate) fn new(encoder: Encoder<B>, mut capacity: Capacity) -> Result<Self> {
        loop {
            match encoder.workspace(capacity) {
                Ok(space) => return Ok(Self::with_workspace(encoder, space, capacity)),
                Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                    capacity = capacity.halved().ok_or(error)?;
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// `space` was made for `capacity`, and has no batch pending.
    pub(crate) fn with_workspace(
        encoder: Encoder<B>,
        space: B::Workspace,
        capacity: Capacity,
    ) -> Self {
        Self { space, encoder, capacity }
    }
}

impl<B: Backend> Engine for Runner<B>
where
    Self: Send,
{
    fn capacity(&self) -> Capacity {
        self.capacity
    }

    fn submit(&mut self, batch: &Batch) -> Result<()> {
        self.encoder.submit(&mut self.space, batch)
    }

    fn wait(&mut self, output: &mut Output) -> Result<()> {
        self.encoder.backend.wait(&mut self.space, output)
    }

    fn is_asynchronous(&self) -> bool {
        B::ASYNCHRONOUS
    }
}
