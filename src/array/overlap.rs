//! Whether arrays have memory in common.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;

use super::Array;
use crate::error::Result;
use crate::memory::heap;

/// Where an array lies: in its storage, which this names, or under 0 among the addresses that have been given out.
/// DLPack can bring the same memory in twice, as two storages.
type Extent = (usize, Range<usize>);

fn meet((space, ours): &Extent, (other, theirs): &Extent) -> bool {
    space == other && ours.start.max(theirs.start) < ours.end.min(theirs.end)
}

impl Array {
    #[inline]
    fn extent(&self) -> Extent {
        match (self.storage.exposed_at.load(Relaxed), self.range()) {
            (0, range) => (Arc::as_ptr(&self.storage).addr(), range),
            (address, range) => (0, address + range.start..address + range.end),
        }
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        meet(&self.extent(), &other.extent())
    }
}

/// Arrays that don't overlap each other. An operator may write thousands, so they are searched, not scanned.
pub struct Disjoint<'a> {
    arrays: SmallVec<[&'a Array; 5]>,
    sorted: SmallVec<[Extent; 5]>,
}

impl<'a> Disjoint<'a> {
    #[inline]
    pub fn new(arrays: impl IntoIterator<Item = &'a Array>) -> Result<Self> {
        let arrays: SmallVec<_> = heap::collect_small(arrays)?;
        let extents = arrays.iter().map(|array: &&Array| array.extent());
        let mut sorted: SmallVec<[Extent; 5]> =
            heap::collect_small(extents.filter(|extent| !extent.1.is_empty()))?;
        sorted.sort_unstable_by_key(|(space, range)| (*space, range.start));
        ensure!(
            !sorted.windows(2).any(|pair| meet(&pair[0], &pair[1])),
            "two of the arrays to write share memory; pass separate ones"
        );
        Ok(Self { arrays, sorted })
    }

    pub fn arrays(&self) -> &[&'a Array] {
        &self.arrays
    }

    #[inline]
    pub fn overlaps(&self, array: &Array) -> bool {
        let extent = array.extent();
        let first =
            self.sorted.partition_point(|(space, range)| (*space, range.end) <= (extent.0, extent.1.start));
        self.sorted.get(first).is_some_and(|candidate| meet(candidate, &extent))
    }
}
