//! Results that are pending, because they need a call that has yet to be made for another device.
//!
//! Such a call [meets](meet) its partners. Until the last has come, operators and copies that depend on it take the
//! memory for their results, and are queued. The call that completes the meeting runs them. Whatever else needs the
//! elements waits for other threads to do that, and fails if they don't. With nothing queued, all this costs one load.

mod meeting;
mod queue;

use std::sync::Arc;

pub use self::meeting::{cancel, give_up_after, meet, wait_for_partners};
use self::queue::{Job, QUEUE};
use super::Array;
use crate::device::Device;
use crate::error::Result;
use crate::memory::Block;
use crate::shape::Spec;
use crate::storage::{Contents, Provenance, Role, Status, Storage};

/// Whether work on these arrays must come after something that is queued.
#[inline(always)]
pub fn is_blocked<'a>(
    reads: impl IntoIterator<Item = &'a Array>,
    writes: impl IntoIterator<Item = &'a Array>,
) -> bool {
    queue::is_in_use()
        && !(reads.into_iter().all(|array| array.has_turn(false))
            && writes.into_iter().all(|array| array.has_turn(true)))
}

/// An array for a job to write its result to.
pub fn reserve(spec: Spec, device: Device) -> Result<Array> {
    Array::empty(spec, device).inspect(|array| array.set_role(Role::Computed))
}

/// Queues `work`, which gets these dense arrays when their turn has come, and may use no others that are pending. If it
/// fails, so do the arrays that it writes, and the call that runs it.
pub fn later(
    reads: &[Array],
    writes: &[Array],
    work: impl FnOnce(&[Array], &[Array]) -> Result<()> + Send + 'static,
) -> Result<()> {
    let is_ready = QUEUE.lock().push(Job::new(Box::new(work), None), reads, writes)?;
    if is_ready { queue::run_ready() } else { Ok(()) }
}

/// For a job that calls the program, which may use any array. It waits as usual, even for those of the job.
pub fn out_of_turn<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    queue::with_turn(false, work)
}

impl Array {
    fn has_turn(&self, writes: bool) -> bool {
        self.storage.turns.has_come(self.storage.turns.next(writes))
    }

    /// Whether a queued job has yet to write to it.
    #[inline]
    pub fn is_pending(&self) -> bool {
        is_blocked([self], [])
    }

    /// Waits until it can be read, or written. The caller must hold no array's lock.
    #[inline(always)]
    pub(super) fn await_turn(&self, writes: bool) -> Result<()> {
        if !queue::is_in_use() {
            return Ok(());
        }
        let turn = self.storage.turns.next(writes);
        meeting::wait_until(|| self.storage.turns.has_come(turn))
    }

    /// A snapshot of a pending array. It has no block until then, or else the job would have to write to a copy.
    #[cold]
    pub(super) fn snapshot_later(&self) -> Result<Self> {
        let contents =
            Contents::new(Arc::new(Block::empty()), Status::new(&Provenance::default(), 0..0), false);
        let storage = Storage::new(self.device(), self.storage.len, contents);
        let snapshot = Self::new(storage, self.offset, self.spec.clone());
        later(std::slice::from_ref(self), std::slice::from_ref(&snapshot), |sources, snapshots| {
            let (source, range) = (sources[0].storage.read(), sources[0].marked());
            let contents =
                Contents::new(source.block().clone(), source.status.of_copy(range.clone(), range), false);
            drop(source);
            *snapshots[0].storage.write() = contents;
            Ok(())
        })?;
        Ok(snapshot)
    }
}
