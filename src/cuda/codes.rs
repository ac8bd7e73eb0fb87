//! The driver's result codes.

use std::ffi::c_int;

pub const SUCCESS: c_int = 0;
pub const INVALID_VALUE: c_int = 1;
pub const OUT_OF_MEMORY: c_int = 2;
/// The driver has shut down, because the process is exiting.
pub const DEINITIALIZED: c_int = 4;
pub const NO_DEVICE: c_int = 100;

/// Whether the process can never use CUDA again after this code.
pub fn is_fatal(code: c_int) -> bool {
    matches!(code, 214 | 220 | 226 | 700 | 702 | 710 | 714..=719 | 721 | 810 | 911)
}

/// What to do about the codes that a user can do something about.
pub fn advice(code: c_int) -> &'static str {
    match code {
        3 => " This process may have been forked from one that had started CUDA.",
        34 => " The libcuda.so.1 on the library path is the toolkit's stub, not the driver.",
        46 => " Another process may hold the GPU in exclusive mode.",
        221 => " The driver's libnvidia-ptxjitcompiler.so is missing.",
        222 => " Update the NVIDIA driver.",
        803 => " The driver's library and its kernel module differ in version; a reboot usually mends that.",
        _ => "",
    }
}
