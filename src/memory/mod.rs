//! Memory for arrays and scratch: one caching pool design for every device, with limits and statistics.

mod address_space;
mod arena;
mod block;
pub mod derived;
mod gpu;
pub mod heap;
pub mod history;
mod host;
mod limit;
mod per_thread;
mod pinned;
mod pool;
mod shared;
pub mod shortage;
mod staging;

pub use block::{Block, Scratch};
pub use gpu::upload;
pub use host::headroom;
pub use limit::Limit;
pub use per_thread::PerThread;
pub use pool::Pool;

use crate::device::Device;
use crate::error::Result;

/// Returns the memory that is cached for `device` to the system.
pub fn empty_cache(device: Device) -> Result<()> {
    if !device.is_gpu() {
        shortage::withdraw(Device::CPU);
        pinned::empty_cache();
    }
    pool(device).map(Pool::empty_cache)
}

/// The pool that serves `device`, or the reason why the device can't be used.
pub fn pool(device: Device) -> Result<&'static Pool> {
    if device.is_gpu() { gpu::pool(device.id) } else { host::pool() }
}
