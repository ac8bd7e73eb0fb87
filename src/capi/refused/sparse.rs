//! Sparse arrays.

use super::*;

const SPARSE: &str = "sparse arrays are not implemented";

/// Always fails: sparse arrays are not implemented.
#[unsafe(no_mangle)]
pub extern "C" fn MXNDArrayCreateSparseEx(
    storage_type: c_int,
    shape: *const u32,
    ndim: u32,
    dev_type: c_int,
    dev_id: c_int,
    delay_alloc: c_int,
    dtype: c_int,
    num_aux: u32,
    aux_type: *mut c_int,
    aux_ndims: *mut u32,
    aux_shape: *const u32,
    out: *mut NDArrayHandle,
) -> c_int {
    refuse("MXNDArrayCreateSparseEx", SPARSE)
}

/// Always fails: sparse arrays are not implemented.
#[unsafe(no_mangle)]
pub extern "C" fn MXNDArrayCreateSparseEx64(
    storage_type: c_int,
    shape: *const i64,
    ndim: c_int,
    dev_type: c_int,
    dev_id: c_int,
    delay_alloc: c_int,
    dtype: c_int,
    num_aux: u32,
    aux_type: *mut c_int,
    aux_ndims: *mut c_int,
    aux_shape: *const i64,
    out: *mut NDArrayHandle,
) -> c_int {
    refuse("MXNDArrayCreateSparseEx64", SPARSE)
}

/// Always fails: sparse arrays are not implemented.
#[unsafe(no_mangle)]
pub extern "C" fn MXNDArrayGetAuxType(handle: NDArrayHandle, i: u32, out_type: *mut c_int) -> c_int {
    refuse("MXNDArrayGetAuxType", SPARSE)
}

/// Always fails: sparse arrays are not implemented.
#[unsafe(no_mangle)]
pub extern "C" fn MXNDArrayGetAuxNDArray(handle: NDArrayHandle, i: u32, out: *mut NDArrayHandle) -> c_int {
    refuse("MXNDArrayGetAuxNDArray", SPARSE)
}

/// Always fails: sparse arrays are not implemented.
#[unsafe(no_mangle)]
pub extern "C" fn MXKVStorePullRowSparse(
    handle: KVStoreHandle,
    num: u32,
    keys: *const c_int,
    vals: *mut NDArrayHandle,
    row_ids: *const NDArrayHandle,
    priority: c_int,
) -> c_int {
    refuse("MXKVStorePullRowSparse", SPARSE)
}

/// Always fails: sparse arrays are not implemented.
#[unsafe(no_mangle)]
pub extern "C" fn MXKVStorePullRowSparseEx(
    handle: KVStoreHandle,
    num: u32,
    keys: *mut *const c_char,
    vals: *mut NDArrayHandle,
    row_ids: *const NDArrayHandle,
    priority: c_int,
) -> c_int {
    refuse("MXKVStorePullRowSparseEx", SPARSE)
}
