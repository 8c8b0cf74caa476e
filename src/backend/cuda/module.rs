//! Having the driver compile a kernel, and launching it.

use std::{
    ffi::{CStr, CString, c_void},
    ptr::{null_mut, without_provenance_mut},
    sync::{Arc, OnceLock},
};

use bytemuck::Pod;
use cudarc::driver::sys::{self, CUfunction_attribute, CUjit_option};

use super::{
    api,
    context::{Context, Handle},
    gpu::Gpu,
    ptx,
};
use crate::{Error, Result};

/// Above this, a kernel must ask for its shared memory.
const DEFAULT_SHARED_BYTES: usize = 48 << 10;
/// As much of the compiler's complaints as a message shows.
const LOG_BYTES: usize = 1024;

/// One compiled kernel.
pub(super) struct Module {
    context: Arc<Context>,
    raw: Handle<sys::CUmod_st>,
    function: Handle<sys::CUfunc_st>,
}

impl Module {
    /// Compiles the kernel `name`, for launches with up to `shared_limit` bytes of shared memory.
    pub(super) fn compile(context: &Arc<Context>, name: &str, shared_limit: usize) -> Result<Self> {
        let card = context.card();
        let text = ptx::module(card.capability, name)
            .ok_or_else(|| Error::usage(format!("there is no kernel {name} for {card}")))?;
        let mut module = Self::load(context, name, text)?;

        let symbol = CString::new(name).map_err(Error::usage)?;
        let (raw, function) = (module.raw.0, &mut module.function.0);
        // SAFETY: the module is live, and the call writes one pointer.
        let find = || unsafe { api::cuModuleGetFunction(function, raw, symbol.as_ptr()) };
        context.call(format_args!("find the kernel {name}"), find)?;
        if shared_limit > DEFAULT_SHARED_BYTES {
            let limit = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            let function = module.function.0;
            // SAFETY: the function is live.
            let raise = || unsafe { api::cuFuncSetAttribute(function, limit, shared_limit as i32) };
            context.call(format_args!("give {name} its shared memory"), raise)?;
        }
        Ok(module)
    }

    fn load(context: &Arc<Context>, name: &str, mut text: String) -> Result<Self> {
        use CUjit_option::{CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
        text.push('\0');
        let mut log = [0u8; LOG_BYTES + 1];
        let mut options = [CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        // A number is passed in the place of a pointer.
        let mut values = [log.as_mut_ptr().cast(), without_provenance_mut(LOG_BYTES)];
        let mut raw = null_mut();
        // SAFETY: the text ends in a zero byte, each of the two options has its value, and the log
        // has the room that they promise.
        let load = || unsafe {
            let (options, values) = (options.as_mut_ptr(), values.as_mut_ptr());
            api::cuModuleLoadDataEx(&mut raw, text.as_ptr().cast(), 2, options, values)
        };
        if let Err(error) = context.call(format_args!("compile the kernel {name}"), load) {
            let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
            return Err(match log.trim() {
                "" => error,
                log => Error::new(error.kind(), format!("{error}: {log}")),
            });
        }
        Ok(Self { context: context.clone(), raw: Handle(raw), function: Handle(null_mut()) })
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: the module is ours, and `release` waits for its kernel.
        self.context.release(|| unsafe { api::cuModuleUnload(self.raw.0) });
    }
}

/// A kernel with the shape of its blocks. It is compiled on first use, so a job compiles only what
/// it runs, and a failure to compile is a failure of the step that needs the kernel.
pub(super) struct Kernel {
    gpu: Arc<Gpu>,
    name: String,
    threads: usize,
    shared_bytes: usize,
    module: OnceLock<Result<Arc<Module>>>,
}

/// The address of one argument of a launch.
pub(super) fn argument<T: Pod>(value: &T) -> *mut c_void {
    std::ptr::from_ref(value).cast_mut().cast()
}

/// Queues `kernel` over a `grid` of blocks. Unsafe, as [`Kernel::launch`] is.
macro_rules! launch {
    ($kernel:expr, $grid:expr, $($value:expr),+ $(,)?) => {
        $kernel.launch($grid, &mut [$(super::module::argument(&$value)),+])
    };
}
pub(super) use launch;

impl Kernel {
    /// To be run in blocks of `threads` with `shared_bytes` of shared memory.
    pub(super) fn new(gpu: &Arc<Gpu>, name: String, threads: usize, shared_bytes: usize) -> Self {
        Self { gpu: gpu.clone(), name, threads, shared_bytes, module: OnceLock::new() }
    }

    pub(super) fn compile(&self) -> Result<&Module> {
        let shared_limit = self.shared_bytes.max(DEFAULT_SHARED_BYTES);
        let module = self.module.get_or_init(|| self.gpu.module(&self.name, shared_limit));
        module.as_deref().map_err(Error::clone)
    }

    /// Queues the kernel on the compute stream.
    ///
    /// # Safety
    /// The arguments must have the types of the kernel's parameters, and every address must have
    /// room for what the kernel does there.
    pub(super) unsafe fn launch(
        &self,
        grid: [usize; 2],
        arguments: &mut [*mut c_void],
    ) -> Result<()> {
        // The driver refuses a grid that is too large, which one cut to 32 bits might not be.
        let [x, y] = grid.map(|blocks| u32::try_from(blocks).unwrap_or(u32::MAX));
        let function = self.compile()?.function.0;
        let (threads, shared) = (self.threads as u32, self.shared_bytes as u32);
        let (stream, arguments, extra) =
            (self.gpu.compute.raw.0, arguments.as_mut_ptr(), null_mut());
        // SAFETY: the caller answers for the arguments, which the driver copies at once.
        let launch = || unsafe {
            api::cuLaunchKernel(function, x, y, 1, threads, 1, 1, shared, stream, arguments, extra)
        };
        self.gpu.context.call(format_args!("launch {}", self.name), launch)
    }
}
