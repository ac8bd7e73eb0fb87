//! Square depthwise filters of 3 or 5 taps. A few outputs of a row go together, and share the inputs that they load.
//!
//! Each sum is in the order of the general method, so the two give the same bits.

#![allow(clippy::needless_range_loop)]

use std::ops::Range;

use super::{Kind, Pixels};
use crate::cpu::disjoint::Disjoint;
use crate::cpu::epilogue::{Epilogue, Place};
use crate::cpu::tasks::{self, share};
use crate::cpu::vector::{Real, Vector, dispatch, lanes};
use crate::cpu::window::{Axis, Window};
use crate::dtype::DType;

/// The outputs that go together. It divides the widths of most networks' maps.
const TOGETHER: usize = 7;
const MAX_SIDE: usize = 5;
const MAX_SPAN: usize = 2 * (TOGETHER - 1) + MAX_SIDE;

pub struct Depthwise<'a, T> {
    pub plan: Pixels,
    pub input: &'a [T],
    /// A pixel of zeros.
    pub padding: &'a [T],
    /// In panels of two vectors.
    pub packed: &'a [T],
    pub epilogue: &'a Epilogue<'a, T>,
}

impl<T: Real> Depthwise<'_, T> {
    pub fn applies(plan: &Pixels) -> bool {
        let Window([depth, height, width]) = plan.window;
        T::DTYPE == DType::Float32
            && plan.kind == Kind::Depthwise
            && plan.input_channels.is_multiple_of(lanes::<T>())
            && depth == Axis::pointwise(1)
            && matches!((height.kernel, width.kernel), (3, 3) | (5, 5))
            && (width.dilation, width.stride <= 2, width.output >= TOGETHER) == (1, true, true)
    }

    pub fn run(&self, work: usize, output: &mut [T]) {
        let (lines, output) = (self.plan.batch * self.plan.window.0[1].output, Disjoint::new(output));
        let tasks = lines.min(4 * tasks::threads_for(work));
        tasks::for_each(tasks, work, &|task| {
            // SAFETY: each task has lines of its own.
            unsafe { dispatch!(of_any_shape::<T>(self, share(lines, tasks, task), &output)) }
        });
    }
}

#[inline(always)]
unsafe fn of_any_shape<T: Real, V: Vector<T>>(job: &Depthwise<T>, lines: Range<usize>, output: &Disjoint<T>) {
    let width = job.plan.window.0[2];
    // SAFETY: the caller's promise is passed on.
    unsafe {
        match (width.kernel, width.stride) {
            (3, 1) => convolve::<T, V, 3, 1>(job, lines, output),
            (3, _) => convolve::<T, V, 3, 2>(job, lines, output),
            (_, 1) => convolve::<T, V, 5, 1>(job, lines, output),
            _ => convolve::<T, V, 5, 2>(job, lines, output),
        }
    }
}

/// # Safety
/// Nothing else may be using those lines of the output.
#[inline(always)]
unsafe fn convolve<T: Real, V: Vector<T>, const SIDE: usize, const STRIDE: usize>(
    job: &Depthwise<T>,
    lines: Range<usize>,
    output: &Disjoint<T>,
) {
    let Pixels { input_channels: channels, window: Window([_, height, width]), .. } = job.plan;
    let (span, vectors) = (STRIDE * (TOGETHER - 1) + SIDE, channels / V::LANES);
    let (padding, epilogue) = (job.padding[..channels].as_ptr(), *job.epilogue);
    let packed: &[V] = bytemuck::cast_slice(&job.packed[..SIDE * SIDE * channels]);
    for line in lines {
        let (image, y) = (line / height.output, line % height.output);
        // The last few are computed with some others again.
        for first in (0..width.output).step_by(TOGETHER).map(|first| first.min(width.output - TOGETHER)) {
            let mut pixels = [[padding; MAX_SPAN]; SIDE];
            for tap in height.taps_of(y) {
                let start = (image * height.input + height.input_of(y, tap)) * width.input * channels;
                let row = job.input[start..][..width.input * channels].as_ptr();
                for x in 0..span {
                    let column = (first * STRIDE + x).wrapping_sub(width.pad);
                    pixels[tap][x] =
                        if column < width.input { row.wrapping_add(column * channels) } else { padding };
                }
            }
            let pixel = line * width.output + first;
            // Were their number known, all the rows would be loaded first, into too few registers.
            let rows = std::hint::black_box(&pixels[..]);
            for vector in 0..vectors {
                let step = 1 + usize::from(vector | 1 < vectors);
                let mut weights = packed.as_ptr().wrapping_add((vector & !1) * SIDE * SIDE + vector % 2);
                let mut sums = [[V::zero()]; TOGETHER];
                for row in rows {
                    let mut factors = [V::zero(); SIDE];
                    for factor in &mut factors {
                        // SAFETY: this vector's panel has `step` vectors for each tap.
                        (*factor, weights) = (unsafe { *weights }, weights.wrapping_add(step));
                    }
                    for at in 0..TOGETHER {
                        for tap in 0..SIDE {
                            // SAFETY: each pixel has all the channels.
                            let value = unsafe { *row[at * STRIDE + tap].cast::<V>().add(vector) };
                            sums[at][0] = value.mul_add(factors[tap], sums[at][0]);
                        }
                    }
                }
                let place = Place {
                    pixel,
                    pixels: TOGETHER,
                    channel: vector * V::LANES,
                    channels: V::LANES,
                    stride: channels,
                };
                // SAFETY: the caller's promise.
                unsafe { epilogue.store(&sums, place, output) };
            }
        }
    }
}
