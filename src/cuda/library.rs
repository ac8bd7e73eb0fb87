//! Shared libraries that are loaded at run time, as tables of functions.
//!
//! The types are cudarc's, but not its functions: they panic on a missing symbol, and return an enum
//! for which a code newer than the bindings is undefined behaviour. Nor is its loader, which drops
//! the reason for a failure and prefers `libcuda.so`, the name of the toolkit's stub.

use std::ffi::{CStr, c_int, c_void};
use std::ptr::NonNull;

/// An open library. It is never closed.
pub struct Library(NonNull<c_void>);

impl Library {
    /// The error is the system's explanation.
    pub fn open(name: &CStr) -> Result<Self, String> {
        // SAFETY: `name` is a C string. So is a non-null `dlerror`, until this thread's next `dl` call.
        unsafe {
            NonNull::new(libc::dlopen(name.as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL)).map(Self).ok_or_else(
                || match libc::dlerror() {
                    reason if reason.is_null() => "no reason was given".into(),
                    reason => CStr::from_ptr(reason).to_string_lossy().into_owned(),
                },
            )
        }
    }

    /// `name` ends with a zero byte. The error is the name without it.
    pub fn symbol(&self, name: &'static str) -> Result<NonNull<c_void>, &'static str> {
        // SAFETY: the library is open, and `name` is a C string.
        NonNull::new(unsafe { libc::dlsym(self.0.as_ptr(), name.as_ptr().cast()) })
            .ok_or(name.trim_end_matches('\0'))
    }
}

/// What a function returned.
#[must_use]
#[derive(Clone, Copy)]
pub struct Status {
    pub function: &'static str,
    pub code: c_int,
}

/// Defines a table with a method for each function. `make check-cuda-headers` compares the
/// signatures with NVIDIA's headers.
macro_rules! function_table {
    ($table:ident { $(fn $name:ident($($argument:ident: $type:ty),* $(,)?);)+ }) => {
        #[allow(non_snake_case)]
        pub struct $table {
            $($name: unsafe extern "C" fn($($type),*) -> std::ffi::c_int,)+
        }

        #[allow(non_snake_case, clippy::too_many_arguments)]
        impl $table {
            /// The error names the first function that the library lacks.
            fn resolve(library: &$crate::cuda::library::Library) -> Result<Self, &'static str> {
                Ok(Self {$(
                    // SAFETY: the library's function of this name has this signature.
                    $name: unsafe {
                        std::mem::transmute::<
                            std::ptr::NonNull<std::ffi::c_void>,
                            unsafe extern "C" fn($($type),*) -> std::ffi::c_int,
                        >(library.symbol(concat!(stringify!($name), "\0"))?)
                    },
                )+})
            }

            $(pub unsafe fn $name(&self, $($argument: $type),*) -> $crate::cuda::library::Status {
                // SAFETY: the caller keeps the contract that NVIDIA documents.
                let code = unsafe { (self.$name)($($argument),*) };
                $crate::cuda::library::Status { function: stringify!($name), code }
            })+
        }
    };
}
pub(super) use function_table;
