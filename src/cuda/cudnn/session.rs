//! A GPU's cuDNN handle, its descriptors, and the algorithms that it has ranked.

use std::collections::HashMap;
use std::ffi::{c_int, c_uint, c_void};
use std::ptr::null_mut;

use cudarc::driver::sys::CUstream;

use super::library::{self, Cudnn, types::*};
use super::{Algorithm, Algorithms, Arrays, Convolution, Direction};
use crate::cuda::gpu::Gpu;
use crate::cuda::library::{Scalar, Status};
use crate::cuda::optional::{Installation, Session};
use crate::cuda::settings;
use crate::dtype::DType;
use crate::error::Result;
use crate::sync::Once;

/// The rankings are forgotten when there are more, since shapes may change without end.
const MAX_RANKINGS: usize = 4096;

pub struct CudnnSession {
    cudnn: &'static Cudnn,
    handle: cudnnHandle_t,
    image: cudnnTensorDescriptor_t,
    map: cudnnTensorDescriptor_t,
    bias: cudnnTensorDescriptor_t,
    weight: cudnnFilterDescriptor_t,
    convolution: cudnnConvolutionDescriptor_t,
    rankings: HashMap<Convolution, Algorithms>,
}

// SAFETY: cuDNN lets any thread use these objects, one thread at a time.
unsafe impl Send for CudnnSession {}

impl Session for CudnnSession {
    type Functions = Cudnn;

    fn load(gpu: &Gpu) -> Result<Result<&'static Installation<Cudnn>, &'static str>> {
        static CUDNN: Once<Result<Installation<Cudnn>, String>> = Once::new();
        if !settings::allows_cudnn()? {
            return Ok(Err("MXKEEL_CUDNN is 0"));
        }
        let newest = gpu.newest_cuda()?;
        Ok(CUDNN.get_or_init(|| library::load(newest)).as_ref().map_err(String::as_str))
    }

    fn start(cudnn: &'static Cudnn, stream: CUstream) -> Result<Self, Status> {
        /// What a failed call leaves in its result is not an object.
        fn create(function: impl FnOnce(*mut *mut c_void) -> Status) -> Result<*mut c_void, Status> {
            let mut object = null_mut();
            function(&mut object).ok().map(|()| object)
        }
        let [handle, image, map, bias, weight, convolution] = [null_mut(); 6];
        let mut new = Self { cudnn, handle, image, map, bias, weight, convolution, rankings: HashMap::new() };
        // SAFETY: the context is current, and the pointers are to locals.
        unsafe {
            new.handle = create(|out| cudnn.cudnnCreate(out))?;
            cudnn.cudnnSetStream(new.handle, stream).ok()?;
            for tensor in [&mut new.image, &mut new.map, &mut new.bias] {
                *tensor = create(|out| cudnn.cudnnCreateTensorDescriptor(out))?;
            }
            new.weight = create(|out| cudnn.cudnnCreateFilterDescriptor(out))?;
            new.convolution = create(|out| cudnn.cudnnCreateConvolutionDescriptor(out))?;
        }
        Ok(new)
    }

    /// A handle that finds the device full may give any status.
    fn is_shortage(Status { function, code }: Status) -> bool {
        function == "cudnnCreate"
            || code == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED
            || code == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED
    }
}

impl Drop for CudnnSession {
    fn drop(&mut self) {
        let (cudnn, made) = (self.cudnn, |object: *mut c_void| (!object.is_null()).then_some(object));
        // SAFETY: each was created by `start`, and is not used again.
        unsafe {
            for tensor in [self.image, self.map, self.bias] {
                _ = made(tensor).map(|object| cudnn.cudnnDestroyTensorDescriptor(object));
            }
            _ = made(self.weight).map(|object| cudnn.cudnnDestroyFilterDescriptor(object));
            _ = made(self.convolution).map(|object| cudnn.cudnnDestroyConvolutionDescriptor(object));
            _ = made(self.handle).map(|object| cudnn.cudnnDestroy(object));
        }
    }
}

