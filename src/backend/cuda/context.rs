//! Owners of the driver's objects. Each makes its context current for the length of a call, so any
//! thread may use it, and other users of CUDA in the process find their own context as they left it.
//!
//! cudarc's safe layer would record an event for each use of each buffer, and offers only
//! write-combined pinned memory, which the CPU reads very slowly.

use std::{ffi::c_void, fmt::Display, ops::Range, ptr::null_mut, sync::Arc};

use bytemuck::Pod;
use cudarc::driver::sys;

use super::{
    api::{self, Status, check},
    driver::Card,
};
use crate::{Error, ErrorKind, Result};

/// A place in a card's memory. 0 is the null pointer.
pub(super) type Address = sys::CUdeviceptr;

/// A pointer that only NVIDIA's libraries dereference.
pub(super) struct Handle<T>(pub(super) *mut T);

// SAFETY: the driver's and cuBLASLt's objects are tied to a context and not to a thread.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: both libraries are thread-safe, and descriptors are changed only through `&mut`.
unsafe impl<T> Sync for Handle<T> {}

/// The primary context of a card, which cuBLASLt shares.
pub(super) struct Context {
    raw: Handle<sys::CUctx_st>,
    card: Card,
}

impl Context {
    pub(super) fn new(card: &Card) -> Result<Arc<Self>> {
        let mut raw = null_mut();
        // SAFETY: the driver gave this device, and writes one pointer.
        let status = unsafe { api::cuDevicePrimaryCtxRetain(&mut raw, card.device) };
        check(status, "open the card").map_err(|error| error.context(card))?;
        Ok(Arc::new(Self { raw: Handle(raw), card: card.clone() }))
    }

    pub(super) fn card(&self) -> &Card {
        &self.card
    }

    /// Does `work` with this context current, and names the GPU in any error.
    pub(super) fn within<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        // SAFETY: the context lives as long as `self`.
        let entered = check(unsafe { api::cuCtxPushCurrent_v2(self.raw.0) }, "use the GPU");
        let outcome = entered.and_then(|()| {
            let outcome = work();
            // SAFETY: this undoes the push, and writes one pointer.
            unsafe { api::cuCtxPopCurrent_v2(&mut null_mut()) };
            outcome
        });
        outcome.map_err(|error| error.context(&self.card))
    }

    /// Makes a call to the driver in this context.
    pub(super) fn call(&self, action: impl Display, call: impl FnOnce() -> Status) -> Result<()> {
        self.within(|| check(call(), action))
    }

    /// Waits for the work of every stream.
    pub(super) fn synchronize(&self) -> Result<()> {
        // SAFETY: the context is current.
        self.call("finish its work", || unsafe { api::cuCtxSynchronize() })
    }

    /// Frees something once no queued work can use it. A failure has been reported elsewhere.
    pub(super) fn release<T>(&self, free: impl FnOnce() -> T) {
        let _ = self.synchronize();
        let _ = self.within(|| Ok(free()));
    }

    pub(super) fn free_bytes(&self) -> Result<usize> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: the call writes two integers.
        self.call("measure memory", || unsafe { api::cuMemGetInfo_v2(&mut free, &mut total) })?;
        Ok(free)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: this undoes the retain in `new`, and every object of the context held `self`.
        unsafe { api::cuDevicePrimaryCtxRelease_v2(self.card.device) };
    }
}

/// Memory on a card, aligned to 256 bytes and not initialised.
pub(super) struct Memory {
    context: Arc<Context>,
    address: Address,
    bytes: usize,
}

impl Memory {
    pub(super) fn new(context: &Arc<Context>, bytes: usize) -> Result<Self> {
        let mut address = 0;
        if bytes > 0 {
            // SAFETY: the call writes one address.
            let allocate = || unsafe { api::cuMemAlloc_v2(&mut address, bytes) };
            context.call(format_args!("allocate {bytes} bytes"), allocate)?;
        }
        Ok(Self { context: context.clone(), address, bytes })
    }

    /// Null if there are no bytes.
    pub(super) fn address(&self) -> Address {
        self.address
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// The address of `bytes` bytes from `offset`, which must lie within this memory.
    pub(super) fn part(&self, offset: usize, bytes: usize) -> Result<Address> {
        match offset + bytes <= self.bytes {
            true => Ok(self.address + offset as Address),
            false => Err(Error::usage("a copy does not fit its buffer on the card")),
        }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        if self.address != 0 {
            // SAFETY: the memory is ours, and `release` waits for all its users.
            self.context.release(|| unsafe { api::cuMemFree_v2(self.address) });
        }
    }
}

/// Page-locked host memory, which a card copies from and to while it computes.
pub(super) struct Pinned {
    context: Arc<Context>,
    start: Handle<c_void>,
    bytes: usize,
}

impl Pinned {
    pub(super) fn new(context: &Arc<Context>, bytes: usize) -> Result<Self> {
        let bytes = bytes.max(size_of::<u32>());
        let mut start = null_mut();
        // SAFETY: the call writes one pointer.
        let allocate = || unsafe { api::cuMemHostAlloc(&mut start, bytes, 0) };
        // A limit on locked memory has other codes than a lack of it, and the same remedy.
        let pinned = context.call(format_args!("pin {bytes} bytes of host memory"), allocate);
        pinned.map_err(|error| Error::new(ErrorKind::OutOfMemory, error))?;
        // SAFETY: those bytes were just allocated.
        unsafe { start.cast::<u8>().write_bytes(0, bytes) };
        Ok(Self { context: context.clone(), start: Handle(start), bytes })
    }

