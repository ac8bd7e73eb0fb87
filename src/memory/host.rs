//! The host pool's source: anonymous mappings, admitted only while the system can back them.

use std::ops::Range;
use std::path::Path;

use super::headroom::{Headroom, System};
use super::limit::Limit;
use super::pool::{Pool, Refusal, Source};
use crate::device::Device;
use crate::error::{ByteCount, Error, Result};
use crate::sync::Once;

/// What is left for the rest of the process when the pool has taken all it may.
const MARGIN: usize = 64 << 20;
/// How much the pool grows between looks at the system's files. It is well within the margin.
const UNCHECKED_GROWTH: usize = 16 << 20;
/// The default for derived copies. It holds a small network whole, and keeps a large one well below twice its weights.
const WEIGHT_CACHE: usize = 64 << 20;
const HUGE_PAGE: usize = 2 << 20;

pub fn pool() -> Result<&'static Pool> {
    static POOL: Once<Result<Pool>> = Once::new();
    let create = || {
        let source = Host::new(System::discover(Path::new("/")));
        let pool =
            Pool::new(Device::CPU, Box::new(source), Limit::from_environment("MXKEEL_CPU_MEMORY_LIMIT")?)?;
        let most =
            Limit::from_environment("MXKEEL_WEIGHT_CACHE_LIMIT")?.unwrap_or(Limit::Bytes(WEIGHT_CACHE));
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
    /// Mappings that may have pages that were never written. The system doesn't count those yet.
    fresh: Vec<Range<usize>>,
}

impl Host {
    fn new(system: System) -> Self {
        // SAFETY: `sysconf` has no preconditions.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        Self { system, page, unchecked: 0, fresh: Vec::new() }
    }

    fn untouched_bytes(&mut self) -> usize {
        let (page, mut total) = (self.page, 0);
        self.fresh.retain(|range| {
            let mut resident = [0u8; 4096];
            let before = total;
            for start in range.clone().step_by(resident.len() * page) {
                let pages = ((range.end - start) / page).min(resident.len());
                // SAFETY: the range is mapped, and `resident` has a byte for each of its pages.
                if unsafe { libc::mincore(start as *mut _, pages * page, resident.as_mut_ptr()) } == 0 {
                    total += resident[..pages].iter().filter(|&&state| state & 1 == 0).count() * page;
                }
            }
            total > before
        });
        total
    }
}

impl Source for Host {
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
        let untouched = self.untouched_bytes();
        if !limited && let Some(room) = self.system.headroom() {
            let left = room.bytes.saturating_sub(untouched).saturating_sub(MARGIN);
            if bytes > left {
                let (owner, left) = (room.bound_by, ByteCount::from(left));
                let advice = "Free some arrays, or use smaller ones.";
                return Err(Refusal::Shortage(format!("The {owner} can give only {left} more. {advice}")));
            }
        }
        self.unchecked = 0;
        Ok(())
    }

    fn acquire(&mut self, bytes: usize) -> Result<usize, Refusal> {
        let (protection, flags) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: a new anonymous mapping overlaps nothing.
        let start = unsafe { libc::mmap(std::ptr::null_mut(), bytes, protection, flags, -1, 0) };
        if start == libc::MAP_FAILED {
            let reason = std::io::Error::last_os_error();
            return Err(Refusal::Shortage(format!("The system refused the mapping: {reason}.")));
        }
        if bytes > HUGE_PAGE {
            // SAFETY: the range was just mapped. It is only advice, so failure doesn't matter.
            unsafe { libc::madvise(start, bytes, libc::MADV_HUGEPAGE) };
        }
        let start = start.expose_provenance();
        self.fresh.push(start..start + bytes);
        Ok(start)
    }

    fn release(&mut self, range: Range<usize>) -> bool {
        // SAFETY: the pool releases only ranges that it acquired and that no block uses.
        if unsafe { libc::munmap(range.start as *mut _, range.len()) } != 0 {
            return false;
        }
        if let Some(at) = self.fresh.iter().position(|fresh| fresh.contains(&range.start)) {
            let fresh = self.fresh.swap_remove(at);
            self.fresh.extend(
                [fresh.start..range.start, range.end..fresh.end].into_iter().filter(|r| !r.is_empty()),
            );
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::headroom::tests::with_system;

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
