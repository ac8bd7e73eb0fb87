//! Symbols that are called like operators.

use super::boundary::guard;
use super::callback::monitor;
use super::handles;
use super::operators::CallOutputs;
use super::prelude::*;
use crate::runners::CachedOp;

/// As `MXCreateCachedOpEx`, without flags.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXCreateCachedOp(handle: SymbolHandle, out: *mut CachedOpHandle) -> c_int {
    // SAFETY: the same promise.
    unsafe { MXCreateCachedOpEx(handle, 0, std::ptr::null_mut(), std::ptr::null_mut(), out) }
}

/// Prepares a symbol to be called, from any number of threads at once. With the flags `static_alloc` and
/// `static_shape`, a custom operator keeps its instance from call to call. Flags change nothing else: plans are
/// always cached, and memory always comes from the pool.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXCreateCachedOpEx(
    handle: SymbolHandle,
    num_flags: c_int,
    keys: *mut *const c_char,
    vals: *mut *const c_char,
    out: *mut CachedOpHandle,
) -> c_int {
    boundary(|| {
        out!(out).set(CachedOpHandle::new(CachedOp::new(&handle.symbol()?, &pairs!(keys, vals, num_flags))?)?)
    })
}

/// The same as `MXCreateCachedOpEx`, whose result is always thread-safe.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXCreateCachedOpEX(
    handle: SymbolHandle,
    num_flags: c_int,
    keys: *mut *const c_char,
    vals: *mut *const c_char,
    out: *mut CachedOpHandle,
    _thread_safe: bool,
) -> c_int {
    // SAFETY: the same promise.
    unsafe { MXCreateCachedOpEx(handle, num_flags, keys, vals, out) }
}

/// Frees the cached operator. Calls of it that are on the tape can still be differentiated.
#[unsafe(no_mangle)]
pub extern "C" fn MXFreeCachedOp(handle: CachedOpHandle) -> c_int {
    guard(|| handle.free())
}

/// As `MXInvokeCachedOpEx`, without the storage types.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXInvokeCachedOp(
    handle: CachedOpHandle,
    num_inputs: c_int,
    inputs: *mut NDArrayHandle,
    num_outputs: *mut c_int,
    outputs: *mut *mut NDArrayHandle,
) -> c_int {
    // SAFETY: the same promise.
    unsafe { MXInvokeCachedOpEx(handle, num_inputs, inputs, num_outputs, outputs, std::ptr::null_mut()) }
}

/// Runs the symbol on its arguments and auxiliary states, in the order of `NNSymbolListInputNames`. Outputs are
/// as for `MXImperativeInvokeEx`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXInvokeCachedOpEx(
    handle: CachedOpHandle,
    num_inputs: c_int,
    inputs: *mut NDArrayHandle,
    num_outputs: *mut c_int,
    outputs: *mut *mut NDArrayHandle,
    out_stypes: *mut *const c_int,
) -> c_int {
    boundary(|| {
        let (op, handles) = (handle.get()?, list!(inputs, num_inputs));
        let mut inputs = heap::with_capacity(handles.len())?;
        handles::peek_at_inputs("inputs", handles, |input| input.traced().map(|traced| inputs.push(traced)))?;
        // SAFETY: the C API's promise.
        let outputs = unsafe { CallOutputs::new(num_outputs, outputs, out_stypes) }?;
        let results = op.invoke(&inputs, &outputs.targets)?;
        outputs.finish(results.into_iter())
    })
}

/// Shows `callback` each operator's outputs, and with `monitor_all` its inputs too. Null removes the callback.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXCachedOpRegisterOpHook(
    handle: CachedOpHandle,
    callback: CachedOpMonitorCallback,
    monitor_all: bool,
) -> c_int {
    boundary(|| {
        let monitor = callback.map(|callback| {
            // SAFETY: the caller promises a function of this type that stays valid.
            monitor(monitor_all, move |name, operator, array| unsafe { callback(name, operator, array) })
        });
        drop(handle.get()?.monitor.replace(monitor));
        Ok(())
    })
}
