//! The thread on which Python's main thread has the passes of its custom operators run, as in 1.9.1.
//!
//! The frontend catches every ordinary exception in those, and so would take a signal handler's for the operator's own.
//! Python runs no handler on this thread, and the main one meets the signal when the library returns.

use std::sync::{Arc, Condvar, PoisonError};

use crate::activity::Activity;
use crate::cpu::{spawn, threads};
use crate::fork;
use crate::mode::Mode;
use crate::storage::ThreadFailures;
use crate::sync::Lock;
use crate::sys::signals::Mask;

/// As large as a main thread's.
const STACK: usize = 8 << 20;

struct Job(*mut (dyn FnMut() + 'static));

// SAFETY: the thread that owns the closure does nothing but wait while another runs it.
unsafe impl Send for Job {}

#[derive(Default)]
struct Mailbox {
    /// It is emptied once the job has run.
    job: Lock<Option<Job>>,
    changed: Condvar,
}

impl Mailbox {
    fn wait_until(&self, is_full: bool) -> Option<Job> {
        let job = self.changed.wait_while(self.job.lock(), |job| job.is_some() != is_full);
        job.unwrap_or_else(PoisonError::into_inner).as_ref().map(|job| Job(job.0))
    }

    fn put(&self, job: Option<Job>) {
        self.job.replace(job);
        self.changed.notify_one();
    }

    /// It ends only in a child that a callback has forked, where no caller waits.
    fn serve(&self, generation: u32) {
        while let Some(job) = self.wait_until(true) {
            // SAFETY: the owner keeps the closure alive, and leaves it alone, until the mailbox is empty.
            unsafe { (*job.0)() };
            if fork::generation() != generation {
                return;
            }
            self.put(None);
        }
    }

    /// That of this process's thread, unless the thread can't start.
    fn get() -> Option<Arc<Self>> {
        static CURRENT: Lock<Option<(u32, Arc<Mailbox>)>> = Lock::new(None);
        let (mut current, generation) = (CURRENT.lock(), fork::generation());
        if current.as_ref().is_none_or(|(started_in, _)| *started_in != generation) {
            let mailbox = Arc::<Self>::default();
            let served = mailbox.clone();
            spawn::start_with_stack("mxkeel-callback".into(), STACK, move || served.serve(generation))?;
            *current = Some((generation, mailbox));
        }
        current.as_ref().map(|(_, mailbox)| mailbox.clone())
    }
}

/// Runs `work` with all that the library knows of this thread, which must be the main one, while forks may happen.
pub fn run(work: &mut dyn FnMut()) {
    let Some(mailbox) = fork::inside(Mailbox::get) else {
        return fork::outside(work);
    };
    let (mode, count, activity) = (Mode::current(), threads::count(), Activity::current());
    // The processes that a callback starts inherit its mask.
    let (mask, mut failures) = (Mask::current(), ThreadFailures::default());
    failures.swap();
    let job: &mut dyn FnMut() = &mut || {
        threads::set_count(count);
        activity.begin();
        failures.swap();
        mask.during(|| mode.during(&mut *work));
        failures.swap();
    };
    // SAFETY: this only erases the lifetime. The closure is not used once the mailbox is empty again.
    let job =
        Job(unsafe { std::mem::transmute::<*mut (dyn FnMut() + '_), *mut (dyn FnMut() + 'static)>(job) });
    fork::outside(|| {
        mailbox.put(Some(job));
        mailbox.wait_until(false);
    });
    failures.swap();
}
