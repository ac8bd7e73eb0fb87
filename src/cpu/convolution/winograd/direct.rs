//! Replaces the outputs that a tile can't give by the sums of their own windows.

use std::ops::Range;

use super::Winograd;
use super::peaks::Mark;
use super::tiles::{Band, FilterSource, ImageBatch};
use crate::cpu::strided::{Block, gather, transpose};
use crate::cpu::tasks::pieces;
use crate::cpu::vector::{Real, Vector};

/// The outputs that are summed side by side.
const TOGETHER: usize = 8;

/// One vector of filters over one strip.
pub struct Correction<'a, T> {
    pub plan: &'a Winograd,
    pub input: ImageBatch<'a, T>,
    pub weights: FilterSource<'a, T>,
    pub strip: usize,
    pub filters: Range<usize>,
    pub marks: &'a [Mark],
    /// Whether the results are known to be finite. If not, those that aren't are summed again too.
    pub is_finite: bool,
}

impl Winograd {
    /// The lengths of a correction's list of outputs, its padded inputs and its filters.
    pub(super) fn correction_lens<T>(&self, lanes: usize) -> [usize; 3] {
        let list = self.tile[0] * self.width.output * size_of::<usize>() / size_of::<T>();
        [
            list.next_multiple_of(lanes),
            self.band_rows() * self.width.padded() * lanes,
            self.taps() * lanes * lanes,
        ]
    }
}

/// `results` has a vector at each output of the strip.
#[inline(always)]
pub fn correct<T: Real, V: Vector<T>>(correction: &Correction<T>, results: &mut [T], scratch: &mut [T]) {
    let Correction { plan, input, weights, strip, ref filters, marks, is_finite } = *correction;
    let results = bytemuck::cast_slice_mut::<T, V>(&mut results[..marks.len() * V::LANES]);
    let [list_len, padded_len, staged_len] = plan.correction_lens::<T>(V::LANES);
    let (list, scratch) = scratch.split_at_mut(list_len);
    let (list, mut count) = (bytemuck::cast_slice_mut::<T, usize>(list), 0);
    for (output, (result, &mark)) in results.iter_mut().zip(marks).enumerate() {
        let is_summed = mark == Mark::DIRECT || (!is_finite && result.mul(V::zero()).sum().is_nan());
        if is_summed || mark == Mark::ZERO {
            (*result, list[count]) = (V::zero(), output);
            count += usize::from(is_summed);
        }
    }
    if count == 0 {
        return;
    }
    let (padded, staged) = scratch[..padded_len + staged_len].split_at_mut(padded_len);
    padded.fill(T::ZERO);
    let band = plan.band(strip);
    for depth in pieces(0..plan.input_channels, V::LANES) {
        pad::<T, V>(plan, input, &band, &depth, padded);
        let taps = weights.taps::<V>(plan, filters.clone(), &depth, staged);
        for outputs in list[..count].chunks(TOGETHER) {
            add_windows(plan, padded, taps, outputs, results);
        }
    }
}

/// Copies a vector of channels of each of the band's pixels to its place within the padding.
#[inline(always)]
fn pad<T: Real, V: Vector<T>>(
    plan: &Winograd,
    input: ImageBatch<T>,
    band: &Band,
    depth: &Range<usize>,
    padded: &mut [T],
) {
    let (width, values, target_stride) = (plan.width, input.from(band, depth.start), V::LANES);
    for (index, row) in band.rows.clone().enumerate() {
        let target = &mut padded[(row * width.padded() + width.pad) * V::LANES..];
        if input.has_channels_last {
            let source_stride = input.channels;
            let block = Block { rows: width.input, columns: depth.len(), source_stride, target_stride };
            gather::<T, V>(&values[index * width.input * source_stride..], 1, target, block);
        } else {
            let source_stride = input.plane_len;
            let block = Block { rows: depth.len(), columns: width.input, source_stride, target_stride };
            transpose(&values[index * width.input..], target, block);
        }
    }
}

#[inline(always)]
fn add_windows<T: Real, V: Vector<T>>(
    plan: &Winograd,
    padded: &[T],
    taps: &[V],
    outputs: &[usize],
    results: &mut [V],
) {
    let (width, stride) = (plan.width.output, plan.width.padded());
    let (mut sums, mut windows) = ([V::zero(); TOGETHER], [padded; TOGETHER]);
    let (count, across) = (plan.taps(), plan.width.kernel);
    let extent = ((plan.height.kernel - 1) * stride + across) * V::LANES;
    for index in 0..TOGETHER {
        let output = outputs[index.min(outputs.len() - 1)];
        sums[index] = results[output];
        windows[index] = &padded[(output / width * stride + output % width) * V::LANES..][..extent];
    }
    for tap in 0..count {
        let (start, own) = (
            (tap / across * stride + tap % across) * V::LANES,
            if plan.turned { count - 1 - tap } else { tap },
        );
        for (channel, kernel) in taps.chunks_exact(count).enumerate() {
            for index in 0..TOGETHER {
                sums[index] = V::splat(windows[index][start + channel]).mul_add(kernel[own], sums[index]);
            }
        }
    }
    for (&output, sum) in outputs.iter().zip(sums) {
        results[output] = sum;
    }
}
