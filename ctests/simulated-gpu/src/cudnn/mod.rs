//! A stand-in for cuDNN 9. It checks descriptors, and convolves on the host in stream order.

pub mod convolution;
pub mod descriptors;
mod problem;
mod tensor;

use std::ffi::{CString, c_int, c_void};

use crate::driver::{CUstream, Out, store};
use crate::machine::{self, Machine, in_context, require, setting};
use crate::{Code, code};
use descriptors::Convolution;
use tensor::Tensor;

#[allow(non_camel_case_types)]
pub mod types {
    use std::ffi::{c_int, c_uint, c_void};

    pub type cudaStream_t = *mut c_void;
    pub type cudnnHandle_t = *mut c_void;
    pub type cudnnTensorDescriptor_t = *mut c_void;
    pub type cudnnFilterDescriptor_t = *mut c_void;
    pub type cudnnConvolutionDescriptor_t = *mut c_void;
    pub type libraryPropertyType = c_uint;
    pub type cudnnDataType_t = c_uint;
    pub type cudnnTensorFormat_t = c_uint;
    pub type cudnnConvolutionMode_t = c_uint;
    pub type cudnnMathType_t = c_uint;
    pub type cudnnConvolutionFwdAlgo_t = c_uint;
    pub type cudnnConvolutionBwdDataAlgo_t = c_uint;
    pub type cudnnConvolutionBwdFilterAlgo_t = c_uint;
    pub type cudnnConvolutionFwdAlgoPerf_t = Performance;
    pub type cudnnConvolutionBwdDataAlgoPerf_t = Performance;
    pub type cudnnConvolutionBwdFilterAlgoPerf_t = Performance;

    #[derive(Default)]
    #[repr(C)]
    pub struct Performance {
        pub algo: c_uint,
        pub status: c_int,
        pub time: f32,
        pub memory: usize,
        pub determinism: c_uint,
        pub math_type: c_uint,
        pub reserved: [c_int; 3],
    }

    pub const CUDNN_DATA_FLOAT: c_uint = 0;
    pub const CUDNN_DATA_DOUBLE: c_uint = 1;
    pub const CUDNN_DATA_HALF: c_uint = 2;
    pub const CUDNN_TENSOR_NHWC: c_uint = 1;
    pub const CUDNN_CROSS_CORRELATION: c_uint = 1;
    pub const CUDNN_TENSOR_OP_MATH_ALLOW_CONVERSION: c_uint = 2;
    pub const CUDNN_FMA_MATH: c_uint = 3;
    pub const CUDNN_STATUS_NOT_INITIALIZED: c_int = 1001;
    pub const CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH: c_int = 1002;
    pub const CUDNN_STATUS_BAD_PARAM: c_int = 2000;
    pub const CUDNN_STATUS_NOT_SUPPORTED: c_int = 3000;
    pub const CUDNN_STATUS_INTERNAL_ERROR: c_int = 4000;
    pub const CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED: c_int = 4004;
    pub const CUDNN_STATUS_EXECUTION_FAILED: c_int = 5000;
}
use types::*;

/// A handle can't be created on a device with less than this free.
const HANDLE_ROOM: usize = 8 << 20;

/// A descriptor holds nothing until it is set.
pub(crate) enum Object {
    /// With the handle of its stream.
    Handle(usize),
    Tensor(Option<Tensor>),
    Filter(Option<Tensor>),
    Convolution(Option<Convolution>),
}

/// 92200 for 9.22.0.
fn version() -> usize {
    setting("SIMULATED_CUDNN_VERSION", 92_200)
}

/// The real one loads these when it needs them, and ends the process if it can't.
fn require_loaded(name: String) {
    let text = CString::new(name.clone()).expect("it has no zero byte");
    // SAFETY: the name is a C string.
    if unsafe { libc::dlopen(text.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) }.is_null() {
        eprintln!("simulated cuDNN: {name} has not been loaded");
        std::process::abort();
    }
}

fn require_parts(parts: &[&str]) {
    parts.iter().for_each(|part| require_loaded(format!("libcudnn_{part}.so.9")));
}

