//! What a convolution does to its results while they are still in cache.

use std::slice::{from_raw_parts, from_raw_parts_mut};

use super::disjoint::Disjoint;
use super::threads;
use super::vector::{Real, Vector, dispatch};

/// `clamp(sum * scale[channel] + shift[channel] + residual)`, each part optional.
#[derive(Clone, Copy, Default)]
pub struct Epilogue<'a, T> {
    pub scale: Option<&'a [T]>,
    pub shift: Option<&'a [T]>,
    /// Shaped like the output.
    pub residual: Option<&'a [T]>,
    /// Whether the output's old elements are the residual instead. Only with the channels last, and without groups.
    pub accumulates: bool,
    /// The least and greatest result. NaN stays NaN.
    pub clamp: Option<(T, T)>,
}

/// Some adjacent channels of some adjacent pixels, in an array that has `stride` channels.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub pixel: usize,
    pub pixels: usize,
    pub channel: usize,
    pub channels: usize,
    pub stride: usize,
}

impl<T: Real> Epilogue<'_, T> {
    /// Finishes a whole output that is already in memory.
    pub fn apply_to_planes(&self, output: &mut [T], channels: usize, positions: usize) {
        if self.is_empty() || output.is_empty() {
            return;
        }
        let together = (1usize << 14).div_ceil(positions);
        threads::for_each_chunk(output, together * positions, |task, planes| {
            for (plane, values) in (task * together..).zip(planes.chunks_mut(positions)) {
                self.apply(plane % channels, plane * positions, values);
            }
        });
    }

    fn is_empty(&self) -> bool {
        self.scale.is_none() && self.shift.is_none() && self.residual.is_none() && self.clamp.is_none()
    }

    /// Finishes `values`, which belong to one channel and start at `offset` in the output.
    #[inline(never)]
    pub(super) fn apply(&self, channel: usize, offset: usize, values: &mut [T]) {
        if !self.is_empty() {
            dispatch!(apply::<T>(self, channel, offset, values));
        }
    }

    /// Finishes the first `place.pixels` of `results`, and stores them in an output whose channels come last.
    ///
    /// # Safety
    /// Nothing else may be using that part of the output.
    #[inline(always)]
    pub(super) unsafe fn store<V: Vector<T>, const VECTORS: usize>(
        &self,
        results: &[[V; VECTORS]],
        place: Place,
        output: &Disjoint<T>,
    ) {
        let Place { pixel, pixels, channel, channels, stride } = place;
        let (first, extent) = (pixel * stride + channel, (pixels - 1) * stride + channels);
        let target = output.pointer(first, extent);
        let residual = self.residual.map(|residual| residual[first..][..extent].as_ptr());
        let residual = if self.accumulates { Some(target.cast_const()) } else { residual };
        let (low, high) = self.clamp.unwrap_or((T::LOWEST, T::HIGHEST));
        for vector in 0..VECTORS {
            let own = vector * V::LANES..channels.min((vector + 1) * V::LANES);
            let (mut scale, mut shift) = (V::splat(T::ONE), V::splat(-T::ZERO));
            if let Some(scales) = self.scale {
                scale = V::load_some(&scales[channel + own.start..][..own.len()]);
            }
            if let Some(shifts) = self.shift {
                shift = V::load_some(&shifts[channel + own.start..][..own.len()]);
            }
            for (row, results) in results.iter().enumerate() {
                if row < pixels {
                    let (at, mut value) = (row * stride + own.start, results[vector].mul_add(scale, shift));
                    // SAFETY: both arrays were found to hold the place, and the caller vouches for the output.
                    unsafe {
                        if let Some(residual) = residual {
                            value = value.add(V::load_some(from_raw_parts(residual.add(at), own.len())));
                        }
                        value = V::splat(high).min(V::splat(low).max(value));
                        let target = from_raw_parts_mut(target.add(at), own.len());
                        if own.len() == V::LANES { value.store(target) } else { value.store_first(target) }
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn apply<T: Real, V: Vector<T>>(epilogue: &Epilogue<T>, channel: usize, offset: usize, values: &mut [T]) {
    let scale = V::splat(epilogue.scale.map_or(T::ONE, |scale| scale[channel]));
    let shift = V::splat(epilogue.shift.map_or(T::ZERO, |shift| shift[channel]));
    let (low, high) = epilogue.clamp.unwrap_or((T::LOWEST, T::HIGHEST));
    let (low, high) = (V::splat(low), V::splat(high));
    let residual = epilogue.residual.map(|residual| &residual[offset..][..values.len()]);
    let whole = values.len() - values.len() % V::LANES;
    let (vectors, rest) = values.split_at_mut(whole);
    for (index, vector) in bytemuck::cast_slice_mut::<T, V>(vectors).iter_mut().enumerate() {
        let mut value = vector.mul_add(scale, shift);
        if let Some(residual) = residual {
            value = value.add(V::load(&residual[index * V::LANES..]));
        }
        *vector = high.min(low.max(value));
    }
    if !rest.is_empty() {
        let mut value = V::load_first(rest).mul_add(scale, shift);
        if let Some(residual) = residual {
            value = value.add(V::load_first(&residual[whole..]));
        }
        high.min(low.max(value)).store_first(rest);
    }
}
