//! Winograd's minimal filtering, for convolutions of stride 1 whose filters have one of the [`forms`].
//!
//! With 3x3 filters, a tile of 4x4 outputs takes 36 multiplications for each pair of channels instead of 144. All three
//! transforms put channels in the vector lanes, so that small maps waste none. Filters are transformed a cache-sized
//! block at a time, and only those of small layers are [`kept`].
//!
//! The rounding error of an output is about 1e-5 of the greatest in its tile, so float64 never comes here. Nor do
//! sparse filters. An output is summed directly if its window is far weaker than its tile, if its terms are exact,
//! or if the tile gives no finite value. That depends only on the weights and on the rows of its own strip.

#![allow(clippy::needless_range_loop)]

mod direct;
mod exactness;
mod forms;
mod forward;
mod kept;
mod lines;
mod peaks;
mod tiles;
mod weight_gradient;

use std::ops::Range;

use self::forms::FORMS;
use self::tiles::{Band, ImageBatch, STAGED_CHANNELS, transform_input};
use super::Convolution;
use crate::cpu::disjoint::Disjoint;
use crate::cpu::epilogue::Epilogue;
use crate::cpu::gemm::Finish;
use crate::cpu::tasks::WorkerScratch;
use crate::cpu::vector::{Real, dispatch};
use crate::cpu::window::{Axis, Window};
use crate::dtype::DType;
use crate::error::Result;
use crate::memory::Scratch;

/// The input channels that are multiplied at a time, if their filters are transformed on the way, and otherwise.
const DEPTH: usize = 64;
const MAX_DEPTH: usize = 128;
/// Transformed filters are up to four times the weights. More than this are hardly faster to fetch than to make.
const MAX_KEPT_BYTES: usize = 12 << 20;
/// The vectors of output channels that one task computes.
const VECTORS: usize = 2;
/// About how many tiles one task computes.
const TASK_TILES: usize = 64;
/// About how many elements of transformed input exist at a time.
const TRANSFORMED: usize = 1 << 19;

/// The layout of the input and the output, with what finishes the latter.
#[derive(Clone, Copy)]
pub enum Target<'a, T> {
    Planes(Finish<'a, T>),
    /// The channels come last.
    Pixels(&'a Epilogue<'a, T>),
}

/// A convolution cut into strips: rows of tiles, numbered through the batch.
pub struct Winograd {
    batch: usize,
    input_channels: usize,
    output_channels: usize,
    height: Axis,
    width: Axis,
    /// The rows and columns of a tile of outputs.
    tile: [usize; 2],
    /// The input channels in a stage of the sums.
    depth: usize,
    /// Whether to turn each filter by 180 degrees and swap the weight's channel axes.
    turned: bool,
}

impl Winograd {
    /// The plan for a convolution, if it has one that is faster than the general method.
    pub fn forward<T: Real>(convolution: &Convolution) -> Option<Self> {
        let Convolution { batch, groups, input_channels, output_channels, window } = *convolution;
        let Window([depth, height, width]) = window;
        let suits = |axis: Axis| (axis.stride, axis.dilation) == (1, 1) && axis.pad < axis.kernel;
        let applies = groups == 1 && depth == Axis::pointwise(1) && suits(height) && suits(width);
        // A filter along one axis saves less. On a sequence it would also let the future round the past.
        let is_square = height.kernel == width.kernel;
        let pays = input_channels.min(output_channels) >= if is_square { 16 } else { 48 }
            && (is_square || height.input.min(width.input) > 1);
        if !applies || !pays || T::DTYPE != DType::Float32 {
            return None;
        }
        let plan = |&(_, tile): &(_, _)| Self {
            batch,
            input_channels,
            output_channels,
            height,
            width,
            tile,
            depth: 0,
            turned: false,
        };
        let plans = FORMS.iter().filter(|form| form.0 == [height.kernel, width.kernel]).map(plan);
        let direct = (batch * window.outputs()).max(16).saturating_mul(window.taps());
        plans.min_by_key(Self::cost).filter(|plan| plan.cost() < direct).map(Self::in_stages)
    }

    /// In multiplications for a pair of channels. Those of fetching and transforming a filter were fitted to timings.
    fn cost(&self) -> usize {
        let tiles = self.strips() * self.tiles_across();
        let passes = tiles.div_ceil(TASK_TILES);
        self.points()
            .saturating_mul(tiles.next_multiple_of(2) + 5 * passes)
            .saturating_add(130 * self.taps() / 9 * passes)
    }

    fn in_stages(self) -> Self {
        let most = if self.transformed_filter_bytes() <= MAX_KEPT_BYTES { MAX_DEPTH } else { DEPTH };
        let depth = self.input_channels.div_ceil(self.input_channels.div_ceil(most));
        Self { depth: depth.next_multiple_of(STAGED_CHANNELS), ..self }
    }

    /// The plan for the data gradient, which is a convolution of the output's gradient with the turned filters.
    pub fn data_gradient<T: Real>(convolution: &Convolution) -> Option<Self> {
        let plan = Self::forward::<T>(convolution)?;
        let reverse = |axis: Axis| Axis {
            input: axis.output,
            output: axis.input,
            pad: axis.kernel - 1 - axis.pad,
            ..axis
        };
        Some(
            Self {
                input_channels: plan.output_channels,
                output_channels: plan.input_channels,
                height: reverse(plan.height),
                width: reverse(plan.width),
                turned: true,
                ..plan
            }
            .in_stages(),
        )
    }

