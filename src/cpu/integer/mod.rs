//! Convolutions and dense layers in 8 bits, over arrays whose channels come last.
//!
//! A task copies the band of input that it needs, padded and in the form that its instruction takes, and then runs
//! register tiles over the copy. The sums are exact, so no result depends on the instruction or on the threads.

mod band;
mod excess;
mod pooling;
#[cfg(test)]
mod tests;
mod tile;
mod weights;
mod words;

use std::ops::Range;

use self::band::Task;
pub use self::pooling::pool_maximum;
pub use self::weights::{Values, Weights};
use self::words::{Kernel, Method, Words, dispatch};
use super::convolution::Convolution;
use super::disjoint::Disjoint;
use super::gemm::kernel::TILE_ROWS;
use super::tasks::{self, WorkerScratch, share};
use super::vector::MAX_LANES;
use super::window::Axis;
use crate::dtype::DType;
use crate::error::Result;
use crate::memory::Scratch;

/// About how much input a task copies. It is read again for each panel.
const BAND_BYTES: usize = 96 << 10;
/// A longer sum could overflow 32 bits.
const MAX_DEPTH: usize = 1 << 16;

/// The low byte of the nearest whole number to a value below 2^22, in a form that vectorises. NaN gives 0.
#[inline(always)]
pub fn low_byte(value: f32) -> u8 {
    const ROUNDER: f32 = (3 << 22) as f32;
    if value.is_nan() { 0 } else { (value + ROUNDER).to_bits() as u8 }
}

/// What 1 stands for when a filter is rounded to int8. It is not finite if a weight is not.
#[inline(always)]
pub fn unit_of(filter: &[f32]) -> f32 {
    let peak = f32::from_bits(filter.iter().fold(0, |peak, value| peak.max(value.abs().to_bits())));
    if peak < 127.0 * f32::MIN_POSITIVE { 1.0 } else { peak / 127.0 }
}

/// Elements of float32, int8 or uint8.
#[derive(Clone, Copy)]
pub struct Elements<'a> {
    pub bytes: &'a [u8],
    pub dtype: DType,
}

/// A result is `clamp(sum * scale[filter] + shift[filter] + residual * factor)`, rounded if it is a byte.
pub struct Epilogue<'a> {
    pub scale: &'a [f32],
    pub shift: &'a [f32],
    pub residual: Option<(Elements<'a>, f32)>,
    /// For bytes, it must lie within their range.
    pub clamp: (f32, f32),
    pub is_float: bool,
}

/// How the work is cut up. The filters are in slabs, each of which reads its own channels.
struct Plan {
    method: Method,
    images: usize,
    axes: [Axis; 3],
    input_channels: usize,
    filters: usize,
    taps: usize,
    /// The weights of a filter.
    depth: usize,
    lanes: usize,
    /// The filters in a panel.
    width: usize,
    slabs: usize,
    slab_filters: usize,
    /// The channels of a pixel in a band.
    slab_channels: usize,
    /// In a slab.
    panels: usize,
    /// A sum is in runs of adjacent inputs, each of this many steps.
    runs: usize,
    steps: usize,
    bands: usize,
    /// A task has some of the panels of one slab, or else several whole slabs.
    column_blocks: usize,
    slab_blocks: usize,
    work: usize,
}

impl Plan {
    fn new(geometry: &Convolution, dense: Method) -> Self {
        struct Widths;
        impl Kernel for Widths {
            type Output = (usize, usize);
            #[inline(always)]
            fn run<V: Words, const METHOD: u8>(self) -> (usize, usize) {
                (V::LANES, V::LANES * V::REGISTERS / 8)
            }
        }
        let Convolution { batch, groups, input_channels, output_channels: filters, window } = *geometry;
        let (one, [depth, height, width]) = (Axis::pointwise(1), window.0);
        let (images, axes) = match height == one {
            _ if window.is_pointwise() => (1, [one, Axis::pointwise(batch * window.inputs()), one]),
            true => (batch, [depth, width, one]),
            false => (batch, window.0),
        };
        let is_depthwise = groups > 1 && groups == input_channels && groups == filters;
        let (method, taps) = (if is_depthwise { Method::Lanewise } else { dense }, window.taps());
        let (lanes, width) = dispatch(method, Widths);
        let (slabs, slab_filters, slab_channels) = match is_depthwise {
            true => (filters.div_ceil(width), width, width),
            false => (groups, filters / groups, input_channels / groups),
        };
        let joined = if is_depthwise || axes[2].dilation > 1 { 1 } else { axes[2].kernel };
        let steps = if is_depthwise { 1 } else { (joined * slab_channels).div_ceil(method.group()) };
        let (runs, panels) = (taps / joined, slab_filters.div_ceil(width));
        let work = (batch * window.outputs() * filters.div_ceil(lanes)).saturating_mul(runs * steps + 8) / 2;
        let mut plan = Self {
            method,
            images,
            axes,
            input_channels,
            filters,
            taps,
            depth: taps * input_channels / groups,
            lanes,
            width,
            slabs,
            slab_filters,
            slab_channels,
            panels,
            runs,
            steps,
            bands: 1,
            column_blocks: 1,
            slab_blocks: slabs.div_ceil(if is_depthwise { 64 / width } else { 1 }),
            work,
        };
        plan.cut();
        plan
    }

