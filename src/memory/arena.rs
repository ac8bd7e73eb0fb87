//! Best-fit bookkeeping, with splitting and merging, over segments of address space.
//!
//! The books are kept apart from the memory, because the host can't touch a device's addresses.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

#[derive(Default)]
pub struct Arena {
    /// The start and size of each segment taken from the system.
    segments: BTreeMap<usize, usize>,
    free_by_start: BTreeMap<usize, usize>,
    free_by_size: BTreeSet<(usize, usize)>,
}

impl Arena {
    /// Adds a free segment.
    pub fn grow(&mut self, start: usize, size: usize) {
        self.segments.insert(start, size);
        self.insert(start..start + size);
    }

    /// Takes `size` bytes from the smallest free range that fits, if it has at most `largest` bytes.
    pub fn take(&mut self, size: usize, largest: usize) -> Option<usize> {
        let &(found, start) = self.free_by_size.range((size, 0)..=(largest, usize::MAX)).next()?;
        self.remove(start..start + found);
        self.insert(start + size..start + found);
        Some(start)
    }

    /// Frees a range, merging it with free neighbours in its segment.
    pub fn give_back(&mut self, start: usize, size: usize) {
        let mut range = start..start + size;
        if let Some((&before, &size)) = self.free_by_start.range(..start).next_back()
            && before + size == start
            && !self.segments.contains_key(&start)
        {
            self.remove(before..start);
            range.start = before;
        }
        if let Some(&size) = self.free_by_start.get(&range.end)
            && !self.segments.contains_key(&range.end)
        {
            self.remove(range.end..range.end + size);
            range.end += size;
        }
        self.insert(range);
    }

    /// Hands free memory to `release`, and returns how many bytes that was: whole segments, and
    /// also whole pages inside a segment if the system has a `page` size at which it takes those.
    pub fn shrink(&mut self, page: Option<usize>, mut release: impl FnMut(Range<usize>) -> bool) -> usize {
        let (mut released, mut cursor) = (0, 0);
        while let Some((&start, &size)) = self.free_by_start.range(cursor..).next() {
            let free = start..start + size;
            cursor = free.end;
            let Some((&first, &extent)) = self.segments.range(..=start).next_back() else { continue };
            let part = match page {
                _ if size == extent => free.clone(),
                Some(page) => start.next_multiple_of(page)..free.end / page * page,
                None => continue,
            };
            if part.is_empty() || !release(part.clone()) {
                continue;
            }
            released += part.len();
            self.remove(free.clone());
            self.insert(free.start..part.start);
            self.insert(part.end..free.end);
            self.segments.remove(&first);
            let remnants = [first..part.start, part.end..first + extent];
            self.segments
                .extend(remnants.iter().filter(|rest| !rest.is_empty()).map(|rest| (rest.start, rest.len())));
        }
        released
    }

    fn insert(&mut self, range: Range<usize>) {
        if !range.is_empty() {
            self.free_by_start.insert(range.start, range.len());
            self.free_by_size.insert((range.len(), range.start));
        }
    }

    fn remove(&mut self, range: Range<usize>) {
        self.free_by_start.remove(&range.start);
        self.free_by_size.remove(&(range.len(), range.start));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_split_and_merge_but_never_across_segments() {
        let mut arena = Arena::default();
        arena.grow(1000, 100);
        arena.grow(1100, 60);
        assert_eq!(arena.take(50, usize::MAX), Some(1100), "best fit");
        let blocks = [30, 30, 40].map(|size| (arena.take(size, usize::MAX).unwrap(), size));
        assert_eq!(blocks.map(|(start, _)| start), [1000, 1030, 1060]);
        for (start, size) in [blocks[0], blocks[2], blocks[1], (1100, 50)] {
            arena.give_back(start, size);
        }
        assert_eq!(arena.take(101, usize::MAX), None);
        assert_eq!(arena.take(70, 99), None);
        assert_eq!(arena.take(100, 100), Some(1000));
    }

    #[test]
    fn a_live_block_pins_its_segment_only_where_pages_cannot_be_returned() {
        let mut arena = Arena::default();
        arena.grow(1000, 1000);
        arena.take(150, usize::MAX);
        assert_eq!(arena.shrink(None, |_| true), 0);
        assert_eq!(arena.shrink(Some(100), |range| range == (1200..2000)), 800);
        arena.give_back(1000, 150);
        assert_eq!(arena.shrink(None, |range| range == (1000..1200)), 200);
        assert!(arena.segments.is_empty() && arena.free_by_size.is_empty());
    }
}
