//! Convolution over planes without a copy of the patches, for groups whose filters are too few to pay for one.
//!
//! A task pads a band of its group's planes, and splits them by the remainders of the strides. Each tap then reads one
//! of these phases at a fixed distance from the output's position, so vectors run on across the ends of rows. What
//! they compute in between is dropped.

#![allow(clippy::needless_range_loop)]

use std::ops::Range;

use bytemuck::cast_slice;

use super::Convolution;
use crate::cpu::disjoint::Disjoint;
use crate::cpu::gemm::Finish;
use crate::cpu::strided::{Block, gather};
use crate::cpu::tasks::{WorkerScratch, pieces, share};
use crate::cpu::vector::{MAX_LANES, Real, Vector, dispatch};
use crate::cpu::window::{Axis, Window};
use crate::error::Result;
use crate::memory::Scratch;

/// A register tile has this many filters, and for their gradient this many weights of each.
pub const FILTERS: usize = 4;
const WEIGHTS: usize = 3;
/// Lengths are multiples of this, which covers whole tiles with any instruction set.
const STEP: usize = 3 * MAX_LANES;

pub struct Direct {
    batch: usize,
    groups: usize,
    /// The input channels and the filters of one group.
    channels: usize,
    filters: usize,
    height: Axis,
    width: Axis,
    /// The distance between the rows of a phase.
    pitch: usize,
    bands: usize,
}

/// How many rows or columns of a phase a window reaches beyond its first.
fn reach(axis: Axis) -> usize {
    (axis.span() - 1) / axis.stride
}

impl Direct {
    /// The plan for a convolution that is not empty, if it has one that is faster than the general method.
    pub fn new(convolution: &Convolution) -> Option<Self> {
        /// About how many inputs a band has.
        const BAND: usize = 1 << 14;
        /// A band with many channels or a long reach may have more, but must stay in the second-level cache.
        const MAX_STAGED: usize = 1 << 18;
        let Convolution { batch, groups, input_channels, output_channels, window } = *convolution;
        let (Window([depth, height, width]), channels, filters) =
            (window, input_channels / groups, output_channels / groups);
        let suits = |axis: Axis| axis.stride <= 2 && axis.output / 2 >= reach(axis);
        // Beyond these, which were fitted to timings, the product's larger tiles win.
        let most = if groups > 1 { 32 } else { 24 };
        if filters.min(channels) > most
            || depth != Axis::pointwise(1)
            || !suits(height)
            || !suits(width)
            || width.output > 1024
        {
            return None;
        }
        let pitch = width.output + reach(width);
        let rows = (BAND / (channels * height.stride * width.stride * pitch))
            .max(4 * reach(height))
            .max(STEP * 4 / pitch);
        let bands = height.output.div_ceil(rows.max(1));
        Some(Self { batch, groups, channels, filters, height, width, pitch, bands })
            .filter(|plan| plan.staged_len() <= MAX_STAGED)
    }

    fn filter_len(&self) -> usize {
        self.channels * self.height.kernel * self.width.kernel
    }

    fn work(&self) -> usize {
        (self.batch * self.groups * self.filters * self.height.output * self.pitch)
            .saturating_mul(self.filter_len())
            / 16
    }

    /// The positions of the largest band.
    fn band_len(&self) -> usize {
        (self.height.output.div_ceil(self.bands) * self.pitch).next_multiple_of(STEP)
    }

    fn phase_len(&self) -> usize {
        (self.band_len() + (reach(self.height) + 1) * self.pitch).next_multiple_of(MAX_LANES)
    }

    fn staged_len(&self) -> usize {
        (self.channels * self.height.stride * self.width.stride).saturating_mul(self.phase_len())
    }

    fn worker_scratch<T: Real>(&self) -> Result<WorkerScratch<T>> {
        WorkerScratch::new(self.work(), self.staged_len() + FILTERS * self.band_len())
    }

    pub fn scratch_bytes<T: Real>(&self) -> usize {
        WorkerScratch::<T>::bytes(self.work(), self.staged_len() + FILTERS * self.band_len())
    }

    /// For each of a filter's weights, where in the staged band it reads for the first output.
    fn offsets(&self) -> Result<Scratch<usize>> {
        let Self { height, width, .. } = self;
        let taps = (0..height.kernel)
            .flat_map(|y| (0..width.kernel).map(move |x| (y * height.dilation, x * width.dilation)));
        let phase_len = self.phase_len();
        Scratch::collect((0..self.channels).flat_map(|channel| {
            taps.clone().map(move |(y, x)| {
                let phase = (channel * height.stride + y % height.stride) * width.stride + x % width.stride;
                phase * phase_len + y / height.stride * self.pitch + x / width.stride
            })
        }))
    }

