//! Arrays that share their elements with another.

use super::prelude::*;
use crate::autograd::views;

/// As `MXNDArraySlice64`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArraySlice(
    handle: NDArrayHandle,
    slice_begin: u32,
    slice_end: u32,
    out: *mut NDArrayHandle,
) -> c_int {
    // SAFETY: the same promise.
    unsafe { MXNDArraySlice64(handle, slice_begin.into(), slice_end.into(), out) }
}

/// Makes a view of a range of the first axis.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArraySlice64(
    handle: NDArrayHandle,
    slice_begin: i64,
    slice_end: i64,
    out: *mut NDArrayHandle,
) -> c_int {
    boundary(|| {
        out!(out).set(NDArrayHandle::new(views::rows(handle.get()?.traced()?, slice_begin, slice_end)?)?)
    })
}

/// As `MXNDArrayAt64`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayAt(handle: NDArrayHandle, idx: u32, out: *mut NDArrayHandle) -> c_int {
    // SAFETY: the same promise.
    unsafe { MXNDArrayAt64(handle, idx.into(), out) }
}

/// Makes a view of one entry of the first axis, without that axis. An entry of a vector has shape (1,), or
/// rank 0 with numpy shapes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayAt64(handle: NDArrayHandle, idx: i64, out: *mut NDArrayHandle) -> c_int {
    boundary(|| out!(out).set(NDArrayHandle::new(views::row(handle.get()?.traced()?, idx)?)?))
}

/// As `MXNDArrayReshape64`, from left to right.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayReshape(
    handle: NDArrayHandle,
    ndim: c_int,
    dims: *mut c_int,
    out: *mut NDArrayHandle,
) -> c_int {
    boundary(|| {
        let codes = heap::collect(list!(dims, ndim).iter().map(|&dim| i64::from(dim)))?;
        out!(out).set(NDArrayHandle::new(views::reshape(handle.get()?.traced()?, &codes, false)?)?)
    })
}

/// Makes a view with another shape, of the same size or smaller. `dims` may hold the special values of the
/// `Reshape` operator, which `reverse` reads from right to left.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayReshape64(
    handle: NDArrayHandle,
    ndim: c_int,
    dims: *mut dim_t,
    reverse: bool,
    out: *mut NDArrayHandle,
) -> c_int {
    boundary(|| {
        out!(out).set(NDArrayHandle::new(views::reshape(
            handle.get()?.traced()?,
            list!(dims, ndim),
            reverse,
        )?)?)
    })
}

/// Makes a view of the whole array that is not on the tape.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayDetach(handle: NDArrayHandle, out: *mut NDArrayHandle) -> c_int {
    boundary(|| out!(out).set(NDArrayHandle::new(handle.get()?.contents()?)?))
}

/// Makes a copy of a sparse array's values, or a view of all of a dense array.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayGetDataNDArray(handle: NDArrayHandle, out: *mut NDArrayHandle) -> c_int {
    boundary(|| {
        let array = handle.get()?.array()?;
        out!(out).set(NDArrayHandle::new(if array.is_sparse() { array.values().snapshot()? } else { array })?)
    })
}
