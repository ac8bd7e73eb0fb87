//! Sliding windows that stay within one plane: depthwise convolution and pooling.
//!
//! A task transposes as many planes as a vector has lanes, so that each position becomes one vector. The loops are
//! then the plain ones, and run at full width whatever the stride, padding or size of the map.

use std::ops::Range;

use super::disjoint::Disjoint;
use super::gemm::Finish;
use super::strided::{Block, transpose, transpose_to_shared};
use super::tasks::{self, share};
use super::vector::{Real, Vector, dispatch, lanes};
use super::window::{Axis, Window};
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
    /// NaN if the window has one.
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

    fn load<'a, T: Real>(
        &self,
        all: &[T],
        plane_len: usize,
        positions: Range<usize>,
        scratch: &mut &'a mut [T],
    ) -> &'a mut [T] {
        let (rows, columns) = (self.planes.len(), positions.len());
        let staged = self.take(scratch, columns);
        let block = Block { rows, columns, source_stride: plane_len, target_stride: self.lanes };
        transpose(&all[self.planes.start * plane_len + positions.start..], staged, block);
        staged
    }

    fn load_weights<'a, T: Real>(&self, weights: &[T], taps: usize, scratch: &mut &'a mut [T]) -> &'a [T] {
        let staged = self.take(scratch, taps);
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

