//! Panics turned into errors, and the faults that tests inject.

use std::any::Any;
use std::cell::Cell;
use std::io::Write;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use crate::error::{Error, Result};
use crate::speculation::is_speculative;

thread_local! {
    /// Where this thread last panicked, which the payload doesn't say: as much of `file:line` as fits.
    static LOCATION: Cell<[u8; 128]> = const { Cell::new([0; 128]) };
}

/// Stops panics from printing, since each is returned as an error. The hook belongs to this library's
/// own copy of the standard library, so a Rust program that loads it keeps its own.
pub fn silence_panics() {
    panic::set_hook(Box::new(|info| {
        let mut text = [0; 128];
        if let Some(location) = info.location() {
            _ = write!(&mut text[..], " at {}:{}", location.file(), location.line());
        }
        LOCATION.set(text);
    }));
}

/// Runs `work`, and turns a panic into an internal error.
#[inline]
pub fn catch<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| Err(describe(payload)))
}

/// Carries an error from [`catch`] on another thread up this thread's stack, to its own `catch`.
pub fn resume(error: Error) -> ! {
    panic::resume_unwind(Box::new(error))
}

#[cold]
fn describe(payload: Box<dyn Any + Send>) -> Error {
    let payload = match payload.downcast::<Error>() {
        Ok(error) => return *error,
        Err(payload) => payload,
    };
    let text =
        payload.downcast_ref::<&str>().copied().or(payload.downcast_ref::<String>().map(String::as_str));
    let place = LOCATION.replace([0; 128]);
    let place = String::from_utf8_lossy(&place).replace('\0', "");
    Error::internal(format!(
        "panic{place}: {}. This is a bug in mxkeel; please report it.",
        text.unwrap_or("?")
    ))
}

/// A place where a test can make the library fail.
pub struct Trigger {
    /// How many passes remain up to and including the one that fails; 0 when not armed.
    countdown: AtomicU64,
    persistent: AtomicBool,
    fired: AtomicU64,
}

pub static ENTRY_PANIC: Trigger = Trigger::new();
pub static WORKER_PANIC: Trigger = Trigger::new();
pub static POOL_ALLOCATION: Trigger = Trigger::new();
pub static HEAP_ALLOCATION: Trigger = Trigger::new();
pub static THREAD_START: Trigger = Trigger::new();

impl Trigger {
    const fn new() -> Self {
        Self { countdown: AtomicU64::new(0), persistent: AtomicBool::new(false), fired: AtomicU64::new(0) }
    }

    /// Makes the `nth` pass from now fail, and every later one too if `persistent`. Zero disarms.
    /// Returns how often the trigger fired since it was last armed.
    pub fn arm(&self, nth: u64, persistent: bool) -> u64 {
        self.persistent.store(persistent, Relaxed);
        self.countdown.store(nth, Relaxed);
        self.fired.swap(0, Relaxed)
    }

    /// Counts one pass, and says whether it must fail.
    #[inline]
    pub fn fires(&self) -> bool {
        self.countdown.load(Relaxed) != 0 && !is_speculative() && self.count_down()
    }

    #[cold]
    fn count_down(&self) -> bool {
        let floor = u64::from(self.persistent.load(Relaxed));
        let before =
            self.countdown.fetch_update(Relaxed, Relaxed, |left| Some(left.checked_sub(1)?.max(floor)));
        let fires = before == Ok(1);
        self.fired.fetch_add(u64::from(fires), Relaxed);
        fires
    }
}
