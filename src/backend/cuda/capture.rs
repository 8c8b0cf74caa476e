//! The names of the kernels that some work launches, cuBLASLt's among them. The driver tells them
//! for work that it has captured in a graph, so no profiler is needed.

use std::{
    ffi::{CStr, c_int},
    ptr::{null, null_mut},
};

use cudarc::driver::sys::{CUDA_KERNEL_NODE_PARAMS, CUgraph, CUgraphNode, CUstreamCaptureMode};

use super::{
    api::{self, check},
    gpu::Gpu,
};
use crate::Result;

/// `CU_GRAPH_NODE_TYPE_KERNEL`.
const KERNEL_NODE: c_int = 0;
const ACTION: &str = "name the kernels";

impl Gpu {
    /// What `work` queues is not run, and `work` must not wait for it. Needs a driver for CUDA 12.3.
    pub(crate) fn kernels_of(&self, work: impl FnOnce() -> Result<()>) -> Result<Vec<String>> {
        let stream = self.compute.raw.0;
        let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the stream is live.
        self.context.call(ACTION, || unsafe { api::cuStreamBeginCapture_v2(stream, mode) })?;
        let queued = work();
        self.context.within(|| {
            let mut graph = null_mut();
            // SAFETY: the stream is being captured, and the call writes one pointer.
            check(unsafe { api::cuStreamEndCapture(stream, &mut graph) }, ACTION)?;
            // SAFETY: the graph has just been made.
            let names = queued.and_then(|()| unsafe { names_in(graph) });
            // SAFETY: the graph is ours, and the names are copies.
            unsafe { api::cuGraphDestroy(graph) };
            names
        })
    }
}

/// # Safety
/// The graph must be live.
unsafe fn names_in(graph: CUgraph) -> Result<Vec<String>> {
    let mut count = 0;
    // SAFETY: with no list, the call writes only the count.
    check(unsafe { api::cuGraphGetNodes(graph, null_mut(), &mut count) }, ACTION)?;
    let mut nodes = vec![null_mut(); count];
    // SAFETY: the list has room for that many.
    check(unsafe { api::cuGraphGetNodes(graph, nodes.as_mut_ptr(), &mut count) }, ACTION)?;
    // SAFETY: the nodes live as long as their graph.
    nodes.into_iter().map(|node| unsafe { name_of(node) }).collect()
}

/// # Safety
/// The node must be live.
unsafe fn name_of(node: CUgraphNode) -> Result<String> {
    let mut kind = 0;
    // SAFETY: the call writes one integer.
    check(unsafe { api::cuGraphNodeGetType(node, &mut kind) }, ACTION)?;
    if kind != KERNEL_NODE {
        return Ok("(a copy or a fill)".into());
    }
    let mut name = null();
    // SAFETY: the structure is integers and pointers, which may be zero. The driver fills it, and
    // then leaves a pointer to a string that lives as long as the kernel.
    unsafe {
        let mut launch: CUDA_KERNEL_NODE_PARAMS = std::mem::zeroed();
        check(api::cuGraphKernelNodeGetParams_v2(node, &mut launch), ACTION)?;
        check(api::cuFuncGetName(&mut name, launch.func), ACTION)?;
        Ok(CStr::from_ptr(name).to_string_lossy().into_owned())
    }
}
