//! Three C++ functions of dmlc-core. R's package binds them when it loads, though only its `im2rec` calls them.
//!
//! Their callers check no result, so they fail as C++ does, by an exception, which R turns into an error. The library
//! links no C++ runtime, and borrows a function that throws from the one that the caller has loaded.

use std::ffi::CStr;
use std::ptr::null_mut;

use super::*;

type Throw = unsafe extern "C-unwind" fn(message: *const c_char) -> !;

/// Each runtime, and its name for `std::__throw_runtime_error`.
const RUNTIMES: [(&CStr, &CStr); 2] = [
    (c"libstdc++.so.6", c"_ZSt21__throw_runtime_errorPKc"),
    (c"libc++.so.1", c"_ZNSt3__121__throw_runtime_errorEPKc"),
];

fn find_throw() -> Option<Throw> {
    RUNTIMES.iter().find_map(|(library, name)| {
        // SAFETY: the names end with a zero, nothing new is loaded, and the symbol has this type.
        unsafe {
            // R keeps a package's libraries out of the global scope. That is what null, for one not loaded, searches.
            let runtime = libc::dlopen(library.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            std::mem::transmute::<*mut c_void, Option<Throw>>(libc::dlsym(runtime, name.as_ptr()))
        }
    })
}

/// Sets the last error, and throws it. It returns only in a process that has no C++ runtime.
fn throw(function: &str) {
    refuse(
        function,
        "the C++ classes of MXNet are not supported; write records with MXRecordIOWriterCreate, or im2rec.py",
    );
    if let Some(throw) = find_throw() {
        // SAFETY: the message ends with a zero, and the frames that the exception passes have nothing to drop.
        unsafe { throw(crate::capi::boundary::last_message()) }
    }
}

#[unsafe(export_name = "_ZN4dmlc14RecordIOWriter11WriteRecordEPKvm")]
pub extern "C-unwind" fn write_record(this: *mut c_void, record: *const c_void, size: usize) {
    throw("dmlc::RecordIOWriter::WriteRecord");
}

#[unsafe(export_name = "_ZN4dmlc6Stream6CreateEPKcS2_b")]
pub extern "C-unwind" fn create_stream(
    uri: *const c_char,
    mode: *const c_char,
    allow_null: bool,
) -> *mut c_void {
    throw("dmlc::Stream::Create");
    null_mut()
}

#[unsafe(export_name = "_ZN4dmlc10InputSplit6CreateEPKcjjS2_")]
pub extern "C-unwind" fn create_input_split(
    uri: *const c_char,
    part: c_uint,
    parts: c_uint,
    kind: *const c_char,
) -> *mut c_void {
    throw("dmlc::InputSplit::Create");
    null_mut()
}
