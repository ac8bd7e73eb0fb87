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
    /// The size and start of each free range that [`Arena::shrink`] has yet to consider.
    recent: BTreeSet<(usize, usize)>,
    /// Likewise for those that it has no use for, and so need not look at again.
    unreleasable: BTreeSet<(usize, usize)>,
}

impl Arena {
    /// Adds a free segment.
    pub fn grow(&mut self, start: usize, size: usize) {
        self.segments.insert(start, size);
        self.insert(start..start + size);
    }

    pub fn segment_count(&self) -> usize {
        self.segments.len()
    }

    pub fn segment_at(&self, address: usize) -> Option<Range<usize>> {
        let (&start, &size) = self.segments.range(..=address).next_back()?;
        Some(start..start + size).filter(|segment| segment.contains(&address))
    }

    /// Takes `size` bytes from the smallest free range that fits, if it has at most `largest` bytes.
    pub fn take(&mut self, size: usize, largest: usize) -> Option<usize> {
        let fitting = [&self.recent, &self.unreleasable].map(|free| free.range((size, 0)..).next());
        let &(found, start) = fitting.into_iter().flatten().min().filter(|found| found.0 <= largest)?;
        self.remove(start..start + found);
        self.insert(start + size..start + found);
        Some(start)
    }

    /// Whether some free range has one of these sizes.
    pub fn has_free(&self, sizes: Range<usize>) -> bool {
        let has = |free: &BTreeSet<_>| free.range((sizes.start, 0)..(sizes.end, 0)).next().is_some();
        has(&self.recent) || has(&self.unreleasable)
    }

    /// A range that is in use, extended by the free ranges next to it in its segment.
    pub fn with_free_neighbours(&self, Range { mut start, mut end }: Range<usize>) -> Range<usize> {
        if let Some((&before, &size)) = self.free_by_start.range(..start).next_back()
            && before + size == start
            && !self.segments.contains_key(&start)
        {
            start = before;
        }
        if let Some(&size) = self.free_by_start.get(&end)
            && !self.segments.contains_key(&end)
        {
            end += size;
        }
        start..end
    }

    /// Frees a range, merging it with free neighbours in its segment.
    pub fn give_back(&mut self, start: usize, size: usize) {
        let merged = self.with_free_neighbours(start..start + size);
        self.remove(merged.start..start);
        self.remove(start + size..merged.end);
        self.insert(merged);
    }

    /// The free ranges that [`Arena::shrink`] has not ruled out, largest first.
    pub fn largest_free(&self) -> impl Iterator<Item = Range<usize>> + Clone {
        self.recent.iter().rev().map(|&(size, start)| start..start + size)
    }

    /// Hands free memory to `release`, and returns how many bytes that was: whole segments, and
    /// also whole pages inside a segment if the system has a `page` size at which it takes those.
    /// `page` must be the same in every call.
    pub fn shrink(&mut self, page: Option<usize>, mut release: impl FnMut(Range<usize>) -> bool) -> usize {
        let (mut released, mut cursor) = (0, (usize::MAX, 0));
        while let Some(&(size, start)) = self.recent.range(..cursor).next_back() {
            let free = start..start + size;
            cursor = (size, start);
            let part = match page {
                _ if self.segments.get(&start) == Some(&size) => free.clone(),
                Some(page) => start.next_multiple_of(page)..free.end / page * page,
                None => start..start,
            };
            if part.is_empty() {
                self.recent.remove(&cursor);
                self.unreleasable.insert(cursor);
            } else if release(part.clone()) {
                released += part.len();
                self.cut_out(free, part);
            }
        }
        released
    }

    /// Forgets a `part` of the range `free`, which has gone back to the system.
    pub fn cut_out(&mut self, free: Range<usize>, part: Range<usize>) {
        let Some(segment) = self.segment_at(free.start) else { return };
        self.remove(free.clone());
        self.insert(free.start..part.start);
        self.insert(part.end..free.end);
        self.segments.remove(&segment.start);
        let remnants = [segment.start..part.start, part.end..segment.end];
        self.segments
            .extend(remnants.iter().filter(|rest| !rest.is_empty()).map(|rest| (rest.start, rest.len())));
    }

    fn insert(&mut self, range: Range<usize>) {
        if !range.is_empty() {
            self.free_by_start.insert(range.start, range.len());
            self.recent.insert((range.len(), range.start));
        }
    }

    fn remove(&mut self, range: Range<usize>) {
        if !range.is_empty() {
            self.free_by_start.remove(&range.start);
            if !self.recent.remove(&(range.len(), range.start)) {
                self.unreleasable.remove(&(range.len(), range.start));
            }
        }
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
        for (page, beside_the_block) in [(None, 0), (Some(100), 800)] {
            let mut arena = Arena::default();
            arena.grow(1000, 1000);
            arena.take(150, usize::MAX);
            assert_eq!(arena.shrink(page, |range| range == (1200..2000)), beside_the_block);
            arena.give_back(1000, 150);
            assert_eq!(arena.shrink(page, |range| range.start == 1000), 1000 - beside_the_block);
            assert!(arena.segments.is_empty() && arena.free_by_start.is_empty());
            assert!(arena.recent.is_empty() && arena.unreleasable.is_empty());
        }
    }

    #[test]
    fn a_range_that_cannot_be_released_is_looked_at_once_but_still_serves_and_merges() {
        let mut arena = Arena::default();
        arena.grow(1000, 1000);
        let blocks: Vec<_> = (0..100).map(|_| arena.take(10, usize::MAX).unwrap()).collect();
        blocks.iter().step_by(2).for_each(|&start| arena.give_back(start, 10));
        assert_eq!(arena.shrink(Some(100), |_| true), 0);
        assert_eq!(arena.largest_free().count(), 0);
        assert_eq!(arena.take(10, usize::MAX), Some(1000));
        blocks[1..].iter().step_by(2).for_each(|&start| arena.give_back(start, 10));
        assert_eq!(arena.shrink(Some(100), |_| false), 0);
        assert_eq!(
            arena.shrink(Some(100), |range| range == (1100..2000)),
            900,
            "a refused range is offered again"
        );
    }
}
