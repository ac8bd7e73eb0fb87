//! The arrays of an affine map of each channel on a GPU: `Planes` in kernels/affine.cuh.

use bytemuck::{Pod, Zeroable};

use crate::cpu::normalization::channels::Channels;
use crate::cuda::{Divisor, Grid, pack_len};
use crate::engine::prelude::*;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Planes {
    arrays: [usize; 3],
    size: usize,
    channels: Divisor,
    inner: Divisor,
}

impl Planes {
    /// The arrays are of one type.
    pub fn new(extent: Channels, data: Tensor, head: Option<Tensor>, output: &TensorMut) -> Self {
        Self {
            arrays: [data.address(), head.map_or(0, |head| head.address()), output.address()],
            size: data.size(),
            channels: Divisor::new(extent.channels),
            inner: Divisor::new(extent.inner),
        }
    }

    pub fn grid(&self, dtype: DType) -> Grid {
        Grid::elements(self.size.div_ceil(pack_len(dtype)))
    }
}
