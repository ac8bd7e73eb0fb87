//! The arrays of an affine map of each channel on a GPU: `Planes` in kernels/affine.cuh.

use bytemuck::{Pod, Zeroable};

use crate::cpu::normalization::channels::Channels;
use crate::cuda::{Divisor, Grid};
use crate::ops::elementwise::GpuElements;
use crate::ops::prelude::*;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Planes {
    arrays: [GpuElements; 3],
    size: usize,
    channels: Divisor,
    inner: Divisor,
}

impl Planes {
    pub fn new(extent: Channels, data: Tensor, head: Option<Tensor>, output: &TensorMut) -> Self {
        Self {
            arrays: [data.into(), head.map(GpuElements::from).unwrap_or_default(), output.into()],
            size: data.size(),
            channels: Divisor::new(extent.channels),
            inner: Divisor::new(extent.inner),
        }
    }

    pub fn grid(&self) -> Grid {
        Grid::quads(self.size)
    }
}
