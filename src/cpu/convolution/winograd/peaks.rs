//! Finds the outputs that a tile's rounding would swamp, from each pixel's peak: its greatest magnitude in any channel.
//!
//! Peaks pass over NaN, which shows in the results instead.

use super::Winograd;
use super::exactness::Digits;
use super::tiles::{Band, ImageBatch};
use crate::cpu::strided::holds;
use crate::cpu::vector::{MAX_LANES, Real, Vector};

/// How much greater the terms of a tile may be than those of a sum that is taken from it.
pub const MAX_CONTRAST: f64 = 128.0;

/// Where an output comes from.
#[derive(Clone, Copy, PartialEq, Eq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub struct Mark(u8);

impl Mark {
    pub const TILE: Self = Self(0);
    /// Its window holds only zeros.
    pub const ZERO: Self = Self(1);
    pub const DIRECT: Self = Self(2);

    pub fn are_all(self, marks: &[Self]) -> bool {
        marks.iter().fold(0, |differences, mark| differences | (mark.0 ^ self.0)) == 0
    }
}

impl Winograd {
    /// The peaks of a band lie in a grid with the padding, and with rows of this length.
    fn grid_stride(&self) -> usize {
        self.tiles_across() * self.tile[1] + self.width.kernel - 1
    }

    fn grid_len(&self) -> usize {
        self.band_rows() * self.grid_stride().max(self.width.input) + 2 * MAX_LANES
    }

    /// The scratch that the functions here take.
    pub(super) fn peaks_len(&self) -> usize {
        2 * self.grid_len()
    }
}

/// Fills `grid` with the peaks of a strip's inputs, and returns the greatest.
#[inline(always)]
fn fill_grid<T: Real, V: Vector<T>>(
    plan: &Winograd,
    input: ImageBatch<T>,
    band: &Band,
    grid: &mut [T],
    scratch: &mut [T],
) -> T {
    let (Band { rows, pixels, .. }, width, stride) = (band, plan.width, plan.grid_stride());
    find_peaks::<T, V>(input, band, scratch);
    grid.fill(T::ZERO);
    let len = width.input.min(stride - width.pad);
    for (row, peaks) in rows.clone().zip(scratch.chunks(width.input)) {
        grid[row * stride + width.pad..][..len].copy_from_slice(&peaks[..len]);
    }
    greatest(&scratch[..pixels.len()])
}

/// Marks each output of a strip. Data with no more than `spare_digits` is all summed directly.
#[inline(always)]
pub fn mark_outputs<T: Real, V: Vector<T>>(
    plan: &Winograd,
    input: ImageBatch<T>,
    strip: usize,
    spare_digits: u32,
    scratch: &mut [T],
    marks: &mut [Mark],
) {
    let (band, stride, width) = (plan.band(strip), plan.grid_stride(), plan.width.output);
    let (grid, windows) = scratch[..plan.peaks_len()].split_at_mut(plan.grid_len());
    let peak = fill_grid::<T, V>(plan, input, &band, grid, windows).to_f64();
    if spare_digits > 0 && peak > 0.0 && has_few_digits(input, &band, least_above_zero(grid), spare_digits) {
        return marks.fill(Mark::DIRECT);
    }
    let [tall, broad] = plan.tile;
    for at in (0..tall * stride).step_by(V::LANES) {
        let mut window = V::zero();
        for row in 0..plan.height.kernel {
            for column in 0..plan.width.kernel {
                window = window.max(V::load(&grid[at + row * stride + column..]));
            }
        }
        window.store(&mut windows[at..]);
    }
    marks.fill(Mark::TILE);
    let is_even = |row: &[T]| least(&row[..width]).to_f64() * MAX_CONTRAST > peak;
    if windows.chunks(stride).take(marks.len() / width).all(is_even) {
        return;
    }
    for left in (0..width).step_by(broad) {
        let tile = windows[left..].chunks(stride).take(tall).map(|row| &row[..broad]);
        let floor = tile.clone().map(|row| greatest(row).to_f64()).fold(0.0, f64::max) / MAX_CONTRAST;
        for (windows, marks) in tile.zip(marks.chunks_mut(width)) {
            for (window, mark) in windows.iter().map(|window| window.to_f64()).zip(&mut marks[left..]) {
                if window <= floor {
                    *mark = if window == 0.0 { Mark::ZERO } else { Mark::DIRECT };
                }
            }
        }
    }
}

/// The digits count from the least peak, so that an outlier doesn't hide the whole numbers around it.
fn has_few_digits<T: Real>(input: ImageBatch<T>, band: &Band, least_peak: T, most: u32) -> bool {
    let mut digits = Digits::NONE;
    input.runs(band).flat_map(|run| run.chunks(256)).all(|piece| {
        digits.include(piece);
        digits.below(least_peak.to_f64() as f32) <= most
    })
}

/// The greatest products of an input's peak and a gradient's that the weight's gradient is made from.
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Terms {
    /// Of those that share a tile.
    tiles: f32,
    /// Of those that each tap joins.
    taps: [f32; 9],
}

impl Terms {
    pub fn join(self, other: &Self) -> Self {
        let taps = std::array::from_fn(|tap| self.taps[tap].max(other.taps[tap]));
        Self { tiles: self.tiles.max(other.tiles), taps }
    }

    pub fn swamp_a_tap(&self) -> bool {
        self.taps.iter().any(|&tap| f64::from(tap) * MAX_CONTRAST < f64::from(self.tiles))
    }
}

