//! Run-time compilation and partitioning.

use super::*;

const PARTITIONING: &str = "partitioning a graph by operator names is not supported";
const RTC: &str = "run-time compilation of CUDA code is not supported";

/// Always fails: run-time compilation of CUDA code is not supported.
#[unsafe(no_mangle)]
pub extern "C" fn MXRtcCreate(
    name: *mut c_char,
    num_input: u32,
    num_output: u32,
    input_names: *mut *mut c_char,
    output_names: *mut *mut c_char,
    inputs: *mut NDArrayHandle,
    outputs: *mut NDArrayHandle,
    kernel: *mut c_char,
    out: *mut RtcHandle,
) -> c_int {
    refuse("MXRtcCreate", RTC)
}

/// Always fails: run-time compilation of CUDA code is not supported.
#[unsafe(no_mangle)]
pub extern "C" fn MXRtcPush(
    handle: RtcHandle,
    num_input: u32,
    num_output: u32,
    inputs: *mut NDArrayHandle,
    outputs: *mut NDArrayHandle,
    grid_dim_x: u32,
    grid_dim_y: u32,
    grid_dim_z: u32,
    block_dim_x: u32,
    block_dim_y: u32,
    block_dim_z: u32,
) -> c_int {
    refuse("MXRtcPush", RTC)
}

/// Always fails: run-time compilation of CUDA code is not supported.
#[unsafe(no_mangle)]
pub extern "C" fn MXRtcFree(handle: RtcHandle) -> c_int {
    refuse("MXRtcFree", RTC)
}

/// Always fails: run-time compilation of CUDA code is not supported.
#[unsafe(no_mangle)]
pub extern "C" fn MXRtcCudaModuleCreate(
    source: *const c_char,
    num_options: c_int,
    options: *mut *const c_char,
    num_exports: c_int,
    exports: *mut *const c_char,
    out: *mut CudaModuleHandle,
) -> c_int {
    refuse("MXRtcCudaModuleCreate", RTC)
}

/// Always fails: run-time compilation of CUDA code is not supported.
#[unsafe(no_mangle)]
pub extern "C" fn MXRtcCudaModuleFree(handle: CudaModuleHandle) -> c_int {
    refuse("MXRtcCudaModuleFree", RTC)
}

/// Always fails: run-time compilation of CUDA code is not supported.
#[unsafe(no_mangle)]
pub extern "C" fn MXRtcCudaKernelCreate(
    handle: CudaModuleHandle,
    name: *const c_char,
    num_args: c_int,
    is_ndarray: *mut c_int,
    is_const: *mut c_int,
    arg_types: *mut c_int,
    out: *mut CudaKernelHandle,
) -> c_int {
    refuse("MXRtcCudaKernelCreate", RTC)
}

/// Always fails: run-time compilation of CUDA code is not supported.
#[unsafe(no_mangle)]
pub extern "C" fn MXRtcCudaKernelFree(handle: CudaKernelHandle) -> c_int {
    refuse("MXRtcCudaKernelFree", RTC)
}

/// Always fails: run-time compilation of CUDA code is not supported.
#[unsafe(no_mangle)]
pub extern "C" fn MXRtcCudaKernelCall(
    handle: CudaKernelHandle,
    dev_id: c_int,
    args: *mut *mut c_void,
    grid_dim_x: u32,
    grid_dim_y: u32,
    grid_dim_z: u32,
    block_dim_x: u32,
    block_dim_y: u32,
    block_dim_z: u32,
    shared_mem: u32,
) -> c_int {
    refuse("MXRtcCudaKernelCall", RTC)
}

/// Always fails: partitioning a graph by operator names is not supported.
#[unsafe(no_mangle)]
pub extern "C" fn MXBuildSubgraphByOpNames(
    sym_handle: SymbolHandle,
    prop_name: *const c_char,
    num_ops: u32,
    op_names: *mut *const c_char,
    ret_sym_handle: *mut SymbolHandle,
) -> c_int {
    refuse("MXBuildSubgraphByOpNames", PARTITIONING)
}

/// Always fails: partitioning a graph by operator names is not supported.
#[unsafe(no_mangle)]
pub extern "C" fn MXSetSubgraphPropertyOpNames(
    prop_name: *const c_char,
    num_ops: u32,
    op_names: *mut *const c_char,
) -> c_int {
    refuse("MXSetSubgraphPropertyOpNames", PARTITIONING)
}

/// Always fails: partitioning a graph by operator names is not supported.
#[unsafe(no_mangle)]
pub extern "C" fn MXSetSubgraphPropertyOpNamesV2(
    prop_name: *const c_char,
    num_ops: u32,
    op_names: *mut *const c_char,
) -> c_int {
    refuse("MXSetSubgraphPropertyOpNamesV2", PARTITIONING)
}

/// Always fails: partitioning a graph by operator names is not supported.
#[unsafe(no_mangle)]
pub extern "C" fn MXRemoveSubgraphPropertyOpNames(prop_name: *const c_char) -> c_int {
    refuse("MXRemoveSubgraphPropertyOpNames", PARTITIONING)
}

/// Always fails: partitioning a graph by operator names is not supported.
#[unsafe(no_mangle)]
pub extern "C" fn MXRemoveSubgraphPropertyOpNamesV2(prop_name: *const c_char) -> c_int {
    refuse("MXRemoveSubgraphPropertyOpNamesV2", PARTITIONING)
}
