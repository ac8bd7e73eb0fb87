//! The pool behind `cpu_pinned` while a GPU is in use. Pinning is slow, so it caches what it has
//! pinned. Its segments are blocks of the host pool, and count against the host's limit.

use std::collections::HashMap;
use std::ops::Range;

use super::host;
use super::pool::{Backend, Pool, Refusal};
use crate::cuda;
use crate::device::{Device, DeviceKind};
use crate::error::{Error, Result};
use crate::sync::Once;

/// The largest page size in use. Pinned ranges must not share a page.
const PAGE: usize = 64 << 10;

static POOL: Once<Result<Pool>> = Once::new();

pub fn pool() -> Result<&'static Pool> {
    let (device, host) = (Device { kind: DeviceKind::CpuPinned, id: 0 }, host::pool()?);
    let create = || Pool::new(device, Box::new(PinnedPages { host, segments: HashMap::new() }), None);
    POOL.get_or_init(create).as_ref().map_err(Error::clone)
}

/// Returns cached pages to the host pool, and says whether there were any.
pub fn empty_cache() -> bool {
    let Some(Ok(pool)) = POOL.get() else { return false };
    let before = pool.statistics().reserved;
    pool.empty_cache();
    pool.statistics().reserved < before
}

struct PinnedPages {
    host: &'static Pool,
    /// By each segment's start: the host block around it.
    segments: HashMap<usize, usize>,
}

impl Backend for PinnedPages {
    fn granule(&self) -> usize {
        PAGE
    }

    fn releases_parts(&self) -> bool {
        false
    }

    fn capacity(&self) -> Result<usize> {
        Err(Error::internal("pinned memory has no limit of its own"))
    }

    fn admit(&mut self, _: usize, _: bool) -> Result<(), Refusal> {
        Ok(())
    }

    fn acquire(&mut self, bytes: usize) -> Result<usize, Refusal> {
        // This pool is locked, so the host's must not ask for pinned batches back.
        let block = self.host.allocate_if_room(bytes.saturating_add(PAGE)).map_err(Refusal::Failure)?;
        let block = block.ok_or_else(|| Refusal::Shortage("The host has no room.".into()))?;
        let start = block.next_multiple_of(PAGE);
        // SAFETY: `release` unpins the pages before it frees the block.
        unsafe { cuda::pin(start..start + bytes) };
        self.segments.insert(start, block);
        Ok(start)
    }

    fn release(&mut self, range: Range<usize>) -> bool {
        let Some(&block) = self.segments.get(&range.start) else { return false };
        if !cuda::unpin(range.start) {
            return false;
        }
        self.segments.remove(&range.start);
        self.host.free(block, range.len() + PAGE);
        true
    }
}
