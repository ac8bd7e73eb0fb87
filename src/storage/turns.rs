//! The order of the queued reads and writes of one storage.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// How many reads and writes have been queued, and how many are done. The counts wrap around.
#[derive(Default)]
pub struct Turns {
    queued: [AtomicU32; 2],
    done: [AtomicU32; 2],
}

/// A read comes after the writes that were queued before it, and a write after the reads too.
#[derive(Clone, Copy)]
pub struct Turn {
    after: [u32; 2],
    writes: bool,
}

impl Turns {
    /// The turn that a read or a write would get now.
    pub fn next(&self, writes: bool) -> Turn {
        Turn { after: self.queued.each_ref().map(|count| count.load(Relaxed)), writes }
    }

    pub fn take(&self, turn: Turn) {
        self.queued[usize::from(turn.writes)].fetch_add(1, Relaxed);
    }

    pub fn has_come(&self, turn: Turn) -> bool {
        let is_done = |kind: usize| self.done[kind].load(Acquire).wrapping_sub(turn.after[kind]) as i32 >= 0;
        is_done(1) && (!turn.writes || is_done(0))
    }

    pub fn end(&self, turn: Turn) {
        self.done[usize::from(turn.writes)].fetch_add(1, Release);
    }
}
