//! A depthwise convolution between two pointwise ones, with the channels last, a band of rows at a time. The wide
//! arrays between them then never leave a core's cache.

use std::ops::Range;

use super::Convolution;
use crate::cpu::channels_last::Weights;
use crate::cpu::disjoint::Disjoint;
use crate::cpu::epilogue::Epilogue;
use crate::cpu::tasks::{pieces, share};
use crate::cpu::threads;
use crate::cpu::window::{Axis, Window};
use crate::error::Result;
use crate::memory::Scratch;

/// About how large the two wide bands are together.
const BAND_BYTES: usize = 192 << 10;
/// With fewer pixels at a time, the pointwise weights can't arrive as fast as they are used.
const MIN_PIXELS: usize = 96;

#[derive(Clone, Copy)]
pub struct Stage<'a> {
    pub geometry: Convolution,
    pub weights: Weights<'a, f32>,
    pub epilogue: Epilogue<'a, f32>,
}

/// Only `project` has a residual.
pub struct Separable<'a> {
    pub expand: Option<Stage<'a>>,
    pub depthwise: Stage<'a>,
    pub project: Stage<'a>,
}

impl Convolution {
    /// Whether it can be the middle of a [`Separable`], and has enough pixels to gain.
    pub fn suits_bands(&self) -> bool {
        let Window([depth, height, width]) = self.window;
        self.depthwise().is_some()
            && depth == Axis::pointwise(1)
            && height.pad < height.span()
            && height.output * width.output >= 2 * MIN_PIXELS
    }
}

impl Stage<'_> {
    fn run(&self, batch: usize, window: Window, input: &[f32], output: &mut [f32]) -> Result<()> {
        Convolution { batch, window, ..self.geometry }.forward_channels_last(
            input,
            self.weights,
            output,
            &self.epilogue,
        )
    }

    fn run_pointwise(&self, input: &[f32], output: &mut [f32]) -> Result<()> {
        self.run(1, Window::pointwise(input.len() / self.geometry.input_channels), input, output)
    }
}

impl Separable<'_> {
    /// If it fails, it may have written to `output`.
    pub fn forward(&self, input: &[f32], output: &mut [f32]) -> Result<()> {
        let Convolution { batch, window: Window([_, height, width]), input_channels: wide, .. } =
            self.depthwise.geometry;
        let (threads, lines) = (threads::count(), batch * height.output);
        // More strips let a thread make up for one that is slowed down, but each expands its first rows again.
        let strips = if threads == 1 { 1 } else { threads * (lines / threads / 28).clamp(1, 4) };
        if lines / threads * width.output < MIN_PIXELS {
            // There are too few for each thread to have its own, so all share each convolution.
            let (output, len) = (Disjoint::new(output), height.output);
            // SAFETY: nothing else is running.
            return (0..batch)
                .try_for_each(|image| unsafe { self.strip(input, image, 0..len, len, &output) });
        }
        let line_bytes = (height.stride * width.input + width.output) * wide * size_of::<f32>();
        let (band, output) =
            ((BAND_BYTES / line_bytes).max(MIN_PIXELS.div_ceil(width.output)), Disjoint::new(output));
        threads::try_for_each_item(0..strips, |strip| {
            let own = share(lines, strips, strip);
            (own.start / height.output..own.end.div_ceil(height.output)).try_for_each(|image| {
                let first = image * height.output;
                let rows = own.start.max(first) - first..height.output.min(own.end - first);
                // SAFETY: each task has lines of its own.
                unsafe { self.strip(input, image, rows, band, &output) }
            })
        })
    }

    /// Computes some rows of one image, about `band` at a time.
    ///
    /// # Safety
    /// Nothing else may be using those rows of the output.
    unsafe fn strip(
        &self,
        input: &[f32],
        image: usize,
        rows: Range<usize>,
        band: usize,
        output: &Disjoint<f32>,
    ) -> Result<()> {
        let Convolution { window: Window([depth, height, width]), input_channels: wide, .. } =
            self.depthwise.geometry;
        let band = rows.len().div_ceil((rows.len() / band).max(1));
        let (wide_row, narrow_row) =
            (width.input * wide, input.len() / self.depthwise.geometry.batch / height.input);
        let input = &input[image * height.input * narrow_row..];
        let expanded_rows = if self.expand.is_some() {
            height.input.min((band - 1) * height.stride + height.span())
        } else {
            0
        };
        let (mut expanded, mut filtered) =
            (Scratch::new(expanded_rows * wide_row)?, Scratch::new(band * width.output * wide)?);
        let mut held = 0..0usize;
        for own in pieces(rows, band) {
            let top = own.start * height.stride;
            let needed = top.saturating_sub(height.pad)
                ..height.input.min((own.end - 1) * height.stride + height.span() - height.pad);
            let source = match &self.expand {
                Some(expand) => {
                    // The rows that two bands share are computed once.
                    let kept = held.end.saturating_sub(needed.start);
                    expanded.copy_within((held.len() - kept) * wide_row..held.len() * wide_row, 0);
                    let fresh = &input[(needed.start + kept) * narrow_row..needed.end * narrow_row];
                    if !fresh.is_empty() {
                        expand
                            .run_pointwise(fresh, &mut expanded[kept * wide_row..needed.len() * wide_row])?;
                    }
                    held = needed.clone();
                    &expanded[..needed.len() * wide_row]
                }
                None => &input[needed.start * wide_row..needed.end * wide_row],
            };
            let axis = Axis {
                input: needed.len(),
                output: own.len(),
                pad: needed.start + height.pad - top,
                ..height
            };
            let filtered = &mut filtered[..own.len() * width.output * wide];
            self.depthwise.run(1, Window([depth, axis, width]), source, filtered)?;
            let row = width.output * self.project.geometry.output_channels;
            let (start, len, mut project) =
                ((image * height.output + own.start) * row, own.len() * row, self.project);
            project.epilogue.residual = project.epilogue.residual.map(|residual| &residual[start..][..len]);
            // SAFETY: the caller's promise.
            project.run_pointwise(filtered, unsafe { output.part(start, len) })?;
        }
        Ok(())
    }
}
