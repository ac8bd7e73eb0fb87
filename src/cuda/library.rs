//! NVIDIA's libraries, as tables of functions.
//!
//! The types are cudarc's, but not its functions: they panic on a missing symbol, and return an enum
//! for which a code newer than the bindings is undefined behaviour. Nor is its loader, which drops
//! the reason for a failure and prefers `libcuda.so`, the name of the toolkit's stub.

use std::ffi::{c_int, c_void};

use crate::dtype::DType;

/// A factor for cuBLAS or cuDNN, in the type in which they sum.
pub enum Scalar {
    Single(f32),
    Double(f64),
}

impl Scalar {
    pub fn new(value: f64, elements: DType) -> Self {
        if elements == DType::Float64 { Self::Double(value) } else { Self::Single(value as f32) }
    }

    pub fn pointer(&self) -> *const c_void {
        match self {
            Self::Single(value) => std::ptr::from_ref(value).cast(),
            Self::Double(value) => std::ptr::from_ref(value).cast(),
        }
    }
}

/// What a function returned.
#[must_use]
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("{function} gave status {code}")]
pub struct Status {
    pub function: &'static str,
    pub code: c_int,
}

impl Status {
    /// Each of NVIDIA's libraries gives 0 for success.
    pub fn ok(self) -> Result<(), Self> {
        if self.code == 0 { Ok(()) } else { Err(self) }
    }
}

impl From<Status> for String {
    fn from(status: Status) -> Self {
        status.to_string()
    }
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
            fn resolve(library: &$crate::sys::loader::Library) -> Result<Self, &'static str> {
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
