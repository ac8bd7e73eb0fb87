//! What a pool asks of the iterators and the tape before it refuses a request.

use crate::device::Device;
use crate::sync::Once;

#[derive(Clone, Copy, Default)]
pub struct Relief {
    pub freed: usize,
    /// The saved bytes that are absent now, these included.
    pub given_up: usize,
    /// The saved bytes that could still be given up.
    pub spare: usize,
}

/// The ways in which the tape spends time to save memory.
#[derive(Clone, Copy)]
pub enum Effort {
    Evicted,
    Recomputed,
    /// From a GPU to the host.
    Moved,
}

static RELIEVE: Once<fn(Device, usize) -> Relief> = Once::new();

/// `relieve` frees at least so many bytes of a device, if it can. For 0, it frees some only if it has given some up
/// already. It is called with any locks held but that pool's.
pub fn on_shortage(relieve: fn(Device, usize) -> Relief) {
    RELIEVE.get_or_init(|| relieve);
}

static WITHDRAW: Once<fn() -> bool> = Once::new();

/// `withdraw` frees all the host memory that speculation has taken, and says whether there was any. It is called with
/// any locks held but those of the host's pools.
pub fn on_demand(withdraw: fn() -> bool) {
    WITHDRAW.get_or_init(|| withdraw);
}

pub fn withdraw(device: Device) -> bool {
    device == Device::CPU && WITHDRAW.get().is_some_and(|withdraw| withdraw())
}

pub(super) fn relieve(device: Device, bytes: usize) -> Relief {
    RELIEVE.get().map(|relieve| relieve(device, bytes)).unwrap_or_default()
}
