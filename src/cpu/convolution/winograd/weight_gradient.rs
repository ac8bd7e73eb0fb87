//! The gradient of the weights: the forward pass's output and filter transforms, each transposed. It is for 3x3 filters.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::exactness::have_exact_products;
use super::lines::{filter_gradient_line, output_gradient_line};
use super::peaks::{Terms, greatest_terms};
use super::tiles::ImageBatch;
use super::{DEPTH, VECTORS, Winograd};
use crate::cpu::convolution::Convolution;
use crate::cpu::disjoint::Disjoint;
use crate::cpu::gemm::kernel::Strip;
use crate::cpu::strided::{Block, transpose, transpose_to_shared};
use crate::cpu::tasks::{WorkerScratch, pieces, share};
use crate::cpu::vector::{Real, Vector, dispatch, lanes};
use crate::error::Result;
use crate::memory::Scratch;

/// The tiles that are summed at a time, so that both operands stay in the first-level cache.
const STRETCH: usize = 128;

/// Calls a kernel that is also generic over the tile's side.
macro_rules! for_tile {
    ($plan:expr, $kernel:ident($($argument:expr),*)) => {
        if $plan.tile[0] == 2 { $kernel::<T, V, 2>($($argument),*) } else { $kernel::<T, V, 4>($($argument),*) }
    };
}

impl Winograd {
    pub fn for_weight_gradient<T: Real>(convolution: &Convolution) -> Option<Self> {
        let plan = Self::forward::<T>(convolution)
            .filter(|plan| [plan.height.kernel, plan.width.kernel] == [3, 3])?;
        Some(Self { depth: DEPTH, ..plan })
    }

    /// Overwrites `target`. Returns false if the values call for direct sums, and
    /// `target` is then arbitrary.
    pub fn weight_gradient<T: Real>(&self, input: &[T], gradient: &[T], target: &mut [T]) -> Result<bool> {
        if have_exact_products([input, gradient]) {
            return Ok(false);
        }
        let (input, plane_len) = (self.source(input, false), self.height.output * self.width.output);
        let heads = ImageBatch { values: gradient, channels: self.output_channels, plane_len, ..input };
        let (lanes, points, breadth) = (lanes::<T>(), self.points(), VECTORS * lanes::<T>());
        let rounds = self.rounds(self.input_channels.max(self.output_channels));
        let mut inputs = self.transformed(self.strips().div_ceil(rounds), self.input_channels, DEPTH)?;
        let mut gradients =
            self.transformed(self.strips().div_ceil(rounds), self.output_channels, breadth)?;
        // A task has this many input channels. Both choices divide `DEPTH`.
        let height = if inputs.blocks * gradients.blocks < 16 { DEPTH / 4 } else { DEPTH / 2 };
        let (sums_stride, taps_len) = (height * breadth + lanes, 9 * height * lanes);
        let work =
            (self.strips() * self.tiles_across() * points).saturating_mul(target.len() / 9 / lanes) / rounds;
        let mut worker_scratch = WorkerScratch::new(
            work,
            self.staged_len().max(points * sums_stride + 2 * taps_len).max(self.peaks_len()),
        )?;
        let (mut terms, is_finite) = (Scratch::<Terms>::new(self.strips())?, AtomicBool::new(true));
        let (target, row_len) = (Disjoint::new(target), 9 * self.input_channels);
        for round in 0..rounds {
            let (strips, stride) = (share(self.strips(), rounds, round), gradients.point_stride);
            let terms = Disjoint::new(&mut terms);
            self.transform_inputs(input, &strips, &mut worker_scratch, &mut inputs, &|strip, scratch| {
                let own = dispatch!(greatest_terms::<T>(self, input, heads, strip, scratch));
                // SAFETY: each strip is examined once.
                unsafe { terms.part(strip, 1)[0] = own };
            });
            gradients.fill(&strips, &mut worker_scratch, &|strip, block, staged, target| {
                // SAFETY: `fill` gives each task room of its own for a strip.
                unsafe {
                    dispatch!(transform_gradient::<T>(self, gradient, strip, block, staged, target, stride))
                };
            });
            let row_blocks = self.input_channels.div_ceil(height);
            worker_scratch.run(row_blocks * gradients.blocks, &|task, scratch| {
                let (block, first) = (task / row_blocks, task % row_blocks * height);
                let rows = height.min(self.input_channels - first);
                let (sums, scratch) = scratch.split_at_mut(points * sums_stride);
                for (point, sums) in sums.chunks_mut(sums_stride).enumerate() {
                    for tiles in pieces(0..strips.len() * self.tiles_across(), STRETCH) {
                        let strip = Strip {
                            rows,
                            columns: breadth,
                            depth: tiles.len(),
                            left: &inputs.tiles(first / DEPTH, point)[tiles.start * DEPTH + first % DEPTH..],
                            left_stride: 1,
                            left_step: DEPTH,
                            panel: &gradients.tiles(block, point)[tiles.start * breadth..],
                            output: sums[..rows * breadth].as_mut_ptr(),
                            upcoming: &[],
                            output_stride: breadth,
                            accumulate: tiles.start > 0,
                        };
                        // SAFETY: the output is this task's scratch.
                        unsafe { strip.multiply() };
                    }
                }
                let (taps, flipped) = scratch.split_at_mut(taps_len);
                let own = block * breadth..self.output_channels.min((block + 1) * breadth);
                for filters in pieces(own.clone(), lanes) {
                    let (taps, corner) = (&mut taps[..9 * rows * lanes], filters.start * row_len + 9 * first);
                    if !dispatch!(transform_sums::<T>(
                        self,
                        &sums[filters.start - own.start..],
                        sums_stride,
                        taps
                    )) {
                        is_finite.store(false, Relaxed);
                    }
                    let block = Block {
                        rows: 9 * rows,
                        columns: filters.len(),
                        source_stride: lanes,
                        target_stride: row_len,
                    };
                    if round == 0 {
                        // SAFETY: these channels of these filters belong to this task.
                        unsafe { transpose_to_shared(taps, &target, corner, block) };
                        continue;
                    }
                    transpose(taps, flipped, Block { target_stride: 9 * rows, ..block });
                    for (index, terms) in flipped.chunks(9 * rows).take(filters.len()).enumerate() {
                        // SAFETY: as above.
                        let totals = unsafe { target.part(corner + index * row_len, terms.len()) };
                        totals.iter_mut().zip(terms).for_each(|(total, &term)| *total += term);
                    }
                }
            });
            if !is_finite.load(Relaxed) {
                return Ok(false);
            }
        }
        Ok(!terms.iter().fold(Terms::default(), Terms::join).swamp_a_tap())
    }
}