/// The algorithms that multiply and add. Those by FFT or Winograd's method give no exact zeros, and
/// spread an infinite input to outputs whose windows miss it.
fn is_direct(direction: Direction, algorithm: c_uint) -> bool {
    match direction {
        Direction::Forward => matches!(
            algorithm,
            CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM
                | CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM
                | CUDNN_CONVOLUTION_FWD_ALGO_GEMM
        ),
        Direction::BackwardData => {
            matches!(algorithm, CUDNN_CONVOLUTION_BWD_DATA_ALGO_0 | CUDNN_CONVOLUTION_BWD_DATA_ALGO_1)
        }
        Direction::BackwardFilter => matches!(
            algorithm,
            CUDNN_CONVOLUTION_BWD_FILTER_ALGO_0
                | CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1
                | CUDNN_CONVOLUTION_BWD_FILTER_ALGO_3
        ),
    }
}

impl CudnnSession {
    pub(super) fn algorithms(
        &mut self,
        problem: &Convolution,
        tf32: bool,
        deterministic: bool,
    ) -> Result<Algorithms, Status> {
        if let Some(known) = self.rankings.get(problem) {
            return Ok(known.clone());
        }
        let ranking = self.describe(problem, tf32).and_then(|()| self.rank(problem.direction, deterministic));
        if !ranking.as_ref().is_err_and(|&status| Self::is_shortage(status)) {
            if self.rankings.len() >= MAX_RANKINGS {
                self.rankings.clear();
            }
            self.rankings.insert(*problem, ranking.clone().unwrap_or_default());
        }
        ranking
    }

    /// An algorithm that cuDNN refuses is not offered again.
    pub(super) fn launch(
        &mut self,
        problem: &Convolution,
        tf32: bool,
        algorithm: Algorithm,
        arrays: Arrays,
    ) -> Result<(), Status> {
        let outcome = self.describe(problem, tf32).and_then(|()| self.convolve(problem, algorithm, arrays));
        if outcome.is_err_and(|status| !Self::is_shortage(status))
            && let Some(ranking) = self.rankings.get_mut(problem)
        {
            ranking.retain(|other| *other != algorithm);
        }
        outcome
    }

    fn describe(&mut self, problem: &Convolution, tf32: bool) -> Result<(), Status> {
        let Convolution { pads, strides, dilations, .. } = problem;
        let (cudnn, descriptor, rank) = (self.cudnn, self.convolution, problem.rank as c_int);
        let (sums, math) = match problem.dtype {
            DType::Float16 => (CUDNN_DATA_FLOAT, CUDNN_TENSOR_OP_MATH),
            DType::Float32 => (CUDNN_DATA_FLOAT, if tf32 { CUDNN_DEFAULT_MATH } else { CUDNN_FMA_MATH }),
            _ => (CUDNN_DATA_DOUBLE, CUDNN_DEFAULT_MATH),
        };
        let format = if problem.is_channels_last { CUDNN_TENSOR_NHWC } else { CUDNN_TENSOR_NCHW };
        self.describe_tensor(self.image, problem, problem.image)?;
        self.describe_tensor(self.map, problem, problem.map)?;
        let [pads, strides, dilations] = [pads, strides, dilations].map(|values| values.as_ptr());
        // SAFETY: each list is at least as long as its rank.
        unsafe {
            let (element, dims) = (element(problem), problem.weight.as_ptr());
            cudnn.cudnnSetFilterNdDescriptor(self.weight, element, format, rank + 2, dims).ok()?;
            let mode = CUDNN_CROSS_CORRELATION;
            cudnn
                .cudnnSetConvolutionNdDescriptor(descriptor, rank, pads, strides, dilations, mode, sums)
                .ok()?;
            cudnn.cudnnSetConvolutionGroupCount(descriptor, problem.groups).ok()?;
            cudnn.cudnnSetConvolutionMathType(descriptor, math).ok()
        }
    }

    fn describe_tensor(
        &self,
        descriptor: cudnnTensorDescriptor_t,
        problem: &Convolution,
        dims: [c_int; 5],
    ) -> Result<(), Status> {
        let (rank, mut strides, mut stride) = (problem.rank + 2, [0; 5], 1);
        let (inner, outer) = if problem.is_channels_last { (Some(1), None) } else { (None, Some(1)) };
        for axis in inner.into_iter().chain((2..rank).rev()).chain(outer).chain([0]) {
            strides[axis] = stride;
            stride *= dims[axis];
        }
        let (element, dims, strides) = (element(problem), dims.as_ptr(), strides.as_ptr());
        // SAFETY: both lists are at least as long as the rank.
        unsafe { self.cudnn.cudnnSetTensorNdDescriptor(descriptor, element, rank as c_int, dims, strides) }
            .ok()
    }

