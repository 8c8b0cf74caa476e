//! The functions of the NVIDIA driver, with the signatures of cuda.h.
//!
//! Only cudarc's types are used. Its loader prefers `libcuda.so`, which a toolkit's stub provides
//! too, and its `CUresult` is an enum that a later driver's codes do not fit.
#![allow(non_snake_case, clippy::too_many_arguments)]

use std::{
    ffi::{CStr, c_char, c_int, c_uint, c_void},
    sync::{LazyLock, OnceLock},
};

use cudarc::driver::sys::{
    CUDA_KERNEL_NODE_PARAMS, CUcontext, CUdevice, CUdevice_attribute, CUdeviceptr, CUevent,
    CUfunction, CUfunction_attribute, CUgraph, CUgraphNode, CUjit_option, CUmodule, CUstream,
    CUstreamCaptureMode,
};
use libloading::Library;

use crate::{Error, ErrorKind, Result};

/// The name that every driver installs, and that no toolkit does.
pub(super) const DRIVER: &str = "libcuda.so.1";

/// `CUresult`, as a number.
pub(super) type Status = c_int;
const SUCCESS: Status = 0;
const OUT_OF_MEMORY: Status = 2;
pub(super) const STUB_LIBRARY: Status = 34;
pub(super) const NO_DEVICE: Status = 100;
/// Ours: what a function gives if the library lacks it.
const NO_SUCH_FUNCTION: Status = -1;

// SAFETY: loading the driver runs only its initialisers.
static LIBRARY: LazyLock<Option<Library>> = LazyLock::new(|| unsafe { Library::new(DRIVER) }.ok());

pub(super) fn is_installed() -> bool {
    LIBRARY.is_some()
}

macro_rules! functions {
    ($($name:ident($($parameter:ident: $type:ty),*);)*) => {$(
        /// # Safety
        /// As the driver's manual says of this function.
        pub(super) unsafe fn $name($($parameter: $type),*) -> Status {
            type Function = unsafe extern "C" fn($($type),*) -> Status;
            static FOUND: OnceLock<Option<Function>> = OnceLock::new();
            let find = || {
                // SAFETY: the type is the header's, and the library is never unloaded.
                let symbol = unsafe { LIBRARY.as_ref()?.get::<Function>(stringify!($name)) };
                symbol.ok().map(|function| *function)
            };
            match FOUND.get_or_init(find) {
                // SAFETY: the caller answers for the arguments.
                Some(function) => unsafe { function($($parameter),*) },
                None => NO_SUCH_FUNCTION,
            }
        }
    )*};
}

functions! {
    cuInit(flags: c_uint);
    cuGetErrorString(status: Status, text: *mut *const c_char);
    cuDriverGetVersion(version: *mut c_int);

    cuDeviceGetCount(count: *mut c_int);
    cuDeviceGet(device: *mut CUdevice, ordinal: c_int);
    cuDeviceGetName(name: *mut c_char, room: c_int, device: CUdevice);
    cuDeviceGetAttribute(value: *mut c_int, attribute: CUdevice_attribute, device: CUdevice);
    cuDeviceTotalMem_v2(bytes: *mut usize, device: CUdevice);

    cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice);
    cuDevicePrimaryCtxRelease_v2(device: CUdevice);
    cuCtxPushCurrent_v2(context: CUcontext);
    cuCtxPopCurrent_v2(context: *mut CUcontext);
    cuCtxSynchronize();

    cuMemGetInfo_v2(free: *mut usize, total: *mut usize);
    cuMemAlloc_v2(address: *mut CUdeviceptr, bytes: usize);
    cuMemFree_v2(address: CUdeviceptr);
    cuMemHostAlloc(start: *mut *mut c_void, bytes: usize, flags: c_uint);
    cuMemFreeHost(start: *mut c_void);
    cuMemcpyHtoDAsync_v2(to: CUdeviceptr, from: *const c_void, bytes: usize, stream: CUstream);
    cuMemcpyDtoHAsync_v2(to: *mut c_void, from: CUdeviceptr, bytes: usize, stream: CUstream);
    cuMemcpyDtoDAsync_v2(to: CUdeviceptr, from: CUdeviceptr, bytes: usize, stream: CUstream);

    cuStreamCreate(stream: *mut CUstream, flags: c_uint);
    cuStreamSynchronize(stream: CUstream);
    cuStreamWaitEvent(stream: CUstream, event: CUevent, flags: c_uint);
    cuStreamDestroy_v2(stream: CUstream);
    cuEventCreate(event: *mut CUevent, flags: c_uint);
    cuEventRecord(event: CUevent, stream: CUstream);
    cuEventSynchronize(event: CUevent);
    cuEventDestroy_v2(event: CUevent);

    cuModuleLoadDataEx(
        module: *mut CUmodule, image: *const c_void,
        count: c_uint, options: *mut CUjit_option, values: *mut *mut c_void
    );
    cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char);
    cuModuleUnload(module: CUmodule);
    cuFuncSetAttribute(function: CUfunction, attribute: CUfunction_attribute, value: c_int);
    cuLaunchKernel(
        function: CUfunction,
        grid_x: c_uint, grid_y: c_uint, grid_z: c_uint,
        block_x: c_uint, block_y: c_uint, block_z: c_uint,
        shared_bytes: c_uint, stream: CUstream,
        arguments: *mut *mut c_void, extra: *mut *mut c_void
    );

    cuStreamBeginCapture_v2(stream: CUstream, mode: CUstreamCaptureMode);
    cuStreamEndCapture(stream: CUstream, graph: *mut CUgraph);
    cuGraphGetNodes(graph: CUgraph, nodes: *mut CUgraphNode, count: *mut usize);
    cuGraphNodeGetType(node: CUgraphNode, kind: *mut c_int);
    cuGraphKernelNodeGetParams_v2(node: CUgraphNode, launch: *mut CUDA_KERNEL_NODE_PARAMS);
    cuGraphDestroy(graph: CUgraph);
    cuFuncGetName(name: *mut *const c_char, function: CUfunction);
}

/// Turns the status of an attempt to do `action` into a result.
pub(super) fn check(status: Status, action: impl std::fmt::Display) -> Result<()> {
    let kind = match status {
        SUCCESS => return Ok(()),
        NO_SUCH_FUNCTION => {
            return Err(Error::environment(format!(
                "cannot {action}: {DRIVER} lacks the function for it; reinstall the NVIDIA driver"
            )));
        }
        OUT_OF_MEMORY => ErrorKind::OutOfMemory,
        _ => ErrorKind::Environment,
    };
    let mut text = std::ptr::null();
    // SAFETY: the driver leaves a pointer to a static string, or null.
    let cause = unsafe {
        cuGetErrorString(status, &mut text);
        if text.is_null() { c"unknown error" } else { CStr::from_ptr(text) }
    };
    let cause = cause.to_string_lossy();
    Err(Error::new(kind, format!("cannot {action}: {cause} (CUDA error {status})")))
}
