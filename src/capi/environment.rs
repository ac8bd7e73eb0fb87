//! The process's environment, as `mx.util` and `mx.test_utils` reach it: `c_api_test.h`.

use std::ffi::CStr;

use super::prelude::*;
use crate::sys::process;

/// Gives the value of an environment variable, or null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXGetEnv(name: *const c_char, value: *mut *const c_char) -> c_int {
    boundary(|| {
        c_string!(name);
        // SAFETY: `name` is a C string.
        out!(value).set(process::variable(unsafe { CStr::from_ptr(name) }))
    })
}

/// Sets an environment variable, or removes it if `value` is null. Like `setenv`, it is not thread-safe.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSetEnv(name: *const c_char, value: *const c_char) -> c_int {
    boundary(|| {
        let shown = crate::error::quoted(text!(name));
        // SAFETY: both are C strings, and the caller answers for other threads.
        let outcome = unsafe {
            process::set_variable(CStr::from_ptr(name), (!value.is_null()).then(|| CStr::from_ptr(value)))
        };
        outcome.map_err(|error| {
            Error::invalid(format!("the environment variable {shown} can't be set: {error}"))
        })
    })
}
