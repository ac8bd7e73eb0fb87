//! Cutting a window across its outermost axis, so that a task's scratch is small however large the planes are.

use std::ops::Range;

use crate::cpu::tasks::share;
use crate::cpu::window::{Axis, Window};

pub struct Bands<'a> {
    window: &'a Window,
    axis: usize,
    pub count: usize,
    /// How many earlier outputs along the axis reach an output's first input.
    overlap: usize,
}

/// A band's own window, and the positions that it has in each plane.
pub struct Band {
    pub window: Window,
    pub inputs: Range<usize>,
    pub outputs: Range<usize>,
    /// The part of `inputs` whose gradient this band writes. Those of all bands tile the plane.
    pub own_inputs: Range<usize>,
}

impl<'a> Bands<'a> {
    pub fn new(window: &'a Window) -> Self {
        /// About how many inputs a band has.
        const INPUTS: usize = 1024;
        let axis = window.0.iter().position(|axis| axis.input > 1 || axis.output > 1).unwrap_or(2);
        let Axis { output, kernel, stride, dilation, .. } = window.0[axis];
        let overlap = (kernel - 1) * dilation / stride;
        // Neighbouring bands read some inputs twice, so a band is several windows long.
        let count = (window.inputs() / INPUTS).min(output / (overlap + 1).saturating_mul(2)).max(1);
        Self { window, axis, count, overlap }
    }

    /// With `overlapping`, the band also has the earlier outputs that reach its own inputs.
    pub fn get(&self, index: usize, overlapping: bool) -> Band {
        let whole = self.window.0[self.axis];
        let own = share(whole.output, self.count, index);
        let first = if overlapping { own.start.saturating_sub(self.overlap) } else { own.start };
        let input_at = |padded: usize| padded.saturating_sub(whole.pad).min(whole.input);
        let own_end = if own.end == whole.output { whole.input } else { input_at(own.end * whole.stride) };
        let reach = input_at((own.end - 1) * whole.stride + whole.span());
        let (start, end) = (input_at(first * whole.stride), reach.max(own_end));
        let mut window = *self.window;
        let pad = whole.pad.saturating_sub(first * whole.stride);
        window.0[self.axis] = Axis { input: end - start, output: own.end - first, pad, ..whole };
        let (inputs, outputs) = (self.window.inputs() / whole.input, self.window.outputs() / whole.output);
        Band {
            window,
            inputs: start * inputs..end * inputs,
            outputs: first * outputs..own.end * outputs,
            own_inputs: input_at(own.start * whole.stride) * inputs..own_end * inputs,
        }
    }

    /// The most inputs and outputs that any band has together.
    pub fn most_positions(&self, overlapping: bool) -> usize {
        let bands = (0..self.count).map(|index| self.get(index, overlapping));
        bands.map(|band| band.inputs.len() + band.outputs.len()).max().unwrap_or(0)
    }
}
