//! The process's environment, as `mx.util` and `mx.test_utils` reach it: `c_api_test.h`.

use super::prelude::*;

/// Gives the value of an environment variable, or null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXGetEnv(name: *const c_char, value: *mut *const c_char) -> c_int {
    boundary(|| {
        c_string!(name);
        // SAFETY: `name` is a C string.
        out!(value).set(unsafe { libc::getenv(name) })
    })
}

/// Sets an environment variable, or removes it if `value` is null. Like `setenv`, it is not thread-safe.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSetEnv(name: *const c_char, value: *const c_char) -> c_int {
    boundary(|| {
        let shown = crate::error::quoted(text!(name));
        // SAFETY: both are C strings, and the caller answers for other threads.
        let status =
            unsafe { if value.is_null() { libc::unsetenv(name) } else { libc::setenv(name, value, 1) } };
        ensure!(
            status == 0,
            "the environment variable {shown} can't be set: {}",
            std::io::Error::last_os_error()
        );
        Ok(())
    })
}
