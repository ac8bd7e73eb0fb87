//! Every exported function, a file for each section of a header. An entry point converts its arguments,
//! calls a lower layer, and converts the result, all inside [`boundary`](boundary::boundary).
//!
//! Doc comments here become the headers' comments, so they speak to the C caller.

#[macro_use]
mod arguments;
mod boundary;
mod callback;
mod callback_thread;
mod handles;
mod python;
mod returned;
mod types;

mod autograd;
mod backends;
mod cached_op;
mod custom_function;
mod custom_operator;
mod data_iter;
mod dlpack;
mod engine;
mod environment;
mod executor;
mod executor_allocation;
mod global;
mod keel;
mod kvstore;
mod ndarray;
mod ndarray_files;
mod ndarray_views;
mod nnvm;
mod operators;
mod packed;
mod precision;
mod predict;
mod profiler;
mod quantization;
mod random;
mod recordio;
mod refused;
mod snapshot;
mod sparse;
mod symbol;
mod symbol_inference;

/// What a file of entry points needs.
mod prelude {
    pub use std::ffi::{c_char, c_int, c_void};

    pub use super::boundary::boundary;
    pub use super::handles::Handle;
    pub use super::returned::{Returned, Slot};
    pub use super::types::*;
    pub use crate::autograd::NDArray;
    pub use crate::device::Device;
    pub use crate::error::{Error, Result};
    pub use crate::memory::heap;
    pub use crate::mode::Mode;
}
