//! Winograd's minimal filtering for 3x3 convolutions of stride 1.
//!
//! A tile of 4x4 outputs takes 36 multiplications for each pair of channels instead of 144, and one of 2x2 takes 16
//! instead of 36. All three transforms put channels in the vector lanes, so that small maps waste none. Filters are
//! transformed a cache-sized block at a time, and only those of small layers are [`kept`].
//!
//! The rounding error of an output is about 1e-5 of the greatest in its tile, so float64 never comes here. Nor do
//! sparse filters. An output is summed directly if its window is far weaker than its tile, if its terms are exact,
//! or if the tile gives no finite value. That depends only on the weights and on the rows of its own strip.

#![allow(clippy::needless_range_loop)]

/// Calls a kernel that is also generic over the tile's side.
macro_rules! for_tile {
    ($plan:expr, $kernel:ident($($argument:expr),*)) => {
        if $plan.tile == 2 { $kernel::<T, V, 2>($($argument),*) } else { $kernel::<T, V, 4>($($argument),*) }
    };
}

mod direct;
mod exactness;
mod kept;
mod lines;
mod peaks;
mod tiles;
mod weight_gradient;

use std::ops::Range;

use self::direct::{Correction, correct};
use self::peaks::{Mark, mark_outputs};
use self::tiles::{
    Band, FilterSource, ImageBatch, store_pixels, transform_filters, transform_input, transform_output,
};
use super::Convolution;
use crate::cpu::channels_last::Weights;
use crate::cpu::disjoint::Disjoint;
use crate::cpu::epilogue::{Epilogue, Place};
use crate::cpu::gemm::Finish;
use crate::cpu::gemm::kernel::Strip;
use crate::cpu::simd::prefetch_far;
use crate::cpu::strided::{Block, transpose_to_shared};
use crate::cpu::tasks::{self, WorkerScratch, pieces, share};
use crate::cpu::vector::{Real, dispatch, lanes};
use crate::cpu::window::{Axis, Window};
use crate::dtype::DType;
use crate::error::Result;
use crate::memory::Scratch;

/// The input channels whose filters are transformed at a time.
const DEPTH: usize = 64;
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
    /// The side of a tile of outputs: 2 or 4.
    tile: usize,
    /// Whether to turn each filter by 180 degrees and swap the weight's channel axes.
    turned: bool,
}

impl Winograd {
    /// The plan for a convolution, if it has one that is faster than the general method.
    pub fn forward<T: Real>(convolution: &Convolution) -> Option<Self> {
        let Convolution { batch, groups, input_channels, output_channels, window } = *convolution;
        let Window([depth, height, width]) = window;
        let suits = |axis: Axis| (axis.kernel, axis.stride, axis.dilation) == (3, 1, 1) && axis.pad <= 2;
        let applies = groups == 1 && depth == Axis::pointwise(1) && suits(height) && suits(width);
        if !applies || T::DTYPE != DType::Float32 || input_channels.min(output_channels) < 16 {
            return None;
        }
        // Costs are in multiplications for a pair of channels. Those of fetching and transforming a filter were
        // fitted to timings.
        let cost = |tile: usize| {
            let tiles = batch * height.output.div_ceil(tile) * width.output.div_ceil(tile);
            let (points, passes) = ((tile + 2).pow(2), tiles.div_ceil(TASK_TILES));
            points.saturating_mul(tiles.next_multiple_of(2) + 5 * passes).saturating_add(130 * passes)
        };
        let tile = if cost(2) <= cost(4) { 2 } else { 4 };
        (cost(tile) < (batch * window.outputs()).max(16).saturating_mul(9)).then_some(Self {
            batch,
            input_channels,
            output_channels,
            height,
            width,
            tile,
            turned: false,
        })
    }

    /// The plan for the data gradient, which is a convolution of the output's gradient with the turned filters.
    pub fn data_gradient<T: Real>(convolution: &Convolution) -> Option<Self> {
        let plan = Self::forward::<T>(convolution)?;
        let reverse = |axis: Axis| Axis { input: axis.output, output: axis.input, pad: 2 - axis.pad, ..axis };
        Some(Self {
            input_channels: plan.output_channels,
            output_channels: plan.input_channels,
            height: reverse(plan.height),
            width: reverse(plan.width),
            turned: true,
            ..plan
        })
    }

