//! The worker threads that one operator's tasks are spread over.
//!
//! The calling thread always works too, and waits only for workers that have joined its job. So a job
//! finishes even if no worker wakes in time, can be started, or survived a fork. One job has the
//! workers at a time; a caller that finds them busy does its own tasks, since the cores are busy too.
//!
//! Each thread starts on a stretch of the tasks that is its own, and then helps with the others'. So from one
//! operator to the next, a part of an array tends to stay in the cache of one core.

use std::cell::Cell;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::time::Duration;

use bytemuck::Pod;

use super::disjoint::Disjoint;
use super::spawn;
use crate::error::{Error, Result, quoted};
use crate::memory::{Scratch, heap};
use crate::speculation::{is_speculative, speculatively};
use crate::sync::thread::{self, Thread};
use crate::sync::{AtomicBool, AtomicPtr, AtomicUsize, Instant, Lock, Once, spin_loop};
use crate::{fault, fork};

const MAX_THREADS: usize = 1024;

/// With more threads than this, several start on one stretch.
const MAX_STRETCHES: usize = 16;

/// How long an idle worker spins before it sleeps: long enough to bridge two calls from Python.
const SPIN: Duration = Duration::from_micros(200);

thread_local! {
    /// This thread's own thread count, or 0 for the default. It is 1 while the thread runs a task.
    static COUNT: Cell<usize> = const { Cell::new(0) };
}

/// How many threads a job started now would use.
pub fn count() -> usize {
    static DEFAULT: Once<usize> = Once::new();
    match COUNT.get() {
        0 => *DEFAULT.get_or_init(default_count),
        count => count,
    }
}

/// `OMP_NUM_THREADS`, or else all the cores.
fn default_count() -> usize {
    let setting = std::env::var("OMP_NUM_THREADS").ok();
    let chosen =
        setting.and_then(|text| text.split(',').next()?.trim().parse().ok()).filter(|&count| count > 0);
    chosen.unwrap_or_else(cores).min(max_threads())
}

/// Those that affinity and the cgroup allow.
pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Whether `MXNET_ENGINE_TYPE` asks for every operator to run on the calling thread alone.
pub fn is_naive() -> Result<bool> {
    match &*std::env::var_os("MXNET_ENGINE_TYPE").unwrap_or_default().to_string_lossy() {
        "NaiveEngine" => Ok(true),
        "" | "ThreadedEngine" | "ThreadedEnginePerDevice" => Ok(false),
        other => bail!(
            "MXNET_ENGINE_TYPE is {}, but must be NaiveEngine, ThreadedEngine or ThreadedEnginePerDevice",
            quoted(other)
        ),
    }
}

fn max_threads() -> usize {
    static MAX: Once<usize> = Once::new();
    *MAX.get_or_init(|| if is_naive().unwrap_or(false) { 1 } else { MAX_THREADS })
}

/// Sets the count for jobs that the calling thread starts, as OpenMP does.
pub fn set_count(count: usize) {
    COUNT.set(count.clamp(1, max_threads()));
}

/// Calls `task(index, worker)` for each index below `tasks`. `worker` is below [`count`], and no two
/// tasks that run at once have the same. A job started from inside a task runs on that thread alone.
#[inline]
pub fn for_each(tasks: usize, task: impl Fn(usize, usize) + Sync) {
    if tasks == 1 { task(0, 0) } else { for_each_among(MAX_THREADS, tasks, &task) }
}

/// Calls `task(index, chunk)` for each chunk of `data`. The last chunk may be shorter.
#[inline]
pub fn for_each_chunk<T: Send>(data: &mut [T], chunk_len: usize, task: impl Fn(usize, &mut [T]) + Sync) {
    if (1..=chunk_len).contains(&data.len()) {
        return task(0, data);
    }
    let (len, chunk_len, data) = (data.len(), chunk_len.max(1), Disjoint::new(data));
    for_each(len.div_ceil(chunk_len), |index, _| {
        // SAFETY: each task has a chunk of its own.
        task(index, unsafe { data.part(index * chunk_len, chunk_len.min(len - index * chunk_len)) });
    });
}

/// Calls `task(item, worker)` for each item. Zip `chunks_mut` iterators to write several outputs.
#[inline]
pub fn for_each_item<I>(items: I, task: impl Fn(I::Item, usize) + Sync)
where
    I: ExactSizeIterator + Send,
{
    let (tasks, items) = (items.len(), Lock::new(items));
    for_each(tasks, |_, worker| {
        let item = items.lock().next();
        if let Some(item) = item {
            task(item, worker);
        }
    });
}

