//! Libraries that plug into MXNet.

use super::*;

const PLUGINS: &str = "libraries built against the C++ internals of MXNet can not be loaded";

/// Always fails: libraries built against the C++ internals of MXNet can not be loaded.
#[unsafe(no_mangle)]
pub extern "C" fn MXLoadLib(path: *const c_char, verbose: c_uint) -> c_int {
    refuse("MXLoadLib", PLUGINS)
}

/// Always fails: libraries built against the C++ internals of MXNet can not be loaded.
#[unsafe(no_mangle)]
pub extern "C" fn MXTVMBridge(pregister: *mut c_void) -> c_int {
    refuse("MXTVMBridge", PLUGINS)
}
