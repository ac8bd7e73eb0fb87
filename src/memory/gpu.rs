//! The pools of device memory.
//!
//! A freed block can be handed out again at once, even while queued work still uses it, because
//! the new owner's work runs after that on the GPU's one stream.

use std::ops::Range;

use super::limit::Limit;
use super::pool::{Pool, Refusal, Source};
use crate::cuda;
use crate::device::{Device, DeviceKind};
use crate::error::{ByteCount, Error, Kind, Result, quoted};
use crate::sync::Lock;

const RESERVE: &str = "MXNET_GPU_MEM_POOL_RESERVE";
const POOL_TYPE: &str = "MXNET_GPU_MEM_POOL_TYPE";

static POOLS: Lock<Vec<&'static Pool>> = Lock::new(Vec::new());

/// Fails if the GPU is missing or lost, even though the pool may have cached memory.
pub fn pool(gpu: u32) -> Result<&'static Pool> {
    cuda::check(gpu)?;
    let mut pools = POOLS.lock();
    if let Some(pool) = find(&pools, gpu) {
        return Ok(pool);
    }
    let (device, source) = (Device { kind: DeviceKind::Gpu, id: gpu }, DeviceMemory::from_environment(gpu)?);
    let pool = Pool::new(device, Box::new(source), Limit::from_environment("MXKEEL_GPU_MEMORY_LIMIT")?)?;
    let pool = &*Box::leak(Box::new(pool));
    pools.push(pool);
    cuda::on_shortage(|gpu| {
        let pool = find(&POOLS.lock(), gpu);
        pool.into_iter().for_each(Pool::empty_cache);
    });
    Ok(pool)
}

fn find(pools: &[&'static Pool], gpu: u32) -> Option<&'static Pool> {
    pools.iter().copied().find(|pool| pool.device().id == gpu)
}

struct DeviceMemory {
    gpu: u32,
    /// The percentage of the device that is left to the driver, cuBLAS and other programs.
    reserve: u8,
    caches: bool,
}

impl DeviceMemory {
    fn from_environment(gpu: u32) -> Result<Self> {
        let read = |name| std::env::var_os(name).unwrap_or_default().to_string_lossy().trim().to_owned();
        let reserve = match read(RESERVE) {
            text if text.is_empty() => 5,
            text => match text.parse() {
                Ok(percent @ 0..100) => percent,
                _ => bail!("{RESERVE}: {} is not a whole percentage from 0 to 99", quoted(&text)),
            },
        };
        let caches = match read(POOL_TYPE).as_str() {
            "" | "Naive" | "Round" => true,
            "Unpooled" => false,
            other => bail!("{POOL_TYPE}: {} is not Naive, Round or Unpooled", quoted(other)),
        };
        Ok(Self { gpu, reserve, caches })
    }
}

fn refusal(error: Error) -> Refusal {
    match error.kind() {
        Kind::OutOfMemory => {
            Refusal::Shortage("The driver has no more to give. Free some arrays, or use smaller ones.".into())
        }
        _ => Refusal::Failure(error),
    }
}

impl Source for DeviceMemory {
    /// The driver maps large allocations in pages of this size, so anything between would be wasted.
    fn granule(&self) -> usize {
        2 << 20
    }

    fn releases_parts(&self) -> bool {
        false
    }

    fn caches(&self) -> bool {
        self.caches
    }

    fn capacity(&self) -> Result<usize> {
        Ok(cuda::memory_info(self.gpu)?.1)
    }

    fn admit(&mut self, bytes: usize, _limited: bool) -> Result<(), Refusal> {
        let (free, total) = cuda::memory_info(self.gpu).map_err(refusal)?;
        let kept = total / 100 * usize::from(self.reserve);
        if bytes <= free.saturating_sub(kept) {
            return Ok(());
        }
        let [free, total, kept] = [free, total, kept].map(ByteCount::from);
        Err(Refusal::Shortage(format!(
            "The device has {free} free of {total}, and {RESERVE} keeps {kept} free. \
             Free some arrays, or use smaller ones."
        )))
    }

    fn acquire(&mut self, bytes: usize) -> Result<usize, Refusal> {
        cuda::allocate(self.gpu, bytes).map_err(refusal)
    }

    /// A lost device's memory is gone with it.
    fn release(&mut self, range: Range<usize>) -> bool {
        cuda::free(self.gpu, range.start).map_or_else(|error| error.kind() == Kind::DeviceLost, |()| true)
    }
}