#[inline(always)]
pub fn greatest_terms<T: Real, V: Vector<T>>(
    plan: &Winograd,
    input: ImageBatch<T>,
    gradient: ImageBatch<T>,
    strip: usize,
    scratch: &mut [T],
) -> Terms {
    let (band, stride, width) = (plan.band(strip), plan.grid_stride(), plan.width.output);
    let (grid, gradients) = scratch[..plan.peaks_len()].split_at_mut(plan.grid_len());
    let input_peak = fill_grid::<T, V>(plan, input, &band, grid, gradients);
    let outputs = Band { pixels: plan.outputs_of(strip), ..band };
    find_peaks::<T, V>(gradient, &outputs, gradients);
    let gradients = &gradients[..outputs.pixels.len()];
    let mut taps = [V::zero(); 9];
    for (row, gradients) in gradients.chunks(width).enumerate() {
        for left in (0..width).step_by(V::LANES) {
            let gradient = V::load_some(&gradients[left..]);
            for tap in 0..9 {
                let input = V::load(&grid[(row + tap / 3) * stride + left + tap % 3..]);
                taps[tap] = input.mul(gradient).max(taps[tap]);
            }
        }
    }
    let single = |value: T| value.to_f64() as f32;
    let taps = taps.map(|tap| single(greatest(tap.values())));
    let bound = Terms { tiles: single(input_peak * greatest(gradients)), taps };
    if !bound.swamp_a_tap() {
        return bound;
    }
    let [side, _] = plan.tile;
    let tile = |left: usize| {
        let inputs = grid[left..].chunks(stride).take(side + 2).map(|row| &row[..side + 2]);
        let gradients = gradients.chunks(width).map(|row| &row[left..width.min(left + side)]);
        let peak = |peak: f32, row: &[T]| peak.max(single(greatest(row)));
        inputs.fold(0.0, peak) * gradients.fold(0.0, peak)
    };
    Terms { tiles: (0..width).step_by(side).map(tile).fold(0.0, f32::max), taps }
}

/// Peaks are in the same order as their bits, which the compiler can compare in vectors.
#[inline(always)]
fn bits<T: Real>(peaks: &[T]) -> impl Iterator<Item = u32> {
    bytemuck::cast_slice(peaks).iter().copied()
}

#[inline(always)]
fn from_bits<T: Real>(bits: u32) -> T {
    T::from_f64(f32::from_bits(bits).into())
}

#[inline(always)]
fn greatest<T: Real>(peaks: &[T]) -> T {
    from_bits(bits(peaks).fold(0, u32::max))
}

#[inline(always)]
fn least<T: Real>(peaks: &[T]) -> T {
    from_bits(bits(peaks).fold(u32::MAX, u32::min))
}

#[inline(always)]
fn least_above_zero<T: Real>(peaks: &[T]) -> T {
    from_bits(bits(peaks).map(|bits| bits.wrapping_sub(1)).fold(u32::MAX, u32::min).wrapping_add(1))
}

/// Writes whole vectors. There is at least a vector of channels, so the last few can be read with some others again.
#[inline(always)]
fn find_peaks<T: Real, V: Vector<T>>(source: ImageBatch<T>, band: &Band, peaks: &mut [T]) {
    /// The planes that are read side by side.
    const PLANES: usize = 8;
    let (ImageBatch { channels, plane_len, .. }, values, count) =
        (source, source.from(band, 0), band.pixels.len());
    let peaks = bytemuck::cast_slice_mut::<T, V>(&mut peaks[..count.next_multiple_of(V::LANES)]);
    if source.has_channels_last {
        for (peaks, pixels) in peaks.iter_mut().zip(values[..count * channels].chunks(V::LANES * channels)) {
            *peaks = peaks_of_pixels::<T, V>(pixels, channels);
        }
        return;
    }
    assert!(holds(values.len(), channels, plane_len, count) && channels >= PLANES);
    peaks.fill(V::zero());
    for first in (0..channels).step_by(PLANES) {
        let planes = values.as_ptr().wrapping_add(first.min(channels - PLANES) * plane_len);
        let (whole, rest) = peaks.split_at_mut(count / V::LANES);
        for (vector, peak) in whole.iter_mut().enumerate() {
            for plane in 0..PLANES {
                // SAFETY: these are pixels of the band in one of the planes.
                let value: V = unsafe { *planes.add(plane * plane_len + vector * V::LANES).cast() };
                *peak = value.abs().max(*peak);
            }
        }
        for peak in rest {
            for plane in 0..PLANES {
                let start = plane * plane_len + whole.len() * V::LANES;
                // SAFETY: likewise.
                let last = unsafe { std::slice::from_raw_parts(planes.add(start), count % V::LANES) };
                *peak = V::load_first(last).abs().max(*peak);
            }
        }
    }
}

/// For up to a vector of pixels whose channels come last.
#[inline(always)]
fn peaks_of_pixels<T: Real, V: Vector<T>>(pixels: &[T], channels: usize) -> V {
    assert!(V::LANES <= channels && channels <= pixels.len());
    let (mut peaks, last) = ([V::zero(); MAX_LANES], pixels.len() - channels);
    for first in (0..channels).step_by(V::LANES) {
        let start = pixels.as_ptr().wrapping_add(first.min(channels - V::LANES));
        for pixel in 0..V::LANES {
            // SAFETY: this is a vector of the channels of one of the pixels.
            let value: V = unsafe { *start.add(last.min(pixel * channels)).cast() };
            peaks[pixel] = value.abs().max(peaks[pixel]);
        }
    }
    // Each round halves the vectors, and the lanes that a pixel has.
    for round in 1..=V::LANES.ilog2() {
        for pair in 0..V::LANES >> round {
            let (even, odd) = peaks[2 * pair].unzip(peaks[2 * pair + 1]);
            peaks[pair] = even.max(odd);
        }
    }
    peaks[0]
}
