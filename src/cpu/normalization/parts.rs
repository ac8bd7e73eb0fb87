//! An affine map for each channel, of arrays whose channels come last and that are joined on the way.

use super::channels::Affine;
use crate::cpu::lanewise::per_task;
use crate::cpu::threads;
use crate::cpu::vector::{Real, Vector, dispatch};
use crate::error::Result;
use crate::memory::Scratch;

/// The parts have as many rows as the output, and together its `channels`. None is empty.
pub fn apply_to_rows(
    parts: &[&[f32]],
    channels: usize,
    affine: impl Fn(usize) -> Affine,
    clamp: Option<(f32, f32)>,
    output: &mut [f32],
) -> Result<()> {
    let mut maps = Scratch::new(3 * channels)?;
    for channel in 0..channels {
        let Affine { center, scale, shift, .. } = affine(channel);
        (maps[channel], maps[channels + channel], maps[2 * channels + channel]) =
            (center as f32, scale as f32, shift as f32);
    }
    let (rows, each, clamp) =
        (output.len() / channels, per_task(channels), clamp.unwrap_or((f32::NEG_INFINITY, f32::INFINITY)));
    threads::for_each_chunk(output, each * channels, |task, output| {
        let mut first = 0;
        for part in parts {
            let width = part.len() / rows;
            let maps = [0, 1, 2].map(|which| &maps[which * channels + first..][..width]);
            dispatch!(apply::<f32>(
                &part[task * each * width..],
                maps,
                clamp,
                &mut output[first..],
                channels
            ));
            first += width;
        }
    });
    Ok(())
}

#[inline(always)]
fn apply<T: Real, V: Vector<T>>(
    part: &[T],
    [centers, scales, shifts]: [&[T]; 3],
    (low, high): (T, T),
    output: &mut [T],
    stride: usize,
) {
    let (width, low, high) = (centers.len(), V::splat(low), V::splat(high));
    let whole = width - width % V::LANES;
    let maps = [centers, scales, shifts].map(|values| bytemuck::cast_slice::<T, V>(&values[..whole]));
    for (target, source) in output.chunks_mut(stride).zip(part.chunks(width)) {
        let pairs = bytemuck::cast_slice_mut::<T, V>(&mut target[..whole])
            .iter_mut()
            .zip(bytemuck::cast_slice::<T, V>(&source[..whole]));
        for ((((y, x), center), scale), shift) in pairs.zip(maps[0]).zip(maps[1]).zip(maps[2]) {
            *y = high.min(low.max(x.sub(*center).mul(*scale).add(*shift)));
        }
        if whole < width {
            let scaled = V::load_first(&source[whole..])
                .sub(V::load_first(&centers[whole..]))
                .mul(V::load_first(&scales[whole..]));
            high.min(low.max(scaled.add(V::load_first(&shifts[whole..]))))
                .store_first(&mut target[whole..width]);
        }
    }
}
