//! Memory for arrays and scratch: one caching pool design for every device, with limits and statistics.

mod arena;
mod block;
mod headroom;
pub mod heap;
mod host;
mod limit;
mod pool;
mod shared;
mod signals;

pub use block::{Block, Scratch};
pub use limit::Limit;
pub use pool::Pool;
pub use signals::with_write_signals_blocked;

use crate::device::Device;
use crate::error::{Error, Kind, Result};

/// The pool that serves `device`, or the reason why the device can't be used.
pub fn pool(device: Device) -> Result<&'static Pool> {
    if device.is_gpu() {
        let text = format!("{device} is unavailable: this build of mxkeel has no CUDA back end. Use cpu(0).");
        return Err(Error::new(Kind::DeviceUnavailable, text));
    }
    host::pool()
}
