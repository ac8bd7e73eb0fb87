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

/// Calls `body` with each task's number and `scratch_len` elements of aligned scratch.
pub(super) fn run<T: Real>(
    tasks: usize,
    work: usize,
    scratch_len: usize,
    body: &(dyn Fn(usize, &mut [T]) + Sync),
) -> Result<()> {
    if tasks <= 1 || threads_for(work) == 1 {
        let mut scratch = Scratch::<T>::new(scratch_len)?;
        (0..tasks).for_each(|task| body(task, &mut scratch));
        return Ok(());
    }
    let scratch = PerWorker::<T>::new(scratch_len)?;
    threads::for_each(tasks, |task, worker| scratch.with(worker, |scratch| body(task, scratch)));
    Ok(())
}
