//! One task: copying the input of some lines of output, and going over its tiles.

use std::ops::Range;

use super::tile::{Extra, Tiles};
use super::words::{Kernel, LANEWISE, PAIRS, QUADS, SIGNED_QUADS, SPLIT_QUADS, Words};
use super::{Elements, Epilogue, Plan, excess};
use crate::cpu::disjoint::Disjoint;
use crate::cpu::gemm::kernel::TILE_ROWS;
use crate::cpu::simd::prefetch;
use crate::cpu::window::Axis;
use crate::dtype::DType;

/// Some panels of some lines of the output, which no other task touches.
pub struct Task<'a, 'output> {
    pub plan: &'a Plan,
    pub input: Elements<'a>,
    pub packed: &'a [u8],
    pub epilogue: &'a Epilogue<'a>,
    pub output: &'a Disjoint<'output, u8>,
    /// Counts the positions along the depth through all images.
    pub plane: usize,
    pub lines: Range<usize>,
    pub slabs: Range<usize>,
    /// Within each.
    pub panels: Range<usize>,
}

/// The distances between the inputs that a band has along an axis, and between two outputs' inputs in the band. A
/// filter of one tap never reads what its stride skips.
fn spacing(axis: Axis) -> (usize, usize) {
    if axis.kernel == 1 { (axis.stride, 1) } else { (1, axis.stride) }
}

/// How many inputs the band has for so many outputs.
fn extent(axis: Axis, outputs: usize) -> usize {
    (outputs - 1) * spacing(axis).1 + axis.span()
}

impl Plan {
    fn pixel_bytes(&self) -> usize {
        self.slab_channels * 4 / self.method.group()
    }

    pub(super) fn band_bytes(&self, lines: usize) -> usize {
        let [depth, height, width] = self.axes;
        depth.kernel * extent(height, lines) * extent(width, width.output) * self.pixel_bytes()
    }
}

impl Kernel for (Task<'_, '_>, &mut [f32]) {
    type Output = ();

    #[inline(always)]
    fn run<V: Words, const METHOD: u8>(self) {
        let (task, scratch) = self;
        let (plan, [runs, pixels, band_len, _]) = (task.plan, task.plan.task_sizes());
        let (lists, band) = scratch.split_at_mut(runs + pixels);
        let (band, extra) = band.split_at_mut(band_len);
        let (runs, pixels) = bytemuck::cast_slice_mut::<f32, usize>(lists).split_at_mut(runs / 2);
        let (band, runs) = (bytemuck::cast_slice_mut::<f32, u8>(band), &mut runs[..plan.runs]);
        let count = task.list(runs, pixels);
        let reach = pixels[count - 1]
            + runs[plan.runs - 1]
            + if METHOD == LANEWISE { plan.pixel_bytes() } else { 4 * plan.steps };
        let (half, is_split) = (band.len() / 2, matches!(METHOD, SPLIT_QUADS | SIGNED_QUADS));
        assert!(reach <= if is_split { half } else { band.len() });
        for slab in task.slabs.clone() {
            task.copy::<V, METHOD>(slab, band);
            let terms = if METHOD == SIGNED_QUADS { count.next_multiple_of(TILE_ROWS) } else { 0 };
            let (terms, mut extra) = bytemuck::cast_slice_mut::<f32, u32>(extra).split_at_mut(terms);
            excess::offset_terms(band, (runs, plan.steps), pixels, terms);
            if is_split {
                let (own, excess) = band.split_at_mut(half);
                match excess::split(&mut own[..reach], excess, METHOD == SIGNED_QUADS) {
                    true => excess::list(excess, half, (runs, plan.steps), pixels, count, extra),
                    false => extra = &mut [],
                }
            }
            let first = (task.plane * plan.axes[1].output + task.lines.start) * plan.axes[2].output;
            for panel in task.panels.clone().map(|panel| slab * plan.panels + panel) {
                // SAFETY: the offsets rise, and the last was found to be in the band. The outputs are the task's own.
                unsafe {
                    Tiles::new(&task, band, runs, Extra { terms, steps: extra }, panel)
                        .compute::<V, METHOD>(pixels, first, count)
                };
            }
        }
    }
}

impl Task<'_, '_> {
    pub fn is_signed(&self) -> bool {
        self.input.dtype == DType::Int8
    }

