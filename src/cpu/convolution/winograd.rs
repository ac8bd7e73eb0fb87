//! Winograd's minimal filtering for 3x3 convolutions of stride 1.
//!
//! A tile of 4x4 outputs takes 36 multiplications for each pair of channels instead of 144, and one of 2x2 takes 16
//! instead of 36. All three transforms put channels in the vector lanes, so that small maps waste none. Filters are
//! transformed a cache-sized block at a time and never kept, so there is no copy of the weights to go stale.
//!
//! The rounding error is about 1e-5 of the largest output, and an infinity or NaN spoils its whole tile. Therefore
//! float64 never comes here.

#![allow(clippy::needless_range_loop)]

use std::ops::Range;

use super::Convolution;
use crate::cpu::disjoint::Disjoint;
use crate::cpu::gemm::Finish;
use crate::cpu::gemm::kernel::{Strip, prefetch};
use crate::cpu::strided::{Block, transpose, transpose_to_shared};
use crate::cpu::tasks::{self, share};
use crate::cpu::vector::{Real, Vector, dispatch, lanes};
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
const TRANSFORMED: usize = 1 << 21;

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
        // Costs are in multiplications for a pair of channels; transforming a value of a filter takes about eight.
        let cost = |tile: usize| {
            let tiles = batch * height.output.div_ceil(tile) * width.output.div_ceil(tile);
            (tile + 2).pow(2).saturating_mul(tiles.next_multiple_of(2) + 8 * tiles.div_ceil(TASK_TILES))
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

    pub fn run<T: Real>(&self, input: &[T], weight: &[T], output: &mut [T], finish: Finish<T>) -> Result<()> {
        let (lanes, across, points) = (lanes::<T>(), self.tiles_across(), self.points());
        let strips = self.batch * self.height.output.div_ceil(self.tile);
        let stages = self.input_channels.div_ceil(DEPTH);
        let most = (TRANSFORMED / (points * stages * DEPTH)).max(TASK_TILES).div_ceil(across);
        let rounds = strips.div_ceil(most);
        // The extra vector keeps the points of a tile out of each other's cache sets.
        let point_stride = strips.div_ceil(rounds) * across * DEPTH + lanes;
        let mut transformed = Scratch::new((stages * points).saturating_mul(point_stride))?;
        let output = Disjoint::new(output);
        for round in 0..rounds {
            let strips = share(strips, rounds, round);
            let work = strips.len() * across * points * self.input_channels;

            let target = Disjoint::new(&mut transformed);
            let staged = (self.tile + 2) * self.width.input * lanes;
            tasks::run(strips.len() * stages, work, staged, &|task, staged| {
                let (stage, index) = (task / strips.len(), task % strips.len());
                let start = stage * points * point_stride + index * across * DEPTH;
                let target = target.pointer(start, (points - 1) * point_stride + across * DEPTH);
                // SAFETY: each point's tiles of this strip and stage belong to this task.
                unsafe {
                    dispatch!(transform_input::<T>(
                        self,
                        input,
                        strips.start + index,
                        stage,
                        staged,
                        target,
                        point_stride
                    ))
                };
            })?;

            let breadth = VECTORS * lanes;
            let channel_blocks = self.output_channels.div_ceil(breadth);
            let mut strip_blocks = strips.len().div_ceil((TASK_TILES / across).max(1));
            while strip_blocks * channel_blocks < tasks::threads_for(work) && strip_blocks < strips.len() {
                strip_blocks += 1;
            }
            let sums_stride = strips.len().div_ceil(strip_blocks) * across * breadth + lanes;
            let (sums_len, filters_len) = (points * sums_stride, points * filter_stride(lanes));
            let staged = (9 * DEPTH).max(self.tile * self.width.output) * lanes;
            let work = work.saturating_mul(channel_blocks);
            tasks::run(
                strip_blocks * channel_blocks,
                work,
                sums_len + filters_len + staged,
                &|task, scratch| {
                    let (sums, scratch) = scratch.split_at_mut(sums_len);
                    let (filters, staged) = scratch.split_at_mut(filters_len);
                    let own = share(strips.len(), strip_blocks, task / channel_blocks);
                    let first = task % channel_blocks * breadth;
                    let channels = first..self.output_channels.min(first + breadth);
                    for stage in 0..stages {
                        let depth = stage * DEPTH..self.input_channels.min((stage + 1) * DEPTH);
                        dispatch!(transform_filters::<T>(self, weight, &channels, &depth, staged, filters));
                        for point in 0..points {
                            let strip = Strip {
                                rows: own.len() * across,
                                columns: channels.len().next_multiple_of(lanes),
                                depth: depth.len(),
                                left: &transformed
                                    [(stage * points + point) * point_stride + own.start * across * DEPTH..],
                                left_stride: DEPTH,
                                panel: &filters[point * filter_stride(lanes)..],
                                output: sums[point * sums_stride..][..own.len() * across * breadth]
                                    .as_mut_ptr(),
                                output_stride: breadth,
                                accumulate: stage > 0,
                            };
                            // SAFETY: the output is this task's scratch, with a row for each tile.
                            unsafe { strip.multiply() };
                        }
                    }
                    for (index, strip) in own.enumerate() {
                        for first in channels.clone().step_by(lanes) {
                            let sums = &sums[index * across * breadth + first - channels.start..];
                            dispatch!(transform_output::<T>(self, sums, sums_stride, staged));
                            let channels = first..channels.end.min(first + lanes);
                            // SAFETY: this strip of these channels belongs to this task.
                            unsafe { self.store(staged, strips.start + strip, channels, &output, finish) };
                        }
                    }
                },
            )?;
        }
        Ok(())
    }

    /// Moves a strip from `staged`, which has a vector of channels at each position, to the output's planes.
    ///
    /// # Safety
    /// Nothing else may be using the strip's rows of `channels`.
    unsafe fn store<T: Real>(
        &self,
        staged: &[T],
        strip: usize,
        channels: Range<usize>,
        output: &Disjoint<T>,
        finish: Finish<T>,
    ) {
        let (image, top) = self.place(strip);
        let (first, plane_len) = (top * self.width.output, self.height.output * self.width.output);
        let len = (self.tile * self.width.output).min(plane_len - first);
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

fn filter_stride(lanes: usize) -> usize {
    (DEPTH * VECTORS + 1) * lanes
}

/// Calls a kernel that is also generic over the tile's side.
macro_rules! for_tile {
    ($plan:expr, $kernel:ident($($argument:expr),*)) => {
        if $plan.tile == 2 { $kernel::<T, V, 2>($($argument),*) } else { $kernel::<T, V, 4>($($argument),*) }
    };
}

/// `value * factor + addend`.
#[inline(always)]
fn scaled<T: Real, V: Vector<T>>(factor: f64, value: V, addend: V) -> V {
    value.mul_add(V::splat(T::from_f64(factor)), addend)
}

/// The three transforms of one line, for the interpolation points 0, 1, -1, then 2, -2 if `TILE` is 4, then infinity.
#[inline(always)]
fn input_line<T: Real, V: Vector<T>, const TILE: usize>(d: [V; 6]) -> [V; 6] {
    if TILE == 2 {
        return [d[0].sub(d[2]), d[1].add(d[2]), d[2].sub(d[1]), d[1].sub(d[3]), V::zero(), V::zero()];
    }
    let (even, odd) = (scaled(-4.0, d[2], d[4]), scaled(-4.0, d[1], d[3]));
    let (even_gap, odd_gap) = (d[4].sub(d[2]), d[3].sub(d[1]));
    [
        scaled(4.0, d[0], scaled(-5.0, d[2], d[4])),
        even.add(odd),
        even.sub(odd),
        scaled(2.0, odd_gap, even_gap),
        scaled(-2.0, odd_gap, even_gap),
        scaled(4.0, d[1], scaled(-5.0, d[3], d[5])),
    ]
}

/// The constant factor of each result is left to [`output_line`], which runs far less often.
#[inline(always)]
fn filter_line<T: Real, V: Vector<T>, const TILE: usize>(g: [V; 3]) -> [V; 6] {
    let ends = g[0].add(g[2]);
    if TILE == 2 {
        return [g[0], ends.add(g[1]), ends.sub(g[1]), g[2], V::zero(), V::zero()];
    }
    let at_two = scaled(4.0, g[2], g[0]);
    [g[0], ends.add(g[1]), ends.sub(g[1]), scaled(2.0, g[1], at_two), scaled(-2.0, g[1], at_two), g[2]]
}

#[inline(always)]
fn output_line<T: Real, V: Vector<T>, const TILE: usize>(m: [V; 6]) -> [V; 4] {
    let (sum, difference) = (m[1].add(m[2]), m[1].sub(m[2]));
    if TILE == 2 {
        return [scaled(0.5, sum, m[0]), scaled(0.5, difference, V::zero().sub(m[3])), V::zero(), V::zero()];
    }
    let factor = V::splat(T::from_f64(-1.0 / 6.0));
    let (sum, difference) = (sum.mul(factor), difference.mul(factor));
    let (far_sum, far_difference) = (m[3].add(m[4]), m[3].sub(m[4]));
    [
        scaled(0.25, m[0], scaled(1.0 / 24.0, far_sum, sum)),
        scaled(1.0 / 12.0, far_difference, difference),
        scaled(1.0 / 6.0, far_sum, sum),
        scaled(1.0 / 3.0, far_difference, difference).add(m[5]),
    ]
}

/// Writes one stage of a strip as `[point][tile][channel]`.
///
/// # Safety
/// `target` and each multiple of `point_stride` after it must have room for the strip, which nothing else is using.
#[inline(always)]
unsafe fn transform_input<T: Real, V: Vector<T>>(
    plan: &Winograd,
    input: &[T],
    strip: usize,
    stage: usize,
    staged: &mut [T],
    target: *mut T,
    point_stride: usize,
) {
    let (image, top) = plan.place(strip);
    let rows = Axis { kernel: plan.tile + 2, ..plan.height }.taps_of(top);
    let (first_row, width) = (plan.height.input_of(top, rows.start), plan.width.input);
    let plane_len = plan.height.input * width;
    for channel in (stage * DEPTH..plan.input_channels).take(DEPTH).step_by(V::LANES) {
        let source = &input[(image * plan.input_channels + channel) * plane_len + first_row * width..];
        let channels = V::LANES.min(plan.input_channels - channel);
        let block = Block {
            rows: channels,
            columns: rows.len() * width,
            source_stride: plane_len,
            target_stride: V::LANES,
        };
        transpose(source, staged, block);
        let (staged, target) = (bytemuck::cast_slice(staged), target.wrapping_add(channel % DEPTH));
        // SAFETY: the caller's promise is passed on.
        unsafe { for_tile!(plan, input_tiles(plan, staged, &rows, target, point_stride)) };
    }
}

#[inline(always)]
unsafe fn input_tiles<T: Real, V: Vector<T>, const TILE: usize>(
    plan: &Winograd,
    staged: &[V],
    rows: &Range<usize>,
    target: *mut T,
    point_stride: usize,
) {
    let width = plan.width.input;
    for tile in 0..plan.tiles_across() {
        let mut columns = [[V::zero(); 6]; 6];
        for y in 0..TILE + 2 {
            if rows.contains(&y) {
                let (row, mut line) = (&staged[(y - rows.start) * width..][..width], [V::zero(); 6]);
                for x in 0..TILE + 2 {
                    if let Some(&value) = row.get((tile * TILE + x).wrapping_sub(plan.width.pad)) {
                        line[x] = value;
                    }
                }
                line = input_line::<T, V, TILE>(line);
                for x in 0..TILE + 2 {
                    columns[x][y] = line[x];
                }
            }
        }
        for x in 0..TILE + 2 {
            let line = input_line::<T, V, TILE>(columns[x]);
            for y in 0..TILE + 2 {
                // SAFETY: this is one vector of one of the strip's tiles, at one of the points.
                unsafe { *target.add((x * (TILE + 2) + y) * point_stride + tile * DEPTH).cast() = line[y] };
            }
        }
    }
}

/// Writes a panel for each point, with a row for each channel of `depth` and a column for each of `channels`.
#[inline(always)]
fn transform_filters<T: Real, V: Vector<T>>(
    plan: &Winograd,
    weight: &[T],
    channels: &Range<usize>,
    depth: &Range<usize>,
    staged: &mut [T],
    filters: &mut [T],
) {
    let vectors = channels.len().div_ceil(V::LANES);
    for (vector, first) in channels.clone().step_by(V::LANES).enumerate() {
        let rows = V::LANES.min(channels.end - first);
        let block = Block { rows, columns: 9, source_stride: 9, target_stride: V::LANES };
        if plan.turned {
            for (index, channel) in depth.clone().enumerate() {
                let source = &weight[(channel * plan.output_channels + first) * 9..];
                for line in 0..9 {
                    prefetch(source.as_ptr().wrapping_add(4 * 9 * plan.output_channels + line * V::LANES));
                }
                transpose(source, &mut staged[index * 9 * V::LANES..], block);
            }
        } else {
            let block = Block { columns: 9 * depth.len(), source_stride: 9 * plan.input_channels, ..block };
            transpose(&weight[(first * plan.input_channels + depth.start) * 9..], staged, block);
        }
        let taps = &bytemuck::cast_slice::<T, V>(staged)[..9 * depth.len()];
        for_tile!(
            plan,
            filter_tiles(taps, plan.turned, &mut bytemuck::cast_slice_mut(filters)[vector..], vectors)
        );
    }
}

#[inline(always)]
fn filter_tiles<T: Real, V: Vector<T>, const TILE: usize>(
    taps: &[V],
    turned: bool,
    filters: &mut [V],
    stride: usize,
) {
    let point_stride = filter_stride(V::LANES) / V::LANES;
    for (index, g) in taps.chunks_exact(9).enumerate() {
        let [top, middle, bottom] = match turned {
            true => [[g[8], g[7], g[6]], [g[5], g[4], g[3]], [g[2], g[1], g[0]]],
            false => [[g[0], g[1], g[2]], [g[3], g[4], g[5]], [g[6], g[7], g[8]]],
        };
        let [top, middle, bottom] = [
            filter_line::<T, V, TILE>(top),
            filter_line::<T, V, TILE>(middle),
            filter_line::<T, V, TILE>(bottom),
        ];
        let filters = &mut filters[index * stride..][..=((TILE + 2).pow(2) - 1) * point_stride];
        for x in 0..TILE + 2 {
            let line = filter_line::<T, V, TILE>([top[x], middle[x], bottom[x]]);
            for y in 0..TILE + 2 {
                filters[(x * (TILE + 2) + y) * point_stride] = line[y];
            }
        }
    }
}

/// Turns one vector of channels of a strip's sums into its rows of outputs.
#[inline(always)]
fn transform_output<T: Real, V: Vector<T>>(
    plan: &Winograd,
    sums: &[T],
    point_stride: usize,
    staged: &mut [T],
) {
    let (sums, staged) = (bytemuck::cast_slice::<T, V>(sums), bytemuck::cast_slice_mut(staged));
    for_tile!(plan, output_tiles(plan, sums, point_stride / V::LANES, staged));
}

#[inline(always)]
fn output_tiles<T: Real, V: Vector<T>, const TILE: usize>(
    plan: &Winograd,
    sums: &[V],
    point_stride: usize,
    staged: &mut [V],
) {
    let width = plan.width.output;
    for tile in 0..plan.tiles_across() {
        let mut rows = [[V::zero(); 6]; 4];
        for x in 0..TILE + 2 {
            let mut line = [V::zero(); 6];
            for y in 0..TILE + 2 {
                line[y] = sums[(x * (TILE + 2) + y) * point_stride + tile * VECTORS];
            }
            let line = output_line::<T, V, TILE>(line);
            for y in 0..TILE {
                rows[y][x] = line[y];
            }
        }
        for y in 0..TILE {
            let (line, row) = (output_line::<T, V, TILE>(rows[y]), &mut staged[y * width..][..width]);
            for x in 0..TILE {
                if let Some(slot) = row.get_mut(tile * TILE + x) {
                    *slot = line[x];
                }
            }
        }
    }
}
