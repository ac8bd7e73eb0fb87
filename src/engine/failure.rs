//! Deferred failures: errors that belong to an operator's outputs, and are raised when those are read.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use smallvec::SmallVec;

use crate::error::{Error, Result};
use crate::memory::{PerThread, heap};
use crate::sync::Lock;

/// Numbers threads and marks, in the order in which they appear.
static CLOCK: AtomicU64 = AtomicU64::new(1);

thread_local! {
    static THREAD: Cell<u64> = const { Cell::new(0) };
}

/// The failures that this thread's work caused, each with how often it had been raised by then.
static CAUSED: PerThread<Vec<(Weak<Failure>, u64)>> = PerThread::new();

fn this_thread() -> u64 {
    if THREAD.get() == 0 {
        THREAD.set(CLOCK.fetch_add(1, Relaxed));
    }
    THREAD.get()
}

/// One operator's late error. It lives as long as some array is marked with it.
pub struct Failure {
    error: Error,
    raised: AtomicU64,
    /// Threads that [`wait_all`] has told, and when. That covers every array marked until then.
    waited: Lock<Vec<(u64, u64)>>,
}

impl Failure {
    pub fn new(error: Error) -> Result<Arc<Self>> {
        let failure = Arc::new(Self { error, raised: AtomicU64::new(0), waited: Lock::default() });
        failure.blame_this_thread()?;
        Ok(failure)
    }

    /// Makes this thread's next [`wait_all`] raise the failure, unless something else does first.
    pub fn blame_this_thread(self: &Arc<Self>) -> Result<()> {
        let entry = (Arc::downgrade(self), self.raised.load(Relaxed));
        let remember = |caused: &mut Vec<(Weak<Self>, u64)>| {
            if caused.last().is_some_and(|last| last.0.ptr_eq(&entry.0) && last.1 == entry.1) {
                return Ok(());
            }
            if caused.len() == caused.capacity() {
                caused.retain(|entry| unreported(entry).is_some());
            }
            heap::push(caused, entry)
        };
        CAUSED.with(remember).unwrap_or_else(|| Err(heap::exhausted(size_of::<usize>())))
    }

    fn raise(&self) -> Error {
        self.raised.fetch_add(1, Relaxed);
        self.error.clone()
    }
}

fn unreported((failure, raised): &(Weak<Failure>, u64)) -> Option<Arc<Failure>> {
    failure.upgrade().filter(|failure| failure.raised.load(Relaxed) == *raised)
}

/// Raises the first unreported failure that this thread caused and that some array still has. That
/// counts as telling the thread about all such failures, and all the arrays that have them.
pub fn wait_all() -> Result<()> {
    let caused = CAUSED.with(std::mem::take).unwrap_or_default();
    let (thread, mut first) = (this_thread(), None);
    for failure in caused.iter().filter_map(unreported) {
        first.get_or_insert(failure.raise());
        let mut waited = failure.waited.lock();
        waited.retain(|&(other, _)| other != thread);
        waited.push((thread, CLOCK.fetch_add(1, Relaxed)));
    }
    first.map_or(Ok(()), Err)
}

/// What a failure did to one array.
pub struct Mark {
    failure: Arc<Failure>,
    effect: Effect,
}

enum Effect {
    /// The contents are NaN or 0 in place of a result. Each thread is told once.
    Lost { since: u64, told: Lock<SmallVec<[u64; 2]>> },
    /// An update did not happen. The contents are sound, so the mark lapses at the next raise.
    Skipped { raised: u64 },
}

impl Mark {
    pub fn lost(failure: &Arc<Failure>) -> Box<Self> {
        let effect = Effect::Lost { since: CLOCK.fetch_add(1, Relaxed), told: Lock::default() };
        Box::new(Self { failure: failure.clone(), effect })
    }

    pub fn skipped(failure: &Arc<Failure>) -> Box<Self> {
        let effect = Effect::Skipped { raised: failure.raised.load(Relaxed) };
        Box::new(Self { failure: failure.clone(), effect })
    }

    /// The failure that anything computed from the array inherits.
    pub fn failure(&self) -> Option<&Arc<Failure>> {
        match self.effect {
            Effect::Skipped { raised } if raised != self.failure.raised.load(Relaxed) => None,
            _ => Some(&self.failure),
        }
    }

    pub fn is_lost(&self) -> bool {
        matches!(self.effect, Effect::Lost { .. })
    }

    /// The same mark for a copy of the array.
    pub fn duplicate(&self) -> Box<Self> {
        match self.effect {
            Effect::Lost { .. } => Self::lost(&self.failure),
            Effect::Skipped { raised } => {
                Box::new(Self { failure: self.failure.clone(), effect: Effect::Skipped { raised } })
            }
        }
    }

    /// Raises the failure, unless this thread has already been told.
    pub fn report(&self) -> Result<()> {
        if let Effect::Lost { since, told } = &self.effect {
            let (thread, mut told) = (this_thread(), told.lock());
            let waited =
                self.failure.waited.lock().iter().any(|&(other, when)| other == thread && when > *since);
            if waited || told.contains(&thread) {
                return Ok(());
            }
            told.push(thread);
        }
        self.failure().map_or(Ok(()), |failure| Err(failure.raise()))
    }
}
