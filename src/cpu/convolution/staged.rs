//! Convolution over planes by way of a copy whose channels come last.
//!
//! That copy is the size of the input, where the patches are as many times larger as a filter has taps.

use super::Convolution;
use crate::cpu::channels_last::{Pixels, Weights};
use crate::cpu::epilogue::Epilogue;
use crate::cpu::gemm::product::Panel;
use crate::cpu::lanewise::per_task;
use crate::cpu::strided::{Block, transpose, transpose_each};
use crate::cpu::tasks::pieces;
use crate::cpu::threads;
use crate::cpu::vector::{Real, Vector, dispatch};
use crate::cpu::window::Axis;
use crate::error::Result;
use crate::memory::Scratch;
use crate::memory::derived::CacheKey;

/// The most elements that are worth copying at once. Beyond that, the general method takes far less scratch.
pub const LARGEST: usize = 1 << 23;

/// The forward pass, a few images at a time so that the copies stay in cache.
pub struct Staged {
    whole: Pixels,
    /// The images in a round.
    each: usize,
}

impl Staged {
    /// The plan for a convolution that is not empty, unless one image would take too much scratch.
    pub fn new(whole: Pixels) -> Option<Self> {
        /// About how many inputs and outputs a round has.
        const ROUND: usize = 1 << 19;
        /// Fewer pixels than this don't make up for fetching the weights again.
        const LEAST_PIXELS: usize = 384;
        let (inputs, outputs) = image_lens(&whole);
        let each = (ROUND / (inputs + outputs)).max(LEAST_PIXELS.div_ceil(whole.window.outputs()));
        let each = each.min(LARGEST / (inputs + outputs));
        (each > 0).then(|| Self { whole, each: whole.batch.div_ceil(whole.batch.div_ceil(each)) })
    }

    /// A full round, and a shorter last one if there is any.
    fn rounds(&self) -> (Pixels, Option<Pixels>) {
        let (of, rest) = (|batch| Pixels { batch, ..self.whole }, self.whole.batch % self.each);
        (of(self.each), (rest > 0).then(|| of(rest)))
    }

    pub fn scratch_bytes<T: Real>(&self) -> usize {
        let ((inputs, outputs), (full, last)) = (image_lens(&self.whole), self.rounds());
        let rounds = full.scratch_bytes::<T>() + last.map_or(0, |last| last.scratch_bytes::<T>());
        rounds + self.each * (inputs + outputs) * size_of::<T>()
    }

    /// Overwrites `output`, unless it fails.
    pub fn forward<T: Real>(
        &self,
        input: &[T],
        weights: Weights<T>,
        output: &mut [T],
        epilogue: &Epilogue<T>,
    ) -> Result<()> {
        let Pixels { batch, input_channels, output_channels, window, .. } = self.whole;
        let ((inputs, outputs), (full, last)) = (image_lens(&self.whole), self.rounds());
        let (mut full, mut last) = (full.prepare()?, last.map(Pixels::prepare).transpose()?);
        let (mut source, mut target) =
            (Scratch::new(self.each * inputs)?, Scratch::new(self.each * outputs)?);
        // Tasks can share one packed copy of the weights even if it is of no use after this call.
        let passing = CacheKey::default();
        let cache_key = weights.cache_key.or(self.whole.packs_repeatedly::<T>().then_some(&passing));
        // A residual is in planes, so with one the results are finished there.
        let (early, late) = match epilogue.residual {
            None => (*epilogue, Epilogue::default()),
            Some(_) => (Epilogue::default(), *epilogue),
        };
        for images in pieces(0..batch, self.each) {
            let round = last.as_mut().filter(|_| images.len() < self.each).unwrap_or(&mut full);
            let (source, target) =
                (&mut source[..images.len() * inputs], &mut target[..images.len() * outputs]);
            transpose_each(
                &input[images.start * inputs..][..source.len()],
                source,
                input_channels,
                window.inputs(),
            );
            round.run(source, Weights { cache_key, ..weights }, target, &early);
            let planes = &mut output[images.start * outputs..][..target.len()];
            transpose_each(target, planes, window.outputs(), output_channels);
        }
        late.apply_to_planes(output, output_channels, window.outputs());
        Ok(())
    }
}

/// The inputs and outputs of one image.
fn image_lens(pixels: &Pixels) -> (usize, usize) {
    (pixels.input_channels * pixels.window.inputs(), pixels.output_channels * pixels.window.outputs())
}

