//! Running a kernel's tasks, each with scratch, on as many threads as the work deserves.

use std::ops::Range;

use super::threads::{self, PerWorker};
use super::vector::Real;
use crate::error::Result;
use crate::memory::Scratch;

/// The threads worth using for a job of about `work` vector operations.
pub(super) fn threads_for(work: usize) -> usize {
    const WORTH_A_THREAD: usize = 1 << 13;
    (work / WORTH_A_THREAD).clamp(1, threads::count())
}

/// Part `index` of `0..total` cut into `parts` nearly equal ones.
pub(super) fn share(total: usize, parts: usize, index: usize) -> Range<usize> {
    let (size, larger) = (total / parts, total % parts);
    let start = |index: usize| index * size + index.min(larger);
    start(index)..start(index + 1)
}

/// `whole` cut into pieces of `size`, the last of which may be shorter.
pub(super) fn pieces(whole: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    whole.clone().step_by(size).map(move |start| start..whole.end.min(start + size))
}

/// Calls `body` with each task's number.
pub(super) fn for_each(tasks: usize, work: usize, body: &(dyn Fn(usize) + Sync)) {
    if threads_for(work) == 1 {
        (0..tasks).for_each(body);
    } else {
        threads::for_each(tasks, |task, _| body(task));
    }
}

/// The scratch of the threads that will run a job. A kernel takes it before it writes any output, and then
/// cannot fail, however many rounds of tasks it runs.
pub(super) enum WorkerScratch<T: Real> {
    Alone(Scratch<T>),
    Together(PerWorker<T>),
}

impl<T: Real> WorkerScratch<T> {
    pub fn new(work: usize, scratch_len: usize) -> Result<Self> {
        match threads_for(work) {
            1 => Scratch::new(scratch_len).map(Self::Alone),
            _ => PerWorker::new(scratch_len).map(Self::Together),
        }
    }

    /// The bytes that [`WorkerScratch::new`] takes.
    pub fn bytes(work: usize, scratch_len: usize) -> usize {
        (if threads_for(work) == 1 { 1 } else { threads::count() }) * scratch_len * size_of::<T>()
    }

    /// Calls `body` with each task's number and its aligned scratch.
    pub fn run(&mut self, tasks: usize, body: &(dyn Fn(usize, &mut [T]) + Sync)) {
        match self {
            Self::Alone(scratch) => (0..tasks).for_each(|task| body(task, scratch)),
            Self::Together(scratch) => {
                threads::for_each(tasks, |task, worker| scratch.with(worker, |scratch| body(task, scratch)));
            }
        }
    }
}