    fn taps(&self) -> usize {
        self.height.kernel * self.width.kernel
    }

    /// The rows that a strip reads, with any padding.
    fn band_rows(&self) -> usize {
        self.tile[0] + self.height.kernel - 1
    }

    /// The values in a transformed tile.
    fn points(&self) -> usize {
        self.band_rows() * (self.tile[1] + self.width.kernel - 1)
    }

    fn transformed_filter_bytes(&self) -> usize {
        (self.input_channels * self.output_channels).saturating_mul(self.points() * size_of::<f32>())
    }

    /// The distance between the points of a stage's transformed filters.
    fn filter_stride(&self, lanes: usize) -> usize {
        (self.depth * VECTORS + 1) * lanes
    }

    fn channels_of(&self, stage: usize) -> Range<usize> {
        stage * self.depth..self.input_channels.min((stage + 1) * self.depth)
    }

    fn tiles_across(&self) -> usize {
        self.width.output.div_ceil(self.tile[1])
    }

    /// A strip's image and first output row.
    fn place(&self, strip: usize) -> (usize, usize) {
        let down = self.height.output.div_ceil(self.tile[0]);
        (strip / down, strip % down * self.tile[0])
    }

    fn band(&self, strip: usize) -> Band {
        let (image, top) = self.place(strip);
        let rows = Axis { kernel: self.band_rows(), ..self.height }.taps_of(top);
        let first = self.height.input_of(top, rows.start) * self.width.input;
        Band { image, pixels: first..first + rows.len() * self.width.input, rows }
    }

    /// Where a strip's outputs are in their plane.
    fn outputs_of(&self, strip: usize) -> Range<usize> {
        let (_, top) = self.place(strip);
        top * self.width.output..self.height.output.min(top + self.tile[0]) * self.width.output
    }

    fn source<'a, T>(&self, values: &'a [T], has_channels_last: bool) -> ImageBatch<'a, T> {
        let plane_len = self.height.input * self.width.input;
        ImageBatch { values, channels: self.input_channels, plane_len, has_channels_last }
    }

    fn strips(&self) -> usize {
        self.batch * self.height.output.div_ceil(self.tile[0])
    }

    /// How many rounds the strips take, if this many channels are transformed in each.
    fn rounds(&self, channels: usize) -> usize {
        let tiles = (TRANSFORMED / self.points() / channels.next_multiple_of(self.depth)).max(TASK_TILES);
        self.strips().div_ceil(tiles.div_ceil(self.tiles_across()))
    }

    /// Room for the tiles of this many strips, in blocks of `block_len` channels.
    fn transformed<T: Real>(
        &self,
        strips: usize,
        channels: usize,
        block_len: usize,
    ) -> Result<Transformed<T>> {
        let strip_len = self.tiles_across() * block_len;
        // An odd number of cache lines keeps the points of a tile out of each other's cache sets.
        let point_stride = (strips * strip_len).next_multiple_of(STAGED_CHANNELS) | STAGED_CHANNELS;
        let (blocks, points) = (channels.div_ceil(block_len), self.points());
        let values = Scratch::new((blocks * points).saturating_mul(point_stride))?;
        Ok(Transformed { values, blocks, points, point_stride, strip_len })
    }

    /// The scratch that moving one strip between planes and tiles needs.
    fn staged_len(&self) -> usize {
        self.band_rows() * self.width.output.max(self.width.input) * STAGED_CHANNELS
    }

    /// Also calls `examine` with each strip and scratch, which brings the strip's inputs into that thread's cache.
    fn transform_inputs<T: Real>(
        &self,
        input: ImageBatch<T>,
        strips: &Range<usize>,
        worker_scratch: &mut WorkerScratch<T>,
        target: &mut Transformed<T>,
        examine: &(dyn Fn(usize, &mut [T]) + Sync),
    ) {
        let point_stride = target.point_stride;
        target.fill(strips, worker_scratch, &|strip, stage, staged, target| {
            if stage == 0 {
                examine(strip, staged);
            }
            // SAFETY: `fill` gives each task room of its own for a strip.
            unsafe {
                dispatch!(transform_input::<T>(self, input, strip, stage, staged, target, point_stride))
            };
        });
    }
}

/// One round's tiles, as `[block of channels][point][tile][channel]`.
struct Transformed<T: Real> {
    values: Scratch<T>,
    blocks: usize,
    points: usize,
    point_stride: usize,
    strip_len: usize,
}

/// Given a strip, a block of channels and scratch, writes their tiles at a pointer and each point's stride after it.
type Transform<'a, T> = &'a (dyn Fn(usize, usize, &mut [T], *mut T) + Sync);

impl<T: Real> Transformed<T> {
    fn tiles(&self, block: usize, point: usize) -> &[T] {
        &self.values[(block * self.points + point) * self.point_stride..]
    }

    fn fill(
        &mut self,
        strips: &Range<usize>,
        worker_scratch: &mut WorkerScratch<T>,
        transform: Transform<T>,
    ) {
        let Self { blocks, points, point_stride, strip_len, .. } = *self;
        let target = Disjoint::new(&mut self.values);
        worker_scratch.run(strips.len() * blocks, &|task, scratch| {
            let (block, index) = (task / strips.len(), task % strips.len());
            let start = block * points * point_stride + index * strip_len;
            let target = target.pointer(start, (points - 1) * point_stride + strip_len);
            transform(strips.start + index, block, scratch, target);
        });
    }
}
