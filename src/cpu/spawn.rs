//! Starts a thread in a way that can fail, but can't kill the process.

use std::mem::MaybeUninit;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, Thread};

use crate::fault;

const STACK: usize = 2 << 20;

/// Returns once the thread runs `body`, or at once if there can be no such thread. It gets no signals:
/// those are for the program's own threads.
pub fn start(name: String, body: impl FnOnce() + Send + 'static) -> Option<Thread> {
    start_with_stack(name, STACK, body)
}

pub fn start_with_stack(name: String, stack: usize, body: impl FnOnce() + Send + 'static) -> Option<Thread> {
    // glibc aborts if a new thread finds no memory for its thread-local values. So there must be more room
    // than its stack takes, and the caller must not use that room up until the thread has its share.
    if fault::THREAD_START.fires() || !can_map(stack + STACK) {
        return None;
    }
    let is_running = Arc::new(AtomicBool::new(false));
    let flag = is_running.clone();
    let run = move || {
        flag.store(true, Ordering::Release);
        drop(flag);
        body();
    };
    let handle = without_signals(|| thread::Builder::new().name(name).stack_size(stack).spawn(run)).ok()?;
    while !is_running.load(Ordering::Acquire) {
        thread::yield_now();
    }
    Some(handle.thread().clone())
}

fn can_map(bytes: usize) -> bool {
    let (protection, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: a new anonymous mapping overlaps nothing, and nothing else knows of it.
    unsafe {
        let start = libc::mmap(std::ptr::null_mut(), bytes, protection, flags, -1, 0);
        start != libc::MAP_FAILED && libc::munmap(start, bytes) == 0
    }
}

/// A thread inherits the signal mask of the one that starts it.
fn without_signals<T>(work: impl FnOnce() -> T) -> T {
    let (mut all, mut old) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: `sigfillset` initialises `all`, and `pthread_sigmask` initialises `old`.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_BLOCK, all.as_ptr(), old.as_mut_ptr());
    }
    let result = work();
    // SAFETY: `old` was initialised above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, old.as_ptr(), std::ptr::null_mut()) };
    result
}
