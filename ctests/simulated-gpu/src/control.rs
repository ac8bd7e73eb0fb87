//! What tests call, through ctypes or `dlsym`, to steer and observe the machine.

use std::ffi::{CStr, c_char, c_int};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use crate::machine::{IS_COMPILING, STALLS_COMPILER, lock};
use crate::ptx::FLOAT_ATOMICS;

/// Makes the `nth` driver, cuBLAS or cuDNN call from now return `code`; 0 cancels. Returns 1 if a failure
/// planned earlier had not happened yet, which tells a sweep that it has passed the last call.
#[unsafe(no_mangle)]
pub extern "C" fn simulated_gpu_fail_call(nth: c_int, code: c_int) -> c_int {
    let plan = (nth > 0).then_some((nth as u64, code));
    std::mem::replace(&mut lock().planned_failure, plan).is_some().into()
}

/// Makes every call of the function `name` return `code`, until that is set to 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn simulated_gpu_break(name: *const c_char, code: c_int) {
    // SAFETY: the caller passes a C string.
    let (name, broken) = (unsafe { CStr::from_ptr(name) }.to_string_lossy(), &mut lock().broken);
    _ = if code == 0 { broken.remove(&*name) } else { broken.insert(name.into(), code) };
}

/// Holds `cuModuleLoadData` up, or lets it go on. Returns 1 if a thread is being held.
#[unsafe(no_mangle)]
pub extern "C" fn simulated_gpu_stall_compiler(stalls: c_int) -> c_int {
    STALLS_COMPILER.store(stalls != 0, SeqCst);
    IS_COMPILING.load(SeqCst).into()
}

/// How many kernels and library routines have run, of those that were queued.
#[unsafe(no_mangle)]
pub extern "C" fn simulated_gpu_computed() -> u64 {
    lock().computed
}

/// How often the function `name` has been called, or any function if it is null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn simulated_gpu_calls(name: *const c_char) -> u64 {
    // SAFETY: the caller passes null or a C string.
    let name = (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) }.to_string_lossy());
    let wanted = |called: &str| name.as_deref().is_none_or(|name| name == called);
    lock().calls.iter().filter(|(called, _)| wanted(called)).map(|(_, count)| count).sum()
}

/// How many floating-point numbers the kernels that have run so far have added atomically.
#[unsafe(no_mangle)]
pub extern "C" fn simulated_gpu_float_atomics() -> u64 {
    FLOAT_ATOMICS.load(Relaxed)
}

/// Sets how much of a device another process holds.
#[unsafe(no_mangle)]
pub extern "C" fn simulated_gpu_take_memory(device: c_int, bytes: usize) {
    lock().devices[device as usize].taken = bytes;
}

/// The bytes from `cuMemAlloc` that have not been freed.
#[unsafe(no_mangle)]
pub extern "C" fn simulated_gpu_allocated_bytes(device: c_int) -> usize {
    lock().devices[device as usize].allocated
}

/// The bytes of host memory that are pinned.
#[unsafe(no_mangle)]
pub extern "C" fn simulated_gpu_pinned_bytes() -> usize {
    lock().pinned.values().map(|range| range.len).sum()
}
