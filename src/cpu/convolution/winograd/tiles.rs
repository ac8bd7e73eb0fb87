//! The transforms of the input, the filters and the output, with a vector of channels at each position.

use std::ops::Range;

use super::lines::{filter_line, input_line, output_line};
use super::{DEPTH, VECTORS, Winograd, filter_stride};
use crate::cpu::disjoint::Disjoint;
use crate::cpu::epilogue::{Epilogue, Place};
use crate::cpu::strided::{Block, gather, holds, transpose};
use crate::cpu::vector::{Real, Vector};

/// A batch of images.
#[derive(Clone, Copy)]
pub struct ImageBatch<'a, T> {
    pub values: &'a [T],
    pub channels: usize,
    pub plane_len: usize,
    pub has_channels_last: bool,
}

/// The rows of an image that a strip reads.
pub struct Band {
    pub image: usize,
    /// Which rows of the strip's tiles they are. The others are padding.
    pub rows: Range<usize>,
    pub pixels: Range<usize>,
}

impl<'a, T> ImageBatch<'a, T> {
    /// The values from this channel of the band's first pixel onwards.
    #[inline(always)]
    pub fn from(&self, band: &Band, channel: usize) -> &'a [T] {
        let (pixel, image) = (band.pixels.start, &self.values[band.image * self.channels * self.plane_len..]);
        &image[if self.has_channels_last {
            pixel * self.channels + channel
        } else {
            channel * self.plane_len + pixel
        }..]
    }

    /// All the band's values.
    pub fn runs(self, band: &Band) -> impl Iterator<Item = &'a [T]> {
        let count = if self.has_channels_last { 1 } else { self.channels };
        (0..count).map(move |channel| &self.from(band, channel)[..band.pixels.len() * self.channels / count])
    }
}

#[derive(Clone, Copy)]
pub struct FilterSource<'a, T> {
    pub values: &'a [T],
    pub packed: Option<&'a [T]>,
}

impl<'a, T: Real> FilterSource<'a, T> {
    /// A vector of `filters` for each channel of `depth` and each tap.
    #[inline(always)]
    pub fn taps<V: Vector<T>>(
        self,
        plan: &Winograd,
        filters: Range<usize>,
        depth: &Range<usize>,
        staged: &'a mut [T],
    ) -> &'a [V] {
        let taps = match self.packed {
            Some(packed) => &packed[(filters.start * plan.input_channels + depth.start * V::LANES) * 9..],
            None => {
                stage_filters(plan, self.values, filters, depth, V::LANES, staged);
                staged
            }
        };
        bytemuck::cast_slice(&taps[..9 * depth.len() * V::LANES])
    }
}

/// Writes one stage of a strip as `[point][tile][channel]`.
///
/// # Safety
/// `target` and each multiple of `point_stride` after it must have room for the strip, which nothing else is using.
#[inline(always)]
pub unsafe fn transform_input<T: Real, V: Vector<T>>(
    plan: &Winograd,
    input: ImageBatch<T>,
    strip: usize,
    stage: usize,
    staged: &mut [T],
    target: *mut T,
    point_stride: usize,
) {
    let band = plan.band(strip);
    for channel in (stage * DEPTH..plan.input_channels).take(DEPTH).step_by(V::LANES) {
        let (channels, positions) = (V::LANES.min(plan.input_channels - channel), band.pixels.len());
        let (source, mut stride): (&[T], _);
        stride = V::LANES;
        if input.has_channels_last {
            let pixels = input.from(&band, channel);
            if channels == V::LANES {
                (source, stride) = (pixels, plan.input_channels);
            } else {
                let source_stride = plan.input_channels;
                let block =
                    Block { rows: positions, columns: channels, source_stride, target_stride: stride };
                gather::<T, V>(pixels, 1, staged, block);
                source = staged;
            }
        } else {
            let block = Block {
                rows: channels,
                columns: positions,
                source_stride: input.plane_len,
                target_stride: stride,
            };
            transpose(input.from(&band, channel), staged, block);
            source = staged;
        }
        let target = target.wrapping_add(channel % DEPTH);
        // SAFETY: the caller's promise is passed on.
        unsafe { for_tile!(plan, input_tiles(plan, source, stride, &band.rows, target, point_stride)) };
    }
}

