//! Libraries that plug into MXNet.

use super::*;

/// Always fails: operator libraries are not supported; register the operators with MXCustomOpRegister.
#[unsafe(no_mangle)]
pub extern "C" fn MXLoadLib(path: *const c_char, verbose: c_uint) -> c_int {
    refuse(
        "MXLoadLib",
        "operator libraries are not supported; register the operators with MXCustomOpRegister",
    )
}

/// Always fails: the bridge to TVM is not supported; exchange arrays through DLPack.
#[unsafe(no_mangle)]
pub extern "C" fn MXTVMBridge(pregister: *mut c_void) -> c_int {
    refuse("MXTVMBridge", "the bridge to TVM is not supported; exchange arrays through DLPack")
}
