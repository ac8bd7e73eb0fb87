//! Device memory: allocation, fills, copies, and pinned host memory.

use std::ffi::c_uint;
use std::ops::Range;

use cudarc::driver::sys::{CU_MEMHOSTREGISTER_PORTABLE, CUpointer_attribute};

use super::codes;
use super::gpu::Gpu;
use super::launch::{Grid, Kernel};
use crate::dtype::DType;
use crate::error::{Error, Kind, Result};

/// The free and total bytes of the device. What the pool has cached is not free.
pub fn memory_info(gpu: u32) -> Result<(usize, usize)> {
    let (gpu, mut free, mut total) = (Gpu::get(gpu)?, 0, 0);
    // SAFETY: the pointers are to locals.
    gpu.with_stream(|_| gpu.check(unsafe { gpu.driver.cuMemGetInfo_v2(&mut free, &mut total) }))?;
    Ok((free, total))
}

/// Takes memory from the driver. Only the pool should.
pub fn allocate(gpu: u32, bytes: usize) -> Result<usize> {
    let (gpu, mut address) = (Gpu::get(gpu)?, 0);
    // SAFETY: the pointer is to a local.
    gpu.with_stream(|_| gpu.check(unsafe { gpu.driver.cuMemAlloc_v2(&mut address, bytes) }))?;
    Ok(address as usize)
}

/// Gives back what [`allocate`] returned, after the queued work, which may still use it.
pub fn free(gpu: u32, address: usize) -> Result<()> {
    let gpu = Gpu::get(gpu)?;
    gpu.synchronize()?;
    // SAFETY: the driver checks device addresses, and no host memory is involved.
    gpu.with_stream(|_| gpu.check_unless_exiting(unsafe { gpu.driver.cuMemFree_v2(address as u64) }))
}

/// Queues a copy from the host. `source` is not needed after the call.
pub fn upload(gpu: u32, target: usize, source: &[u8]) -> Result<()> {
    let gpu = Gpu::get(gpu)?;
    if source.is_empty() {
        return Ok(());
    }
    gpu.with_stream(|stream| {
        // The driver stages pageable memory before it returns, but reads pinned memory later.
        let pinned = is_pinned(gpu, source)?;
        // SAFETY: `source` is readable until the driver is done with it, one way or the other.
        gpu.check(unsafe {
            gpu.driver.cuMemcpyHtoDAsync_v2(target as u64, source.as_ptr().cast(), source.len(), stream)
        })?;
        if pinned { finish(gpu) } else { Ok(()) }
    })
}

/// Copies to the host, after the queued work, and waits for that.
pub fn download(gpu: u32, target: &mut [u8], source: usize) -> Result<()> {
    let gpu = Gpu::get(gpu)?;
    if target.is_empty() {
        return Ok(());
    }
    gpu.with_stream(|stream| {
        // SAFETY: `target` is writable until the wait below is over.
        gpu.check(unsafe {
            gpu.driver.cuMemcpyDtoHAsync_v2(target.as_mut_ptr().cast(), source as u64, target.len(), stream)
        })?;
        finish(gpu)
    })
}

/// Waits for queued work that must not outlive the call. A wait that fails and leaves the device
/// alive has left the work queued too, so it is repeated.
fn finish(gpu: &Gpu) -> Result<()> {
    gpu.synchronize()
        .or_else(|error| if error.kind() == Kind::DeviceLost { Err(error) } else { gpu.synchronize() })
}

/// Asks the driver, because another library may have pinned the memory.
fn is_pinned(gpu: &Gpu, bytes: &[u8]) -> Result<bool> {
    let (mut kind, attribute): (c_uint, _) = (0, CUpointer_attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE);
    // SAFETY: this attribute is an unsigned int.
    let status =
        unsafe { gpu.driver.cuPointerGetAttribute((&raw mut kind).cast(), attribute, bytes.as_ptr() as u64) };
    if status.code == codes::INVALID_VALUE { Ok(false) } else { gpu.check(status).map(|()| true) }
}

