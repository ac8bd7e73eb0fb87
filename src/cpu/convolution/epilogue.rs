//! What a convolution does to its results while they are still in cache.

use crate::cpu::threads;
use crate::cpu::vector::{Real, Vector, dispatch};

/// `clamp(sum * scale[channel] + shift[channel] + residual)`, each part optional.
#[derive(Clone, Copy, Default)]
pub struct Epilogue<'a, T> {
    pub scale: Option<&'a [T]>,
    pub shift: Option<&'a [T]>,
    /// Shaped like the output.
    pub residual: Option<&'a [T]>,
    /// The least and greatest result. NaN stays NaN.
    pub clamp: Option<(T, T)>,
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
