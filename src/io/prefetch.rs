//! Loads the iterators' next batches on a thread of its own, and gives them up when a request needs their memory.
//!
//! A batch depends on nothing but its examples. So one that was dropped, or has failed here, is simply loaded by the
//! call that wants it, which gets the same values or the same error.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Condvar, MutexGuard, PoisonError};

use super::BatchLoader;
use super::batches::{Batch, Plan};
use crate::activity::Activity;
use crate::cpu::{spawn, threads};
use crate::error::{Error, Result};
use crate::memory::{heap, shortage};
use crate::speculation::{is_speculative, speculatively};
use crate::sync::Lock;
use crate::sync::thread::{self, Thread};
use crate::{fault, fork};

static QUEUE: Lock<Queue> =
    Lock::new(Queue { entries: Vec::new(), loading: None, thread: None, withdrawals: 0 });
static LOADED: Condvar = Condvar::new();
static IS_CANCELLED: AtomicBool = AtomicBool::new(false);

struct Queue {
    /// In the order in which they were asked for.
    entries: Vec<Entry>,
    /// The owner of the batch that the thread is loading. A fork waits for that, so a child finds none.
    loading: Option<usize>,
    /// With the fork generation that started it.
    thread: Option<(u32, Thread)>,
    withdrawals: u64,
}

struct Entry {
    owner: Prefetcher,
    /// Where in the epoch the batch starts.
    start: usize,
    stage: Stage,
}

enum Stage {
    Planned(Plan),
    Loading,
    Done(Option<Batch>),
}

/// One iterator's batches in the queue. They are consecutive, and belong to its present epoch.
#[derive(Clone)]
pub(super) struct Prefetcher {
    pub loader: Arc<dyn BatchLoader>,
    pub threads: usize,
}

impl Prefetcher {
    fn id(&self) -> usize {
        Arc::as_ptr(&self.loader).addr()
    }

    /// How many it has.
    pub fn count(&self) -> usize {
        QUEUE.lock().entries.iter().filter(|entry| entry.owner.id() == self.id()).count()
    }

    /// It fails if there is no memory for the entry. Without a thread, nothing comes of it.
    pub fn add(&self, start: usize, plan: Plan) -> Result<()> {
        shortage::on_demand(withdraw);
        let queue = &mut *QUEUE.lock();
        heap::push(&mut queue.entries, Entry { owner: self.clone(), start, stage: Stage::Planned(plan) })?;
        if queue.thread.as_ref().is_none_or(|(generation, _)| *generation != fork::generation()) {
            let started = spawn::start("mxkeel-load".into(), || speculatively(serve));
            queue.thread = started.map(|thread| (fork::generation(), thread));
        }
        queue.thread.iter().for_each(|(_, thread)| thread.unpark());
        Ok(())
    }

    /// The batch that begins at `start`, if it is loaded or being loaded. Otherwise the rest are dropped too, so that the
    /// caller has the files to itself.
    pub fn take(&self, start: usize) -> Option<Batch> {
        let first = |queue: &Queue| {
            let at = queue.entries.iter().position(|entry| entry.owner.id() == self.id());
            at.filter(|&at| queue.entries[at].start == start)
        };
        let is_loading =
            |queue: &Queue| first(queue).is_some_and(|at| matches!(queue.entries[at].stage, Stage::Loading));
        let mut queue = wait_while(QUEUE.lock(), is_loading);
        if let Some(Stage::Done(Some(batch))) = first(&queue).map(|at| queue.entries.remove(at).stage) {
            return Some(batch);
        }
        drop_batches(queue, |owner| owner == self.id());
        None
    }

    pub fn clear(&self) {
        drop_batches(QUEUE.lock(), |owner| owner == self.id());
    }
}

fn wait_while(queue: MutexGuard<Queue>, condition: impl Fn(&Queue) -> bool) -> MutexGuard<Queue> {
    LOADED.wait_while(queue, |queue| condition(queue)).unwrap_or_else(PoisonError::into_inner)
}

/// Returns once the memory of these owners' batches is free.
fn drop_batches(mut queue: MutexGuard<Queue>, is_chosen: impl Fn(usize) -> bool) {
    queue.entries.retain(|entry| !is_chosen(entry.owner.id()));
    if queue.loading.is_some_and(is_chosen) {
        IS_CANCELLED.store(true, Relaxed);
        drop(wait_while(queue, |_| IS_CANCELLED.load(Relaxed)));
    }
}

fn withdraw() -> bool {
    if is_speculative() {
        return false;
    }
    let mut queue = QUEUE.lock();
    let has_memory = queue.loading.is_some()
        || queue.entries.iter().any(|entry| matches!(entry.stage, Stage::Done(Some(_))));
    queue.withdrawals += u64::from(has_memory);
    drop_batches(queue, |_| true);
    has_memory
}

/// How often batches have had to give way.
pub(super) fn withdrawals() -> u64 {
    QUEUE.lock().withdrawals
}

/// Fails if this thread is loading a batch that is no longer wanted.
pub(super) fn check_wanted() -> Result<()> {
    if is_speculative() && IS_CANCELLED.load(Relaxed) {
        Err(Error::invalid("it was cancelled"))
    } else {
        Ok(())
    }
}

fn serve() {
    Activity::call("prefetching").begin();
    loop {
        if !fork::inside(load_next) {
            thread::park();
        }
    }
}

/// Returns false if no batch is planned.
fn load_next() -> bool {
    let mut queue = QUEUE.lock();
    let Some(entry) = queue.entries.iter_mut().find(|entry| matches!(entry.stage, Stage::Planned(_))) else {
        return false;
    };
    let (owner, stage) = (entry.owner.clone(), std::mem::replace(&mut entry.stage, Stage::Loading));
    queue.loading = Some(owner.id());
    drop(queue);
    let batch = fault::catch(move || {
        heap::begin_call()?;
        threads::set_count(owner.threads);
        let Stage::Planned(plan) = stage else { return Ok(None) };
        plan.load(&*owner.loader).map(Some)
    });
    let mut queue = QUEUE.lock();
    match queue.entries.iter_mut().find(|entry| matches!(entry.stage, Stage::Loading)) {
        Some(entry) => entry.stage = Stage::Done(batch.unwrap_or_default()),
        None => drop(batch),
    }
    queue.loading = None;
    IS_CANCELLED.store(false, Relaxed);
    LOADED.notify_all();
    true
}
