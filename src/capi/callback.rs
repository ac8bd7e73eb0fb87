//! Calling back into the program.

use std::ffi::CString;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::prelude::*;
use crate::fork;
use crate::runners::Monitor;

/// Set once the program says that it is shutting down. Its interpreter may have freed its callbacks by the
/// time it frees our handles, so from then on objects are dropped without telling it.
pub static IS_SHUTTING_DOWN: AtomicBool = AtomicBool::new(false);

/// Runs a callback, on this thread. It may call the library, wait for other threads or fork, so no lock may be held.
pub fn call_out<T>(callback: impl FnOnce() -> T) -> T {
    let result = fork::outside(callback);
    // The callback's own calls have dealt with any shortage of heap that they met.
    heap::forget_shortage();
    result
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
        call_out(|| callback(name.as_ptr(), operator.as_ptr(), handle));
        Ok(())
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

    /// Lets the program fill in a list. `create` says whether it succeeded.
    pub unsafe fn created(
        deleter: usize,
        create: impl FnOnce(*mut MXCallbackList) -> c_int,
    ) -> Result<Option<Self>> {
        let mut list = MXCallbackList {
            num_callbacks: 0,
            callbacks: std::ptr::null_mut(),
            contexts: std::ptr::null_mut(),
        };
        // SAFETY: the caller's promise.
        (call_out(|| create(&mut list)) != 0).then(|| unsafe { Self::new(&list, deleter) }).transpose()
    }

    pub fn has(&self, index: usize) -> bool {
        self.entries.get(index).is_some_and(|(function, _)| function.is_some())
    }

    /// Gives `call` one function, whose type must be `F`, and its pointer. Returns whether it succeeded.
    pub unsafe fn call<F: Copy>(&self, index: usize, call: impl FnOnce(F, *mut c_void) -> c_int) -> bool {
        const { assert!(size_of::<F>() == size_of::<MXGenericCallback>()) };
        let Some(&(Some(function), data)) = self.entries.get(index) else { return false };
        // SAFETY: the caller names the function's real type.
        let function: F = unsafe { std::mem::transmute_copy(&function) };
        call_out(|| call(function, data.pointer())) != 0
    }
}

impl Drop for Callbacks {
    fn drop(&mut self) {
        if !IS_SHUTTING_DOWN.load(Relaxed) {
            // SAFETY: every deleter has this type.
            unsafe {
                self.call(self.deleter, |delete: CustomOpDelFunc, state| {
                    delete.map_or(0, |delete| delete(state))
                })
            };
        }
    }
}
