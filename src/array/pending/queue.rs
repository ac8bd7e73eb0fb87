//! The jobs that wait, and running each when its turn has come.

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::meeting::{Meeting, Meetings};
use crate::array::Array;
use crate::error::Result;
use crate::fault;
use crate::memory::heap;
use crate::storage::{Intent, Provenance, Turn};
use crate::sync::Lock;

/// Gets the arrays that it reads, and those that it writes.
pub(super) type Work = Box<dyn FnOnce(&[Array], &[Array]) -> Result<()> + Send>;

/// The jobs that are queued or running. While there are none, no array's turns are looked at.
static UNFINISHED: AtomicUsize = AtomicUsize::new(0);

pub(super) static QUEUE: Lock<Queue> =
    Lock::new(Queue { jobs: VecDeque::new(), running: 0, progress: 0, meetings: Meetings::NONE });

thread_local! {
    /// Set while this thread runs a job, whose arrays it uses without waiting.
    static HAS_TURN: Cell<bool> = const { Cell::new(false) };
}

#[inline(always)]
pub(super) fn is_in_use() -> bool {
    UNFINISHED.load(Relaxed) != 0 && !HAS_TURN.get()
}

pub(super) fn with_turn<T>(has_turn: bool, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let outer = HAS_TURN.replace(has_turn);
    let outcome = fault::catch(work);
    HAS_TURN.set(outer);
    outcome
}

pub(super) struct Queue {
    pub jobs: VecDeque<Job>,
    pub running: usize,
    /// It changes whenever a job is queued or ends, or a device arrives.
    pub progress: u64,
    pub meetings: Meetings,
}

pub(super) struct Job {
    pub reads: Vec<Array>,
    pub writes: Vec<Array>,
    /// Those of the reads, and those of the writes.
    turns: [Vec<Turn>; 2],
    pub work: Work,
    pub meeting: Option<Meeting>,
}

impl Job {
    pub fn new(work: Work, meeting: Option<Meeting>) -> Self {
        Self { reads: Vec::new(), writes: Vec::new(), turns: Default::default(), work, meeting }
    }

    /// Adds all the arrays or none. The queue must be locked.
    pub fn add(&mut self, reads: &[Array], writes: &[Array]) -> Result<()> {
        let mut lists = [(&mut self.reads, reads), (&mut self.writes, writes)];
        for ((own, new), turns) in lists.iter_mut().zip(&mut self.turns) {
            heap::reserve(own, new.len()).and_then(|()| heap::reserve(turns, new.len()))?;
        }
        // An array may come twice, and must not wait for itself. So no turn is taken until all are known.
        for (((own, new), turns), writes) in lists.iter_mut().zip(&mut self.turns).zip([false, true]) {
            own.extend_from_slice(new);
            turns.extend(new.iter().map(|array| array.storage.turns.next(writes)));
        }
        for ((_, new), turns) in lists.iter().zip(&self.turns) {
            let added = &turns[turns.len() - new.len()..];
            new.iter().zip(added).for_each(|(array, &turn)| array.storage.turns.take(turn));
        }
        Ok(())
    }

    fn turns(&self) -> impl Iterator<Item = (&Array, Turn)> {
        self.reads.iter().chain(&self.writes).zip(self.turns.iter().flatten().copied())
    }

    pub fn is_ready(&self) -> bool {
        match &self.meeting {
            Some(meeting) if meeting.is_given_up => true,
            Some(meeting) if self.reads.len() < meeting.size => false,
            _ => self.turns().all(|(array, turn)| array.storage.turns.has_come(turn)),
        }
    }

    fn run(mut self) -> Result<()> {
        let work = std::mem::replace(&mut self.work, Box::new(|_, _| Ok(())));
        let outcome = with_turn(true, || work(&self.reads, &self.writes));
        if let Err(error) = &outcome {
            heap::take_shortage();
            _ = with_turn(true, || {
                // What the results would have come from says which of the writes are updates, and so are skipped.
                let mut failed = Array::provenance(&self.reads).unwrap_or_default();
                failed.fail_with_call(error.clone());
                fail(&self.writes, &failed)
            });
        }
        self.turns().for_each(|(array, turn)| array.storage.turns.end(turn));
        outcome
    }
}

pub(super) fn fail(arrays: &[Array], failed: &Provenance) -> Result<()> {
    arrays.iter().map(|array| array.write_failed(failed, Intent::Infer)).fold(Ok(()), Result::and)
}

impl Queue {
    /// Returns whether the job can run already.
    pub fn push(&mut self, mut job: Job, reads: &[Array], writes: &[Array]) -> Result<bool> {
        heap::attempt(size_of::<Job>(), || self.jobs.try_reserve(1))?;
        job.add(reads, writes)?;
        UNFINISHED.fetch_add(1, Relaxed);
        self.progress += 1;
        let is_ready = job.is_ready();
        self.jobs.push_back(job);
        Ok(is_ready)
    }
}

/// Runs jobs until none is ready, with no lock held. It goes on after a failure, and returns the first.
pub(super) fn run_ready() -> Result<()> {
    let (mut outcome, mut start, mut queue) = (Ok(()), 0, QUEUE.lock());
    loop {
        // The job after one that has run is the likeliest to be ready.
        let count = queue.jobs.len();
        let found = (start..count).chain(0..start.min(count)).find(|&at| queue.jobs[at].is_ready());
        let Some(job) = found.and_then(|at| queue.jobs.remove(at)) else { return outcome };
        (start, queue.running) = (found.unwrap_or(0), queue.running + 1);
        drop(queue);
        outcome = outcome.and(job.run());
        queue = QUEUE.lock();
        (queue.running, queue.progress) = (queue.running - 1, queue.progress + 1);
        UNFINISHED.fetch_sub(1, Relaxed);
    }
}
