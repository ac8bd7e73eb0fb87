//! Draws on a GPU, with kernels/random.cu, the values that the same stream gives on the CPU.

use super::Stream;
use super::generator::Standard;
use crate::cuda::{Grid, Kernel};
use crate::engine::elementwise::{GpuElements, arithmetic};
use crate::engine::prelude::*;

fn parts(output: &TensorMut) -> (u32, GpuElements, usize) {
    (output.view().device().id, output.into(), output.size())
}

/// The parameters are those that [`Stream::fill`] describes.
pub fn draw(stream: Stream, standard: Standard, [first, second]: [f64; 2], output: &TensorMut) -> Result<()> {
    let ((gpu, elements, size), is_normal) = (parts(output), i32::from(standard == Standard::Normal));
    let kernel = Kernel::new("random", "draw").of(arithmetic(output.dtype));
    kernel.launch(gpu, Grid::quads(size), &[&stream, &is_normal, &first, &second, &elements, &size])
}

/// As [`draw`], with parameters for each `group` of elements.
pub fn sample(
    stream: Stream,
    standard: Standard,
    group: usize,
    parameters: [Tensor; 2],
    output: &TensorMut,
) -> Result<()> {
    let ((gpu, elements, size), is_normal) = (parts(output), i32::from(standard == Standard::Normal));
    let [first, second] = parameters.map(GpuElements::from);
    let kernel = Kernel::new("random", "sample").of(arithmetic(output.dtype));
    kernel.launch(
        gpu,
        Grid::elements(size),
        &[&stream, &is_normal, &first, &second, &group, &elements, &size],
    )
}

pub fn integers(stream: Stream, low: i64, span: u64, output: &TensorMut) -> Result<()> {
    let (gpu, elements, size) = parts(output);
    Kernel::new("random", "draw_integers").launch(
        gpu,
        Grid::quads(size),
        &[&stream, &low, &span, &elements, &size],
    )
}

/// Sets each byte to whether its word is above `threshold`.
pub fn mask(stream: Stream, threshold: u32, mask: &TensorMut) -> Result<()> {
    let (gpu, elements, size) = parts(mask);
    Kernel::new("random", "draw_mask").launch(
        gpu,
        Grid::quads(size),
        &[&stream, &threshold, &elements, &size],
    )
}
