//! Calling back into the program.

use std::cell::Cell;
use std::ffi::CString;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::callback_thread;
use super::prelude::*;
use super::python::{Escaped, Python};
use crate::error::Kind;
use crate::fork;
use crate::runners::Monitor;

/// Set once the program says that it is shutting down. Its interpreter may have freed its callbacks by the
/// time it frees our handles, so from then on objects are dropped without telling it.
pub static IS_SHUTTING_DOWN: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// Where the callback that this thread is in keeps the failure of its own calls, or null.
    static FAILURE: Cell<*mut Option<Error>> = const { Cell::new(std::ptr::null_mut()) };
}

/// Keeps the error of a call, if a callback has made it. Most callbacks have no way to pass one on. `None` says that the
/// callback has gone on to compute or write something, and so has dealt with its error.
#[inline]
pub fn note_outcome(error: Option<&Error>) {
    // SAFETY: the pointer is to a local of the `run` that is running on this thread, which leaves it alone meanwhile.
    if let Some(failure) = unsafe { FAILURE.get().as_mut() } {
        *failure = error.cloned();
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// The forward or backward pass of a custom operator or function, or the deleter that may follow it.
    Pass,
    /// Any other. It must run on the calling thread, whose locks it may take again.
    Other,
}

/// Returns the error of the callback's own calls, and that of an exception which has escaped from it.
fn run(role: Role, callback: &mut dyn FnMut()) -> [Option<Error>; 2] {
    let python = fork::inside(Python::of_caller).filter(|_| !IS_SHUTTING_DOWN.load(Relaxed));
    let is_handed_over = role == Role::Pass && python.is_some() && crate::sys::thread::is_main();
    let (mut failure, mut escaped) = (None, Escaped::default());
    let mut work = || {
        let outer = FAILURE.replace(&raw mut failure);
        match python.filter(|_| !is_handed_over) {
            Some(python) => crate::sys::thread::park_on_exit(&mut || python.watch(&mut escaped, callback)),
            None => crate::sys::thread::park_on_exit(callback),
        }
        FAILURE.set(outer);
    };
    if is_handed_over {
        callback_thread::run(&mut work)
    } else {
        fork::outside(work)
    }
    // The callback's own calls have dealt with any shortage of heap that they met.
    heap::take_shortage();
    [failure, escaped.error]
}

/// Runs a callback that returns nothing, and gives any error that it has not dealt with. It may call the library, wait
/// for other threads or fork, so no lock may be held.
pub fn call_out(mut callback: impl FnMut()) -> Result<()> {
    let [failure, escaped] = run(Role::Other, &mut callback);
    failure.or(escaped).map_or(Ok(()), Err)
}

fn run_with_status(role: Role, mut callback: impl FnMut() -> c_int) -> Result<(), Option<Error>> {
    /// A ctypes callback that an exception escapes from unwatched returns whatever lay on the stack, which had better be 0.
    #[inline(never)]
    fn clear_stack() {
        std::hint::black_box(&mut [0u8; 2048]);
    }
    let mut status = 0;
    let [failure, escaped] = run(role, &mut || {
        clear_stack();
        status = callback();
    });
    if status == 0 || escaped.is_some() { Err(failure.or(escaped)) } else { Ok(()) }
}

/// Runs a callback that returns nonzero for success. If it fails, the error is its cause, where that is known.
pub fn call_with_status(callback: impl FnMut() -> c_int) -> Result<(), Option<Error>> {
    run_with_status(Role::Other, callback)
}

/// The error for a callback that has reported failure, from the `cause` within it. A shortage stays what it is.
pub fn callback_failed(subject: std::fmt::Arguments, cause: Option<Error>) -> Error {
    match cause {
        Some(cause) if cause.kind() == Kind::OutOfMemory => cause.during(subject),
        Some(cause) => Error::invalid(format!("{subject} failed: {cause}")),
        None => Error::invalid(format!("{subject} failed")),
    }
}

/// A pointer that the library only hands back to its owner.
#[derive(Clone, Copy)]
pub struct UserData(usize);

impl UserData {
    pub fn new(pointer: *mut c_void) -> Self {
        Self(pointer.expose_provenance())
    }

    pub fn pointer(self) -> *mut c_void {
        std::ptr::with_exposed_provenance_mut(self.0)
    }
}

pub fn c_text(text: &str) -> Result<CString> {
    let bytes = heap::collect(text.bytes().chain([0]))?;
    CString::from_vec_with_nul(bytes).map_err(|_| Error::invalid("a name has a zero byte"))
}

/// A monitor that gives `callback` a value's name, its operator's name and a new handle.
pub fn monitor(
    sees_inputs: bool,
    callback: impl Fn(*const c_char, *const c_char, NDArrayHandle) + Send + Sync + 'static,
) -> Arc<Monitor> {
    let callback = move |name: &str, operator: &str, array: NDArray| {
        let (name, operator, handle) = (c_text(name)?, c_text(operator)?, NDArrayHandle::new(array)?);
        call_out(|| callback(name.as_ptr(), operator.as_ptr(), handle))
            .map_err(|error| error.during("the monitor"))
    };
    Arc::new(Monitor::new(Box::new(callback), sees_inputs))
}

/// The monitor of an executor or a predictor, or none if `callback` is null.
pub unsafe fn named_monitor(
    callback: ExecutorMonitorCallback,
    data: *mut c_void,
    sees_inputs: bool,
) -> Option<Arc<Monitor>> {
    let (callback, data) = (callback?, UserData::new(data));
    // SAFETY: the caller promises a function of this type that stays valid.
    Some(monitor(sees_inputs, move |name, _, array| unsafe { callback(name, array, data.pointer()) }))
}

pub type MXGenericCallback = Option<unsafe extern "C" fn() -> c_int>;

/// Functions, each with a pointer that it gets as its last argument. An enum gives their order and their real
/// types. Each returns nonzero for success.
#[repr(C)]
pub struct MXCallbackList {
    pub num_callbacks: c_int,
    pub callbacks: *mut MXGenericCallback,
    pub contexts: *mut *mut c_void,
}

/// Tells the program that the library is done with a list of callbacks.
pub type CustomOpDelFunc = Option<unsafe extern "C" fn(state: *mut c_void) -> c_int>;

/// A copy of an `MXCallbackList`, which calls the list's deleter when it is dropped.
pub struct Callbacks {
    entries: Vec<(MXGenericCallback, UserData)>,
    deleter: usize,
}

impl Callbacks {
    pub unsafe fn new(list: &MXCallbackList, deleter: usize) -> Result<Self> {
        let &MXCallbackList { num_callbacks, callbacks, contexts } = list;
        let entries = list!(callbacks, num_callbacks).iter().zip(list!(contexts, num_callbacks));
        Ok(Self {
            entries: entries
                .take(16)
                .map(|(&function, &context)| (function, UserData::new(context)))
                .collect(),
            deleter,
        })
    }

    /// Lets the program fill in a list.
    pub unsafe fn created(
        deleter: usize,
        create: impl FnOnce(*mut MXCallbackList) -> Result<()>,
    ) -> Result<Self> {
        let mut list = MXCallbackList {
            num_callbacks: 0,
            callbacks: std::ptr::null_mut(),
            contexts: std::ptr::null_mut(),
        };
        // SAFETY: the caller's promise.
        create(&mut list).and_then(|()| unsafe { Self::new(&list, deleter) })
    }

    pub fn has(&self, index: usize) -> bool {
        self.entries.get(index).is_some_and(|(function, _)| function.is_some())
    }

    /// Gives `call` one function, whose type must be `F`, and its pointer. It fails as [`call_with_status`] does.
    pub unsafe fn call<F: Copy>(
        &self,
        index: usize,
        call: impl FnMut(F, *mut c_void) -> c_int,
    ) -> Result<(), Option<Error>> {
        // SAFETY: the same promise.
        unsafe { self.call_as(Role::Other, index, call) }
    }

    /// As [`Callbacks::call`], for a pass or a deleter.
    pub unsafe fn call_pass<F: Copy>(
        &self,
        index: usize,
        call: impl FnMut(F, *mut c_void) -> c_int,
    ) -> Result<(), Option<Error>> {
        // SAFETY: the same promise.
        unsafe { self.call_as(Role::Pass, index, call) }
    }

    unsafe fn call_as<F: Copy>(
        &self,
        role: Role,
        index: usize,
        mut call: impl FnMut(F, *mut c_void) -> c_int,
    ) -> Result<(), Option<Error>> {
        const { assert!(size_of::<F>() == size_of::<MXGenericCallback>()) };
        let Some(&(Some(function), data)) = self.entries.get(index) else { return Err(None) };
        // SAFETY: the caller names the function's real type.
        let function: F = unsafe { std::mem::transmute_copy(&function) };
        run_with_status(role, || call(function, data.pointer()))
    }
}

impl Drop for Callbacks {
    fn drop(&mut self) {
        if !IS_SHUTTING_DOWN.load(Relaxed) {
            // SAFETY: every deleter has this type.
            _ = unsafe {
                self.call_pass(self.deleter, |delete: CustomOpDelFunc, state| {
                    delete.map_or(0, |delete| delete(state))
                })
            };
        }
    }
}
