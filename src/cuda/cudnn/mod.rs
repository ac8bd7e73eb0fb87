//! Convolutions by cuDNN 9, if the machine has it.

mod library;
mod session;

use std::ffi::{c_int, c_uint};

use smallvec::SmallVec;

use super::gpu::Gpu;
use super::optional::Outcome;
use super::settings;
use crate::dtype::DType;
use crate::error::Result;
pub(super) use session::CudnnSession;

/// What cuDNN's tensor-core kernels need of an array's address.
pub const ALIGNMENT: usize = 16;
pub const WORKSPACE_ALIGNMENT: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Direction {
    Forward,
    BackwardData,
    BackwardFilter,
}

/// Sizes are in cuDNN's order, whatever the layout. Only the first `rank` spatial axes count.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Convolution {
    pub direction: Direction,
    pub dtype: DType,
    pub is_channels_last: bool,
    /// 2 or 3.
    pub rank: usize,
    pub groups: c_int,
    pub image: [c_int; 5],
    pub weight: [c_int; 5],
    pub map: [c_int; 5],
    pub pads: [c_int; 3],
    pub strides: [c_int; 3],
    pub dilations: [c_int; 3],
}

/// Device addresses. The direction says which of the first three is the result, to which any bias is added.
#[derive(Clone, Copy)]
pub struct Arrays {
    pub image: usize,
    pub weight: usize,
    pub map: usize,
    pub bias: Option<usize>,
    pub workspace: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Algorithm {
    number: c_uint,
    pub workspace_bytes: usize,
}

pub type Algorithms = SmallVec<[Algorithm; 3]>;

impl Convolution {
    /// Those that cuDNN offers, fastest first by its own estimate. There are none without cuDNN.
    pub fn algorithms(&self, gpu: u32) -> Result<Algorithms> {
        let (gpu, tf32, deterministic) =
            (Gpu::get(gpu)?, settings::allows_tf32()?, settings::is_deterministic()?);
        Ok(match gpu.cudnn.run(gpu, |session| session.algorithms(self, tf32, deterministic))? {
            Outcome::Done(algorithms) => algorithms,
            _ => Algorithms::new(),
        })
    }

    /// Queues the work and returns true. After false, the result's elements are arbitrary.
    pub fn launch(&self, gpu: u32, algorithm: Algorithm, arrays: Arrays) -> Result<bool> {
        let (gpu, tf32) = (Gpu::get(gpu)?, settings::allows_tf32()?);
        let outcome = gpu.cudnn.run(gpu, |session| session.launch(self, tf32, algorithm, arrays))?;
        Ok(matches!(outcome, Outcome::Done(())))
    }
}

/// Leaves every further convolution on `gpu` to our kernels.
pub fn disable(gpu: u32, reason: String) -> Result<()> {
    Gpu::get(gpu).and_then(|gpu| gpu.cudnn.disable(gpu, reason))
}
