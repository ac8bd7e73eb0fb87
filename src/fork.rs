//! Makes `fork` safe at any moment.
//!
//! Every call into the library passes a gate. A fork closes it and waits for the calls inside to
//! leave, so the child inherits no held lock, half-run initialiser or half-written array. A call steps
//! [`outside`] for anything that may wait on the rest of the program: callbacks and file I/O.

use std::cell::Cell;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use crate::sync::{AtomicBool, AtomicU32, AtomicUsize, thread};

static CALLS_INSIDE: AtomicUsize = AtomicUsize::new(0);
static CLOSED: AtomicBool = AtomicBool::new(false);
static GENERATION: AtomicU32 = AtomicU32::new(0);
static COUNT: AtomicU32 = AtomicU32::new(0);

thread_local! {
    /// Whether this thread has passed the gate. It has no destructor, so it works while a thread ends.
    static INSIDE: Cell<bool> = const { Cell::new(false) };
    static FORKING: Cell<bool> = const { Cell::new(false) };
}

/// How many forks lie between the process that loaded the library and this one. State that a
/// child can't use, such as threads, is stamped with it.
pub fn generation() -> u32 {
    GENERATION.load(SeqCst)
}

/// How often this process and its ancestors have forked.
pub fn count() -> u32 {
    COUNT.load(SeqCst)
}

/// Whether another thread is in a call, for a caller that is in one itself.
pub fn has_company() -> bool {
    CALLS_INSIDE.load(SeqCst) > 1
}

/// Runs `work` while no fork can happen.
#[inline]
pub fn inside<T>(work: impl FnOnce() -> T) -> T {
    let _restore = Restore(move_to(true));
    work()
}

/// Runs `work` while forks may happen. The caller must hold no lock.
pub fn outside<T>(work: impl FnOnce() -> T) -> T {
    let _restore = Restore(move_to(false));
    work()
}

struct Restore(bool);

impl Drop for Restore {
    fn drop(&mut self) {
        move_to(self.0);
    }
}

/// Returns whether the thread was inside before.
fn move_to(inside: bool) -> bool {
    let was_inside = INSIDE.replace(inside);
    if was_inside && !inside {
        CALLS_INSIDE.fetch_sub(1, SeqCst);
    } else if inside && !was_inside {
        CALLS_INSIDE.fetch_add(1, SeqCst);
        // The forking thread itself may pass: the program's own fork handlers can call the library.
        while CLOSED.load(SeqCst) && !FORKING.get() {
            CALLS_INSIDE.fetch_sub(1, SeqCst);
            wait_until(|| !CLOSED.load(SeqCst));
            CALLS_INSIDE.fetch_add(1, SeqCst);
        }
    }
    was_inside
}

/// Forks are rare and slow, so polling costs nothing and leaves no queue of waiters to inherit.
fn wait_until(condition: impl Fn() -> bool) {
    while !condition() {
        thread::sleep(Duration::from_micros(50));
    }
}

pub extern "C" fn before() {
    wait_until(|| !CLOSED.swap(true, SeqCst));
    FORKING.set(true);
    wait_until(|| CALLS_INSIDE.load(SeqCst) == usize::from(INSIDE.get()));
}

pub extern "C" fn after_in_parent() {
    COUNT.fetch_add(1, SeqCst);
    FORKING.set(false);
    CLOSED.store(false, SeqCst);
}

pub extern "C" fn after_in_child() {
    // A thread that was just finding the gate closed is still counted, and doesn't exist here.
    CALLS_INSIDE.store(usize::from(INSIDE.get()), SeqCst);
    GENERATION.fetch_add(1, SeqCst);
    after_in_parent();
}
