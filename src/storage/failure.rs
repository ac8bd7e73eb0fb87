//! Deferred failures: errors that belong to an operator's outputs, and are raised when those are read.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use crate::error::{Error, Result};
use crate::memory::{PerThread, heap};
use crate::sync::Lock;

/// Orders threads, marks, skipped updates and backward passes. It is never 0.
pub(super) fn now() -> u64 {
    static CLOCK: AtomicU64 = AtomicU64::new(1);
    CLOCK.fetch_add(1, Relaxed)
}

/// A thread's part in deferred failures.
pub struct ThreadFailures {
    /// What failures and marks know the thread by.
    number: u64,
    caused: Vec<Entry>,
}

static THIS_THREAD: PerThread<ThreadFailures> = PerThread::new();

impl Default for ThreadFailures {
    fn default() -> Self {
        Self { number: now(), caused: Vec::new() }
    }
}

impl ThreadFailures {
    /// Exchanges these for the calling thread's, so that one thread can act for another.
    pub fn swap(&mut self) {
        THIS_THREAD.with(|own| std::mem::swap(self, own));
    }
}

pub fn this_thread() -> u64 {
    THIS_THREAD.with(|thread| thread.number).unwrap_or_else(now)
}

/// One operator's late error. It lives as long as some array is marked with it.
pub(super) struct Failure {
    error: Error,
    since: u64,
    /// When it was last raised, or 0.
    raised: AtomicU64,
    /// Other failures that have met this one in an operator. Raising it stands for them too.
    merged: Lock<Vec<Entry>>,
    /// Threads that [`wait_all`] has told, and when. That covers every array marked until then.
    waited: Lock<Vec<(u64, u64)>>,
}

/// A failure that may be gone, with the time at which it began.
type Entry = (u64, Weak<Failure>);

/// Adds to a list of failures that have yet to be raised.
fn remember(list: &mut Vec<Entry>, failure: &Arc<Failure>) -> Result<()> {
    if list.len() == list.capacity() {
        list.retain(|entry| unraised(entry).is_some());
        list.sort_unstable_by_key(|(since, _)| *since);
        list.dedup_by_key(|(since, _)| *since);
        heap::reserve(list, list.len())?;
    }
    heap::push(list, (failure.since, Arc::downgrade(failure)))
}

fn unraised((_, failure): &Entry) -> Option<Arc<Failure>> {
    failure.upgrade().filter(|failure| !failure.is_raised())
}

impl Failure {
    pub fn new(error: Error) -> Result<Arc<Self>> {
        let failure = Self::uncharged(error);
        failure.charge_to_this_thread()?;
        Ok(failure)
    }

    pub fn uncharged(error: Error) -> Arc<Self> {
        let (merged, waited) = Default::default();
        Arc::new(Self { error, since: now(), raised: AtomicU64::new(0), merged, waited })
    }

    /// Makes this thread's next [`wait_all`] raise the failure, unless something else does first.
    pub fn charge_to_this_thread(self: &Arc<Self>) -> Result<()> {
        let charged = THIS_THREAD.with(|thread| remember(&mut thread.caused, self));
        charged.unwrap_or_else(|| Err(heap::exhausted(size_of::<usize>())))
    }

    pub fn merge(self: &Arc<Self>, other: &Arc<Self>) -> Result<()> {
        if Arc::ptr_eq(self, other) || other.is_raised() {
            return Ok(());
        }
        remember(&mut self.merged.lock(), other)
    }

    pub fn error(&self) -> Error {
        self.error.clone()
    }

    pub fn is_raised(&self) -> bool {
        self.was_raised_since(0)
    }

    pub fn was_raised_since(&self, time: u64) -> bool {
        self.raised.load(Relaxed) > time
    }

    pub fn raise(&self) -> Error {
        self.raised.store(now(), Relaxed);
        let mut pending = self.merged.replace(Vec::new());
        while let Some(next) = pending.pop() {
            let Some(next) = unraised(&next) else { continue };
            next.raised.store(now(), Relaxed);
            let more = next.merged.replace(Vec::new());
            if heap::grants(|| pending.try_reserve(more.len())) {
                pending.extend(more);
            }
        }
        self.error()
    }

    /// Whether [`wait_all`] has told `thread` of it since that time.
    pub fn was_waited_for(&self, thread: u64, since: u64) -> bool {
        self.waited.lock().iter().any(|&(other, when)| other == thread && when > since)
    }
}

/// Raises the first unreported failure that this thread caused and that some array still has. That
/// counts as telling the thread about all such failures, and all the arrays that have them.
pub fn wait_all() -> Result<()> {
    let Some((thread, mut caused)) = THIS_THREAD.with(|own| (own.number, std::mem::take(&mut own.caused)))
    else {
        return Ok(());
    };
    caused.retain(|failure| unraised(failure).is_some());
    let mut first = None;
    for failure in caused.iter().filter_map(|(_, failure)| failure.upgrade()) {
        first.get_or_insert(failure.raise());
        let mut waited = failure.waited.lock();
        waited.retain(|&(other, _)| other != thread);
        waited.push((thread, now()));
    }
    first.map_or(Ok(()), Err)
}
