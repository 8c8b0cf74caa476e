//! Bringing weights and activations near, faster than portable code can.

use bytemuck::Zeroable;

use crate::{Error, ErrorKind, Result};

pub(super) const CACHE_LINE: usize = 64;

/// Asks for `count` cache lines from `start` on, which need not be valid memory.
#[inline(always)]
pub(super) fn prefetch<T>(start: *const T, count: usize) {
    #[cfg(target_arch = "x86_64")]
    for line in 0..count {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        // SAFETY: a prefetch is a hint, and never faults.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(start.wrapping_byte_add(line * CACHE_LINE).cast()) };
    }
    let _ = (start, count);
}

/// Zeros that the kernel is asked to back with large pages. Touching a model's worth of small
/// pages for the first time takes longer than reading the model.
pub(super) fn zeros_in_large_pages<T: Zeroable>(length: usize) -> Result<Vec<T>> {
    let mut values = bytemuck::try_zeroed_vec(length).map_err(|()| {
        let megabytes = length * size_of::<T>() / 1_000_000;
        Error::new(ErrorKind::OutOfMemory, format!("cannot allocate {megabytes} MB of memory"))
    })?;
    advise_large_pages(&mut values);
    Ok(values)
}

#[cfg(target_os = "linux")]
fn advise_large_pages<T>(values: &mut [T]) {
    use rustix::mm::{Advice, madvise};
    const LARGE_PAGE: usize = 2 << 20;
    let start = values.as_mut_ptr().cast::<u8>();
    let skipped = start.align_offset(LARGE_PAGE);
    let bytes = size_of_val(values).saturating_sub(skipped) / LARGE_PAGE * LARGE_PAGE;
    if bytes > 0 {
        // SAFETY: the range lies within `values`, and this advice changes no contents. A kernel
        // that refuses it uses small pages.
        let _ = unsafe { madvise(start.add(skipped).cast(), bytes, Advice::LinuxHugepage) };
    }
}

#[cfg(not(target_os = "linux"))]
fn advise_large_pages<T>(_: &mut [T]) {}
