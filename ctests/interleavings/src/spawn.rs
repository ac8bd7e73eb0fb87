//! Starts the library's workers as shuttle's threads, now and then fails to, and ends them after a run.

use std::panic::{self, AssertUnwindSafe};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use shuttle::rand::{Rng, thread_rng};
use shuttle::thread::{self, JoinHandle, Thread};

pub(crate) struct Stopped;

pub(crate) static STOPPING: AtomicBool = AtomicBool::new(false);
static WORKERS: Mutex<Vec<JoinHandle<()>>> = Mutex::new(Vec::new());

pub fn start(_name: String, body: impl FnOnce() + Send + 'static) -> Option<Thread> {
    if thread_rng().gen_ratio(1, 8) {
        return None;
    }
    let handle = thread::spawn(move || {
        assert!(panic::catch_unwind(AssertUnwindSafe(body)).unwrap_err().is::<Stopped>(), "a worker died");
    });
    let thread = handle.thread().clone();
    WORKERS.lock().unwrap().push(handle);
    Some(thread)
}

/// Leaves the library as it is in the child of a fork, which has lost its workers too.
pub fn stop_all() {
    STOPPING.store(true, Relaxed);
    let workers = std::mem::take(&mut *WORKERS.lock().unwrap());
    for worker in workers {
        worker.thread().unpark();
        worker.join().unwrap();
    }
    STOPPING.store(false, Relaxed);
    crate::fork::after_in_child();
}
