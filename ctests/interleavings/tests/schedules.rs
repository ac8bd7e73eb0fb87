//! Each scenario runs under many schedules. A deadlock or an endless wait fails it, as an assertion does.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use interleavings::device::Device;
use interleavings::storage::{Locks, Storage};
use interleavings::sync::step;
use interleavings::{fork, spawn, threads};
use shuttle::rand::{Rng, thread_rng};
use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::{Config, Runner, thread};

/// Half the schedules are uniformly random, and half let one thread run far ahead of the others.
fn explore(scenario: fn()) {
    // The scenarios share the library's statics.
    static ALONE: Mutex<()> = Mutex::new(());
    let _alone = ALONE.lock().unwrap();
    let schedules = std::env::var("SCHEDULES").map_or(20_000, |count| count.parse().unwrap()) / 2;
    let config = || {
        let mut config = Config::new();
        config.stack_size = 1 << 18;
        config
    };
    Runner::new(RandomScheduler::new_from_seed(1, schedules), config()).run(scenario);
    Runner::new(PctScheduler::new_from_seed(1, 4, schedules), config()).run(scenario);
}

fn together(count: usize, work: impl Fn(usize) + Send + Sync + 'static) {
    let work = Arc::new(work);
    let start = |index| {
        let work = work.clone();
        thread::spawn(move || work(index))
    };
    (0..count).map(start).collect::<Vec<_>>().into_iter().for_each(|thread| thread.join().unwrap());
}

/// Each operator moves a unit between two storages and reads two more, any of which may be the same.
#[test]
fn operators_neither_deadlock_nor_see_each_other_half_done() {
    explore(|| {
        let storages: [_; 3] = std::array::from_fn(|_| Storage::new(Device, 4, 100));
        together(3, move |_| {
            for _ in 0..2 {
                let [from, to, first, second] = [(); 4].map(|()| &*storages[thread_rng().gen_range(0..3)]);
                let requests = [(first, false), (from, true), (second, false), (to, true)];
                let mut locks = Locks::default();
                locks.take(requests.into_iter()).unwrap();
                for (storage, change) in [(from, -1), (to, 1)] {
                    let count = locks.contents_mut(storage);
                    *count = count.wrapping_add_signed(change);
                    step();
                }
                drop(locks);
                let mut locks = Locks::default();
                locks.take(storages.iter().rev().map(|storage| (&**storage, false))).unwrap();
                assert_eq!(storages.iter().map(|storage| locks.contents(storage)).sum::<u32>(), 300);
            }
        });
    });
}

#[test]
fn no_call_is_inside_while_a_thread_forks() {
    static WORKING: AtomicUsize = AtomicUsize::new(0);
    static FORKING: AtomicBool = AtomicBool::new(false);

    fn work() {
        assert!(!FORKING.load(Relaxed));
        WORKING.fetch_add(1, Relaxed);
        step();
        WORKING.fetch_sub(1, Relaxed);
    }

    fn fork_once() {
        fork::before();
        assert!(!FORKING.swap(true, Relaxed));
        // Another fork handler of the program calls the library.
        fork::inside(step);
        assert_eq!(WORKING.load(Relaxed), 0);
        FORKING.store(false, Relaxed);
        fork::after_in_parent();
    }

    explore(|| {
        together(4, |role| match role {
            0 => fork_once(),
            1 => (0..2).for_each(|_| fork::inside(work)),
            // A call whose callback calls the library, or forks.
            _ => fork::inside(|| {
                work();
                fork::outside(|| if role == 2 { fork::inside(work) } else { fork_once() });
                work();
            }),
        });
    });
}

#[test]
fn each_task_runs_once_and_within_its_job() {
    explore(|| {
        together(2, |caller| {
            threads::set_count(2 + caller);
            for _ in 0..2 {
                let [runs, busy] = [(); 2].map(|()| [const { AtomicUsize::new(0) }; 3]);
                threads::for_each(3, |task, worker| {
                    assert!(worker < 2 + caller && busy[worker].fetch_add(1, Relaxed) == 0);
                    threads::for_each(2, |_, inner| assert_eq!(inner, 0));
                    runs[task].fetch_add(1, Relaxed);
                    busy[worker].fetch_sub(1, Relaxed);
                });
                assert_eq!(runs.each_ref().map(|count| count.load(Relaxed)), [1; 3]);
                // Sometimes for long enough that the workers go to sleep.
                (0..thread_rng().gen_range(0..2) * 80).for_each(|_| thread::yield_now());
            }
        });
        spawn::stop_all();
    });
}
