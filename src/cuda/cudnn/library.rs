//! Loads cuDNN 9, whole or not at all.

use std::ffi::{c_int, c_void};

use crate::cuda::library::function_table;
use crate::cuda::optional::Installation;
use crate::cuda::search;
use crate::sys::loader::Library;

/// cuDNN's types. Its enumerations are plain numbers here, because a newer version may give new values.
#[allow(non_camel_case_types)]
pub mod types {
    use std::ffi::{c_int, c_uint, c_void};

    pub type cudaStream_t = cudarc::driver::sys::CUstream;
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

    #[derive(Clone, Copy, Default)]
    #[repr(C)]
    pub struct Performance {
        pub algo: c_uint,
        pub status: c_int,
        time: f32,
        memory: usize,
        pub determinism: c_uint,
        math_type: c_uint,
        reserved: [c_int; 3],
    }

    pub const CUDNN_DATA_FLOAT: c_uint = 0;
    pub const CUDNN_DATA_DOUBLE: c_uint = 1;
    pub const CUDNN_DATA_HALF: c_uint = 2;
    pub const CUDNN_TENSOR_NCHW: c_uint = 0;
    pub const CUDNN_TENSOR_NHWC: c_uint = 1;
    pub const CUDNN_CROSS_CORRELATION: c_uint = 1;
    pub const CUDNN_DEFAULT_MATH: c_uint = 0;
    pub const CUDNN_TENSOR_OP_MATH: c_uint = 1;
    pub const CUDNN_FMA_MATH: c_uint = 3;
    pub const CUDNN_DETERMINISTIC: c_uint = 1;
    pub const CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM: c_uint = 0;
    pub const CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM: c_uint = 1;
    pub const CUDNN_CONVOLUTION_FWD_ALGO_GEMM: c_uint = 2;
    pub const CUDNN_CONVOLUTION_BWD_DATA_ALGO_0: c_uint = 0;
    pub const CUDNN_CONVOLUTION_BWD_DATA_ALGO_1: c_uint = 1;
    pub const CUDNN_CONVOLUTION_BWD_FILTER_ALGO_0: c_uint = 0;
    pub const CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1: c_uint = 1;
    pub const CUDNN_CONVOLUTION_BWD_FILTER_ALGO_3: c_uint = 3;
    pub const CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED: c_int = 4003;
    pub const CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED: c_int = 4004;
}
use types::*;

function_table!(Cudnn {
    fn cudnnGetProperty(property: libraryPropertyType, value: *mut c_int);
    fn cudnnOpsVersionCheck();
    fn cudnnCnnVersionCheck();
    fn cudnnCreate(handle: *mut cudnnHandle_t);
    fn cudnnDestroy(handle: cudnnHandle_t);
    fn cudnnSetStream(handle: cudnnHandle_t, stream: cudaStream_t);
    fn cudnnCreateTensorDescriptor(descriptor: *mut cudnnTensorDescriptor_t);
    fn cudnnDestroyTensorDescriptor(descriptor: cudnnTensorDescriptor_t);
    fn cudnnSetTensorNdDescriptor(
        descriptor: cudnnTensorDescriptor_t, element: cudnnDataType_t, rank: c_int, dims: *const c_int,
        strides: *const c_int,
    );
    fn cudnnCreateFilterDescriptor(descriptor: *mut cudnnFilterDescriptor_t);
    fn cudnnDestroyFilterDescriptor(descriptor: cudnnFilterDescriptor_t);
    fn cudnnSetFilterNdDescriptor(
        descriptor: cudnnFilterDescriptor_t, element: cudnnDataType_t, format: cudnnTensorFormat_t, rank: c_int,
        dims: *const c_int,
    );
    fn cudnnCreateConvolutionDescriptor(descriptor: *mut cudnnConvolutionDescriptor_t);
    fn cudnnDestroyConvolutionDescriptor(descriptor: cudnnConvolutionDescriptor_t);
    fn cudnnSetConvolutionNdDescriptor(
        descriptor: cudnnConvolutionDescriptor_t, rank: c_int, pads: *const c_int, strides: *const c_int,
        dilations: *const c_int, mode: cudnnConvolutionMode_t, sums: cudnnDataType_t,
    );
    fn cudnnSetConvolutionGroupCount(descriptor: cudnnConvolutionDescriptor_t, groups: c_int);
    fn cudnnSetConvolutionMathType(descriptor: cudnnConvolutionDescriptor_t, math: cudnnMathType_t);

    fn cudnnGetConvolutionForwardAlgorithm_v7(
        handle: cudnnHandle_t, x: cudnnTensorDescriptor_t, w: cudnnFilterDescriptor_t,
        convolution: cudnnConvolutionDescriptor_t, y: cudnnTensorDescriptor_t, room: c_int, count: *mut c_int,
        ranking: *mut cudnnConvolutionFwdAlgoPerf_t,
    );
    fn cudnnGetConvolutionBackwardDataAlgorithm_v7(
        handle: cudnnHandle_t, w: cudnnFilterDescriptor_t, y: cudnnTensorDescriptor_t,
        convolution: cudnnConvolutionDescriptor_t, x: cudnnTensorDescriptor_t, room: c_int, count: *mut c_int,
        ranking: *mut cudnnConvolutionBwdDataAlgoPerf_t,
    );
    fn cudnnGetConvolutionBackwardFilterAlgorithm_v7(
        handle: cudnnHandle_t, x: cudnnTensorDescriptor_t, y: cudnnTensorDescriptor_t,
        convolution: cudnnConvolutionDescriptor_t, w: cudnnFilterDescriptor_t, room: c_int, count: *mut c_int,
        ranking: *mut cudnnConvolutionBwdFilterAlgoPerf_t,
    );

    fn cudnnGetConvolutionForwardWorkspaceSize(
        handle: cudnnHandle_t, x: cudnnTensorDescriptor_t, w: cudnnFilterDescriptor_t,
        convolution: cudnnConvolutionDescriptor_t, y: cudnnTensorDescriptor_t,
        algorithm: cudnnConvolutionFwdAlgo_t, bytes: *mut usize,
    );
    fn cudnnGetConvolutionBackwardDataWorkspaceSize(
        handle: cudnnHandle_t, w: cudnnFilterDescriptor_t, y: cudnnTensorDescriptor_t,
        convolution: cudnnConvolutionDescriptor_t, x: cudnnTensorDescriptor_t,
        algorithm: cudnnConvolutionBwdDataAlgo_t, bytes: *mut usize,
    );
    fn cudnnGetConvolutionBackwardFilterWorkspaceSize(
        handle: cudnnHandle_t, x: cudnnTensorDescriptor_t, y: cudnnTensorDescriptor_t,
        convolution: cudnnConvolutionDescriptor_t, w: cudnnFilterDescriptor_t,
        algorithm: cudnnConvolutionBwdFilterAlgo_t, bytes: *mut usize,
    );

    fn cudnnConvolutionForward(
        handle: cudnnHandle_t, alpha: *const c_void, x: cudnnTensorDescriptor_t, image: *const c_void,
        w: cudnnFilterDescriptor_t, weight: *const c_void, convolution: cudnnConvolutionDescriptor_t,
        algorithm: cudnnConvolutionFwdAlgo_t, workspace: *mut c_void, bytes: usize, beta: *const c_void,
        y: cudnnTensorDescriptor_t, map: *mut c_void,
    );
    fn cudnnConvolutionBackwardData(
        handle: cudnnHandle_t, alpha: *const c_void, w: cudnnFilterDescriptor_t, weight: *const c_void,
        y: cudnnTensorDescriptor_t, map: *const c_void, convolution: cudnnConvolutionDescriptor_t,
        algorithm: cudnnConvolutionBwdDataAlgo_t, workspace: *mut c_void, bytes: usize, beta: *const c_void,
        x: cudnnTensorDescriptor_t, image: *mut c_void,
    );
    fn cudnnConvolutionBackwardFilter(
        handle: cudnnHandle_t, alpha: *const c_void, x: cudnnTensorDescriptor_t, image: *const c_void,
        y: cudnnTensorDescriptor_t, map: *const c_void, convolution: cudnnConvolutionDescriptor_t,
        algorithm: cudnnConvolutionBwdFilterAlgo_t, workspace: *mut c_void, bytes: usize, beta: *const c_void,
        w: cudnnFilterDescriptor_t, weight: *mut c_void,
    );
    fn cudnnAddTensor(
        handle: cudnnHandle_t, alpha: *const c_void, a: cudnnTensorDescriptor_t, addend: *const c_void,
        beta: *const c_void, c: cudnnTensorDescriptor_t, total: *mut c_void,
    );
});

