//! Sliding windows that stay within one plane: depthwise convolution and pooling.
//!
//! A task transposes as many planes as a vector has lanes, so that each position becomes one vector. The loops are
//! then the plain ones, and run at full width whatever the stride, padding or size of the map.

mod bands;
mod kernels;

use std::ops::Range;

use self::bands::{Band, Bands};
use self::kernels::{correlate, reduce, spread_gradient};

use super::disjoint::Disjoint;
use super::gemm::Finish;
use super::strided::{Block, transpose, transpose_to_shared};
use super::tasks::WorkerScratch;
use super::vector::{Real, dispatch, lanes};
use super::window::Window;
use crate::error::Result;

/// `count` planes, none of them empty on the input or the output side.
pub(super) struct Planes {
    pub count: usize,
    pub window: Window,
}

/// Weights are `(channels, taps)`, and plane `p` has channel `p % channels`.
#[derive(Clone, Copy)]
pub(super) enum Reduction<'a, T> {
    Sum,
    /// It passes over NaN.
    Maximum,
    Weighted(&'a [T]),
}

/// How an output's gradient goes to the inputs in its window.
#[derive(Clone, Copy)]
pub(super) enum Spread<'a, T> {
    Whole,
    /// To the first input that equals the output.
    ToMaximum {
        input: &'a [T],
        output: &'a [T],
    },
    Weighted(&'a [T]),
}

/// The planes that share vectors.
struct Group {
    planes: Range<usize>,
    lanes: usize,
}

impl Group {
    fn new<T: Real>(index: usize, count: usize) -> Self {
        let lanes = lanes::<T>();
        Self { planes: index * lanes..count.min((index + 1) * lanes), lanes }
    }

    /// Takes room for `positions` vectors from the front of `scratch`.
    fn take<'a, T>(&self, scratch: &mut &'a mut [T], positions: usize) -> &'a mut [T] {
        let (taken, rest) = std::mem::take(scratch).split_at_mut(positions * self.lanes);
        *scratch = rest;
        taken
    }

    /// They are never stored, but stray subnormals in them would be slow.
    fn clear_idle_lanes<T: Real>(&self, staged: &mut [T]) {
        if self.planes.len() < self.lanes {
            staged.fill(T::ZERO);
        }
    }

    fn load<'a, T: Real>(
        &self,
        all: &[T],
        plane_len: usize,
        positions: Range<usize>,
        scratch: &mut &'a mut [T],
    ) -> &'a mut [T] {
        let (rows, columns) = (self.planes.len(), positions.len());
        let staged = self.take(scratch, columns);
        self.clear_idle_lanes(staged);
        let block = Block { rows, columns, source_stride: plane_len, target_stride: self.lanes };
        transpose(&all[self.planes.start * plane_len + positions.start..], staged, block);
        staged
    }

    fn load_weights<'a, T: Real>(&self, weights: &[T], taps: usize, scratch: &mut &'a mut [T]) -> &'a [T] {
        let staged = self.take(scratch, taps);
        self.clear_idle_lanes(staged);
        for (lane, plane) in self.planes.clone().enumerate() {
            let own = &weights[plane * taps % weights.len()..][..taps];
            staged[lane..].iter_mut().step_by(self.lanes).zip(own).for_each(|(slot, weight)| *slot = *weight);
        }
        staged
    }

    /// # Safety
    /// Nothing else may be using the positions from `first` that `staged` covers in these planes.
    unsafe fn store<T: Real>(&self, staged: &[T], all: &Disjoint<T>, plane_len: usize, first: usize) {
        let (rows, columns) = (staged.len() / self.lanes, self.planes.len());
        let block = Block { rows, columns, source_stride: self.lanes, target_stride: plane_len };
        // SAFETY: the caller's promise is passed on.
        unsafe { transpose_to_shared(staged, all, self.planes.start * plane_len + first, block) };
    }
}

impl Planes {
    /// Runs `parts` tasks for each group, with scratch for `positions` vectors.
    fn run<T: Real>(
        &self,
        parts: usize,
        positions: usize,
        body: &(dyn Fn(Group, usize, &mut [T]) + Sync),
    ) -> Result<()> {
        let groups = self.count.div_ceil(lanes::<T>());
        let work = match groups * parts {
            1 => 0,
            _ => (groups * self.window.outputs()).saturating_mul(self.window.taps().saturating_add(8)),
        };
        WorkerScratch::new(work, positions.saturating_mul(lanes::<T>()))?.run(
            groups * parts,
            &|task, scratch| {
                body(Group::new::<T>(task / parts, self.count), task % parts, scratch);
            },
        );
        Ok(())
    }

