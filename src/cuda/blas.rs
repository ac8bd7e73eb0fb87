//! cuBLAS 12 or 13, if the machine has it.

use std::ffi::{c_int, c_longlong, c_uint, c_void};
use std::ptr::null_mut;

use cudarc::cublas::sys::{
    cublasComputeType_t, cublasGemmAlgo_t, cublasHandle_t, cublasMath_t, cublasOperation_t, cudaDataType,
};
use cudarc::driver::sys::CUstream;

use super::gemm::{Gemm, Matrix};
use super::gpu::{Gpu, Handle};
use super::library::{Library, Status, function_table};
use crate::dtype::DType;
use crate::error::Result;
use crate::sync::Once;

const SUCCESS: c_int = 0;
/// Also what a handle's creation gives when the device is full.
const NOT_INITIALIZED: c_int = 1;
const ALLOC_FAILED: c_int = 3;

function_table!(Cublas {
    fn cublasCreate_v2(handle: *mut cublasHandle_t);
    fn cublasDestroy_v2(handle: cublasHandle_t);
    fn cublasSetStream_v2(handle: cublasHandle_t, stream: CUstream);
    fn cublasSetMathMode(handle: cublasHandle_t, mode: c_uint);
    fn cublasGemmStridedBatchedEx(
        handle: cublasHandle_t, a_operation: cublasOperation_t, b_operation: cublasOperation_t,
        m: c_int, n: c_int, k: c_int, alpha: *const c_void,
        a: *const c_void, a_type: cudaDataType, a_leading: c_int, a_stride: c_longlong,
        b: *const c_void, b_type: cudaDataType, b_leading: c_int, b_stride: c_longlong, beta: *const c_void,
        c: *mut c_void, c_type: cudaDataType, c_leading: c_int, c_stride: c_longlong,
        batches: c_int, compute_type: cublasComputeType_t, algorithm: cublasGemmAlgo_t,
    );
});

/// A GPU's cuBLAS handle, once it has one.
pub type Blas = Option<Handle<cublasHandle_t>>;

/// The newest cuBLAS that loads and that the driver can run.
fn cublas(driver_version: c_int) -> Option<&'static Cublas> {
    static CUBLAS: Once<Option<Cublas>> = Once::new();
    let load = || {
        let names = [(13_000, c"libcublas.so.13"), (12_000, c"libcublas.so.12")];
        let mut usable = names.into_iter().filter(|&(needed, _)| driver_version >= needed);
        usable.find_map(|(_, name)| Cublas::resolve(&Library::open(name).ok()?).ok())
    };
    CUBLAS.get_or_init(load).as_ref()
}

/// Queues the products and returns true, or returns false if they are left to our own kernels:
/// cuBLAS is missing, can't express them, or fails on a device that still works.
pub fn multiply(gpu: &Gpu, gemm: &Gemm) -> Result<bool> {
    let Some(cublas) = cublas(gpu.driver_version) else { return Ok(false) };
    let &Gemm { dtype, batches, m, n, k, alpha, a, b, beta, c } = gemm;
    let sizes = [batches, m, n, k, a.row_stride, b.row_stride, c.row_stride];
    if c.transposed || sizes.iter().any(|&size| size == 0 || size > c_int::MAX as usize) {
        return Ok(false);
    }
    let (doubles, singles) = ([alpha, beta], [alpha as f32, beta as f32]);
    let (compute_type, [alpha, beta]): (_, [*const c_void; 2]) = match dtype {
        DType::Float64 => (cublasComputeType_t::CUBLAS_COMPUTE_64F, doubles.each_ref().map(pointer)),
        _ => (cublasComputeType_t::CUBLAS_COMPUTE_32F, singles.each_ref().map(pointer)),
    };
    let element = match dtype {
        DType::Float16 => cudaDataType::CUDA_R_16F,
        DType::Float32 => cudaDataType::CUDA_R_32F,
        _ => cudaDataType::CUDA_R_64F,
    };
    let operation = |matrix: Matrix| match matrix.transposed {
        true => cublasOperation_t::CUBLAS_OP_T,
        false => cublasOperation_t::CUBLAS_OP_N,
    };
    let attempt = |stream| {
        let mut slot = gpu.blas.lock();
        let Some(Handle(handle)) =
            slot.map_or_else(|| create(gpu, cublas, stream), |handle| Ok(Some(handle)))?
        else {
            return Ok(false);
        };
        *slot = Some(Handle(handle));
        // cuBLAS is column-major, so it sees each matrix transposed, and computes c' = b' a'.
        // SAFETY: the lock keeps the handle to this thread, and the scalars have the compute type.
        #[rustfmt::skip]
        let status = unsafe {
            cublas.cublasGemmStridedBatchedEx(
                handle, operation(b), operation(a), n as c_int, m as c_int, k as c_int, alpha,
                b.address as *const _, element, b.row_stride as c_int, b.batch_stride as c_longlong,
                a.address as *const _, element, a.row_stride as c_int, a.batch_stride as c_longlong, beta,
                c.address as *mut _, element, c.row_stride as c_int, c.batch_stride as c_longlong,
                batches as c_int, compute_type, cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT,
            )
        };
        succeeded(gpu, status)
    };
    match gpu.reclaiming(|| gpu.with_stream(attempt)) {
        // Our kernels need no workspace.
        Err(error) if error.kind() == crate::error::Kind::OutOfMemory => Ok(false),
        outcome => outcome,
    }
}

fn pointer<T>(value: &T) -> *const c_void {
    std::ptr::from_ref(value).cast()
}

fn create(gpu: &Gpu, cublas: &Cublas, stream: CUstream) -> Result<Blas> {
    // Otherwise partial sums of a float16 product may be added in float16.
    let mode = cublasMath_t::CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION as c_uint;
    let mut handle = null_mut();
    // SAFETY: the context is current, and the handle is used only between its creation and its end.
    unsafe {
        if !succeeded(gpu, cublas.cublasCreate_v2(&mut handle))? {
            return Ok(None);
        }
        let mut status = cublas.cublasSetStream_v2(handle, stream);
        if status.code == SUCCESS {
            status = cublas.cublasSetMathMode(handle, mode);
        }
        if status.code != SUCCESS {
            let _ = cublas.cublasDestroy_v2(handle);
        }
        Ok(succeeded(gpu, status)?.then_some(Handle(handle)))
    }
}

/// cuBLAS hides the driver's code, so after a failure the driver is asked whether the device is lost.
fn succeeded(gpu: &Gpu, Status { function, code }: Status) -> Result<bool> {
    if code != SUCCESS {
        gpu.synchronize()?;
    }
    match code {
        NOT_INITIALIZED | ALLOC_FAILED => {
            Err(gpu.shortage(&format!("{function} gave cuBLAS status {code}.")))
        }
        _ => Ok(code == SUCCESS),
    }
}