/// Likewise, but ends with the error of the first item that failed.
pub fn try_for_each_item<I>(items: I, task: impl Fn(I::Item) -> Result<()> + Sync) -> Result<()>
where
    I: ExactSizeIterator + Send,
{
    let first = Lock::new(None::<(usize, Error)>);
    for_each_item(items.enumerate(), |(index, item), _| {
        if let Err(error) = task(item) {
            let mut first = first.lock();
            *first = first.take().filter(|first| first.0 < index).or(Some((index, error)));
        }
    });
    first.replace(None).map_or(Ok(()), |(_, error)| Err(error))
}

/// A scratch buffer for each worker of a job.
pub struct PerWorker<T: Pod>(Vec<Lock<Scratch<T>>>);

impl<T: Pod> PerWorker<T> {
    /// Takes `len` elements for each worker. Their contents are arbitrary.
    pub fn new(len: usize) -> Result<Self> {
        (0..count()).map(|_| Scratch::new(len).map(Lock::new)).collect::<Result<_>>().map(Self)
    }

    pub fn with<R>(&self, worker: usize, work: impl FnOnce(&mut [T]) -> R) -> R {
        work(&mut self.0[worker].lock())
    }
}

/// How many of a stretch's tasks have been taken. It has a cache line to itself.
#[repr(align(64))]
struct Taken(AtomicUsize);

struct Job<'a> {
    task: &'a (dyn Fn(usize, usize) + Sync),
    tasks: usize,
    threads: usize,
    taken: [Taken; MAX_STRETCHES],
    panic: Lock<Option<Error>>,
    /// A shortage of heap that a worker met. It belongs to the call, not to that worker's later jobs.
    shortage: std::sync::atomic::AtomicUsize,
}

impl Job<'_> {
    fn work(&self, worker: usize) {
        let outer = COUNT.replace(1);
        let outcome = fault::catch(|| {
            if worker > 0 && fault::WORKER_PANIC.fires() {
                panic!("injected in a worker");
            }
            let stretches = self.threads.min(MAX_STRETCHES);
            for stretch in (worker..worker + stretches).map(|stretch| stretch % stretches) {
                let [start, end] = [stretch, stretch + 1].map(|at| self.tasks * at / stretches);
                let next = || start + self.taken[stretch].0.fetch_add(1, Relaxed);
                std::iter::repeat_with(next)
                    .take_while(|&index| index < end)
                    .for_each(|index| (self.task)(index, worker));
            }
            Ok(())
        });
        COUNT.set(outer);
        if let Err(error) = outcome {
            self.taken.iter().take(self.threads).for_each(|taken| taken.0.store(self.tasks, Relaxed));
            self.panic.lock().get_or_insert(error);
        }
    }
}

/// Where the calling thread posts a job for the workers.
struct JobSlot {
    job: AtomicPtr<Job<'static>>,
    /// `OPEN` while workers may join, plus `JOINED` for each that has joined and not left.
    state: AtomicUsize,
    /// Counts the jobs posted, so that a worker joins each one once.
    posted: AtomicUsize,
    taken: AtomicBool,
    /// The workers, and the fork generation that started them.
    workers: Lock<(u32, Vec<Thread>)>,
}

const OPEN: usize = 1;
const JOINED: usize = 2;

/// The second has the workers for speculation, which must not keep an operator from the others.
static JOB_SLOTS: [JobSlot; 2] = [const {
    JobSlot {
        job: AtomicPtr::new(std::ptr::null_mut()),
        state: AtomicUsize::new(0),
        posted: AtomicUsize::new(0),
        taken: AtomicBool::new(false),
        workers: Lock::new((0, Vec::new())),
    }
}; 2];

fn own_slot() -> &'static JobSlot {
    &JOB_SLOTS[usize::from(is_speculative())]
}

