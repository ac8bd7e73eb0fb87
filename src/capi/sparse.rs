//! Making sparse arrays, and reading their indices.

use super::ndarray::spec;
use super::prelude::*;
use crate::array::Array;
use crate::array::sparse::Format;
use crate::dtype::DType;
use crate::shape::Spec;

fn create(format: c_int, spec: Spec, device: Device, index_types: &[c_int]) -> Result<NDArrayHandle> {
    let format = Format::from_code(format)?;
    ensure!(format != Format::Dense, "storage_type is 0, which is not sparse; use MXNDArrayCreateEx");
    ensure!(
        index_types.len() == format.index_count()
            && index_types.iter().all(|&code| code == DType::Int64.code()),
        "a {} array must have {} index arrays, of type int64",
        format.name(),
        format.index_count()
    );
    NDArrayHandle::new(Array::zeros(spec, format, device)?)
}

/// As `MXNDArrayCreateSparseEx64`, with 32-bit dimensions.
#[unsafe(no_mangle)]
#[rustfmt::skip]
pub unsafe extern "C" fn MXNDArrayCreateSparseEx(
    storage_type: c_int, shape: *const u32, ndim: u32, dev_type: c_int, dev_id: c_int, _delay_alloc: c_int,
    dtype: c_int, num_aux: u32, aux_type: *mut c_int, _aux_ndims: *mut u32, _aux_shape: *const u32,
    out: *mut NDArrayHandle,
) -> c_int {
    boundary(|| {
        let (spec, device) = (spec(list!(shape, ndim), dtype)?, Device::from_codes(dev_type, dev_id)?);
        out!(out).set(create(storage_type, spec, device, list!(aux_type, num_aux))?)
    })
}

/// Makes a sparse array of zeros. Storage type 1, `row_sparse`, has one index array: its rows. Type 2, `csr`, has
/// two: where each row starts, and the columns. Their type must be int64. `MXNDArraySyncCopyFromNDArray` fills
/// them and the values, and decides their shapes.
#[unsafe(no_mangle)]
#[rustfmt::skip]
pub unsafe extern "C" fn MXNDArrayCreateSparseEx64(
    storage_type: c_int, shape: *const i64, ndim: c_int, dev_type: c_int, dev_id: c_int, _delay_alloc: c_int,
    dtype: c_int, num_aux: u32, aux_type: *mut c_int, _aux_ndims: *mut c_int, _aux_shape: *const i64,
    out: *mut NDArrayHandle,
) -> c_int {
    boundary(|| {
        let (spec, device) = (spec(list!(shape, ndim), dtype)?, Device::from_codes(dev_type, dev_id)?);
        out!(out).set(create(storage_type, spec, device, list!(aux_type, num_aux))?)
    })
}

/// Gives the type of a sparse array's `i`th index array.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayGetAuxType(handle: NDArrayHandle, i: u32, out_type: *mut c_int) -> c_int {
    boundary(|| {
        let count = handle.get()?.array()?.format().index_count();
        ensure!((i as usize) < count, "i is {i}, but the array has {count} index arrays");
        out!(out_type).set(DType::Int64.code())
    })
}

/// Makes a copy of a sparse array's `i`th index array.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayGetAuxNDArray(
    handle: NDArrayHandle,
    i: u32,
    out: *mut NDArrayHandle,
) -> c_int {
    boundary(|| {
        let array = handle.get()?.array()?;
        out!(out).set(NDArrayHandle::new(
            array.parts()?.index(i as usize)?.copy_to(array.device().for_results())?,
        )?)
    })
}