/// Each comes after those that it links.
const PARTS: [&str; 7] =
    ["graph", "ops", "cnn", "adv", "heuristic", "engines_precompiled", "engines_runtime_compiled"];
/// With the minor version that brought each.
const LATER_PARTS: [(&str, c_int); 2] = [("engines_tensor_ir", 21), ("ext", 22)];

/// cuDNN ends the process when it can't load a library that it needs, so all are loaded before that.
pub fn load(newest_cuda: c_int) -> Result<Installation<Cudnn>, String> {
    let lacks = |name| format!("libcudnn.so.9 has no function {name}");
    let library = search::open("libcudnn.so.9")?;
    let functions = Cudnn::resolve(&library).map_err(lacks)?;
    let built_for = library.symbol("cudnnGetCudartVersion\0").map_err(lacks)?;
    let folder = library.folder_of("cudnnCreate\0");
    let incomplete = |reason| format!("the cuDNN in {} is incomplete: {reason}", folder.display());
    let load_part = |part| Library::open(&folder.join(format!("libcudnn_{part}.so.9"))).map_err(incomplete);

    PARTS.into_iter().try_for_each(|part| load_part(part).map(drop))?;
    let mut version = [0; 3];
    // SAFETY: the pointers are to locals, and the function that isn't in the table has this signature.
    let cuda = unsafe {
        (0..)
            .zip(&mut version)
            .try_for_each(|(which, value)| functions.cudnnGetProperty(which, value).ok())?;
        std::mem::transmute::<*mut c_void, extern "C" fn() -> usize>(built_for.as_ptr())() / 1000
    };
    let mut later = LATER_PARTS.into_iter().filter(|&(_, since)| version[1] >= since);
    later.try_for_each(|(part, _)| load_part(part).map(drop))?;
    if cuda > newest_cuda as usize {
        let folder = folder.display();
        return Err(format!("the cuDNN in {folder} is for CUDA {cuda}, too new for this driver or GPU"));
    }
    search::open(&format!("libcublasLt.so.{cuda}")).map_err(|reason| format!("it needs cuBLAS: {reason}"))?;
    // Without NVRTC, it only has fewer algorithms.
    _ = search::open(&format!("libnvrtc.so.{cuda}"));
    // SAFETY: these have no preconditions.
    unsafe { functions.cudnnOpsVersionCheck().ok().and_then(|()| functions.cudnnCnnVersionCheck().ok()) }
        .map_err(|status| {
            format!("the parts of the cuDNN in {} differ in version: {status}", folder.display())
        })?;
    Ok(Installation { functions, version, folder })
}