#[inline(always)]
unsafe fn input_tiles<T: Real, V: Vector<T>, const TILE: usize>(
    plan: &Winograd,
    source: &[T],
    stride: usize,
    rows: &Range<usize>,
    target: *mut T,
    point_stride: usize,
) {
    let width = plan.width.input;
    assert!(holds(source.len(), rows.len() * width, stride, V::LANES));
    for tile in 0..plan.tiles_across() {
        let mut columns = [[V::zero(); 6]; 6];
        for y in 0..TILE + 2 {
            if rows.contains(&y) {
                let mut line = [V::zero(); 6];
                for x in 0..TILE + 2 {
                    let column = (tile * TILE + x).wrapping_sub(plan.width.pad);
                    if column < width {
                        // SAFETY: the source was found to have a vector at each position of these rows.
                        line[x] = unsafe {
                            *source.as_ptr().add(((y - rows.start) * width + column) * stride).cast()
                        };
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
pub fn transform_filters<T: Real, V: Vector<T>>(
    plan: &Winograd,
    weights: FilterSource<T>,
    channels: &Range<usize>,
    depth: &Range<usize>,
    staged: &mut [T],
    filters: &mut [T],
) {
    let vectors = channels.len().div_ceil(V::LANES);
    for (vector, first) in channels.clone().step_by(V::LANES).enumerate() {
        let taps = weights.taps::<V>(plan, first..channels.end.min(first + V::LANES), depth, staged);
        for_tile!(
            plan,
            filter_tiles(taps, plan.turned, &mut bytemuck::cast_slice_mut(filters)[vector..], vectors)
        );
    }
}

fn stage_filters<T: Real>(
    plan: &Winograd,
    weight: &[T],
    filters: Range<usize>,
    depth: &Range<usize>,
    lanes: usize,
    staged: &mut [T],
) {
    if filters.len() < lanes {
        // The idle lanes are never stored, but stray subnormals in them would be slow.
        staged.fill(T::ZERO);
    }
    let block = Block { rows: filters.len(), columns: 9, source_stride: 9, target_stride: lanes };
    if plan.turned {
        for (index, channel) in depth.clone().enumerate() {
            let source = &weight[(channel * plan.output_channels + filters.start) * 9..];
            transpose(source, &mut staged[index * 9 * lanes..], block);
        }
    } else {
        let block = Block { columns: 9 * depth.len(), source_stride: 9 * plan.input_channels, ..block };
        transpose(&weight[(filters.start * plan.input_channels + depth.start) * 9..], staged, block);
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

/// Turns one vector of channels of a strip's sums into its rows of outputs, and says whether all are finite.
#[inline(always)]
pub fn transform_output<T: Real, V: Vector<T>>(
    plan: &Winograd,
    sums: &[T],
    point_stride: usize,
    staged: &mut [T],
) -> bool {
    let (sums, staged) = (bytemuck::cast_slice::<T, V>(sums), bytemuck::cast_slice_mut(staged));
    for_tile!(plan, output_tiles(plan, sums, point_stride / V::LANES, staged))
}

#[inline(always)]
fn output_tiles<T: Real, V: Vector<T>, const TILE: usize>(
    plan: &Winograd,
    sums: &[V],
    point_stride: usize,
    staged: &mut [V],
) -> bool {
    let (width, mut zeros) = (plan.width.output, V::zero());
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
            // Each sum reaches a corner, and nothing overflows on the way to another output alone.
            if y == 0 || y == TILE - 1 {
                zeros = line[0].add(line[TILE - 1]).mul_add(V::zero(), zeros);
            }
            for x in 0..TILE {
                if let Some(slot) = row.get_mut(tile * TILE + x) {
                    *slot = line[x];
                }
            }
        }
    }
    !zeros.sum().is_nan()
}

/// # Safety
/// Nothing else may be using the place.
#[inline(always)]
pub unsafe fn store_pixels<T: Real, V: Vector<T>>(
    staged: &[T],
    epilogue: &Epilogue<T>,
    place: Place,
    output: &Disjoint<T>,
) {
    let results: &[[V; 1]] = bytemuck::cast_slice(&staged[..place.pixels * V::LANES]);
    // SAFETY: the caller's promise is passed on.
    unsafe { epilogue.store(results, place, output) }
}
