//! The descriptors of tensors, filters and convolutions.

use std::ffi::c_int;

use super::tensor::Tensor;
use super::types::*;
use super::{Object, call, create, destroy, object};
use crate::driver::Out;
use crate::machine::{Machine, require};
use crate::{Code, code};

/// One of rank 2 has a trivial first axis.
#[derive(Clone, Copy)]
pub(crate) struct Convolution {
    pub rank: usize,
    pub pads: [usize; 3],
    pub strides: [usize; 3],
    pub dilations: [usize; 3],
    pub is_flipped: bool,
    pub sums: cudnnDataType_t,
    pub groups: usize,
    pub math: cudnnMathType_t,
}

/// Reads `len` values of at least `least`. If that is one fewer than `N`, `filler` goes in at `gap`.
unsafe fn list<const N: usize>(
    values: *const c_int,
    len: c_int,
    least: c_int,
    (gap, filler): (usize, usize),
) -> Result<[usize; N], Code> {
    require((N - 1..=N).contains(&(len as usize)), code::NOT_SUPPORTED)?;
    require(!values.is_null(), code::INVALID_VALUE)?;
    // SAFETY: the caller passes that many values.
    let values = unsafe { std::slice::from_raw_parts(values, len as usize) };
    require(values.iter().all(|&value| value >= least), code::INVALID_VALUE)?;
    let mut values: Vec<_> = values.iter().map(|&value| value as usize).collect();
    if values.len() < N {
        values.insert(gap, filler);
    }
    Ok(values.try_into().expect("it has been filled"))
}

fn tensor(
    element: cudnnDataType_t,
    rank: c_int,
    dims: [usize; 5],
    strides: [usize; 5],
) -> Result<Tensor, Code> {
    let size = dims.iter().try_fold(1usize, |size, &dim| size.checked_mul(dim));
    require(element <= CUDNN_DATA_HALF && size.is_some_and(|size| size < 1 << 31), code::NOT_SUPPORTED)?;
    Ok(Tensor { element, rank: rank as usize, dims, strides })
}

#[unsafe(no_mangle)]
pub extern "C" fn cudnnCreateTensorDescriptor(descriptor: Out<cudnnTensorDescriptor_t>) -> c_int {
    create("cudnnCreateTensorDescriptor", descriptor, Object::Tensor(None))
}

#[unsafe(no_mangle)]
pub extern "C" fn cudnnDestroyTensorDescriptor(descriptor: cudnnTensorDescriptor_t) -> c_int {
    destroy("cudnnDestroyTensorDescriptor", descriptor, |object| matches!(object, Object::Tensor(_)))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cudnnSetTensorNdDescriptor(
    descriptor: cudnnTensorDescriptor_t,
    element: cudnnDataType_t,
    rank: c_int,
    dims: *const c_int,
    strides: *const c_int,
) -> c_int {
    call("cudnnSetTensorNdDescriptor", |machine, _| {
        let Object::Tensor(slot) = object(machine, descriptor)? else { return Err(code::INVALID_HANDLE) };
        // SAFETY: the caller passes a value for each axis.
        *slot = Some(unsafe {
            tensor(element, rank, list(dims, rank, 1, (2, 1))?, list(strides, rank, 1, (2, 0))?)
        }?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cudnnCreateFilterDescriptor(descriptor: Out<cudnnFilterDescriptor_t>) -> c_int {
    create("cudnnCreateFilterDescriptor", descriptor, Object::Filter(None))
}

#[unsafe(no_mangle)]
pub extern "C" fn cudnnDestroyFilterDescriptor(descriptor: cudnnFilterDescriptor_t) -> c_int {
    destroy("cudnnDestroyFilterDescriptor", descriptor, |object| matches!(object, Object::Filter(_)))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cudnnSetFilterNdDescriptor(
    descriptor: cudnnFilterDescriptor_t,
    element: cudnnDataType_t,
    format: cudnnTensorFormat_t,
    rank: c_int,
    dims: *const c_int,
) -> c_int {
    call("cudnnSetFilterNdDescriptor", |machine, _| {
        let Object::Filter(slot) = object(machine, descriptor)? else { return Err(code::INVALID_HANDLE) };
        require(format <= CUDNN_TENSOR_NHWC, code::NOT_SUPPORTED)?;
        // SAFETY: the caller passes a value for each axis.
        let dims @ [_, c, d, h, w] = unsafe { list(dims, rank, 1, (2, 1)) }?;
        let strides = match format {
            CUDNN_TENSOR_NHWC => [d * h * w * c, 1, h * w * c, w * c, c],
            _ => [c * d * h * w, d * h * w, h * w, w, 1],
        };
        tensor(element, rank, dims, strides).map(|filter| *slot = Some(filter))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cudnnCreateConvolutionDescriptor(descriptor: Out<cudnnConvolutionDescriptor_t>) -> c_int {
    create("cudnnCreateConvolutionDescriptor", descriptor, Object::Convolution(None))
}

#[unsafe(no_mangle)]
pub extern "C" fn cudnnDestroyConvolutionDescriptor(descriptor: cudnnConvolutionDescriptor_t) -> c_int {
    destroy("cudnnDestroyConvolutionDescriptor", descriptor, |object| {
        matches!(object, Object::Convolution(_))
    })
}

/// The group count and the math type stay as they were.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cudnnSetConvolutionNdDescriptor(
    descriptor: cudnnConvolutionDescriptor_t,
    rank: c_int,
    pads: *const c_int,
    strides: *const c_int,
    dilations: *const c_int,
    mode: cudnnConvolutionMode_t,
    sums: cudnnDataType_t,
) -> c_int {
    call("cudnnSetConvolutionNdDescriptor", |machine, _| {
        let Object::Convolution(slot) = object(machine, descriptor)? else {
            return Err(code::INVALID_HANDLE);
        };
        require(mode <= CUDNN_CROSS_CORRELATION && sums <= CUDNN_DATA_HALF, code::INVALID_VALUE)?;
        // SAFETY: the caller passes a value for each axis.
        let read = |values, least: c_int| unsafe { list(values, rank, least, (0, least as usize)) };
        let (groups, math) = slot.map_or((1, 0), |old| (old.groups, old.math));
        let (pads, strides, dilations) = (read(pads, 0)?, read(strides, 1)?, read(dilations, 1)?);
        let (rank, is_flipped) = (rank as usize, mode != CUDNN_CROSS_CORRELATION);
        *slot = Some(Convolution { rank, pads, strides, dilations, is_flipped, sums, groups, math });
        Ok(())
    })
}

pub(super) fn convolution(
    machine: &mut Machine,
    descriptor: cudnnConvolutionDescriptor_t,
) -> Result<&mut Convolution, Code> {
    let Object::Convolution(Some(set)) = object(machine, descriptor)? else {
        return Err(code::INVALID_HANDLE);
    };
    Ok(set)
}

#[unsafe(no_mangle)]
pub extern "C" fn cudnnSetConvolutionGroupCount(
    descriptor: cudnnConvolutionDescriptor_t,
    groups: c_int,
) -> c_int {
    call("cudnnSetConvolutionGroupCount", |machine, _| {
        require(groups > 0, code::INVALID_VALUE)?;
        convolution(machine, descriptor).map(|set| set.groups = groups as usize)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cudnnSetConvolutionMathType(
    descriptor: cudnnConvolutionDescriptor_t,
    math: cudnnMathType_t,
) -> c_int {
    call("cudnnSetConvolutionMathType", |machine, _| {
        require(math <= CUDNN_FMA_MATH, code::INVALID_VALUE)?;
        convolution(machine, descriptor).map(|set| set.math = math)
    })
}