    /// Writes the phases that the output `rows` of one group of one image read. `item` counts those groups.
    fn stage<T: Real>(&self, input: &[T], item: usize, rows: &Range<usize>, staged: &mut [T]) {
        let Self { height, width, pitch, .. } = *self;
        // A phase is what one tap would read, if the outputs went on for as far as the window reaches.
        let down = Axis { output: rows.end + reach(height), dilation: 1, ..height };
        let across = Axis { output: pitch, dilation: 1, ..width };
        let (plane_len, phases) = (height.input * width.input, height.stride * width.stride);
        staged.fill(T::ZERO);
        for phase in 0..phases {
            let (y, x) = (phase / width.stride, phase % width.stride);
            let (lines, columns) = (down.outputs_of(y), across.outputs_of(x));
            let lines = lines.start.max(rows.start)..lines.end;
            if lines.is_empty() || columns.is_empty() {
                continue;
            }
            let first = down.input_of(lines.start, y) * width.input + across.input_of(columns.start, x);
            let source_stride = height.stride * width.input;
            let block =
                Block { rows: lines.len(), columns: columns.len(), source_stride, target_stride: pitch };
            for (channel, own) in staged.chunks_mut(self.phase_len()).skip(phase).step_by(phases).enumerate()
            {
                let source = &input[(item * self.channels + channel) * plane_len + first..];
                let target = &mut own[(lines.start - rows.start) * pitch + columns.start..];
                dispatch!(gather::<T>(source, width.stride, target, block));
            }
        }
    }

    /// Overwrites `output`, unless it fails.
    pub fn forward<T: Real>(
        &self,
        input: &[T],
        weight: &[T],
        output: &mut [T],
        finish: Finish<T>,
    ) -> Result<()> {
        let (offsets, output, width) = (self.offsets()?, Disjoint::new(output), self.width.output);
        self.worker_scratch()?.run(self.batch * self.groups * self.bands, &|task, scratch| {
            let (item, rows) = (task / self.bands, share(self.height.output, self.bands, task % self.bands));
            let (staged, sums) = scratch.split_at_mut(self.staged_len());
            self.stage(input, item, &rows, staged);
            let block =
                Block { rows: rows.len(), columns: width, source_stride: self.pitch, target_stride: width };
            for filters in pieces(0..self.filters, FILTERS) {
                let own = &weight[(item % self.groups * self.filters + filters.start) * offsets.len()..];
                let (own, len) =
                    (&own[..filters.len() * offsets.len()], (rows.len() - 1) * self.pitch + width);
                dispatch!(filter_band::<T>(staged, &offsets, own, len, sums));
                for (filter, sums) in filters.zip(sums.chunks(self.band_len())) {
                    let plane = item * self.filters + filter;
                    // SAFETY: these rows of this plane belong to this task.
                    let target = unsafe {
                        output.part((plane * self.height.output + rows.start) * width, rows.len() * width)
                    };
                    dispatch!(gather::<T>(sums, 1, target, block));
                    finish(plane, rows.start * width, target);
                }
            }
        });
        Ok(())
    }

    /// Into how many parts [`Direct::weight_gradient`] cuts its sums, so that there are enough tasks.
    pub fn parts(&self) -> usize {
        32usize.div_ceil(self.groups).min(self.batch * self.bands)
    }

    /// Writes each part's share of the weight's gradient.
    pub fn weight_gradient<T: Real>(
        &self,
        input: &[T],
        output_gradient: &[T],
        parts: &mut [T],
    ) -> Result<()> {
        let (offsets, parts, width) = (self.offsets()?, Disjoint::new(parts), self.width.output);
        self.worker_scratch()?.run(self.parts() * self.groups, &|task, scratch| {
            let (staged, heads) = scratch.split_at_mut(self.staged_len());
            // SAFETY: each task has one group of one part.
            let totals =
                unsafe { parts.part(task * self.filters * offsets.len(), self.filters * offsets.len()) };
            totals.fill(T::ZERO);
            for band in share(self.batch * self.bands, self.parts(), task / self.groups) {
                let item = band / self.bands * self.groups + task % self.groups;
                let rows = share(self.height.output, self.bands, band % self.bands);
                self.stage(input, item, &rows, staged);
                heads.fill(T::ZERO);
                let block = Block {
                    rows: rows.len(),
                    columns: width,
                    source_stride: width,
                    target_stride: self.pitch,
                };
                for filters in pieces(0..self.filters, FILTERS) {
                    for (filter, head) in filters.clone().zip(heads.chunks_mut(self.band_len())) {
                        let first =
                            ((item * self.filters + filter) * self.height.output + rows.start) * width;
                        dispatch!(gather::<T>(&output_gradient[first..], 1, head, block));
                    }
                    let totals = &mut totals[filters.start * offsets.len()..filters.end * offsets.len()];
                    dispatch!(correlate_band::<T>(staged, &offsets, heads, block, totals));
                }
            }
        });
        Ok(())
    }
}

