//! Shared libraries that are loaded at run time.

use std::ffi::{CStr, CString, OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr::NonNull;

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
        assert!(name.ends_with('\0'));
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

/// A symbol of the program, or of a library that it has loaded for all to see.
pub fn global_symbol(name: &'static str) -> Option<NonNull<c_void>> {
    assert!(name.ends_with('\0'));
    // SAFETY: `name` is a C string.
    NonNull::new(unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr().cast()) })
}
