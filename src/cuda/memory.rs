//! Device memory: allocation, fills and copies.

use super::gpu::Gpu;
use super::launch::{Grid, Kernel};
use super::{peer, pinned};
use crate::dtype::DType;
use crate::error::{Error, Result};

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

/// Copies to the host, after the queued work, and waits for that.
pub fn download(gpu: u32, target: &mut [u8], source: usize) -> Result<()> {
    let gpu = Gpu::get(gpu)?;
    if target.is_empty() {
        return Ok(());
    }
    gpu.with_stream(|stream| {
        pinned::renew(gpu)?;
        // SAFETY: `target` is writable until the wait below is over.
        gpu.check(unsafe {
            gpu.driver.cuMemcpyDtoHAsync_v2(target.as_mut_ptr().cast(), source as u64, target.len(), stream)
        })?;
        gpu.finish(stream)
    })
}

/// Queues a copy within a GPU or between two, in order with the work of both. The ranges must be
/// the same or not overlap.
pub fn copy(target_gpu: u32, target: usize, source_gpu: u32, source: usize, bytes: usize) -> Result<()> {
    let (to, from) = (Gpu::get(target_gpu)?, Gpu::get(source_gpu)?);
    if bytes == 0 || (target_gpu, target) == (source_gpu, source) {
        return Ok(());
    }
    let (target, source) = (target as u64, source as u64);
    if target_gpu != source_gpu {
        return peer::copy(to, target, from, source, bytes);
    }
    to.with_stream(|stream| {
        // SAFETY: the driver checks device addresses, and no host memory is involved.
        to.check(unsafe { to.driver.cuMemcpyDtoDAsync_v2(target, source, bytes, stream) })
    })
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