    /// Enters where each run starts, from its pixel's first input, and where that is. Gives the number of pixels. The
    /// last is repeated to fill a tile.
    #[inline(always)]
    fn list(&self, runs: &mut [usize], pixels: &mut [usize]) -> usize {
        let ([depth, height, width], pixel) = (self.plan.axes, self.plan.pixel_bytes());
        let (row, rows) = (extent(width, width.output) * pixel, extent(height, self.lines.len()));
        let in_row = runs.len() / (depth.kernel * height.kernel);
        for (tap, runs) in runs.chunks_mut(in_row).enumerate() {
            let start = (tap / height.kernel * rows + tap % height.kernel * height.dilation) * row;
            runs.iter_mut().enumerate().for_each(|(x, run)| *run = start + x * width.dilation * pixel);
        }
        let (count, down, across) =
            (self.lines.len() * width.output, spacing(height).1 * row, spacing(width).1 * pixel);
        if width.output == 1 {
            pixels[..count].iter_mut().enumerate().for_each(|(y, offset)| *offset = y * down);
        } else {
            for (y, line) in pixels[..count].chunks_mut(width.output).enumerate() {
                line.iter_mut().enumerate().for_each(|(x, offset)| *offset = y * down + x * across);
            }
        }
        let last = pixels[count - 1];
        pixels[count..count + TILE_ROWS].fill(last);
        count
    }

    #[inline(always)]
    fn copy<V: Words, const METHOD: u8>(&self, slab: usize, band: &mut [u8]) {
        let (plan, [depth, height, width]) = (self.plan, self.plan.axes);
        let (pixel, channels, first) = (plan.pixel_bytes(), plan.input_channels, slab * plan.slab_channels);
        let (rows, columns) = (extent(height, self.lines.len()), extent(width, width.output));
        let (image, z) = (self.plane / depth.output, self.plane % depth.output);
        let (row_step, column_step) = (spacing(height).0, spacing(width).0);
        if plan.axes == [1, height.input, 1].map(Axis::pointwise) {
            let start = (image * height.input + self.lines.start) * channels + first;
            return self.convert::<V, METHOD>(start, channels, &mut band[..rows * pixel]);
        }
        let zero = if METHOD == QUADS && self.is_signed() { 128 } else { 0 };
        let inside = width.pad.div_ceil(column_step).min(columns)
            ..(width.pad + width.input).div_ceil(column_step).min(columns);
        for (index, target) in band.chunks_mut(columns * pixel).take(depth.kernel * rows).enumerate() {
            let z = (z * depth.stride + index / rows * depth.dilation).wrapping_sub(depth.pad);
            let y = (self.lines.start * height.stride + index % rows * row_step).wrapping_sub(height.pad);
            if z >= depth.input || y >= height.input || inside.is_empty() {
                target.fill(zero);
                continue;
            }
            target[..inside.start * pixel].fill(zero);
            target[inside.end * pixel..].fill(zero);
            let start = ((image * depth.input + z) * height.input + y) * width.input
                + inside.start * column_step
                - width.pad;
            let target = &mut target[inside.start * pixel..inside.end * pixel];
            self.convert::<V, METHOD>(start * channels + first, column_step * channels, target);
        }
    }

    /// Fills `target` with the slab's channels of pixels that are `stride` apart in the input.
    #[inline(always)]
    fn convert<V: Words, const METHOD: u8>(&self, start: usize, stride: usize, target: &mut [u8]) {
        let (source, is_signed, channels) =
            (&self.input.bytes[start..], self.is_signed(), self.plan.slab_channels);
        if METHOD == LANEWISE {
            // The lanes beyond the last channel get those of the next pixel, and are never stored.
            let vectors = V::REGISTERS / 8;
            let (target, len) = (bytemuck::cast_slice_mut::<u8, V>(target), vectors * V::LANES);
            for (pixel, target) in target.chunks_exact_mut(vectors).enumerate() {
                let start = pixel * stride;
                prefetch(source.as_ptr().wrapping_add(start + 16 * stride));
                match source.get(start..start + len) {
                    Some(own) => {
                        for (vector, target) in target.iter_mut().enumerate() {
                            *target = V::load_bytes(&own[vector * V::LANES..], is_signed);
                        }
                    }
                    None => {
                        for (vector, target) in target.iter_mut().enumerate() {
                            *target = V::load_some_bytes(
                                source.get(start + vector * V::LANES..).unwrap_or_default(),
                                is_signed,
                            );
                        }
                    }
                }
            }
            return;
        }
        let together = if stride == channels { target.len() } else { self.plan.pixel_bytes() };
        for (pixel, target) in target.chunks_mut(together).enumerate() {
            let own = &source[pixel * stride..];
            if METHOD != PAIRS {
                let offset = if METHOD == QUADS && is_signed { 128 } else { 0 };
                target.iter_mut().zip(own).for_each(|(target, byte)| *target = byte ^ offset);
            } else if is_signed {
                bytemuck::cast_slice_mut::<u8, i16>(target)
                    .iter_mut()
                    .zip(own)
                    .for_each(|(target, &byte)| *target = (byte as i8).into());
            } else {
                bytemuck::cast_slice_mut::<u8, i16>(target)
                    .iter_mut()
                    .zip(own)
                    .for_each(|(target, &byte)| *target = byte.into());
            }
        }
    }
}
