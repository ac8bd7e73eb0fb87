//! The host pool's source: anonymous mappings, admitted only while the system can back them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use super::address_space::AddressSpace;
use super::limit::Limit;
use super::pool::{Backend, Pool, Refusal};
use crate::device::Device;
use crate::error::{ByteCount, Error, Result};
use crate::sync::Once;
use crate::sys::headroom::{Headroom, System};
use crate::sys::pages;

/// What is left for the rest of the process when the pool has taken all it may.
const MARGIN: usize = 64 << 20;
/// How much the pool grows between looks at the system's files. It is well within the margin.
const UNCHECKED_GROWTH: usize = 16 << 20;
/// Derived copies get at most one part in so many of the memory that is free at the start. They give way to the pool's
/// requests, but not to those of the rest of the process.
const WEIGHT_CACHE_SHARE: usize = 4;

pub fn pool() -> Result<&'static Pool> {
    static POOL: Once<Result<Pool>> = Once::new();
    let create = || {
        let source = Host::new(System::discover(Path::new("/")));
        let usual =
            Limit::Bytes(source.system.headroom().map_or(MARGIN, |room| room.bytes / WEIGHT_CACHE_SHARE));
        let pool =
            Pool::new(Device::CPU, Box::new(source), Limit::from_environment("MXKEEL_CPU_MEMORY_LIMIT")?)?;
        let most = Limit::of_a_cache("MXKEEL_WEIGHT_CACHE_LIMIT")?.unwrap_or(usual);
        pool.limit_copies(most).map(|()| pool)
    };
    POOL.get_or_init(create).as_ref().map_err(Error::clone)
}

/// What the machine or the cgroup can still give, and the most that the process could have.
pub fn headroom() -> (Option<Headroom>, Option<usize>) {
    let system = System::discover(Path::new("/"));
    (system.headroom(), system.capacity())
}

struct Host {
    system: System,
    page: usize,
    unchecked: usize,
    space: AddressSpace,
    /// The start and end of ranges that may have pages that were never written. The system doesn't count those yet.
    fresh: BTreeMap<usize, usize>,
    /// The bytes of such pages when they were last counted, and the bytes acquired since.
    untouched: usize,
    uncounted: usize,
}

impl Host {
    fn new(system: System) -> Self {
        let page = pages::size();
        let (space, fresh) = (AddressSpace::default(), BTreeMap::new());
        Self { system, page, unchecked: 0, space, fresh, untouched: 0, uncounted: 0 }
    }

    fn count_untouched(&mut self) {
        let mut total = 0;
        self.fresh.retain(|&first, &mut end| {
            let absent = pages::absent_bytes(first..end);
            total += absent;
            absent > 0
        });
        (self.untouched, self.uncounted) = (total, 0);
    }
}

impl Backend for Host {
    fn granule(&self) -> usize {
        self.page
    }

    fn releases_parts(&self) -> bool {
        true
    }

    fn capacity(&self) -> Result<usize> {
        let unknown = || Error::invalid("a limit in percent needs /proc/meminfo; give one in bytes");
        self.system.capacity().ok_or_else(unknown)
    }

    /// Linux grants memory that it doesn't have and kills the process later, so ask first.
    fn admit(&mut self, bytes: usize, limited: bool) -> Result<(), Refusal> {
        self.unchecked = self.unchecked.saturating_add(bytes);
        if self.unchecked < UNCHECKED_GROWTH {
            return Ok(());
        }
        let room = if limited { None } else { self.system.headroom() };
        let left = |host: &Self, room: &Headroom| {
            room.bytes.saturating_sub(host.untouched + host.uncounted).saturating_sub(MARGIN)
        };
        // Counting visits every fresh range, so it waits until they may have doubled or the answer matters.
        if self.uncounted >= self.untouched || room.as_ref().is_some_and(|room| bytes > left(self, room)) {
            self.count_untouched();
        }
        if let Some(room) = room.filter(|room| bytes > left(self, room)) {
            let (owner, left) = (room.bound_by, ByteCount::from(left(self, &room)));
            let advice = "Free some arrays, or use smaller ones.";
            return Err(Refusal::Shortage(format!("The {owner} can give only {left} more. {advice}")));
        }
        self.unchecked = 0;
        Ok(())
    }

    fn acquire(&mut self, bytes: usize) -> Result<usize, Refusal> {
        let refused = |reason| Refusal::Shortage(format!("The system refused the mapping: {reason}."));
        let start = self.space.acquire(bytes).map_err(refused)?;
        self.fresh.insert(start, start + bytes);
        self.uncounted += bytes;
        Ok(start)
    }

    fn release(&mut self, range: Range<usize>) -> bool {
        // SAFETY: the pool releases only ranges that it acquired and that no block uses.
        if !unsafe { self.space.release(range.clone()) } {
            return false;
        }
        if let Some((&start, &end)) = self.fresh.range(..=range.start).next_back()
            && range.start < end
        {
            self.fresh.remove(&start);
            let rest = [(start, range.start), (range.end, end)];
            self.fresh.extend(rest.into_iter().filter(|(start, end)| start < end));
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::headroom::tests::with_system;

    const MIB: usize = 1 << 20;

    #[test]
    fn the_default_limit_counts_blocks_that_are_held_but_untouched() {
        with_system(&[("proc/meminfo", "MemAvailable: 204800 kB\n")], |system| {
            let pool = Pool::new(Device::CPU, Box::new(Host::new(system)), None).unwrap();
            let first = pool.allocate(100 * MIB).unwrap();
            let message = pool.allocate(100 * MIB).unwrap_err().to_string();
            assert!(message.contains("The machine can give only 36.0 MiB more"), "{message}");

            // Once written, the block is the system's to count; the made-up file just doesn't change.
            // SAFETY: the block is live and has that size.
            unsafe { std::ptr::write_bytes(first as *mut u8, 1, 100 * MIB) };
            pool.allocate(100 * MIB).unwrap();

            pool.set_limit(Some(Limit::Bytes(400 * MIB))).unwrap();
            pool.allocate(200 * MIB).expect("an explicit limit replaces the default");
        });
    }
}
