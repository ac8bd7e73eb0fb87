//! The process's forks and environment.

use std::ffi::{CStr, c_char};
use std::io;

pub fn on_fork(before: extern "C" fn(), in_parent: extern "C" fn(), in_child: extern "C" fn()) {
    // SAFETY: the handlers live as long as the process, since the library is never unloaded.
    unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
}

/// The environment's own string, or null.
pub fn variable(name: &CStr) -> *const c_char {
    // SAFETY: `name` is a C string.
    unsafe { libc::getenv(name.as_ptr()) }
}

/// Without a value, removes it. The standard library's function panics where this fails.
///
/// # Safety
/// No other thread may be using the environment.
pub unsafe fn set_variable(name: &CStr, value: Option<&CStr>) -> io::Result<()> {
    // SAFETY: both are C strings, and the caller answers for other threads.
    let status = unsafe {
        match value {
            Some(value) => libc::setenv(name.as_ptr(), value.as_ptr(), 1),
            None => libc::unsetenv(name.as_ptr()),
        }
    };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
