//! Host pages that are locked, so that every GPU copies to and from them directly.
//!
//! The pages are ours and only registered with the driver. Memory that the driver allocates would
//! escape the host limit, and be missing from a forked child.

use std::collections::BTreeMap;
use std::ffi::c_uint;
use std::ops::Range;

use cudarc::driver::sys::{CU_MEMHOSTREGISTER_PORTABLE, CUpointer_attribute};

use super::codes;
use super::gpu::Gpu;
use crate::error::{Kind, Result};
use crate::fork;
use crate::sync::Lock;

struct Registered {
    /// The length of each range, by its start.
    ranges: BTreeMap<usize, usize>,
    /// How often the process had forked when the ranges were last renewed.
    forks: u32,
}

static REGISTERED: Lock<Registered> = Lock::new(Registered { ranges: BTreeMap::new(), forks: 0 });

/// Does nothing if no GPU is in use or the driver refuses; the pages then work as ordinary memory.
///
/// # Safety
/// `pages` must stay mapped until [`unpin`] returns true.
pub unsafe fn pin(pages: Range<usize>) {
    let Some(gpu) = Gpu::in_use().next() else { return };
    let registered = &mut *REGISTERED.lock();
    if registered.ranges.is_empty() {
        registered.forks = fork::count();
    }
    // SAFETY: the caller keeps the pages mapped.
    if unsafe { register(gpu, pages.start, pages.len()) }.is_ok() {
        registered.ranges.insert(pages.start, pages.len());
    }
}

/// Unlocks the pages from `start` on, and returns whether they may now be unmapped. While a GPU could
/// still take their addresses for pinned ones, they may not.
pub fn unpin(start: usize) -> bool {
    let ranges = &mut REGISTERED.lock().ranges;
    let is_released = |gpu| unregister(gpu, start).is_ok() || Gpu::in_use().next().is_none();
    let is_free = !ranges.contains_key(&start) || Gpu::in_use().next().is_none_or(is_released);
    if is_free {
        ranges.remove(&start);
    }
    is_free
}

/// Pins every range anew if the process has forked, and so comes before each copy to or from the host.
///
/// Before Linux 5.9, a write after a fork moves the parent to a new page, and leaves the GPU with the old one.
pub(super) fn renew(gpu: &Gpu) -> Result<()> {
    let registered = &mut *REGISTERED.lock();
    if registered.forks == fork::count() {
        return Ok(());
    }
    let mut next = 0;
    while let Some((&start, &len)) = registered.ranges.range(next..).next() {
        next = start + len;
        unregister(gpu, start)?;
        // SAFETY: a listed range is mapped.
        if let Err(error) = unsafe { register(gpu, start, len) } {
            registered.ranges.remove(&start);
            if error.kind() == Kind::DeviceLost {
                return Err(error);
            }
        }
    }
    registered.forks = fork::count();
    Ok(())
}

/// Asks the driver, because another library may have pinned the memory.
pub(super) fn is_pinned(gpu: &Gpu, bytes: &[u8]) -> Result<bool> {
    let (mut kind, attribute): (c_uint, _) = (0, CUpointer_attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE);
    // SAFETY: this attribute is an unsigned int.
    let status = gpu.with_stream(|_| unsafe {
        Ok(gpu.driver.cuPointerGetAttribute((&raw mut kind).cast(), attribute, bytes.as_ptr() as u64))
    })?;
    if status.code == codes::INVALID_VALUE { Ok(false) } else { gpu.check(status).map(|()| true) }
}

/// # Safety
/// The pages must stay mapped until they are unregistered.
unsafe fn register(gpu: &Gpu, start: usize, len: usize) -> Result<()> {
    // SAFETY: the caller's promise.
    gpu.with_stream(|_| unsafe {
        gpu.check(gpu.driver.cuMemHostRegister_v2(start as *mut _, len, CU_MEMHOSTREGISTER_PORTABLE))
    })
}

fn unregister(gpu: &Gpu, start: usize) -> Result<()> {
    // SAFETY: this address was registered, and no copy outlives its call.
    gpu.with_stream(|_| gpu.check(unsafe { gpu.driver.cuMemHostUnregister(start as *mut _) }))
}
