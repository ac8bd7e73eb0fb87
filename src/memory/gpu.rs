//! The pools of device memory.
//!
//! A freed block can be handed out again at once, even while queued work still uses it, because
//! the new owner's work runs after that on the GPU's one stream.

use std::ops::Range;

use super::limit::Limit;
use super::pool::{Backend, Pool, Refusal};
use super::staging::{self, Staging};
use crate::cuda;
use crate::device::{Device, DeviceKind};
use crate::error::{ByteCount, Error, Kind, Result, quoted};
use crate::sync::Lock;

const RESERVE: &str = "MXNET_GPU_MEM_POOL_RESERVE";
const POOL_TYPE: &str = "MXNET_GPU_MEM_POOL_TYPE";

struct Memory {
    pool: Pool,
    staging: Staging,
}

static MEMORIES: Lock<Vec<&'static Memory>> = Lock::new(Vec::new());

/// Fails if the GPU is missing or lost, even though the pool may have cached memory.
pub fn pool(gpu: u32) -> Result<&'static Pool> {
    memory(gpu).map(|memory| &memory.pool)
}

/// Queues a copy from the host, without waiting for the GPU's work if there is room to stage it.
/// `source` is not needed after the call.
pub fn upload(gpu: u32, target: usize, source: &[u8]) -> Result<()> {
    let Memory { pool, staging } = memory(gpu)?;
    staging.upload(pool, target, source)
}

fn memory(gpu: u32) -> Result<&'static Memory> {
    cuda::check(gpu)?;
    let mut memories = MEMORIES.lock();
    if let Some(memory) = find(&memories, gpu) {
        return Ok(memory);
    }
    let (device, source) = (Device { kind: DeviceKind::Gpu, id: gpu }, DeviceMemory::from_environment(gpu)?);
    let staged = Limit::Bytes(if source.caches { staging::MAX_BYTES } else { 0 });
    let pool = Pool::new(device, Box::new(source), Limit::from_environment("MXKEEL_GPU_MEMORY_LIMIT")?)?;
    pool.limit_copies(staged)?;
    let memory = &*Box::leak(Box::new(Memory { pool, staging: Staging::default() }));
    memories.push(memory);
    cuda::on_shortage(|gpu| {
        let memory = find(&MEMORIES.lock(), gpu);
        memory.into_iter().for_each(|memory| memory.pool.empty_cache());
    });
    Ok(memory)
}

fn find(memories: &[&'static Memory], gpu: u32) -> Option<&'static Memory> {
    memories.iter().copied().find(|memory| memory.pool.device().id == gpu)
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

impl Backend for DeviceMemory {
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