    pub fn reduce<T: Real>(
        &self,
        reduction: Reduction<T>,
        input: &[T],
        output: &mut [T],
        finish: Finish<T>,
    ) -> Result<()> {
        let (inputs, outputs, bands) =
            (self.window.inputs(), self.window.outputs(), Bands::new(&self.window));
        let taps = if matches!(reduction, Reduction::Weighted(_)) { self.window.taps() } else { 0 };
        let output = Disjoint::new(output);
        self.run(bands.count, bands.most_positions(false) + taps, &|group, index, mut scratch| {
            let Band { window: part, inputs: read, outputs: written, .. } = bands.get(index, false);
            let source = group.load(input, inputs, read, &mut scratch);
            let target = group.take(&mut scratch, written.len());
            let reduction = match reduction {
                Reduction::Weighted(weights) => {
                    Reduction::Weighted(group.load_weights(weights, taps, &mut scratch))
                }
                other => other,
            };
            dispatch!(reduce::<T>(&part, reduction, source, target));
            // SAFETY: this band of these planes belongs to this task.
            unsafe {
                group.store(target, &output, outputs, written.start);
                for plane in group.planes {
                    finish(plane, written.start, output.part(plane * outputs + written.start, written.len()));
                }
            }
        })
    }

    /// Overwrites `input_gradient`.
    pub fn spread<T: Real>(
        &self,
        spread: Spread<T>,
        output_gradient: &[T],
        input_gradient: &mut [T],
    ) -> Result<()> {
        let (inputs, outputs, taps) = (self.window.inputs(), self.window.outputs(), self.window.taps());
        let bands = Bands::new(&self.window);
        let positions = match spread {
            Spread::Whole => bands.most_positions(true),
            Spread::ToMaximum { .. } => 2 * bands.most_positions(true),
            Spread::Weighted(_) => bands.most_positions(true) + taps,
        };
        let input_gradient = Disjoint::new(input_gradient);
        self.run(bands.count, positions, &|group, index, mut scratch| {
            let band = bands.get(index, true);
            let source = group.load(output_gradient, outputs, band.outputs.clone(), &mut scratch);
            let target = group.take(&mut scratch, band.inputs.len());
            let spread = match spread {
                Spread::Whole => Spread::Whole,
                Spread::ToMaximum { input, output } => Spread::ToMaximum {
                    input: group.load(input, inputs, band.inputs.clone(), &mut scratch),
                    output: group.load(output, outputs, band.outputs, &mut scratch),
                },
                Spread::Weighted(weights) => {
                    Spread::Weighted(group.load_weights(weights, taps, &mut scratch))
                }
            };
            target.fill(T::ZERO);
            dispatch!(spread_gradient::<T>(&band.window, spread, source, target));
            let skipped = band.own_inputs.start - band.inputs.start;
            let own = &target[skipped * group.lanes..][..band.own_inputs.len() * group.lanes];
            // SAFETY: these inputs of these planes belong to this task.
            unsafe { group.store(own, &input_gradient, inputs, band.own_inputs.start) };
        })
    }

    /// Writes each plane's gradient with respect to its weights, as `(planes, taps)`.
    pub fn correlate<T: Real>(
        &self,
        input: &[T],
        output_gradient: &[T],
        weight_gradients: &mut [T],
    ) -> Result<()> {
        let (inputs, outputs, taps) = (self.window.inputs(), self.window.outputs(), self.window.taps());
        let weight_gradients = Disjoint::new(weight_gradients);
        let bands = Bands::new(&self.window);
        self.run(1, bands.most_positions(false) + taps, &|group, _, mut scratch| {
            let target = group.take(&mut scratch, taps);
            target.fill(T::ZERO);
            for index in 0..bands.count {
                let (band, mut scratch) = (bands.get(index, false), &mut *scratch);
                let input = group.load(input, inputs, band.inputs, &mut scratch);
                let gradient = group.load(output_gradient, outputs, band.outputs, &mut scratch);
                dispatch!(correlate::<T>(&band.window, input, gradient, target));
            }
            // SAFETY: these planes belong to this task.
            unsafe { group.store(target, &weight_gradients, taps, 0) };
        })
    }
}
