//! Shared libraries that are loaded at run time, as tables of functions.
//!
//! The types are cudarc's, but not its functions: they panic on a missing symbol, and return an enum
//! for which a code newer than the bindings is undefined behaviour. Nor is its loader, which drops
//! the reason for a failure and prefers `libcuda.so`, the name of the toolkit's stub.

use std::ffi::{CStr, CString, OsStr, c_int, c_void};
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr::NonNull;

use crate::dtype::DType;

/// An open library. It is never closed.
pub struct Library(NonNull<c_void>);

impl Library {
    /// The error is the system's explanation.
    pub fn open(name: &Path) -> Result<Self, String> {
        Self::open_with(name, 0)
    }

    /// The library of this name, if the process has one already.
    pub fn loaded(name: &str) -> Option<Self> {
        Self::open_with(name.as_ref(), libc::RTLD_NOLOAD).ok()
    }

    fn open_with(name: &Path, flags: c_int) -> Result<Self, String> {
        let name = CString::new(name.as_os_str().as_bytes()).map_err(|error| error.to_string())?;
        // SAFETY: `name` is a C string. So is a non-null `dlerror`, until this thread's next `dl` call.
        unsafe {
            let library = libc::dlopen(name.as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL | flags);
            NonNull::new(library).map(Self).ok_or_else(|| match libc::dlerror() {
                reason if reason.is_null() => "no reason was given".into(),
                reason => CStr::from_ptr(reason).to_string_lossy().into_owned(),
            })
        }
    }

    /// Where the library that defines `symbol` was loaded from.
    pub fn folder_of(&self, symbol: &'static str) -> PathBuf {
        let file = self.symbol(symbol).ok().and_then(|address| file_holding(address.as_ptr()));
        file.as_deref().and_then(Path::parent).map(Path::to_owned).unwrap_or_default()
    }

    /// `name` ends with a zero byte. The error is the name without it.
    pub fn symbol(&self, name: &'static str) -> Result<NonNull<c_void>, &'static str> {
        // SAFETY: the library is open, and `name` is a C string.
        NonNull::new(unsafe { libc::dlsym(self.0.as_ptr(), name.as_ptr().cast()) })
            .ok_or(name.trim_end_matches('\0'))
    }
}

/// The loaded file that has this address.
pub fn file_holding(address: *const c_void) -> Option<PathBuf> {
    // SAFETY: zeros are a valid `Dl_info`, whose name is null or a C string.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        let is_found = libc::dladdr(address, &mut info) != 0 && !info.dli_fname.is_null();
        is_found.then(|| OsStr::from_bytes(CStr::from_ptr(info.dli_fname).to_bytes()).into())
    }
}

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
#[derive(Clone, Copy)]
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

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} gave status {}", self.function, self.code)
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
