//! An encoder with its workspace, behind an interface that hides the back end.

use std::collections::VecDeque;

use super::Encoder;
use crate::{
    ErrorKind, Result,
    backend::{Backend, Batch, Capacity, Layout, Output, Threads},
};

/// Turns batches into outputs, in order. It may move between threads.
pub(crate) trait Engine: Send {
    /// The size of batch that suits it. It makes room for a larger one.
    fn capacity(&self) -> Capacity;
    /// Starts a batch. At most [`crate::backend::IN_FLIGHT`] may be pending.
    fn submit(&mut self, batch: &Batch) -> Result<()>;
    /// Gives the result of the oldest pending batch.
    fn wait(&mut self, output: &mut Output) -> Result<()>;
    /// Whether `submit` returns before the work is done, so that a second batch is worth queueing.
    fn is_asynchronous(&self) -> bool;
    /// Makes the engine usable in a forked child, whose `threads` these are.
    fn after_fork(&mut self, _threads: &Threads) -> Result<()> {
        Ok(())
    }
}

/// The [`Engine`] of an encoder.
pub(crate) struct Runner<B: Backend> {
    space: B::Workspace,
    encoder: Encoder<B>,
    capacity: Capacity,
    /// Of `space`, which may have grown past `capacity`.
    layout: Layout,
    /// Batches that are pending in `space`, and the results of older ones.
    pending: usize,
    ready: VecDeque<Output>,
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
        let layout = encoder.layout(capacity);
        Self { space, encoder, capacity, layout, pending: 0, ready: VecDeque::new() }
    }

    fn make_room(&mut self, batch: &Batch) -> Result<()> {
        while self.pending > 0 {
            let mut output = Output::default();
            self.encoder.backend.wait(&mut self.space, &mut output)?;
            self.pending -= 1;
            self.ready.push_back(output);
        }
        let capacity = self.layout.capacity.covering(batch.size());
        let mut layout = Layout { capacity, ..self.layout.clone() };
        if !layout.holds(batch) {
            layout.request = batch.request.clone();
        }
        self.space = self.encoder.backend.workspace(&layout)?;
        self.layout = layout;
        Ok(())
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
        if !self.layout.holds(batch) {
            self.make_room(batch)?;
        }
        self.encoder.submit(&mut self.space, batch)?;
        self.pending += 1;
        Ok(())
    }

    fn wait(&mut self, output: &mut Output) -> Result<()> {
        if let Some(ready) = self.ready.pop_front() {
            *output = ready;
            return Ok(());
        }
        self.encoder.backend.wait(&mut self.space, output)?;
        self.pending -= 1;
        Ok(())
    }

    fn is_asynchronous(&self) -> bool {
        B::ASYNCHRONOUS
    }

    fn after_fork(&mut self, threads: &Threads) -> Result<()> {
        self.encoder.backend.after_fork(threads)
    }
}
