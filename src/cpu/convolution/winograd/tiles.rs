//! The transforms of the input, the filters and the output, with a vector of channels at each position.

use std::ops::Range;

use super::forms::{Form, for_form};
use super::lines::{MAX_POINTS, filter_line, input_line, output_line};
use super::{MAX_DEPTH, VECTORS, Winograd};
use crate::cpu::disjoint::Disjoint;
use crate::cpu::epilogue::{Epilogue, Place};
use crate::cpu::strided::{Block, gather, holds, transpose};
use crate::cpu::tasks::pieces;
use crate::cpu::vector::{Real, Vector};

/// The planes that are transposed at a time: a cache line of channels.
pub const STAGED_CHANNELS: usize = 16;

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
            Some(packed) => {
                &packed[(filters.start * plan.input_channels + depth.start * V::LANES) * plan.taps()..]
            }
            None => {
                stage_filters(plan, self.values, filters, depth, V::LANES, staged);
                staged
            }
        };
        bytemuck::cast_slice(&taps[..plan.taps() * depth.len() * V::LANES])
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
    let (band, depth) = (plan.band(strip), plan.channels_of(stage));
    let (mut channel, positions) = (depth.start, band.pixels.len());
    while channel < depth.end {
        let (left, pixels) = (depth.end - channel, input.from(&band, channel));
        let (source, stride, vectors) = if input.has_channels_last && left >= V::LANES {
            (pixels, plan.input_channels, left / V::LANES)
        } else if input.has_channels_last {
            let source_stride = plan.input_channels;
            let block = Block { rows: positions, columns: left, source_stride, target_stride: V::LANES };
            gather::<T, V>(pixels, 1, staged, block);
            (&*staged, V::LANES, 1)
        } else {
            let (rows, source_stride) = (left.min(STAGED_CHANNELS), input.plane_len);
            let block = Block { rows, columns: positions, source_stride, target_stride: STAGED_CHANNELS };
            transpose(pixels, staged, block);
            (&*staged, STAGED_CHANNELS, rows.div_ceil(V::LANES))
        };
        let (source, target) = ((source, stride, vectors), target.wrapping_add(channel - depth.start));
        // SAFETY: the caller's promise is passed on.
        unsafe { for_form!(plan, input_tiles(plan, source, &band.rows, target, point_stride)) };
        channel += vectors * V::LANES;
    }
}

