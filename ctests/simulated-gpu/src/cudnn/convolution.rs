//! The entry points that rank algorithms and compute.

use std::ffi::{c_int, c_void};

use super::problem::{Request, Role, tensor};
use super::types::*;
use super::{call, stream_of};
use crate::code;
use crate::driver::Out;
use crate::machine::require;

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cudnnGetConvolutionForwardAlgorithm_v7(
    handle: cudnnHandle_t,
    x: cudnnTensorDescriptor_t,
    w: cudnnFilterDescriptor_t,
    convolution: cudnnConvolutionDescriptor_t,
    y: cudnnTensorDescriptor_t,
    room: c_int,
    count: Out<c_int>,
    ranking: *mut cudnnConvolutionFwdAlgoPerf_t,
) -> c_int {
    let request = Request { result: Role::Map, handle, x, w, y, convolution };
    // SAFETY: the caller has that much room.
    unsafe { request.rank("cudnnGetConvolutionForwardAlgorithm_v7", room, count, ranking) }
}

#[unsafe(no_mangle)]
pub extern "C" fn cudnnGetConvolutionForwardWorkspaceSize(
    handle: cudnnHandle_t,
    x: cudnnTensorDescriptor_t,
    w: cudnnFilterDescriptor_t,
    convolution: cudnnConvolutionDescriptor_t,
    y: cudnnTensorDescriptor_t,
    algorithm: cudnnConvolutionFwdAlgo_t,
    bytes: Out<usize>,
) -> c_int {
    Request { result: Role::Map, handle, x, w, y, convolution }.measure(
        "cudnnGetConvolutionForwardWorkspaceSize",
        algorithm,
        bytes,
    )
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cudnnConvolutionForward(
    handle: cudnnHandle_t,
    alpha: *const c_void,
    x: cudnnTensorDescriptor_t,
    image: *const c_void,
    w: cudnnFilterDescriptor_t,
    weight: *const c_void,
    convolution: cudnnConvolutionDescriptor_t,
    algorithm: cudnnConvolutionFwdAlgo_t,
    workspace: *mut c_void,
    bytes: usize,
    beta: *const c_void,
    y: cudnnTensorDescriptor_t,
    map: *mut c_void,
) -> c_int {
    let (request, arrays) =
        (Request { result: Role::Map, handle, x, w, y, convolution }, [image, weight, map.cast_const()]);
    // SAFETY: the caller passes scalars of the right type.
    unsafe { request.run("cudnnConvolutionForward", [alpha, beta], arrays, algorithm, (workspace, bytes)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cudnnGetConvolutionBackwardDataAlgorithm_v7(
    handle: cudnnHandle_t,
    w: cudnnFilterDescriptor_t,
    y: cudnnTensorDescriptor_t,
    convolution: cudnnConvolutionDescriptor_t,
    x: cudnnTensorDescriptor_t,
    room: c_int,
    count: Out<c_int>,
    ranking: *mut cudnnConvolutionBwdDataAlgoPerf_t,
) -> c_int {
    let request = Request { result: Role::Image, handle, x, w, y, convolution };
    // SAFETY: the caller has that much room.
    unsafe { request.rank("cudnnGetConvolutionBackwardDataAlgorithm_v7", room, count, ranking) }
}

#[unsafe(no_mangle)]
pub extern "C" fn cudnnGetConvolutionBackwardDataWorkspaceSize(
    handle: cudnnHandle_t,
    w: cudnnFilterDescriptor_t,
    y: cudnnTensorDescriptor_t,
    convolution: cudnnConvolutionDescriptor_t,
    x: cudnnTensorDescriptor_t,
    algorithm: cudnnConvolutionBwdDataAlgo_t,
    bytes: Out<usize>,
) -> c_int {
    Request { result: Role::Image, handle, x, w, y, convolution }.measure(
        "cudnnGetConvolutionBackwardDataWorkspaceSize",
        algorithm,
        bytes,
    )
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cudnnConvolutionBackwardData(
    handle: cudnnHandle_t,
    alpha: *const c_void,
    w: cudnnFilterDescriptor_t,
    weight: *const c_void,
    y: cudnnTensorDescriptor_t,
    map: *const c_void,
    convolution: cudnnConvolutionDescriptor_t,
    algorithm: cudnnConvolutionBwdDataAlgo_t,
    workspace: *mut c_void,
    bytes: usize,
    beta: *const c_void,
    x: cudnnTensorDescriptor_t,
    image: *mut c_void,
) -> c_int {
    let (request, arrays) =
        (Request { result: Role::Image, handle, x, w, y, convolution }, [image.cast_const(), weight, map]);
    // SAFETY: the caller passes scalars of the right type.
    unsafe {
        request.run("cudnnConvolutionBackwardData", [alpha, beta], arrays, algorithm, (workspace, bytes))
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cudnnGetConvolutionBackwardFilterAlgorithm_v7(
    handle: cudnnHandle_t,
    x: cudnnTensorDescriptor_t,
    y: cudnnTensorDescriptor_t,
    convolution: cudnnConvolutionDescriptor_t,
    w: cudnnFilterDescriptor_t,
    room: c_int,
    count: Out<c_int>,
    ranking: *mut cudnnConvolutionBwdFilterAlgoPerf_t,
) -> c_int {
    let request = Request { result: Role::Weight, handle, x, w, y, convolution };
    // SAFETY: the caller has that much room.
    unsafe { request.rank("cudnnGetConvolutionBackwardFilterAlgorithm_v7", room, count, ranking) }
}

#[unsafe(no_mangle)]
pub extern "C" fn cudnnGetConvolutionBackwardFilterWorkspaceSize(
    handle: cudnnHandle_t,
    x: cudnnTensorDescriptor_t,
    y: cudnnTensorDescriptor_t,
    convolution: cudnnConvolutionDescriptor_t,
    w: cudnnFilterDescriptor_t,
    algorithm: cudnnConvolutionBwdFilterAlgo_t,
    bytes: Out<usize>,
) -> c_int {
    Request { result: Role::Weight, handle, x, w, y, convolution }.measure(
        "cudnnGetConvolutionBackwardFilterWorkspaceSize",
        algorithm,
        bytes,
    )
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cudnnConvolutionBackwardFilter(
    handle: cudnnHandle_t,
    alpha: *const c_void,
    x: cudnnTensorDescriptor_t,
    image: *const c_void,
    y: cudnnTensorDescriptor_t,
    map: *const c_void,
    convolution: cudnnConvolutionDescriptor_t,
    algorithm: cudnnConvolutionBwdFilterAlgo_t,
    workspace: *mut c_void,
    bytes: usize,
    beta: *const c_void,
    w: cudnnFilterDescriptor_t,
    weight: *mut c_void,
) -> c_int {
    let (request, arrays) =
        (Request { result: Role::Weight, handle, x, w, y, convolution }, [image, weight.cast_const(), map]);
    // SAFETY: the caller passes scalars of the right type.
    unsafe {
        request.run("cudnnConvolutionBackwardFilter", [alpha, beta], arrays, algorithm, (workspace, bytes))
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cudnnAddTensor(
    handle: cudnnHandle_t,
    alpha: *const c_void,
    a: cudnnTensorDescriptor_t,
    addend: *const c_void,
    beta: *const c_void,
    c: cudnnTensorDescriptor_t,
    total: *mut c_void,
) -> c_int {
    call("cudnnAddTensor", |machine, device| {
        let (stream, a, c) = (stream_of(machine, device, handle)?, tensor(machine, a)?, tensor(machine, c)?);
        let broadcasts = a.dims.iter().zip(c.dims).all(|(&dim, whole)| dim == 1 || dim == whole);
        require(broadcasts && a.rank == c.rank && a.element == c.element, code::INVALID_VALUE)?;
        require(!alpha.is_null() && !beta.is_null(), code::INVALID_VALUE)?;
        // SAFETY: the caller passes scalars of the right type.
        let (scalars, addend, total) =
            (unsafe { [c.scalar(alpha), c.scalar(beta)] }, addend as u64, total as u64);
        machine.compute(stream, move |devices| {
            let memory = &devices[device].memory;
            let values = a.read(memory, addend)?;
            let spread =
                c.coordinates().map(|at| values[a.index(std::array::from_fn(|i| at[i] % a.dims[i]))]);
            c.blend(memory, total, &spread.collect::<Vec<_>>(), scalars)
        });
        Ok(())
    })
}
