//! A `libcuda.so.1` for tests, which interprets the PTX that ships. See docs/simulated-gpu.md.
//!
//! It is as strict as NVIDIA's documentation allows a driver to be, so that code which works only by
//! luck on real hardware fails here.

// The exported functions have NVIDIA's names and contracts.
#![allow(non_snake_case, clippy::missing_safety_doc)]

pub mod control;
pub mod cublas;
pub mod cudnn;
pub mod driver;
mod machine;
mod memory;
mod numbers;
mod ptx;

/// A `CUresult` other than success.
type Code = std::ffi::c_int;

mod code {
    use super::Code;

    pub const INVALID_VALUE: Code = 1;
    pub const OUT_OF_MEMORY: Code = 2;
    pub const NOT_INITIALIZED: Code = 3;
    pub const DEINITIALIZED: Code = 4;
    pub const NO_DEVICE: Code = 100;
    pub const INVALID_DEVICE: Code = 101;
    pub const INVALID_CONTEXT: Code = 201;
    pub const PEER_ACCESS_UNSUPPORTED: Code = 217;
    pub const INVALID_PTX: Code = 218;
    pub const INVALID_HANDLE: Code = 400;
    pub const NOT_FOUND: Code = 500;
    pub const ILLEGAL_ADDRESS: Code = 700;
    pub const LAUNCH_TIMEOUT: Code = 702;
    pub const PEER_ACCESS_ALREADY_ENABLED: Code = 704;
    pub const ALREADY_REGISTERED: Code = 712;
    pub const NOT_REGISTERED: Code = 713;
    pub const MISALIGNED_ADDRESS: Code = 716;
    pub const LAUNCH_FAILED: Code = 719;
    pub const NOT_SUPPORTED: Code = 801;

    pub fn is_fatal(code: Code) -> bool {
        matches!(code, 214 | 220 | 226 | 700 | 702 | 710 | 714..=719 | 721 | 810 | 911)
    }
}

/// Why queued work stopped. It ends the life of every device.
#[derive(Debug)]
struct Fault {
    code: Code,
    reason: String,
}
