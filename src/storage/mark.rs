//! What a deferred failure did to an array, and to which of its bytes.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::failure::{Failure, now, this_thread};
use super::lineage::Sources;
use crate::error::Result;
use crate::sync::Lock;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Effect {
    /// The elements are NaN or 0 in place of a result. Each thread is told once.
    Lost,
    /// An update did not happen, as in `batch[i] = bad`. The elements are the old ones, and whatever is computed from
    /// them is lost. The mark lapses when the failure is first raised.
    Skipped,
    /// The elements are right, as weights are after a step that was skipped, and so is whatever is computed from them.
    /// They only carry the error to the program, until it is first raised.
    Unreported,
}

/// The part of a mark that a result inherits.
#[derive(Clone)]
pub(super) struct Cause {
    pub failure: Arc<Failure>,
    pub sources: Sources,
    /// Whether the failure came by way of a variable's gradient.
    pub is_of_gradient: bool,
    /// The length of the longest chain of results from the failure to here.
    pub depth: u64,
}

pub(super) struct Mark {
    pub effect: Effect,
    pub cause: Cause,
    pub since: u64,
    told: Lock<SmallVec<[u64; 2]>>,
}

impl Mark {
    pub fn new(effect: Effect, cause: Cause) -> Arc<Self> {
        Arc::new(Self { effect, cause, since: now(), told: Lock::default() })
    }

    pub fn is_in_force(&self) -> bool {
        self.effect == Effect::Lost || !self.cause.failure.is_raised()
    }

    /// Raises the failure, unless this thread has already been told.
    pub fn report(&self) -> Result<()> {
        let failure = &self.cause.failure;
        if self.effect == Effect::Lost {
            let (thread, mut told) = (this_thread(), self.told.lock());
            if told.contains(&thread) || failure.was_waited_for(thread, self.since) {
                return Ok(());
            }
            told.push(thread);
        }
        if self.is_in_force() { Err(failure.raise()) } else { Ok(()) }
    }
}

/// The marks of one storage, on disjoint ranges in order. Views, such as the input buffers of a module's buckets, fail
/// and recover without their neighbours.
#[derive(Default)]
pub(super) struct Marks(Vec<(Range<usize>, Arc<Mark>)>);

impl Marks {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn overlapping(&self, range: &Range<usize>) -> Range<usize> {
        let first = self.0.partition_point(|(marked, _)| marked.end <= range.start);
        let count = self.0[first..].partition_point(|(marked, _)| marked.start < range.end);
        first..first + if range.is_empty() { 0 } else { count }
    }

    /// Those that are in force on any of these bytes.
    pub fn on<'a>(&'a self, range: &Range<usize>) -> impl Iterator<Item = &'a Mark> + Clone + use<'a> {
        self.0[self.overlapping(range)].iter().map(|(_, mark)| &**mark).filter(|mark| mark.is_in_force())
    }

    /// Replaces whatever these bytes had.
    #[inline]
    pub fn set(&mut self, range: Range<usize>, mark: Option<Arc<Mark>>) {
        if !(self.is_empty() && mark.is_none() || range.is_empty()) {
            self.splice(range, mark);
        }
    }

    #[cold]
    fn splice(&mut self, range: Range<usize>, mark: Option<Arc<Mark>>) {
        let replaced = self.overlapping(&range);
        let old = &self.0[replaced.clone()];
        let before = old.first().map(|(marked, mark)| (marked.start..range.start, mark.clone()));
        let after = old.last().map(|(marked, mark)| (range.end..marked.end, mark.clone()));
        let pieces = [before, mark.map(|mark| (range, mark)), after].into_iter().flatten();
        self.0.splice(replaced, pieces.filter(|(range, mark)| !range.is_empty() && mark.is_in_force()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Error;

    #[test]
    fn each_byte_has_the_mark_that_was_set_last() {
        let failure = Failure::new(Error::invalid("bad")).unwrap();
        let cause = Cause { failure, sources: Sources::default(), is_of_gradient: false, depth: 0 };
        let (mut marks, mut expected, mut seed) = (Marks::default(), [None; 40], 1usize);
        for _ in 0..2000 {
            seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            let start = (seed >> 20) % 30;
            let range = start..start + (seed >> 30) % 11;
            let mark = ((seed >> 40) % 3 > 0).then(|| Mark::new(Effect::Lost, cause.clone()));
            expected[range.clone()].fill(mark.as_ref().map(|mark| mark.since));
            marks.set(range, mark);
            for (byte, expected) in expected.iter().enumerate() {
                let found: Vec<u64> = marks.on(&(byte..byte + 1)).map(|mark| mark.since).collect();
                assert_eq!(found, Vec::from_iter(*expected));
            }
        }
    }
}
