//! The threads that compress and publish chunks, and record each block after its last one.

use std::{
    sync::{Arc, Mutex, OnceLock, PoisonError},
    thread,
};

use crossbeam_channel::{Sender, bounded};

use crate::{
    Error, Result,
    archive::{Checksums, Partial, Signal},
};

/// Each writer holds a few copies of a chunk, and this many outrun any disk.
const MOST_WRITERS: usize = 16;

/// A block, some of whose chunks are not yet on disk.
pub(super) struct OpenBlock {
    index: u64,
    chunks: usize,
    written: Mutex<Checksums>,
}

impl OpenBlock {
    pub(super) fn new(index: u64, chunks: usize) -> Arc<Self> {
        Arc::new(Self { index, chunks, written: Mutex::default() })
    }
}

struct Chunk {
    owner: Arc<OpenBlock>,
    signal: Signal,
    index: u64,
    values: Vec<f32>,
}

impl Chunk {
    fn write(self, partial: &Partial) -> Result<()> {
        let checksums =
            partial.write_chunk(self.owner.index, &self.signal, self.index, self.values)?;
        let mut written = self.owner.written.lock().unwrap_or_else(PoisonError::into_inner);
        written.extend(checksums);
        match written.len() == self.owner.chunks {
            true => partial.record_block(self.owner.index, &written),
            false => Ok(()),
        }
    }
}

pub(super) struct Writers {
    queue: Sender<Chunk>,
    failure: Arc<OnceLock<Error>>,
}

impl Writers {
    /// Gives `produce` the writers, and returns once all that it gave them is on disk.
    pub(super) fn scope<T>(
        partial: &Partial,
        threads: usize,
        produce: impl FnOnce(&Self) -> Result<T>,
    ) -> Result<T> {
        let (queue, chunks) = bounded::<Chunk>(1);
        let failure = Arc::new(OnceLock::new());
        let outcome = thread::scope(|scope| {
            for _ in 0..threads.clamp(2, MOST_WRITERS) {
                scope.spawn(|| {
                    for chunk in &chunks {
                        if let Err(error) = chunk.write(partial) {
                            let _ = failure.set(error);
                        }
                    }
                });
            }
            produce(&Self { queue, failure: Arc::clone(&failure) })
        });
        failure.get().cloned().map_or(outcome, Err)
    }

    /// Queues chunk `index` of each of `signals`.
    pub(super) fn write(
        &self,
        owner: &Arc<OpenBlock>,
        index: u64,
        signals: Vec<Signal>,
        arrays: Vec<Vec<f32>>,
    ) -> Result<()> {
        for (signal, values) in signals.into_iter().zip(arrays) {
            // The receiver outlives this queue.
            let _ = self.queue.send(Chunk { owner: Arc::clone(owner), signal, index, values });
        }
        self.failure.get().cloned().map_or(Ok(()), Err)
    }
}