    fn cut(&mut self) {
        /// With fewer pixels than this, the weights can't arrive as fast as they are used.
        const MIN_PIXELS: usize = 8 * TILE_ROWS;
        const MAX_PIXELS: usize = 2048;
        let ([depth, height, width], threads) = (self.axes, tasks::threads_for(self.work));
        let fitting = BAND_BYTES / (self.band_bytes(2) - self.band_bytes(1));
        let least = MIN_PIXELS.div_ceil(width.output);
        let lines = fitting.min(MAX_PIXELS / width.output).max(least);
        // Several tasks for each thread let the others make up for one that is slowed down.
        let wanted = if threads == 1 { 1 } else { threads * ((self.work / threads) >> 15).clamp(1, 4) };
        let others = self.images * depth.output * self.slab_blocks;
        self.bands = height.output.div_ceil(lines);
        if self.filters * self.depth < height.output * width.output * self.input_channels {
            self.bands = self.bands.max(wanted.div_ceil(others).min(height.output / least));
        }
        if self.bands > 1 && others < threads {
            self.bands = self.bands.next_multiple_of(threads).min(height.output);
        }
        self.column_blocks = wanted.div_ceil(others * self.bands).min(self.panels);
    }

    fn filters_of(&self, panel: usize) -> Range<usize> {
        let (slab, first) = (panel / self.panels * self.slab_filters, panel % self.panels * self.width);
        slab + first..self.filters.min(slab + self.slab_filters.min(first + self.width))
    }

    /// In words: the offsets of the runs, those of the pixels, the band, and the lists of [`excess`].
    fn task_sizes(&self) -> [usize; 4] {
        let lines = self.axes[1].output.div_ceil(self.bands);
        let (pixels, band) =
            (lines * self.axes[2].output + TILE_ROWS, self.band_bytes(lines) / 4 + 2 * MAX_LANES);
        let is_split = usize::from(self.method.is_split());
        [
            2 * self.runs,
            2 * pixels,
            (1 + is_split) * band,
            is_split * (pixels / TILE_ROWS + 1) * (2 * self.runs * self.steps + 1 + TILE_ROWS),
        ]
        .map(|words| words.next_multiple_of(2 * MAX_LANES))
    }
}

/// Whether [`convolve`] takes a convolution that is not empty. Its copy of the input must not be mostly padding.
pub fn suits(geometry: &Convolution) -> bool {
    let window = geometry.window;
    let padded = window.0.iter().fold(1, |size: usize, axis| size.saturating_mul(axis.padded()));
    window.taps().saturating_mul(geometry.input_channels / geometry.groups) <= MAX_DEPTH
        && padded / 16 <= window.inputs().max(256)
        // Offsets in a band have 32 bits.
        && padded.saturating_mul(geometry.input_channels) < 1 << 30
}

/// Overwrites `output`, or fails without touching it.
pub fn convolve(
    geometry: &Convolution,
    input: Elements,
    weights: Weights,
    epilogue: &Epilogue,
    output: &mut [u8],
) -> Result<()> {
    run(
        &Plan::new(
            geometry,
            Method::dense(input.dtype == DType::Int8, geometry.input_channels / geometry.groups),
        ),
        input,
        weights,
        epilogue,
        output,
    )
}

fn run(plan: &Plan, input: Elements, weights: Weights, epilogue: &Epilogue, output: &mut [u8]) -> Result<()> {
    let sizes = plan.task_sizes();
    let mut scratch = WorkerScratch::<f32>::new(plan.work, sizes.iter().sum::<usize>().max(plan.depth))?;
    let address = match weights.values {
        Values::Float(values) => values.as_ptr().addr(),
        Values::Int8(values) => values.as_ptr().addr(),
    };
    // The last number tells it from the copies of float32 kernels.
    let variant = [
        address,
        plan.slabs,
        plan.filters,
        plan.depth,
        plan.runs,
        usize::MAX - 8 * plan.taps - plan.method as usize,
    ];
    let (len, mut own) = (plan.slabs * plan.panels * plan.panel_bytes(), None);
    let kept = weights
        .cache_key
        .and_then(|key| key.derive(variant, len, |packed| plan.pack(weights.values, packed, &mut scratch)));
    let packed: &[u8] = match &kept {
        Some(kept) => kept,
        None => {
            let packed = own.insert(Scratch::new(len)?);
            plan.pack(weights.values, packed, &mut scratch);
            packed
        }
    };
    let ([depth, height, _], output) = (plan.axes, &Disjoint::new(output));
    let columns = plan.slab_blocks * plan.column_blocks;
    scratch.run(plan.images * depth.output * plan.bands * columns, &|task, scratch| {
        let (band, column) = (task / columns, task % columns);
        let (slabs, panels) = (
            share(plan.slabs, plan.slab_blocks, column / plan.column_blocks),
            share(plan.panels, plan.column_blocks, column % plan.column_blocks),
        );
        let lines = share(height.output, plan.bands, band % plan.bands);
        let task =
            Task { plan, input, packed, epilogue, output, plane: band / plan.bands, lines, slabs, panels };
        dispatch(plan.method, (task, scratch));
    });
    Ok(())
}
