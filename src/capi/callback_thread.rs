//! The thread on which the callbacks of Python's main thread run.
//!
//! Python runs signal handlers on its main thread, in whatever code is running there. If that is a ctypes callback, the
//! `KeyboardInterrupt` or `SystemExit` is dropped, and the callback ends halfway. So the main thread hands its callbacks
//! over and waits, and meets the signal when the library returns. Other languages get theirs on the calling thread,
//! which R and Perl need.

use std::ffi::{CStr, c_int, c_void};
use std::sync::{Arc, Condvar, PoisonError};

use crate::activity::Activity;
use crate::cpu::{spawn, threads};
use crate::engine::ThreadFailures;
use crate::fork;
use crate::mode::Mode;
use crate::sync::{Lock, Once};

/// As large as a main thread's.
const STACK: usize = 8 << 20;

/// The functions of Python's C API that say whether this thread has come from Python code.
struct Python {
    is_initialized: unsafe extern "C" fn() -> c_int,
    thread_state: unsafe extern "C" fn() -> *mut c_void,
    holds_gil: unsafe extern "C" fn() -> c_int,
}

impl Python {
    fn find() -> Option<Self> {
        /// `F` must be the function's type.
        unsafe fn function<F: Copy>(name: &CStr) -> Option<F> {
            // SAFETY: the name is a C string, and the caller's promise.
            unsafe {
                let address = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
                (!address.is_null()).then(|| std::mem::transmute_copy(&address))
            }
        }
        // SAFETY: these are their types in every Python 3.
        unsafe {
            Some(Self {
                is_initialized: function(c"Py_IsInitialized")?,
                thread_state: function(c"PyGILState_GetThisThreadState")?,
                holds_gil: function(c"PyGILState_Check")?,
            })
        }
    }
}

/// Whether this is the main thread, in a call that Python has made without its lock. With the lock held here, or once
/// Python is ending, no other thread could run a callback.
fn is_pythons_main_thread() -> bool {
    static PYTHON: Once<Option<Python>> = Once::new();
    let Some(python) = PYTHON.get_or_init(Python::find) else { return false };
    // SAFETY: any thread may call these, with or without the lock.
    unsafe {
        libc::syscall(libc::SYS_gettid) == libc::c_long::from(libc::getpid())
            && (python.is_initialized)() != 0
            && !(python.thread_state)().is_null()
            && (python.holds_gil)() == 0
    }
}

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

/// Sets the calling thread's signal mask, if one is given, and returns the old one.
fn swap_signal_mask(mask: Option<&libc::sigset_t>) -> libc::sigset_t {
    // SAFETY: a zeroed set is a valid one, and the pointers are null or to live sets.
    unsafe {
        let mut old = std::mem::zeroed();
        libc::pthread_sigmask(libc::SIG_SETMASK, mask.map_or(std::ptr::null(), std::ptr::from_ref), &mut old);
        old
    }
}

/// Runs `work`, on this thread or else with all that the library knows of this thread, while forks may happen.
pub fn run(work: &mut dyn FnMut()) {
    let Some(mailbox) = fork::inside(|| is_pythons_main_thread().then(Mailbox::get).flatten()) else {
        return fork::outside(work);
    };
    let (mode, count, activity) = (Mode::current(), threads::count(), Activity::current());
    // The processes that a callback starts inherit its mask.
    let (mask, mut failures) = (swap_signal_mask(None), ThreadFailures::default());
    failures.swap();
    let job: &mut dyn FnMut() = &mut || {
        let idle_mask = swap_signal_mask(Some(&mask));
        threads::set_count(count);
        activity.begin();
        failures.swap();
        mode.during(&mut *work);
        failures.swap();
        swap_signal_mask(Some(&idle_mask));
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