/// Queues a copy within a GPU or between two, in order with the work of both. The ranges must be
/// the same or not overlap.
pub fn copy(target_gpu: u32, target: usize, source_gpu: u32, source: usize, bytes: usize) -> Result<()> {
    let (to, from) = (Gpu::get(target_gpu)?, Gpu::get(source_gpu)?);
    if bytes == 0 || (target_gpu, target) == (source_gpu, source) {
        return Ok(());
    }
    let (target, source) = (target as u64, source as u64);
    if target_gpu == source_gpu {
        return to.with_stream(|stream| {
            // SAFETY: the driver checks device addresses, and no host memory is involved.
            to.check(unsafe { to.driver.cuMemcpyDtoDAsync_v2(target, source, bytes, stream) })
        });
    }
    let (to_context, from_context) = (to.context()?, from.context()?);
    to.follow(from)?;
    to.with_stream(|stream| {
        // SAFETY: as above, and the contexts are never released.
        to.check(unsafe {
            to.driver.cuMemcpyPeerAsync(target, to_context, source, from_context, bytes, stream)
        })
    })?;
    // The source may be overwritten next. If its stream can't be made to wait, this thread does.
    from.follow(to).or_else(|error| if error.kind() == Kind::DeviceLost { Err(error) } else { finish(to) })
}

/// Queues writing `pattern`, of 1, 2, 4 or 8 bytes, over and over.
pub fn fill(gpu: u32, target: usize, bytes: usize, pattern: &[u8]) -> Result<()> {
    let (gpu, size) = (Gpu::get(gpu)?, pattern.len());
    if !matches!(size, 1 | 2 | 4 | 8) || !bytes.is_multiple_of(size) || !target.is_multiple_of(size) {
        return Err(Error::internal(format!("{bytes} bytes at {target:#x} can't take a pattern of {size}")));
    }
    if bytes == 0 {
        return Ok(());
    }
    let value = u64::from_le_bytes(std::array::from_fn(|index| pattern[index % size]));
    if value != value.rotate_left(32) {
        let (kernel, count) = (Kernel::new("fill", "fill").of(DType::Int64), bytes / size);
        return kernel.launch(gpu.id, Grid::elements(count), &[&target, &count, &value]);
    }
    // SAFETY: the driver checks device addresses, and no host memory is involved.
    gpu.with_stream(|stream| unsafe {
        gpu.check(match size {
            1 => gpu.driver.cuMemsetD8Async(target as u64, value as u8, bytes, stream),
            2 => gpu.driver.cuMemsetD16Async(target as u64, value as u16, bytes / 2, stream),
            _ => gpu.driver.cuMemsetD32Async(target as u64, value as u32, bytes / 4, stream),
        })
    })
}

/// Keeps host pages locked, so that every GPU copies to and from them directly.
///
/// The pages are ours and only registered with the driver. Memory that the driver allocates would
/// escape the host limit, and be missing from a forked child.
pub struct Pinned {
    gpu: u32,
    start: usize,
}

impl Pinned {
    /// Gives nothing if no GPU is in use or the driver refuses; the pages then work as ordinary memory.
    ///
    /// # Safety
    /// `pages` must stay mapped until [`Pinned::unpin`] returns true.
    pub unsafe fn new(pages: Range<usize>) -> Option<Self> {
        let (gpu, start) = (Gpu::in_use().next()?, pages.start);
        // SAFETY: the caller keeps the pages mapped.
        let registered = gpu.with_stream(|_| unsafe {
            gpu.check(gpu.driver.cuMemHostRegister_v2(
                start as *mut _,
                pages.len(),
                CU_MEMHOSTREGISTER_PORTABLE,
            ))
        });
        registered.ok().map(|()| Self { gpu: gpu.id, start })
    }

    /// Unlocks the pages, and returns whether they may now be unmapped. While a GPU could still
    /// take their addresses for pinned ones, they may not.
    pub fn unpin(&self) -> bool {
        let unregister = |gpu: &Gpu| {
            // SAFETY: `new` registered this address, and no copy outlives its call.
            gpu.with_stream(|_| gpu.check(unsafe { gpu.driver.cuMemHostUnregister(self.start as *mut _) }))
        };
        Gpu::get(self.gpu).and_then(unregister).is_ok() || Gpu::in_use().next().is_none()
    }
}