/// As [`for_each`], on at most this many workers.
pub fn for_each_among(workers: usize, tasks: usize, task: &(dyn Fn(usize, usize) + Sync)) {
    let (slot, threads) = (own_slot(), count().min(workers).min(tasks));
    let taken = std::array::from_fn(|_| Taken(AtomicUsize::new(0)));
    let job = Job { task, tasks, threads, taken, panic: Lock::new(None), shortage: 0.into() };
    if threads <= 1 || slot.taken.swap(true, Acquire) {
        job.work(0);
    } else {
        slot.job.store(std::ptr::from_ref(&job).cast_mut().cast(), Relaxed);
        slot.state.store(OPEN, Release);
        slot.posted.fetch_add(1, Release);
        wake(threads - 1);
        job.work(0);
        slot.state.fetch_and(!OPEN, AcqRel);
        while !spin_until(|| slot.state.load(Acquire) == 0) {
            thread::yield_now();
        }
        slot.taken.store(false, Release);
        heap::note_shortage(job.shortage.load(Relaxed));
    }
    if let Some(error) = job.panic.replace(None) {
        fault::resume(error);
    }
}

/// Wakes `wanted` workers, starting those that don't exist yet. One that can't start is done without.
fn wake(wanted: usize) {
    let (generation, workers) = &mut *own_slot().workers.lock();
    if *generation != fork::generation() {
        *generation = fork::generation();
        workers.clear();
    }
    while workers.len() < wanted {
        let worker = workers.len() + 1;
        let started = match is_speculative() {
            true => spawn::start(format!("mxkeel-load-{worker}"), move || speculatively(|| serve(worker))),
            false => spawn::start(format!("mxkeel-{worker}"), move || serve(worker)),
        };
        let Some(thread) = started else { break };
        workers.push(thread);
    }
    workers.iter().take(wanted).for_each(Thread::unpark);
}

fn serve(worker: usize) {
    let slot = own_slot();
    loop {
        let seen = slot.posted.load(Acquire);
        let join = |state| (state & OPEN != 0).then_some(state + JOINED);
        if slot.state.fetch_update(Acquire, Relaxed, join).is_ok() {
            // SAFETY: the job was stored before the slot opened, and its owner doesn't return
            // until the slot is closed and every worker that joined has left.
            let job = unsafe { &*slot.job.load(Relaxed) };
            let wanted = worker < job.threads;
            if wanted {
                job.work(worker);
                job.shortage.fetch_max(heap::take_shortage(), Relaxed);
            }
            slot.state.fetch_sub(JOINED, Release);
            if !wanted {
                thread::park();
                continue;
            }
        }
        let has_news = || slot.posted.load(Acquire) != seen;
        if !spin_until(has_news) {
            while !has_news() {
                thread::park();
            }
        }
    }
}

/// Spins for at most [`SPIN`], and says whether the condition came true.
fn spin_until(condition: impl Fn() -> bool) -> bool {
    let mut started = None;
    loop {
        for _ in 0..64 {
            if condition() {
                return true;
            }
            spin_loop();
        }
        if started.get_or_insert_with(Instant::now).elapsed() > SPIN {
            return false;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_task_runs_once_while_callers_compete() {
        thread::scope(|scope| {
            for threads in 1..5 {
                scope.spawn(move || {
                    set_count(threads);
                    for len in 0..300 {
                        let mut data = vec![0; len];
                        for_each_chunk(&mut data, 7, |index, chunk| {
                            chunk.iter_mut().for_each(|x| *x += index + 1)
                        });
                        assert!(data.iter().enumerate().all(|(at, &x)| x == at / 7 + 1));
                        for_each(len, |_, worker| assert!(worker < threads));
                    }
                });
            }
        });
    }

    #[test]
    fn a_workers_shortage_fails_its_own_call_and_no_later_one() {
        set_count(2);
        let on_a_worker = |task: &(dyn Fn() + Sync)| {
            let is_done = AtomicBool::new(false);
            while !is_done.load(Relaxed) {
                for_each(64, |_, worker| {
                    if worker > 0 {
                        task();
                        is_done.store(true, Relaxed);
                    }
                    thread::yield_now();
                });
            }
        };
        on_a_worker(&|| heap::note_shortage(5));
        assert_eq!(heap::take_shortage(), 5);
        on_a_worker(&|| heap::check().unwrap());
        heap::check().unwrap();
    }

    #[test]
    fn a_panic_in_a_task_reaches_the_caller_and_the_next_job_works() {
        set_count(3);
        let outcome = fault::catch(|| {
            for_each(100, |index, _| assert!(index != 57, "task failed"));
            Ok(())
        });
        assert!(outcome.unwrap_err().to_string().contains("task failed"));
        let total = AtomicUsize::new(0);
        for_each(100, |index, _| _ = total.fetch_add(index, Relaxed));
        assert_eq!(total.into_inner(), 4950);
    }
}