/// The pixels of `source` are `stride` apart, and each has this many `vectors`.
#[inline(always)]
unsafe fn input_tiles<T: Real, V: Vector<T>, F: Form>(
    plan: &Winograd,
    (source, stride, vectors): (&[T], usize, usize),
    rows: &Range<usize>,
    target: *mut T,
    point_stride: usize,
) {
    static PADDING: [u64; MAX_DEPTH] = [0; _];
    let ([high, wide], width) = (F::POINTS, plan.width.input);
    assert!(
        holds(source.len(), rows.len() * width, stride, vectors * V::LANES)
            && vectors * V::LANES <= MAX_DEPTH
    );
    for tile in 0..plan.tiles_across() {
        let mut pixels = [[PADDING.as_ptr().cast::<V>(); MAX_POINTS]; MAX_POINTS];
        for y in rows.clone() {
            for x in 0..wide {
                let column = (tile * F::TILE[1] + x).wrapping_sub(plan.width.pad);
                if column < width {
                    pixels[y][x] =
                        source.as_ptr().wrapping_add(((y - rows.start) * width + column) * stride).cast();
                }
            }
        }
        for vector in 0..vectors {
            let mut columns = [[V::zero(); MAX_POINTS]; MAX_POINTS];
            for y in 0..high {
                let mut line = [V::zero(); MAX_POINTS];
                for x in 0..wide {
                    // SAFETY: the source and the padding were found to have these vectors.
                    line[x] = unsafe { *pixels[y][x].add(vector) };
                }
                line = input_line::<T, V>(line, wide);
                for x in 0..wide {
                    columns[x][y] = line[x];
                }
            }
            let mut target = target.wrapping_add(tile * plan.depth + vector * V::LANES);
            for x in 0..wide {
                let line = input_line::<T, V>(columns[x], high);
                for y in 0..high {
                    // SAFETY: this is one vector of one of the strip's tiles, at one of the points.
                    unsafe { *target.cast() = line[y] };
                    target = target.wrapping_add(point_stride);
                }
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
        for piece in pieces(depth.clone(), STAGED_CHANNELS) {
            let taps = weights.taps::<V>(plan, first..channels.end.min(first + V::LANES), &piece, staged);
            let filters =
                &mut bytemuck::cast_slice_mut(filters)[(piece.start - depth.start) * vectors + vector..];
            for_form!(plan, filter_tiles(plan, taps, filters, vectors));
        }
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
    let taps = plan.taps();
    let block = Block { rows: filters.len(), columns: taps, source_stride: taps, target_stride: lanes };
    if plan.turned {
        for (index, channel) in depth.clone().enumerate() {
            let source = &weight[(channel * plan.output_channels + filters.start) * taps..];
            transpose(source, &mut staged[index * taps * lanes..], block);
        }
    } else {
        let block = Block { columns: taps * depth.len(), source_stride: taps * plan.input_channels, ..block };
        transpose(&weight[(filters.start * plan.input_channels + depth.start) * taps..], staged, block);
    }
}

#[inline(always)]
fn filter_tiles<T: Real, V: Vector<T>, F: Form>(
    plan: &Winograd,
    taps: &[V],
    filters: &mut [V],
    stride: usize,
) {
    let ([high, wide], count) = (F::POINTS, F::TAPS[0] * F::TAPS[1]);
    let point_stride = plan.filter_stride(V::LANES) / V::LANES;
    for (index, g) in taps.chunks_exact(count).enumerate() {
        let mut columns = [[V::zero(); MAX_POINTS]; MAX_POINTS];
        for y in 0..F::TAPS[0] {
            let mut line = [V::zero(); MAX_POINTS];
            for x in 0..F::TAPS[1] {
                let tap = y * F::TAPS[1] + x;
                line[x] = g[if plan.turned { count - 1 - tap } else { tap }];
            }
            line = filter_line::<T, V>(line, F::TILE[1], F::TAPS[1]);
            for x in 0..wide {
                columns[x][y] = line[x];
            }
        }
        let filters = &mut filters[index * stride..][..=(high * wide - 1) * point_stride];
        for x in 0..wide {
            let line = filter_line::<T, V>(columns[x], F::TILE[0], F::TAPS[0]);
            for y in 0..high {
                filters[(x * high + y) * point_stride] = line[y];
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
    for_form!(plan, output_tiles(plan, sums, point_stride / V::LANES, staged))
}

#[inline(always)]
fn output_tiles<T: Real, V: Vector<T>, F: Form>(
    plan: &Winograd,
    sums: &[V],
    point_stride: usize,
    staged: &mut [V],
) -> bool {
    let ([high, wide], [tall, broad]) = (F::POINTS, F::TILE);
    let (width, across, mut zeros) = (plan.width.output, plan.tiles_across(), V::zero());
    assert!(holds(sums.len(), high * wide, point_stride, (across - 1) * VECTORS + 1));
    for tile in 0..across {
        let (mut rows, mut next) =
            ([[V::zero(); MAX_POINTS]; MAX_POINTS], sums.as_ptr().wrapping_add(tile * VECTORS));
        for x in 0..wide {
            let mut line = [V::zero(); MAX_POINTS];
            for y in 0..high {
                // SAFETY: the sums were found to have each tile at each point.
                (line[y], next) = (unsafe { *next }, next.wrapping_add(point_stride));
            }
            let line = output_line::<T, V>(line, tall, F::TAPS[0]);
            for y in 0..tall {
                rows[y][x] = line[y];
            }
        }
        for y in 0..tall {
            let (line, row) =
                (output_line::<T, V>(rows[y], broad, F::TAPS[1]), &mut staged[y * width..][..width]);
            // Each sum reaches a corner, and nothing overflows on the way to another output alone.
            if y == 0 || y == tall - 1 {
                zeros = line[0].add(line[broad - 1]).mul_add(V::zero(), zeros);
            }
            for x in 0..broad {
                if let Some(slot) = row.get_mut(tile * broad + x) {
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