/// The input with its padding and with its channels last, where a patch is a few runs of adjacent elements.
pub struct Padded<T: Real> {
    values: Scratch<T>,
    /// Where each output's patch starts.
    patches: Scratch<usize>,
    /// How far into a patch each tap of each channel of the first group is, as `(taps, channels)`.
    elements: Scratch<usize>,
}

/// Whether a [`Padded`] copy would be near the size of the input, and not too large.
pub fn can_pad(convolution: &Convolution) -> bool {
    let Convolution { batch, input_channels, window, .. } = *convolution;
    let plane = window.0.iter().map(Axis::padded).fold(1, usize::saturating_mul);
    plane / 4 <= window.inputs() && plane.saturating_mul(batch * input_channels) <= LARGEST
}

impl<T: Real> Padded<T> {
    pub fn new(convolution: &Convolution, input: &[T]) -> Result<Self> {
        let Convolution { batch, groups, input_channels: channels, window, .. } = *convolution;
        let ([depth, height, width], [deep, high, wide]) = (window.0, window.0.each_ref().map(Axis::padded));
        let (line_len, steps) = (wide * channels, [high * wide * channels, wide * channels, channels]);
        let mut values = Scratch::new(batch * deep * steps[0])?;
        let together = per_task(line_len);
        threads::for_each_chunk(&mut values, together * line_len, |task, lines| {
            for (line, values) in (task * together..).zip(lines.chunks_mut(line_len)) {
                let (image, z, y) = (line / high / deep, line / high % deep, line % high);
                let (z, y) = (z.wrapping_sub(depth.pad), y.wrapping_sub(height.pad));
                if z >= depth.input || y >= height.input {
                    values.fill(T::ZERO);
                    continue;
                }
                let (before, own) = values.split_at_mut(width.pad * channels);
                before.fill(T::ZERO);
                own[width.input * channels..].fill(T::ZERO);
                let first = image * channels * window.inputs() + (z * height.input + y) * width.input;
                let (source_stride, target_stride) = (window.inputs(), channels);
                let block = Block { rows: channels, columns: width.input, source_stride, target_stride };
                transpose(&input[first..], own, block);
            }
        });
        // The offsets of a grid that has `count` points on each axis, `step` apart.
        let grid = |count_and_step: fn(Axis) -> (usize, usize)| {
            let along = move |at: usize| {
                let (count, step) = count_and_step(window.0[at]);
                (0..count).map(move |index| index * step * steps[at])
            };
            along(0).flat_map(move |z| along(1).flat_map(move |y| along(2).map(move |x| z + y + x)))
        };
        let (outputs, taps) =
            (grid(|axis| (axis.output, axis.stride)), grid(|axis| (axis.kernel, axis.dilation)));
        let patches =
            (0..batch).flat_map(|image| outputs.clone().map(move |at| image * deep * steps[0] + at));
        let elements = taps.flat_map(|tap| tap..tap + channels / groups);
        Ok(Self { values, patches: Scratch::collect(patches)?, elements: Scratch::collect(elements)? })
    }

    /// Fills a panel that has a row for each patch from `first`, of the group that starts at `channel`.
    pub fn read(&self, channel: usize, first: usize, panel: Panel<T>) {
        let (patches, mut column) = (&self.patches[first..][panel.rows], 0);
        for run in self.elements[panel.columns].chunk_by(|a, b| a + 1 == *b) {
            let (source, target) = (&self.values[channel + run[0]..], &mut panel.data[column..]);
            dispatch!(copy_rows::<T>(source, patches, run.len(), target, panel.stride));
            column += run.len();
        }
    }
}

#[inline(always)]
fn copy_rows<T: Real, V: Vector<T>>(
    source: &[T],
    starts: &[usize],
    len: usize,
    target: &mut [T],
    stride: usize,
) {
    let mut column = 0;
    while column + 2 * V::LANES <= len {
        for (row, start) in starts.iter().enumerate() {
            let pair = &source[start + column..][..2 * V::LANES];
            target[row * stride + column..][..2 * V::LANES].copy_from_slice(pair);
        }
        column += 2 * V::LANES;
    }
    for own in pieces(column..len, V::LANES) {
        for (row, start) in starts.iter().enumerate() {
            V::load_some(&source[start + own.start..]).store_first(&mut target[row * stride..][own.clone()]);
        }
    }
}