    /// # Safety
    /// No copy from or to this memory may be under way while the slice is in use.
    pub(super) unsafe fn values<T: Pod>(&mut self) -> &mut [T] {
        // SAFETY: the memory is initialised, aligned to a page, and not otherwise in use.
        unsafe { std::slice::from_raw_parts_mut(self.start.0.cast(), self.bytes / size_of::<T>()) }
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        // SAFETY: the memory is ours, and `release` waits for all its users.
        self.context.release(|| unsafe { api::cuMemFreeHost(self.start.0) });
    }
}

/// A queue of work that is ordered with others by events alone.
pub(super) struct Stream {
    pub(super) context: Arc<Context>,
    pub(super) raw: Handle<sys::CUstream_st>,
}

impl Stream {
    pub(super) fn new(context: &Arc<Context>) -> Result<Self> {
        let (mut raw, flags) = (null_mut(), sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32);
        // SAFETY: the call writes one pointer.
        context.call("create a stream", || unsafe { api::cuStreamCreate(&mut raw, flags) })?;
        Ok(Self { context: context.clone(), raw: Handle(raw) })
    }

    pub(super) fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream is live.
        self.context.call("finish its work", || unsafe { api::cuStreamSynchronize(self.raw.0) })
    }

    /// Makes `event` stand for all the work queued so far.
    pub(super) fn record(&self, event: &Event) -> Result<()> {
        // SAFETY: both are live.
        let record = || unsafe { api::cuEventRecord(event.raw.0, self.raw.0) };
        self.context.call("record an event", record)
    }

    /// Holds later work back until the work that `event` now stands for is done.
    pub(super) fn follow(&self, event: &Event) -> Result<()> {
        // SAFETY: both are live.
        let wait = || unsafe { api::cuStreamWaitEvent(self.raw.0, event.raw.0, 0) };
        self.context.call("order its streams", wait)
    }

    /// Queues a copy within the card.
    pub(super) fn copy(&self, from: &Memory, to: &Memory, at: usize, bytes: usize) -> Result<()> {
        let (from, to) = (from.part(0, bytes)?, to.part(at, bytes)?);
        // SAFETY: both ranges are allocated, and are freed only after the work is done.
        let copy = || unsafe { api::cuMemcpyDtoDAsync_v2(to, from, bytes, self.raw.0) };
        self.context.call("copy", copy)
    }

    /// # Safety
    /// `values` must stay allocated and unchanged until the stream has done the copy.
    pub(super) unsafe fn start_upload<T: Pod>(
        &self,
        values: &[T],
        to: &Memory,
        at: usize,
    ) -> Result<()> {
        let (from, bytes) = (values.as_ptr().cast(), size_of_val(values));
        let to = to.part(at, bytes)?;
        // SAFETY: the target is allocated, and the caller answers for the source.
        let copy = || unsafe { api::cuMemcpyHtoDAsync_v2(to, from, bytes, self.raw.0) };
        self.context.call("upload", copy)
    }

    /// # Safety
    /// `values` must stay allocated and unused until the stream has done the copy.
    pub(super) unsafe fn start_download<T: Pod>(
        &self,
        from: &Memory,
        at: usize,
        values: &mut [T],
    ) -> Result<()> {
        let (to, bytes) = (values.as_mut_ptr().cast(), size_of_val(values));
        let from = from.part(at, bytes)?;
        // SAFETY: the source is allocated, and the caller answers for the target.
        let copy = || unsafe { api::cuMemcpyDtoHAsync_v2(to, from, bytes, self.raw.0) };
        self.context.call("download", copy)
    }

    /// Copies to the card after all queued work, and waits. The driver's own synchronous copy
    /// can return before the data has arrived, and is not ordered with this stream.
    pub(super) fn write<T: Pod>(&self, values: &[T], to: &Memory, at: usize) -> Result<()> {
        // SAFETY: the borrow lasts until the stream is idle.
        unsafe { self.start_upload(values, to, at)? };
        self.synchronize()
    }

    /// New memory that holds `values`.
    pub(super) fn store<T: Pod>(&self, values: &[T]) -> Result<Memory> {
        let memory = Memory::new(&self.context, size_of_val(values))?;
        if !values.is_empty() {
            self.write(values, &memory, 0)?;
        }
        Ok(memory)
    }

    /// These values of `from`, after all queued work.
    pub(super) fn read<T: Pod>(&self, from: &Memory, wanted: Range<usize>) -> Result<Vec<T>> {
        let mut values = vec![T::zeroed(); wanted.len()];
        // SAFETY: `values` is not used until the stream is idle.
        unsafe { self.start_download(from, wanted.start * size_of::<T>(), &mut values)? };
        self.synchronize()?;
        Ok(values)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: the stream is ours.
        self.context.release(|| unsafe { api::cuStreamDestroy_v2(self.raw.0) });
    }
}

/// A point in a stream.
pub(super) struct Event {
    context: Arc<Context>,
    raw: Handle<sys::CUevent_st>,
}

impl Event {
    pub(super) fn new(context: &Arc<Context>) -> Result<Self> {
        use sys::CUevent_flags::{CU_EVENT_BLOCKING_SYNC, CU_EVENT_DISABLE_TIMING};
        // A waiting thread sleeps, and leaves its core to the collator and the writer.
        let flags = CU_EVENT_BLOCKING_SYNC as u32 | CU_EVENT_DISABLE_TIMING as u32;
        let mut raw = null_mut();
        // SAFETY: the call writes one pointer.
        context.call("create an event", || unsafe { api::cuEventCreate(&mut raw, flags) })?;
        Ok(Self { context: context.clone(), raw: Handle(raw) })
    }

    pub(super) fn synchronize(&self) -> Result<()> {
        // SAFETY: the event is live.
        self.context.call("finish a batch", || unsafe { api::cuEventSynchronize(self.raw.0) })
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event is ours.
        self.context.release(|| unsafe { api::cuEventDestroy_v2(self.raw.0) });
    }
}
