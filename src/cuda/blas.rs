//! cuBLAS 12 or 13, if the machine has it.

use std::ffi::{c_int, c_longlong, c_uint, c_void};
use std::ptr::null_mut;

use cudarc::cublas::sys::{
    cublasComputeType_t, cublasGemmAlgo_t, cublasHandle_t, cublasMath_t, cublasOperation_t, cudaDataType,
};
use cudarc::driver::sys::CUstream;

use super::gemm::{Gemm, Matrix};
use super::gpu::{Gpu, Handle};
use super::library::{Scalar, Status, function_table};
use super::optional::{Installation, Outcome, Session};
use super::{search, settings};
use crate::dtype::DType;
use crate::error::Result;
use crate::sync::Once;

/// Also what a handle's creation gives when the device is full.
const NOT_INITIALIZED: c_int = 1;
const ALLOC_FAILED: c_int = 3;
const ARCH_MISMATCH: c_int = 8;

#[allow(non_camel_case_types)]
type libraryPropertyType = c_uint;

function_table!(Cublas {
    fn cublasGetProperty(property: libraryPropertyType, value: *mut c_int);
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

pub struct CublasSession {
    cublas: &'static Cublas,
    handle: Handle<cublasHandle_t>,
}

impl Session for CublasSession {
    type Functions = Cublas;

    fn load(gpu: &Gpu) -> Result<Result<&'static Installation<Cublas>, &'static str>> {
        static CUBLAS: Once<Result<Installation<Cublas>, String>> = Once::new();
        if !settings::allows_cublas()? {
            return Ok(Err("MXKEEL_CUBLAS is 0"));
        }
        let newest = gpu.newest_cuda()?;
        let find = || match newest {
            13.. => load(13).or_else(|first| load(12).map_err(|second| format!("{first}; {second}"))),
            _ => load(12),
        };
        Ok(CUBLAS.get_or_init(find).as_ref().map_err(String::as_str))
    }

    fn start(cublas: &'static Cublas, stream: CUstream) -> Result<Self, Status> {
        // Otherwise partial sums of a float16 product may be added in float16.
        let mode = cublasMath_t::CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION as c_uint;
        let mut handle = null_mut();
        // SAFETY: the context is current, and the pointer is to a local.
        unsafe {
            cublas.cublasCreate_v2(&mut handle).ok()?;
            let session = Self { cublas, handle: Handle(handle) };
            cublas.cublasSetStream_v2(handle, stream).ok()?;
            cublas.cublasSetMathMode(handle, mode).ok().map(|()| session)
        }
    }

    fn is_shortage(status: Status) -> bool {
        matches!(status.code, NOT_INITIALIZED | ALLOC_FAILED)
    }
}

impl Drop for CublasSession {
    fn drop(&mut self) {
        // SAFETY: the handle is not used again.
        _ = unsafe { self.cublas.cublasDestroy_v2(self.handle.0) };
    }
}

fn load(major: c_int) -> Result<Installation<Cublas>, String> {
    let name = format!("libcublas.so.{major}");
    let library = search::open(&name)?;
    let functions =
        Cublas::resolve(&library).map_err(|missing| format!("{name} has no function {missing}"))?;
    let mut version = [0; 3];
    for (which, value) in (0..).zip(&mut version) {
        // SAFETY: the pointer is to a local. A version that stays 0 does no harm.
        _ = unsafe { functions.cublasGetProperty(which, value) };
    }
    Ok(Installation { functions, version, folder: library.folder_of("cublasCreate_v2\0") })
}

/// Queues the products and returns true, or returns false if they are left to our own kernels:
/// cuBLAS is missing, can't express them, or fails on a device that still works.
pub fn multiply(gpu: &Gpu, gemm: &Gemm) -> Result<bool> {
    let &Gemm { dtype, batches, m, n, k, alpha, a, b, beta, c } = gemm;
    let sizes = [batches, m, n, k, a.row_stride, b.row_stride, c.row_stride];
    if c.transposed || sizes.iter().any(|&size| size == 0 || size > c_int::MAX as usize) {
        return Ok(false);
    }
    let scalars = [alpha, beta].map(|value| Scalar::new(value, dtype));
    let [alpha, beta] = scalars.each_ref().map(Scalar::pointer);
    let (element, compute_type) = match dtype {
        DType::Float16 => (cudaDataType::CUDA_R_16F, cublasComputeType_t::CUBLAS_COMPUTE_32F),
        DType::Float32 if settings::allows_tf32()? && gpu.capability()? >= (8, 0) => {
            (cudaDataType::CUDA_R_32F, cublasComputeType_t::CUBLAS_COMPUTE_32F_FAST_TF32)
        }
        DType::Float32 => (cudaDataType::CUDA_R_32F, cublasComputeType_t::CUBLAS_COMPUTE_32F),
        _ => (cudaDataType::CUDA_R_64F, cublasComputeType_t::CUBLAS_COMPUTE_64F),
    };
    let operation = |matrix: Matrix| match matrix.transposed {
        true => cublasOperation_t::CUBLAS_OP_T,
        false => cublasOperation_t::CUBLAS_OP_N,
    };
    // cuBLAS is column-major, so it sees each matrix transposed, and computes c' = b' a'.
    // SAFETY: the session is this thread's alone, and the scalars have the compute type.
    #[rustfmt::skip]
    let product = |session: &mut CublasSession| unsafe {
        session.cublas.cublasGemmStridedBatchedEx(
            session.handle.0, operation(b), operation(a), n as c_int, m as c_int, k as c_int, alpha,
            b.address as *const _, element, b.row_stride as c_int, b.batch_stride as c_longlong,
            a.address as *const _, element, a.row_stride as c_int, a.batch_stride as c_longlong, beta,
            c.address as *mut _, element, c.row_stride as c_int, c.batch_stride as c_longlong,
            batches as c_int, compute_type, cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT,
        ).ok()
    };
    let outcome = gpu.cublas.run(gpu, product)?;
    if let Outcome::Refused(status @ Status { code: ARCH_MISMATCH, .. }) = outcome {
        gpu.cublas.disable(gpu, status.to_string())?;
    }
    Ok(matches!(outcome, Outcome::Done(())))
}
