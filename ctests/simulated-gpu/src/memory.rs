//! A device's memory. Its addresses are reserved with no access, so the host faults if it follows
//! one; the contents live in a second mapping.

use std::collections::BTreeMap;

use crate::{Code, Fault, code};

/// The unowned addresses after each allocation, so that an overrun can't land in the next one.
const GUARD: usize = 1 << 20;
/// New memory reads as NaN or -1. Marking all of a huge allocation would make the host back it.
pub const POISON: u8 = 0xff;
const MAX_POISONED: usize = 16 << 20;

/// A range of simulated addresses, and where its bytes are.
#[derive(Clone, Copy)]
pub struct Region {
    pub start: u64,
    pub len: u64,
    pub contents: *mut u8,
}

impl Region {
    pub const EMPTY: Self = Self { start: 0, len: 0, contents: std::ptr::null_mut() };

    pub fn over(start: u64, bytes: &mut [u8]) -> Self {
        Self { start, len: bytes.len() as u64, contents: bytes.as_mut_ptr() }
    }

    #[inline(always)]
    pub fn find(self, address: u64, bytes: u64) -> Option<*mut u8> {
        let offset = address.wrapping_sub(self.start);
        (offset < self.len && bytes <= self.len - offset).then(|| self.contents.wrapping_add(offset as usize))
    }
}

struct Allocation(Region);

// SAFETY: the allocation owns its mappings.
unsafe impl Send for Allocation {}

impl Drop for Allocation {
    fn drop(&mut self) {
        let Region { start, len, contents } = self.0;
        // SAFETY: `Memory::map` made both mappings, and nothing refers to them any more.
        unsafe {
            libc::munmap(start as *mut _, len as usize + GUARD);
            libc::munmap(contents.cast(), len as usize);
        }
    }
}

#[derive(Default)]
pub struct Memory {
    allocations: BTreeMap<u64, Allocation>,
}

impl Memory {
    pub fn map(&mut self, bytes: usize) -> Result<Region, Code> {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: new anonymous mappings overlap nothing, and only their own bytes are touched.
        let region = unsafe {
            let start = libc::mmap(std::ptr::null_mut(), bytes + GUARD, libc::PROT_NONE, flags, -1, 0);
            if start == libc::MAP_FAILED {
                return Err(code::OUT_OF_MEMORY);
            }
            let contents =
                libc::mmap(std::ptr::null_mut(), bytes, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0);
            if contents == libc::MAP_FAILED {
                libc::munmap(start, bytes + GUARD);
                return Err(code::OUT_OF_MEMORY);
            }
            contents.cast::<u8>().write_bytes(POISON, bytes.min(MAX_POISONED));
            Region { start: start as u64, len: bytes as u64, contents: contents.cast() }
        };
        self.allocations.insert(region.start, Allocation(region));
        Ok(region)
    }

    /// Returns the size of the allocation that started at `address`.
    pub fn unmap(&mut self, address: u64) -> Option<usize> {
        self.allocations.remove(&address).map(|allocation| allocation.0.len as usize)
    }

    /// The only allocation that can hold `address`.
    pub fn region(&self, address: u64) -> Region {
        self.allocations.range(..=address).next_back().map_or(Region::EMPTY, |(_, allocation)| allocation.0)
    }

    /// Where `bytes` at `address` are, if one allocation holds them all.
    pub fn find(&self, address: u64, bytes: usize) -> Result<*mut u8, Fault> {
        self.region(address).find(address, bytes as u64).ok_or_else(|| Fault {
            code: code::ILLEGAL_ADDRESS,
            reason: format!("{bytes} bytes at {address:#x} are not allocated"),
        })
    }
}