    /// The values in a transformed tile.
    fn points(&self) -> usize {
        (self.tile + 2).pow(2)
    }

    fn tiles_across(&self) -> usize {
        self.width.output.div_ceil(self.tile)
    }

    /// A strip's image and first output row.
    fn place(&self, strip: usize) -> (usize, usize) {
        let down = self.height.output.div_ceil(self.tile);
        (strip / down, strip % down * self.tile)
    }

    fn band(&self, strip: usize) -> Band {
        let (image, top) = self.place(strip);
        let rows = Axis { kernel: self.tile + 2, ..self.height }.taps_of(top);
        let first = self.height.input_of(top, rows.start) * self.width.input;
        Band { image, pixels: first..first + rows.len() * self.width.input, rows }
    }

    /// Where a strip's outputs are in their plane.
    fn outputs_of(&self, strip: usize) -> Range<usize> {
        let (_, top) = self.place(strip);
        top * self.width.output..self.height.output.min(top + self.tile) * self.width.output
    }

    fn source<'a, T>(&self, values: &'a [T], has_channels_last: bool) -> ImageBatch<'a, T> {
        let plane_len = self.height.input * self.width.input;
        ImageBatch { values, channels: self.input_channels, plane_len, has_channels_last }
    }

    fn strips(&self) -> usize {
        self.batch * self.height.output.div_ceil(self.tile)
    }

    /// How many rounds the strips take, if this many channels are transformed in each.
    fn rounds(&self, channels: usize) -> usize {
        let tiles = (TRANSFORMED / self.points() / channels.next_multiple_of(DEPTH)).max(TASK_TILES);
        self.strips().div_ceil(tiles.div_ceil(self.tiles_across()))
    }

    /// Room for one round's tiles, in blocks of `block_len` channels.
    fn transformed<T: Real>(
        &self,
        rounds: usize,
        channels: usize,
        block_len: usize,
    ) -> Result<Transformed<T>> {
        let strip_len = self.tiles_across() * block_len;
        // The extra vector keeps the points of a tile out of each other's cache sets.
        let point_stride = self.strips().div_ceil(rounds) * strip_len + lanes::<T>();
        let (blocks, points) = (channels.div_ceil(block_len), self.points());
        let values = Scratch::new((blocks * points).saturating_mul(point_stride))?;
        Ok(Transformed { values, blocks, points, point_stride, strip_len })
    }

    /// The scratch that moving one strip between planes and tiles needs.
    fn staged_len<T: Real>(&self) -> usize {
        (self.tile + 2) * self.width.output.max(self.width.input) * lanes::<T>()
    }

    /// Also calls `examine` with each strip and scratch, while the strip's inputs are in that thread's cache.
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
            // SAFETY: `fill` gives each task room of its own for a strip.
            unsafe {
                dispatch!(transform_input::<T>(self, input, strip, stage, staged, target, point_stride))
            };
            if stage == 0 {
                examine(strip, staged);
            }
        });
    }

    /// The arithmetic of one round of [`Winograd::run`], and the lengths of a task's sums, filters and staging.
    fn task_sizes<T: Real>(&self) -> (usize, [usize; 3]) {
        let (lanes, across, points, strips) =
            (lanes::<T>(), self.tiles_across(), self.points(), self.strips());
        let (breadth, task_strips) = (VECTORS * lanes, (TASK_TILES / across).max(1));
        let work = (strips * across * points * self.input_channels)
            .saturating_mul(self.output_channels.div_ceil(breadth));
        let sums_stride = task_strips.min(strips) * across * breadth + lanes;
        let lengths = [
            points * sums_stride,
            (points * filter_stride(lanes)).max(self.correction_lens::<T>(lanes).iter().sum()),
            self.staged_len::<T>().max(9 * DEPTH * lanes).max(self.peaks_len()),
        ];
        (work / self.rounds(self.input_channels), lengths)
    }

    pub fn scratch_bytes<T: Real>(&self) -> usize {
        let (work, lengths) = self.task_sizes::<T>();
        let tiles = self.strips().div_ceil(self.rounds(self.input_channels)) * self.tiles_across();
        let transformed = tiles * self.points() * self.input_channels.next_multiple_of(DEPTH);
        transformed * size_of::<T>() + WorkerScratch::<T>::bytes(work, lengths.iter().sum())
    }

    /// Gives nothing, having done nothing, if the weights are not for this method.
    pub fn run<T: Real>(
        &self,
        input: &[T],
        weights: Weights<T>,
        output: &mut [T],
        target: Target<T>,
    ) -> Option<Result<()>> {
        let input = self.source(input, matches!(target, Target::Pixels(_)));
        self.spare_digits(weights)
            .map(|spare_digits| self.convolve(input, weights, spare_digits, output, target))
    }

    fn convolve<T: Real>(
        &self,
        input: ImageBatch<T>,
        weights: Weights<T>,
        spare_digits: u32,
        output: &mut [T],
        target: Target<T>,
    ) -> Result<()> {
        let (lanes, across, strip_len) = (lanes::<T>(), self.tiles_across(), self.tile * self.width.output);
        let (strips, rounds) = (self.strips(), self.rounds(self.input_channels));
        let mut transformed = self.transformed(rounds, self.input_channels, DEPTH)?;
        let mut marks = Scratch::<Mark>::new(strips.div_ceil(rounds) * strip_len)?;
        let (breadth, task_strips) = (VECTORS * lanes, (TASK_TILES / across).max(1));
        let channel_blocks = self.output_channels.div_ceil(breadth);
        let (work, [sums_len, filters_len, staged]) = self.task_sizes::<T>();
        let sums_stride = sums_len / self.points();
        let mut worker_scratch = WorkerScratch::new(work, sums_len + filters_len + staged)?;
        let ready = self.kept_transforms(weights, &mut worker_scratch);
        let kept = if ready.is_none() { self.packed(weights) } else { None };
        let weights = FilterSource { values: weights.values, packed: kept.as_deref() };
        let output = Disjoint::new(output);
        for round in 0..rounds {
            let strips = share(strips, rounds, round);
            let unmarked = Disjoint::new(&mut marks);
            self.transform_inputs(
                input,
                &strips,
                &mut worker_scratch,
                &mut transformed,
                &|strip, scratch| {
                    // SAFETY: each strip is examined once.
                    let marks = unsafe {
                        unmarked.part((strip - strips.start) * strip_len, self.outputs_of(strip).len())
                    };
                    dispatch!(mark_outputs::<T>(self, input, strip, spare_digits, scratch, marks));
                },
            );
            let marks_of =
                |index: usize| &marks[index * strip_len..][..self.outputs_of(strips.start + index).len()];
            let mut strip_blocks = strips.len().div_ceil(task_strips);
            while strip_blocks * channel_blocks < tasks::threads_for(work) && strip_blocks < strips.len() {
                strip_blocks += 1;
            }
            worker_scratch.run(strip_blocks * channel_blocks, &|task, scratch| {
                let (sums, scratch) = scratch.split_at_mut(sums_len);
                let (spare, staged) = scratch.split_at_mut(filters_len);
                let own = share(strips.len(), strip_blocks, task / channel_blocks);
                let first = task % channel_blocks * breadth;
                let channels = first..self.output_channels.min(first + breadth);
                let needs_tiles = !own.clone().all(|index| Mark::DIRECT.are_all(marks_of(index)));
                if needs_tiles {
                    self.multiply(
                        &transformed,
                        &own,
                        weights,
                        ready.as_deref(),
                        &channels,
                        [sums, spare, staged],
                    );
                }
                for (place, index) in own.enumerate() {
                    let (strip, marks) = (strips.start + index, marks_of(index));
                    let is_marked = !Mark::TILE.are_all(marks);
                    for filters in pieces(channels.clone(), lanes) {
                        let sums = &sums[place * across * breadth + filters.start - channels.start..];
                        let is_finite =
                            needs_tiles && dispatch!(transform_output::<T>(self, sums, sums_stride, staged));
                        if is_marked || !is_finite {
                            let filters = filters.clone();
                            let correction =
                                Correction { plan: self, input, weights, strip, filters, marks, is_finite };
                            dispatch!(correct::<T>(&correction, staged, spare));
                        }
                        // SAFETY: this strip of these channels belongs to this task.
                        unsafe { self.store(staged, strip, filters, &output, target) };
                    }
                }
            });
        }
        Ok(())
    }

    /// Sums the products of some of a round's strips with some filters, as `[point][tile][filter]`.
    fn multiply<T: Real>(
        &self,
        transformed: &Transformed<T>,
        strips: &Range<usize>,
        weights: FilterSource<T>,
        ready: Option<&[T]>,
        channels: &Range<usize>,
        [sums, filters, staged]: [&mut [T]; 3],
    ) {
        let (lanes, across, points) = (lanes::<T>(), self.tiles_across(), self.points());
        let (breadth, sums_stride) = (VECTORS * lanes, sums.len() / points);
        for stage in 0..transformed.blocks {
            let depth = stage * DEPTH..self.input_channels.min((stage + 1) * DEPTH);
            let filters = match ready {
                Some(all) => {
                    &all[(channels.start / breadth * transformed.blocks + stage)
                        * points
                        * filter_stride(lanes)..]
                }
                None => {
                    dispatch!(transform_filters::<T>(self, weights, channels, &depth, staged, filters));
                    &*filters
                }
            };
            // The next stage's weights arrive meanwhile, a little before each product.
            let (source, together) = weights.packed.map_or((weights.values, 1), |packed| (packed, lanes));
            let mut upcoming = channels.clone().step_by(together).flat_map(|filter| {
                let start = (filter * self.input_channels + depth.end * together) * 9;
                (start..start + DEPTH * together * 9).step_by(16)
            });
            for point in 0..points {
                let lines = upcoming.by_ref().take(if self.turned || ready.is_some() {
                    0
                } else {
                    DEPTH * breadth * 9 / 16 / points
                });
                lines.for_each(|at| prefetch_far(source.as_ptr().wrapping_add(at)));
                let strip = Strip {
                    rows: strips.len() * across,
                    columns: channels.len().next_multiple_of(lanes),
                    depth: depth.len(),
                    left: &transformed.tiles(stage, point)[strips.start * across * DEPTH..],
                    left_step: 1,
                    left_stride: DEPTH,
                    panel: &filters[point * filter_stride(lanes)..],
                    upcoming: filters
                        .get((point + 2) * filter_stride(lanes)..)
                        .filter(|_| ready.is_some())
                        .unwrap_or_default(),
                    output: sums[point * sums_stride..][..strips.len() * across * breadth].as_mut_ptr(),
                    output_stride: breadth,
                    accumulate: stage > 0,
                };
                // SAFETY: the output is borrowed, and has a row for each tile.
                unsafe { strip.multiply() };
            }
        }
    }

    /// Moves a strip from `staged`, which has a vector of channels at each position, to the output.
    ///
    /// # Safety
    /// Nothing else may be using the strip's rows of `channels`.
    unsafe fn store<T: Real>(
        &self,
        staged: &[T],
        strip: usize,
        channels: Range<usize>,
        output: &Disjoint<T>,
        target: Target<T>,
    ) {
        let ((image, _), outputs) = (self.place(strip), self.outputs_of(strip));
        let (first, len, plane_len) = (outputs.start, outputs.len(), self.height.output * self.width.output);
        let finish = match target {
            Target::Planes(finish) => finish,
            Target::Pixels(epilogue) => {
                let (pixel, stride) = (image * plane_len + first, self.output_channels);
                let place =
                    Place { pixel, pixels: len, channel: channels.start, channels: channels.len(), stride };
                // SAFETY: the caller owns these channels of these pixels.
                return unsafe { dispatch!(store_pixels::<T>(staged, epilogue, place, output)) };
            }
        };
        let planes =
            image * self.output_channels + channels.start..image * self.output_channels + channels.end;
        let block =
            Block { rows: len, columns: planes.len(), source_stride: lanes::<T>(), target_stride: plane_len };
        // SAFETY: the caller owns these parts of the planes.
        unsafe {
            transpose_to_shared(staged, output, planes.start * plane_len + first, block);
            planes.for_each(|plane| finish(plane, first, output.part(plane * plane_len + first, len)));
        }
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

fn filter_stride(lanes: usize) -> usize {
    (DEPTH * VECTORS + 1) * lanes
}