/// Writes at least `len` sums to a row of `sums` for each filter. Rows that lack a filter repeat the last.
#[inline(always)]
fn filter_band<T: Real, V: Vector<T>>(
    staged: &[T],
    offsets: &[usize],
    weights: &[T],
    len: usize,
    sums: &mut [T],
) {
    // With 16 registers, a third vector makes the compiler keep a sum in memory.
    match V::REGISTERS {
        32 => filter_tiles::<T, V, 3>(staged, offsets, weights, len, sums),
        _ => filter_tiles::<T, V, 2>(staged, offsets, weights, len, sums),
    }
}

#[inline(always)]
fn filter_tiles<T: Real, V: Vector<T>, const VECTORS: usize>(
    staged: &[T],
    offsets: &[usize],
    weights: &[T],
    len: usize,
    sums: &mut [T],
) {
    let mut filters = [&weights[..offsets.len()]; FILTERS];
    for row in 0..FILTERS {
        filters[row] = &weights[(row * offsets.len()).min(weights.len() - offsets.len())..][..offsets.len()];
    }
    let (stride, len) = (sums.len() / FILTERS, len.next_multiple_of(VECTORS * V::LANES));
    assert!(offsets.iter().max().is_none_or(|last| last + len <= staged.len()));
    for first in (0..len).step_by(VECTORS * V::LANES) {
        let mut tile = [[V::zero(); VECTORS]; FILTERS];
        for (step, &offset) in offsets.iter().enumerate() {
            // SAFETY: `len` values were found to follow each offset.
            let values: [V; VECTORS] = unsafe { *staged.as_ptr().add(first + offset).cast() };
            for row in 0..FILTERS {
                let weight = V::splat(filters[row][step]);
                for vector in 0..VECTORS {
                    tile[row][vector] = weight.mul_add(values[vector], tile[row][vector]);
                }
            }
        }
        for row in 0..FILTERS {
            for vector in 0..VECTORS {
                tile[row][vector].store(&mut sums[row * stride + first + vector * V::LANES..]);
            }
        }
    }
}

/// Adds the products of each row of `heads` with each weight's inputs to that filter's `totals`, as far as it has any.
/// `block` is how the heads were copied.
#[inline(always)]
fn correlate_band<T: Real, V: Vector<T>>(
    staged: &[T],
    offsets: &[usize],
    heads: &[T],
    block: Block,
    totals: &mut [T],
) {
    let count = (block.rows * block.target_stride).div_ceil(V::LANES);
    let mut rows: [&[V]; FILTERS] = [&[]; FILTERS];
    for row in 0..FILTERS {
        rows[row] = &cast_slice(&heads[row * heads.len() / FILTERS..])[..count];
    }
    for (index, own) in offsets.chunks(WEIGHTS).enumerate() {
        let mut lines: [&[V]; WEIGHTS] = [&[]; WEIGHTS];
        for line in 0..WEIGHTS {
            lines[line] = &cast_slice(&staged[own[line.min(own.len() - 1)]..][..count * V::LANES])[..count];
        }
        let mut tile = [[V::zero(); WEIGHTS]; FILTERS];
        for at in 0..count {
            let values = [lines[0][at], lines[1][at], lines[2][at]];
            for row in 0..FILTERS {
                for line in 0..WEIGHTS {
                    tile[row][line] = rows[row][at].mul_add(values[line], tile[row][line]);
                }
            }
        }
        for row in 0..FILTERS {
            for line in 0..WEIGHTS {
                let sum = tile[row][line].sum();
                if let Some(total) =
                    totals.get_mut(row * offsets.len() + index * WEIGHTS + line).filter(|_| line < own.len())
                {
                    let is_spoilt = sum.is_nan() && !total.is_nan();
                    *total += if is_spoilt {
                        without_gaps(cast_slice(rows[row]), cast_slice(lines[line]), block)
                    } else {
                        sum
                    };
                }
            }
        }
    }
}

/// The heads are zero between their rows, but an infinity or NaN that they meet there must not count.
#[cold]
fn without_gaps<T: Real>(heads: &[T], inputs: &[T], block: Block) -> T {
    let positions = (0..block.rows).flat_map(|row| (row * block.target_stride..).take(block.columns));
    positions.fold(T::ZERO, |sum, at| sum + heads[at] * inputs[at])
}
