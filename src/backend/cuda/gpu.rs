//! An open GPU: what all models and workspaces on it share.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use super::{
    context::{Context, Pinned, Stream},
    driver::Card,
    module::Module,
};
use crate::Result;

/// The pinned memory through which weights go up.
pub(super) const STAGING_BYTES: usize = 8 << 20;

pub(crate) struct Gpu {
    pub(super) context: Arc<Context>,
    pub(super) compute: Stream,
    /// Uploads and downloads have a stream each: on a shared one, the next batch's tokens would
    /// queue behind the last batch's results.
    pub(super) upload: Stream,
    pub(super) download: Stream,
    staging: Mutex<Pinned>,
    /// By the kernel's name and its limit of shared memory.
    modules: Mutex<HashMap<(String, usize), Arc<Module>>>,
}

impl Gpu {
    pub(crate) fn open(card: &Card) -> Result<Arc<Self>> {
        let context = Context::new(card)?;
        Ok(Arc::new(Self {
            compute: Stream::new(&context)?,
            upload: Stream::new(&context)?,
            download: Stream::new(&context)?,
            staging: Mutex::new(Pinned::new(&context, STAGING_BYTES)?),
            modules: Mutex::default(),
            context,
        }))
    }

    pub(crate) fn card(&self) -> &Card {
        self.context.card()
    }

    pub(crate) fn free_bytes(&self) -> Result<usize> {
        self.context.free_bytes()
    }

    /// Waits for all queued arithmetic.
    pub(crate) fn synchronize(&self) -> Result<()> {
        self.compute.synchronize()
    }

    /// Whether a kernel has failed in a way, such as an illegal address, after which the driver
    /// refuses all work until the process ends.
    pub(crate) fn is_lost(&self) -> bool {
        // The first wait may only report an error that is then over.
        self.context.synchronize().is_err() && self.context.synchronize().is_err()
    }

    pub(super) fn staging(&self) -> MutexGuard<'_, Pinned> {
        self.staging.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The kernel `name`, compiled once.
    pub(super) fn module(&self, name: &str, shared_limit: usize) -> Result<Arc<Module>> {
        let mut modules = self.modules.lock().unwrap_or_else(PoisonError::into_inner);
        let key = (name.to_string(), shared_limit);
        if let Some(module) = modules.get(&key) {
            return Ok(module.clone());
        }
        let module = Arc::new(Module::compile(&self.context, name, shared_limit)?);
        modules.insert(key, module.clone());
        Ok(module)
    }
}