/// Writes one block of channels of a strip of the output's gradient as `[point][tile][channel]`.
///
/// # Safety
/// `target` and each multiple of `point_stride` after it must have room for the strip, which nothing else is using.
#[inline(always)]
unsafe fn transform_gradient<T: Real, V: Vector<T>>(
    plan: &Winograd,
    gradient: &[T],
    strip: usize,
    block: usize,
    staged: &mut [T],
    target: *mut T,
    point_stride: usize,
) {
    let ((image, top), width) = (plan.place(strip), plan.width.output);
    let (len, plane_len) = (plan.tile[0].min(plan.height.output - top) * width, plan.height.output * width);
    let staged = &mut staged[..len * V::LANES];
    for vector in 0..VECTORS {
        let first = (block * VECTORS + vector) * V::LANES;
        let rows = V::LANES.min(plan.output_channels.saturating_sub(first));
        if rows < V::LANES {
            staged.fill(T::ZERO);
        }
        if rows > 0 {
            let source = &gradient[(image * plan.output_channels + first) * plane_len + top * width..];
            transpose(
                source,
                staged,
                Block { rows, columns: len, source_stride: plane_len, target_stride: V::LANES },
            );
        }
        let (staged, target) = (bytemuck::cast_slice(staged), target.wrapping_add(vector * V::LANES));
        // SAFETY: the caller's promise is passed on.
        unsafe { for_tile!(plan, gradient_tiles(width, staged, target, point_stride)) };
    }
}

#[inline(always)]
unsafe fn gradient_tiles<T: Real, V: Vector<T>, const TILE: usize>(
    width: usize,
    staged: &[V],
    target: *mut T,
    point_stride: usize,
) {
    for tile in 0..width.div_ceil(TILE) {
        let mut columns = [[V::zero(); 4]; 6];
        for y in 0..TILE {
            if let Some(row) = staged.get(y * width..(y + 1) * width) {
                let mut line = [V::zero(); 4];
                for x in 0..TILE {
                    if let Some(&value) = row.get(tile * TILE + x) {
                        line[x] = value;
                    }
                }
                let line = output_gradient_line::<T, V, TILE>(line);
                for x in 0..TILE + 2 {
                    columns[x][y] = line[x];
                }
            }
        }
        for x in 0..TILE + 2 {
            let line = output_gradient_line::<T, V, TILE>(columns[x]);
            for y in 0..TILE + 2 {
                let offset = (x * (TILE + 2) + y) * point_stride + tile * VECTORS * V::LANES;
                // SAFETY: this is one vector of one of the strip's tiles, at one of the points.
                unsafe { *target.add(offset).cast() = line[y] };
            }
        }
    }
}

/// Turns the sums for one vector of filters into nine taps for each input channel, and says whether all are finite.
#[inline(always)]
fn transform_sums<T: Real, V: Vector<T>>(
    plan: &Winograd,
    sums: &[T],
    point_stride: usize,
    taps: &mut [T],
) -> bool {
    let (sums, taps) = (bytemuck::cast_slice::<T, V>(sums), bytemuck::cast_slice_mut(taps));
    for_tile!(plan, sum_tiles(sums, point_stride / V::LANES, taps))
}

#[inline(always)]
fn sum_tiles<T: Real, V: Vector<T>, const TILE: usize>(
    sums: &[V],
    point_stride: usize,
    taps: &mut [V],
) -> bool {
    let mut zeros = V::zero();
    for (channel, taps) in taps.chunks_exact_mut(9).enumerate() {
        let mut rows = [[V::zero(); 6]; 3];
        for x in 0..TILE + 2 {
            let mut line = [V::zero(); 6];
            for y in 0..TILE + 2 {
                line[y] = sums[(x * (TILE + 2) + y) * point_stride + channel * VECTORS];
            }
            [rows[0][x], rows[1][x], rows[2][x]] = filter_gradient_line::<T, V, TILE>(line);
        }
        for y in 0..3 {
            taps[3 * y..][..3].copy_from_slice(&filter_gradient_line::<T, V, TILE>(rows[y]));
        }
        // Each sum reaches a corner.
        zeros = taps[0].add(taps[2]).add(taps[6].add(taps[8])).mul_add(V::zero(), zeros);
    }
    !zeros.sum().is_nan()
}
