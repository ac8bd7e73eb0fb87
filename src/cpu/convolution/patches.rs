//! The matrix of a convolution's input patches, which is only ever made in small pieces.
//!
//! It has a row for each channel and tap, in the order of a filter's weights, and a column for each output position
//! of each image.

use std::ops::Range;

use crate::cpu::disjoint::Disjoint;
use crate::cpu::strided::{Block, gather, scatter_add};
use crate::cpu::vector::{Real, Vector, dispatch};
use crate::cpu::window::{Line, Window};

#[derive(Clone, Copy)]
pub struct Patches {
    pub window: Window,
    /// The channels in each image.
    pub channels: usize,
}

impl Patches {
    /// Writes a piece of the matrix to `target`. `images` starts at the channel that its rows count from.
    #[inline(never)]
    pub fn read<T: Real>(
        &self,
        images: &[T],
        rows: Range<usize>,
        columns: Range<usize>,
        target: &mut [T],
        stride: usize,
    ) {
        if !self.window.is_pointwise() {
            target[..rows.len() * stride].fill(T::ZERO);
        }
        dispatch!(read::<T>(self, images, rows, columns, target, stride));
    }

    /// Adds the rows of some channels, given in `source` for `columns` only, to the inputs that they stand for.
    ///
    /// # Safety
    /// Nothing else may be using those channels of `images`.
    pub unsafe fn add_back<T: Real>(
        &self,
        source: &[T],
        channels: Range<usize>,
        columns: Range<usize>,
        images: &Disjoint<T>,
    ) {
        // SAFETY: the caller's promise is passed on.
        unsafe { dispatch!(add_back::<T>(self, source, channels, columns, images)) }
    }
}

#[inline(always)]
fn read<T: Real, V: Vector<T>>(
    patches: &Patches,
    images: &[T],
    rows: Range<usize>,
    columns: Range<usize>,
    target: &mut [T],
    stride: usize,
) {
    let window = &patches.window;
    let (taps, plane) = (window.taps(), window.inputs());
    let Window([depth, height, width]) = window;
    let (first, last) = ((rows.start / taps, rows.start % taps), (rows.end / taps, rows.end % taps));
    // In this order nothing is divided in the inner loops, which do little work when channels are few.
    let lines = window.lines(columns.clone());
    for tap_x in 0..width.kernel {
        let valid = width.outputs_of(tap_x);
        for Line { start, image, z, y } in lines.clone() {
            let (from, to) = (columns.start.max(start + valid.start), columns.end.min(start + valid.end));
            if from >= to {
                continue;
            }
            let x = width.input_of(from - start, tap_x);
            for tap_z in depth.taps_of(z) {
                for tap_y in height.taps_of(y) {
                    let tap = (tap_z * height.kernel + tap_y) * width.kernel + tap_x;
                    let channels = first.0 + usize::from(tap < first.1)..last.0 + usize::from(tap < last.1);
                    if channels.is_empty() {
                        continue;
                    }
                    let input = (depth.input_of(z, tap_z) * height.input + height.input_of(y, tap_y))
                        * width.input
                        + x;
                    let source = &images[(image * patches.channels + channels.start) * plane + input..];
                    let target = &mut target
                        [(channels.start * taps + tap - rows.start) * stride + from - columns.start..];
                    let block = Block {
                        rows: channels.len(),
                        columns: to - from,
                        source_stride: plane,
                        target_stride: taps * stride,
                    };
                    gather::<T, V>(source, width.stride, target, block);
                }
            }
        }
    }
}

#[inline(always)]
unsafe fn add_back<T: Real, V: Vector<T>>(
    patches: &Patches,
    source: &[T],
    channels: Range<usize>,
    columns: Range<usize>,
    images: &Disjoint<T>,
) {
    let window = &patches.window;
    let (taps, plane, rows) = (window.taps(), window.inputs(), channels.len());
    for tap in 0..taps {
        for run in window.runs(tap, columns.clone()) {
            let source = &source[tap * columns.len() + run.position - columns.start..];
            // SAFETY: these are the caller's channels of one image.
            let planes =
                unsafe { images.part((run.image * patches.channels + channels.start) * plane, rows * plane) };
            let block =
                Block { rows, columns: run.len, source_stride: taps * columns.len(), target_stride: plane };
            scatter_add::<T, V>(source, &mut planes[run.input..], window.0[2].stride, block);
        }
    }
}