/// Runs a call as the driver's are run, and turns the result into a `cudnnStatus_t`.
fn call(name: &'static str, work: impl FnOnce(&mut Machine, usize) -> Result<(), Code>) -> c_int {
    match in_context(name, work) {
        status @ (0 | 1000..6000) => status,
        code::NOT_INITIALIZED | code::INVALID_CONTEXT => CUDNN_STATUS_NOT_INITIALIZED,
        code::OUT_OF_MEMORY if name == "cudnnCreate" => CUDNN_STATUS_INTERNAL_ERROR,
        code::OUT_OF_MEMORY => CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED,
        code::INVALID_VALUE | code::INVALID_HANDLE => {
            eprintln!("simulated cuDNN: {name} has a bad parameter");
            CUDNN_STATUS_BAD_PARAM
        }
        code::NOT_SUPPORTED => CUDNN_STATUS_NOT_SUPPORTED,
        _ => CUDNN_STATUS_EXECUTION_FAILED,
    }
}

fn create(name: &'static str, place: Out<*mut c_void>, object: Object) -> c_int {
    call(name, |machine, device| store(place, machine.create(device, machine::Object::Cudnn(object))))
}

fn object(machine: &mut Machine, handle: *mut c_void) -> Result<&mut Object, Code> {
    let (_, machine::Object::Cudnn(object)) = machine.any_object(handle)? else {
        return Err(code::INVALID_HANDLE);
    };
    Ok(object)
}

/// A descriptor needs no context.
fn destroy(name: &'static str, handle: *mut c_void, is_of_kind: fn(&Object) -> bool) -> c_int {
    let outcome = machine::call(name, |machine| {
        require(is_of_kind(object(machine, handle)?), code::INVALID_HANDLE)?;
        machine.any_object(handle).map(|(_, object)| *object = machine::Object::Destroyed)
    });
    if outcome == 0 { 0 } else { CUDNN_STATUS_BAD_PARAM }
}

/// The stream of a handle, which must belong to the current device.
fn stream_of(machine: &mut Machine, device: usize, handle: cudnnHandle_t) -> Result<usize, Code> {
    let &mut machine::Object::Cudnn(Object::Handle(stream)) = machine.object(device, handle)? else {
        return Err(code::INVALID_HANDLE);
    };
    machine.stream(device, stream as CUstream)
}

#[unsafe(no_mangle)]
pub extern "C" fn cudnnGetProperty(property: libraryPropertyType, value: Out<c_int>) -> c_int {
    require_parts(&["graph"]);
    let parts = [version() / 10_000, version() / 100 % 100, version() % 100];
    let stored = parts.get(property as usize).and_then(|&part| store(value, part as c_int).ok());
    stored.map_or(CUDNN_STATUS_BAD_PARAM, |()| 0)
}

#[unsafe(no_mangle)]
pub extern "C" fn cudnnGetCudartVersion() -> usize {
    require_parts(&["graph"]);
    setting("SIMULATED_CUDNN_CUDA", 12_000)
}

#[unsafe(no_mangle)]
pub extern "C" fn cudnnOpsVersionCheck() -> c_int {
    require_parts(&["graph", "ops"]);
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn cudnnCnnVersionCheck() -> c_int {
    require_parts(&["graph", "ops", "cnn"]);
    let is_same = setting("SIMULATED_CUDNN_CNN_VERSION", version()) == version();
    if is_same { 0 } else { CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH }
}

#[unsafe(no_mangle)]
pub extern "C" fn cudnnCreate(handle: Out<cudnnHandle_t>) -> c_int {
    require_parts(&["graph", "ops", "cnn", "heuristic", "engines_precompiled", "engines_runtime_compiled"]);
    require_parts(if version() >= 92_100 { &["engines_tensor_ir"] } else { &[] });
    require_loaded(format!("libcublasLt.so.{}", cudnnGetCudartVersion() / 1000));
    call("cudnnCreate", |machine, device| {
        require(machine.devices[device].free() >= HANDLE_ROOM, code::OUT_OF_MEMORY)?;
        store(handle, machine.create(device, machine::Object::Cudnn(Object::Handle(0))))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cudnnDestroy(handle: cudnnHandle_t) -> c_int {
    call("cudnnDestroy", |machine, device| {
        stream_of(machine, device, handle)?;
        machine.object(device, handle).map(|object| *object = machine::Object::Destroyed)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cudnnSetStream(handle: cudnnHandle_t, stream: cudaStream_t) -> c_int {
    call("cudnnSetStream", |machine, device| {
        machine.stream(device, stream)?;
        let machine::Object::Cudnn(Object::Handle(slot)) = machine.object(device, handle)? else {
            return Err(code::INVALID_HANDLE);
        };
        *slot = stream as usize;
        Ok(())
    })
}
