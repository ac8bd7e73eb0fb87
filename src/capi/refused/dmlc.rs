//! Three C++ functions of dmlc-core. R's package binds them when it loads, though only its `im2rec` calls them.
//!
//! Their callers check no result, so they fail as C++ does, by an exception, which R turns into an error. The library
//! links no C++ runtime, and borrows a function that throws from the one that the caller has loaded.

use std::ptr::null_mut;

use super::*;
use crate::sys::loader::{Library, global_symbol};

type Throw = unsafe extern "C-unwind" fn(message: *const c_char) -> !;

/// Each runtime, and its name for `std::__throw_runtime_error`.
const RUNTIMES: [(&str, &str); 2] = [
    ("libstdc++.so.6", "_ZSt21__throw_runtime_errorPKc\0"),
    ("libc++.so.1", "_ZNSt3__121__throw_runtime_errorEPKc\0"),
];

fn find_throw() -> Option<Throw> {
    RUNTIMES.iter().find_map(|&(library, name)| {
        // R keeps a package's libraries out of the global scope.
        let own = Library::loaded(library).and_then(|runtime| runtime.symbol(name).ok());
        let address = own.or_else(|| global_symbol(name))?;
        // SAFETY: the symbol has this type.
        Some(unsafe { std::mem::transmute::<*mut c_void, Throw>(address.as_ptr()) })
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
