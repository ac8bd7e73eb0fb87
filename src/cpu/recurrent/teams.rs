//! Dealing a batch out to threads. Sequences don't meet, so a thread that has enough of them takes them through every
//! step by itself, and never waits for another.

use std::ops::Range;

use super::Network;
use crate::cpu::tasks::{self, share};
use crate::cpu::threads;
use crate::cpu::vector::Real;
use crate::error::Result;
use crate::memory::heap;

/// With fewer sequences, a thread would wait for the weights. All the threads then share each step instead.
const LEAST_SEQUENCES: usize = 12;

/// A team's rows in each slot of an array.
pub type Slots<'a, T> = Vec<&'a mut [T]>;

impl<T: Real> Network<'_, T> {
    /// Calls `work` with each team's sequences and its part of the arrays, each of which has that many slots of a row
    /// for each sequence.
    pub(super) fn in_teams<const N: usize>(
        &self,
        arrays: [(&mut [T], usize); N],
        work: &(impl Fn(Range<usize>, [Slots<T>; N]) -> Result<()> + Sync),
    ) -> Result<()> {
        let (batch, each) = (self.batch(), self.stack.gates().saturating_mul(self.stack.width()));
        let threads = tasks::threads_for((self.steps * batch).saturating_mul(each) / 16);
        let count = if batch / threads >= LEAST_SEQUENCES { threads } else { 1 };
        let team = |index| (share(batch, count, index), [const { Vec::new() }; N]);
        let mut teams = heap::collect((0..count).map(team))?;
        for (array, (mut rest, slots)) in arrays.into_iter().enumerate() {
            let width = rest.len() / batch / slots.max(1);
            for _ in 0..slots {
                for (sequences, parts) in &mut teams {
                    let own;
                    (own, rest) = rest.split_at_mut(sequences.len() * width);
                    heap::push(&mut parts[array], own)?;
                }
            }
        }
        threads::try_for_each_item(teams.into_iter(), |(sequences, parts)| work(sequences, parts))
    }
}