    fn rank(&self, direction: Direction, deterministic: bool) -> Result<Algorithms, Status> {
        let &Self { cudnn, handle, image: x, weight: w, map: y, convolution: c, .. } = self;
        // An algorithm may be listed once for each math type.
        let (mut listed, mut count) = ([Performance::default(); 32], 0);
        let (room, list) = (listed.len() as c_int, listed.as_mut_ptr());
        // SAFETY: the descriptors are set, and the list has that much room.
        #[rustfmt::skip]
        unsafe {
            match direction {
                Direction::Forward =>
                    cudnn.cudnnGetConvolutionForwardAlgorithm_v7(handle, x, w, c, y, room, &mut count, list),
                Direction::BackwardData =>
                    cudnn.cudnnGetConvolutionBackwardDataAlgorithm_v7(handle, w, y, c, x, room, &mut count, list),
                Direction::BackwardFilter =>
                    cudnn.cudnnGetConvolutionBackwardFilterAlgorithm_v7(handle, x, y, c, w, room, &mut count, list),
            }.ok()?
        };
        let mut ranking = Algorithms::new();
        for &Performance { algo, status, determinism, .. } in listed.iter().take(count as usize) {
            let is_wanted =
                is_direct(direction, algo) && (!deterministic || determinism == CUDNN_DETERMINISTIC);
            if status != 0 || !is_wanted || ranking.iter().any(|known| known.number == algo) {
                continue;
            }
            // The size in the list may be that for another math type.
            let mut bytes = 0;
            // SAFETY: the descriptors are set, and the pointer is to a local.
            #[rustfmt::skip]
            let status = unsafe {
                match direction {
                    Direction::Forward =>
                        cudnn.cudnnGetConvolutionForwardWorkspaceSize(handle, x, w, c, y, algo, &mut bytes),
                    Direction::BackwardData =>
                        cudnn.cudnnGetConvolutionBackwardDataWorkspaceSize(handle, w, y, c, x, algo, &mut bytes),
                    Direction::BackwardFilter =>
                        cudnn.cudnnGetConvolutionBackwardFilterWorkspaceSize(handle, x, y, c, w, algo, &mut bytes),
                }
            };
            match status.ok() {
                Ok(()) => ranking.push(Algorithm { number: algo, workspace_bytes: bytes }),
                Err(status) if Self::is_shortage(status) => return Err(status),
                Err(_) => {}
            }
        }
        Ok(ranking)
    }

    fn convolve(&self, problem: &Convolution, algorithm: Algorithm, arrays: Arrays) -> Result<(), Status> {
        let &Self { cudnn, handle, image: x, weight: w, map: y, convolution: c, .. } = self;
        let Algorithm { number, workspace_bytes: bytes } = algorithm;
        let [image, weight, map, workspace] =
            [arrays.image, arrays.weight, arrays.map, arrays.workspace].map(|address| address as *mut c_void);
        let scalars = [1.0, 0.0].map(|value| Scalar::new(value, problem.dtype));
        let [one, zero] = scalars.each_ref().map(Scalar::pointer);
        // SAFETY: the descriptors are set, the scalars have the type of the sums, and only the device follows
        // the other pointers.
        #[rustfmt::skip]
        unsafe {
            match problem.direction {
                Direction::Forward => cudnn.cudnnConvolutionForward(
                    handle, one, x, image, w, weight, c, number, workspace, bytes, zero, y, map),
                Direction::BackwardData => cudnn.cudnnConvolutionBackwardData(
                    handle, one, w, weight, y, map, c, number, workspace, bytes, zero, x, image),
                Direction::BackwardFilter => cudnn.cudnnConvolutionBackwardFilter(
                    handle, one, x, image, y, map, c, number, workspace, bytes, zero, w, weight),
            }.ok()?
        };
        let Some(bias) = arrays.bias else { return Ok(()) };
        let (descriptor, result, channels) = match problem.direction {
            Direction::Forward => (y, map, problem.map[1]),
            _ => (x, image, problem.image[1]),
        };
        self.describe_tensor(self.bias, problem, [1, channels, 1, 1, 1])?;
        // SAFETY: as above.
        unsafe { cudnn.cudnnAddTensor(handle, one, self.bias, bias as *const _, one, descriptor, result) }
            .ok()
    }
}

fn element(problem: &Convolution) -> cudnnDataType_t {
    match problem.dtype {
        DType::Float16 => CUDNN_DATA_HALF,
        DType::Float32 => CUDNN_DATA_FLOAT,
        _ => CUDNN_DATA_DOUBLE,
    }
}
