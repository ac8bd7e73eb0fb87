//! Starts a thread in a way that can fail, but can't kill the process.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, Thread};

use crate::fault;
use crate::sys::pages::can_map;
use crate::sys::signals::Mask;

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
    // A thread inherits the mask of the one that starts it.
    let handle =
        Mask::all().during(|| thread::Builder::new().name(name).stack_size(stack).spawn(run)).ok()?;
    while !is_running.load(Ordering::Acquire) {
        thread::yield_now();
    }
    Some(handle.thread().clone())
}
