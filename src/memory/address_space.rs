//! The host pool's mappings. Linux allows a process some 65,000, and each hole that is unmapped splits one in two.
//!
//! So the more mappings there are, the larger a new one or a hole must be, and their number grows with the square
//! root of the memory. A smaller hole gives its pages back but stays mapped, and serves later requests.

use std::io;
use std::ops::Range;

use super::arena::Arena;
use super::heap;
use crate::sys::pages::{self, discard, map, unmap};

const HUGE_PAGE: usize = 2 << 20;
/// What each mapping adds to the least size of the next. So 64 GiB in the worst pattern take under 6,000 mappings.
const STEP: usize = 4 << 10;
/// The largest page size in use.
const PAGE: usize = 64 << 10;
/// Where address space itself is scarce, holes are unmapped until there are this many mappings.
const MAX_MAPPINGS: usize = 8192;

#[derive(Default)]
pub struct AddressSpace {
    /// The mappings with ordinary pages, and those with huge ones, which the kernel never merges with them.
    /// A free range has no pages behind it.
    arenas: [Arena; 2],
}

impl AddressSpace {
    /// `bytes` is a multiple of the page size. The pages read as zeros.
    pub fn acquire(&mut self, bytes: usize) -> io::Result<usize> {
        let is_huge = bytes > HUGE_PAGE;
        if let Some(start) = self.arenas[usize::from(is_huge)].take(bytes, usize::MAX) {
            return Ok(start);
        }
        let ample = bytes.max(self.least_size() / PAGE * PAGE);
        let mapping = map(ample)
            .or_else(|_| map(bytes))
            .or_else(|error| if self.make_room(bytes) { map(bytes) } else { Err(error) })?;
        if is_huge {
            pages::prefer_huge(&mapping);
        }
        let arena = &mut self.arenas[usize::from(is_huge)];
        arena.grow(mapping.start, mapping.len());
        arena.take(bytes, usize::MAX).ok_or_else(|| io::ErrorKind::OutOfMemory.into())
    }

    /// Returns whether the system took the pages back.
    ///
    /// # Safety
    /// The range must be whole pages from one call of [`AddressSpace::acquire`], and nothing may use it any more.
    pub unsafe fn release(&mut self, range: Range<usize>) -> bool {
        let (count, least) = (self.count(), self.least_size());
        let mut arenas = self.arenas.iter_mut();
        let Some((mapping, arena)) = arenas.find_map(|arena| Some((arena.segment_at(range.start)?, arena)))
        else {
            return false;
        };
        let hole = arena.with_free_neighbours(range.clone());
        let splits = mapping.start < hole.start && hole.end < mapping.end;
        let should_unmap = !splits
            || hole.len() >= least
            || (count < MAX_MAPPINGS && hole.len() >= PAGE && pages::is_address_space_limited());
        if !should_unmap && heap::check().is_err() {
            // The books would grow, with nothing unmapped to make room for them.
            return false;
        }
        // SAFETY: the caller has given the range up, and the rest of the hole is free.
        let is_unmapped = should_unmap && unsafe { unmap(&hole) };
        // SAFETY: as above.
        let is_discarded = !is_unmapped && unsafe { discard(&range) };
        // Locked pages can only be unmapped.
        // SAFETY: as above.
        if !is_unmapped && !is_discarded && !unsafe { unmap(&hole) } {
            return false;
        }
        arena.give_back(range.start, range.len());
        if !is_discarded {
            arena.cut_out(hole.clone(), hole);
        }
        true
    }

    /// At least as many as the kernel counts, which merges neighbours.
    fn count(&self) -> usize {
        self.arenas.iter().map(Arena::segment_count).sum()
    }

    fn least_size(&self) -> usize {
        self.count() * STEP
    }

    /// Unmaps the largest holes, if that lets `bytes` be mapped.
    fn make_room(&mut self, bytes: usize) -> bool {
        let allowed = MAX_MAPPINGS.saturating_sub(self.count());
        let [mut ordinary, mut huge] = self.arenas.each_ref().map(|arena| arena.largest_free().peekable());
        let (mut counts, mut missing) = ([0; 2], bytes);
        while missing > 0 && counts[0] + counts[1] < allowed {
            let is_huge = huge.peek().map(Range::len) > ordinary.peek().map(Range::len);
            let Some(hole) = (if is_huge { huge.next() } else { ordinary.next() }) else { break };
            counts[usize::from(is_huge)] += 1;
            missing = missing.saturating_sub(hole.len());
        }
        drop((ordinary, huge));
        if missing > 0 && !pages::can_map(missing) {
            return false;
        }
        for (arena, count) in self.arenas.iter_mut().zip(counts) {
            for _ in 0..count {
                // SAFETY: the range is free.
                let Some(hole) = arena.largest_free().next().filter(|hole| unsafe { unmap(hole) }) else {
                    break;
                };
                arena.cut_out(hole.clone(), hole);
            }
        }
        true
    }
}