/// A slice of a window across its outermost axis, with the positions that it reads and writes.
fn band(window: &Window, axis: usize, own: Range<usize>) -> (Window, Range<usize>, Range<usize>) {
    let whole = window.0[axis];
    let input_at = |output: usize, tap: usize| output * whole.stride + tap * whole.dilation;
    let start = input_at(own.start, 0).saturating_sub(whole.pad).min(whole.input);
    let end = (input_at(own.end - 1, whole.kernel - 1) + 1).saturating_sub(whole.pad).min(whole.input);
    let mut part = *window;
    let pad = whole.pad.saturating_sub(input_at(own.start, 0));
    part.0[axis] = Axis { input: end - start, output: own.len(), pad, ..whole };
    let (inputs, outputs) = (window.inputs() / whole.input, window.outputs() / whole.output);
    (part, start * inputs..end * inputs, own.start * outputs..own.end * outputs)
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
        let work = (groups * self.window.outputs()).saturating_mul(self.window.taps().saturating_add(8));
        tasks::run(groups * parts, work, positions.saturating_mul(lanes::<T>()), &|task, scratch| {
            body(Group::new::<T>(task / parts, self.count), task % parts, scratch);
        })
    }

    pub fn reduce<T: Real>(
        &self,
        reduction: Reduction<T>,
        input: &[T],
        output: &mut [T],
        finish: Finish<T>,
    ) -> Result<()> {
        /// About how many inputs a task takes from each plane.
        const BAND: usize = 1024;
        let window = &self.window;
        let (inputs, outputs) = (window.inputs(), window.outputs());
        let axis = window.0.iter().position(|axis| axis.input > 1 || axis.output > 1).unwrap_or(2);
        let Axis { input: extent, output: slices, kernel, stride, dilation, .. } = window.0[axis];
        let span = (kernel - 1) * dilation + 1;
        // Neighbouring bands read some inputs twice, so a band is several windows long.
        let bands = (inputs / BAND).min(slices / span.div_ceil(stride).saturating_mul(2)).max(1);
        let longest = slices.div_ceil(bands);
        let staged_inputs = extent.min((longest - 1) * stride + span) * (inputs / extent);
        let taps = if matches!(reduction, Reduction::Weighted(_)) { window.taps() } else { 0 };
        let output = Disjoint::new(output);
        self.run(bands, staged_inputs + longest * (outputs / slices) + taps, &|group, index, mut scratch| {
            let (part, read, written) = band(window, axis, share(slices, bands, index));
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
        let extra = match spread {
            Spread::Whole => 0,
            Spread::ToMaximum { .. } => inputs + outputs,
            Spread::Weighted(_) => taps,
        };
        let input_gradient = Disjoint::new(input_gradient);
        self.run(1, inputs + outputs + extra, &|group, _, mut scratch| {
            let source = group.load(output_gradient, outputs, 0..outputs, &mut scratch);
            let target = group.take(&mut scratch, inputs);
            let spread = match spread {
                Spread::Whole => Spread::Whole,
                Spread::ToMaximum { input, output } => Spread::ToMaximum {
                    input: group.load(input, inputs, 0..inputs, &mut scratch),
                    output: group.load(output, outputs, 0..outputs, &mut scratch),
                },
                Spread::Weighted(weights) => {
                    Spread::Weighted(group.load_weights(weights, taps, &mut scratch))
                }
            };
            target.fill(T::ZERO);
            dispatch!(spread_gradient::<T>(&self.window, spread, source, target));
            // SAFETY: these planes belong to this task.
            unsafe { group.store(target, &input_gradient, inputs, 0) };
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
        self.run(1, inputs + outputs + taps, &|group, _, mut scratch| {
            let input = group.load(input, inputs, 0..inputs, &mut scratch);
            let gradient = group.load(output_gradient, outputs, 0..outputs, &mut scratch);
            let target = group.take(&mut scratch, taps);
            dispatch!(correlate::<T>(&self.window, input, gradient, target));
            // SAFETY: these planes belong to this task.
            unsafe { group.store(target, &weight_gradients, taps, 0) };
        })
    }
}

const SUM: u8 = 0;
const MAXIMUM: u8 = 1;
const WEIGHTED: u8 = 2;

#[inline(always)]
fn reduce<T: Real, V: Vector<T>>(window: &Window, reduction: Reduction<T>, input: &[T], output: &mut [T]) {
    let (input, output) = (bytemuck::cast_slice(input), bytemuck::cast_slice_mut(output));
    match reduction {
        Reduction::Sum => reduce_rows::<T, V, SUM>(window, &[], input, output),
        Reduction::Maximum => reduce_rows::<T, V, MAXIMUM>(window, &[], input, output),
        Reduction::Weighted(weights) => {
            reduce_rows::<T, V, WEIGHTED>(window, bytemuck::cast_slice(weights), input, output)
        }
    }
}

#[inline(always)]
fn reduce_rows<T: Real, V: Vector<T>, const KIND: u8>(
    window: &Window,
    weights: &[V],
    input: &[V],
    output: &mut [V],
) {
    /// Outputs computed together, to hide the latency of their sums.
    const TOGETHER: usize = 4;
    let [depth, height, width] = &window.0;
    // Here the whole width of the window misses the padding.
    let inner = width.outputs_of(0).start..width.outputs_of(width.kernel - 1).end;
    let mut rows = output.chunks_mut(width.output);
    for z in 0..depth.output {
        for (y, row) in (0..height.output).zip(&mut rows) {
            let mut x = 0;
            while x < row.len() {
                if inner.len() >= TOGETHER && inner.contains(&x) {
                    x = x.min(inner.end - TOGETHER);
                    row[x..][..TOGETHER].copy_from_slice(&reduce_at::<T, V, KIND, TOGETHER>(
                        window,
                        [z, y, x],
                        weights,
                        input,
                    ));
                    x += TOGETHER;
                } else {
                    [row[x]] = reduce_at::<T, V, KIND, 1>(window, [z, y, x], weights, input);
                    x += 1;
                }
            }
        }
    }
}

/// `COUNT` adjacent outputs that use the same taps.
#[inline(always)]
fn reduce_at<T: Real, V: Vector<T>, const KIND: u8, const COUNT: usize>(
    Window([depth, height, width]): &Window,
    [z, y, x]: [usize; 3],
    weights: &[V],
    input: &[V],
) -> [V; COUNT] {
    let mut results = [V::splat(if KIND == MAXIMUM { T::LOWEST } else { T::ZERO }); COUNT];
    let (down, across) = (height.taps_of(y), width.taps_of(x));
    for tap_z in depth.taps_of(z) {
        for tap_y in down.clone() {
            let row = (depth.input_of(z, tap_z) * height.input + height.input_of(y, tap_y)) * width.input;
            for tap_x in across.clone() {
                let values = &input[row + width.input_of(x, tap_x)..];
                for (index, result) in results.iter_mut().enumerate() {
                    let value = values[index * width.stride];
                    *result = match KIND {
                        SUM => result.add(value),
                        MAXIMUM => value.if_equal(value, value.max(*result), value),
                        _ => value.mul_add(
                            weights[(tap_z * height.kernel + tap_y) * width.kernel + tap_x],
                            *result,
                        ),
                    };
                }
            }
        }
    }
    results
}

#[inline(always)]
fn spread_gradient<T: Real, V: Vector<T>>(
    window: &Window,
    spread: Spread<T>,
    source: &mut [T],
    target: &mut [T],
) {
    let (source, target): (&mut [V], &mut [V]) =
        (bytemuck::cast_slice_mut(source), bytemuck::cast_slice_mut(target));
    let Window([depth, height, width]) = window;
    let mut gradients = source.iter().copied().enumerate();
    for z in 0..depth.output {
        for y in 0..height.output {
            for (x, (position, mut gradient)) in (0..width.output).zip(&mut gradients) {
                for tap_z in depth.taps_of(z) {
                    for tap_y in height.taps_of(y) {
                        let row = (depth.input_of(z, tap_z) * height.input + height.input_of(y, tap_y))
                            * width.input;
                        for tap_x in width.taps_of(x) {
                            let at = row + width.input_of(x, tap_x);
                            target[at] = match spread {
                                Spread::Whole => gradient.add(target[at]),
                                Spread::Weighted(weights) => {
                                    let tap = (tap_z * height.kernel + tap_y) * width.kernel + tap_x;
                                    gradient.mul_add(V::load(&weights[tap * V::LANES..]), target[at])
                                }
                                Spread::ToMaximum { input, output } => {
                                    let value = V::load(&input[at * V::LANES..]);
                                    let maximum = V::load(&output[position * V::LANES..]);
                                    let taken = value.if_equal(maximum, gradient, V::zero());
                                    gradient = value.if_equal(maximum, V::zero(), gradient);
                                    taken.add(target[at])
                                }
                            };
                        }
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn correlate<T: Real, V: Vector<T>>(window: &Window, input: &[T], gradient: &[T], target: &mut [T]) {
    let (input, gradient): (&[V], &[V]) = (bytemuck::cast_slice(input), bytemuck::cast_slice(gradient));
    for (tap, total) in bytemuck::cast_slice_mut::<T, V>(target).iter_mut().enumerate() {
        *total = V::zero();
        for run in window.runs(tap, 0..gradient.len()) {
            let mut sum = V::zero();
            for (index, factor) in gradient[run.position..][..run.len].iter().enumerate() {
                sum = input[run.input + index * window.0[2].stride].mul_add(*factor, sum);
            }
            *total = total.add(sum);
        }
    }
}
