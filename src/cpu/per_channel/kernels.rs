//! The loops over one band, which has a vector of planes at each position.

use super::{Reduction, Spread};
use crate::cpu::vector::{Real, Vector};
use crate::cpu::window::{Axis, Window};

const SUM: u8 = 0;
const MAXIMUM: u8 = 1;
const WEIGHTED: u8 = 2;

/// Outputs computed together, to hide the latency of their sums.
const TOGETHER: usize = 4;

#[inline(always)]
pub fn reduce<T: Real, V: Vector<T>>(
    window: &Window,
    reduction: Reduction<T>,
    input: &[T],
    output: &mut [T],
) {
    let (input, output) = (bytemuck::cast_slice(input), bytemuck::cast_slice_mut(output));
    match reduction {
        Reduction::Sum => reduce_rows::<T, V, SUM>(window, &[], input, output),
        Reduction::Maximum => reduce_rows::<T, V, MAXIMUM>(window, &[], input, output),
        Reduction::Weighted(weights) => {
            let (weights, Window([depth, height, width])) = (bytemuck::cast_slice(weights), window);
            let is_flat =
                (depth.input, depth.output, depth.kernel) == (1, 1, 1) && depth.taps_of(0).len() == 1;
            match (is_flat, width.kernel, width.dilation, width.stride) {
                (true, 3, 1, 1) => convolve_rows::<T, V, 1>([height, width], weights, input, output),
                (true, 3, 1, 2) => convolve_rows::<T, V, 2>([height, width], weights, input, output),
                _ => reduce_rows::<T, V, WEIGHTED>(window, weights, input, output),
            }
        }
    }
}

/// [`reduce_rows`] for the usual depthwise filter, three adjacent taps wide, whose indices then cost almost nothing.
#[inline(always)]
fn convolve_rows<T: Real, V: Vector<T>, const STRIDE: usize>(
    [height, width]: [&Axis; 2],
    weights: &[V],
    input: &[V],
    output: &mut [V],
) {
    let inner = width.outputs_of(0).start..width.outputs_of(2).end;
    for (y, row) in output.chunks_mut(width.output).enumerate() {
        let (down, mut x) = (height.taps_of(y), 0);
        let line = |tap: usize| {
            (&input[height.input_of(y, tap) * width.input..][..width.input], &weights[3 * tap..][..3])
        };
        while x < row.len() {
            if inner.len() >= TOGETHER && inner.contains(&x) {
                x = x.min(inner.end - TOGETHER);
                let mut sums = [V::zero(); TOGETHER];
                for tap_y in down.clone() {
                    let (line, weights) = line(tap_y);
                    let values = &line[x * STRIDE - width.pad..][..(TOGETHER - 1) * STRIDE + 3];
                    for (tap, &weight) in weights.iter().enumerate() {
                        for (index, sum) in sums.iter_mut().enumerate() {
                            *sum = values[index * STRIDE + tap].mul_add(weight, *sum);
                        }
                    }
                }
                row[x..][..TOGETHER].copy_from_slice(&sums);
                x += TOGETHER;
            } else {
                let mut sum = V::zero();
                for tap_y in down.clone() {
                    let (line, weights) = line(tap_y);
                    for (tap, &weight) in weights.iter().enumerate() {
                        if let Some(value) = line.get((x * STRIDE + tap).wrapping_sub(width.pad)) {
                            sum = value.mul_add(weight, sum);
                        }
                    }
                }
                row[x] = sum;
                x += 1;
            }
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
    let (deep, down, across) = (depth.taps_of(z), height.taps_of(y), width.taps_of(x));
    let least =
        if deep.is_empty() || down.is_empty() || across.is_empty() { T::LEAST_FINITE } else { T::LOWEST };
    let mut results = [V::splat(if KIND == MAXIMUM { least } else { T::ZERO }); COUNT];
    for tap_z in deep {
        for tap_y in down.clone() {
            let row = (depth.input_of(z, tap_z) * height.input + height.input_of(y, tap_y)) * width.input;
            for tap_x in across.clone() {
                let values = &input[row + width.input_of(x, tap_x)..];
                for (index, result) in results.iter_mut().enumerate() {
                    let value = values[index * width.stride];
                    *result = match KIND {
                        SUM => result.add(value),
                        MAXIMUM => value.max(*result),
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
pub fn spread_gradient<T: Real, V: Vector<T>>(
    window: &Window,
    spread: Spread<T>,
    source: &[T],
    target: &mut [T],
) {
    let (source, target) = (bytemuck::cast_slice(source), bytemuck::cast_slice_mut(target));
    match spread {
        Spread::Whole => spread_rows::<T, V, SUM>(window, [&[], &[]], source, target),
        Spread::ToMaximum { input, output } => {
            spread_rows::<T, V, MAXIMUM>(
                window,
                [bytemuck::cast_slice(input), bytemuck::cast_slice(output)],
                source,
                target,
            );
        }
        Spread::Weighted(weights) => {
            spread_rows::<T, V, WEIGHTED>(window, [bytemuck::cast_slice(weights), &[]], source, target);
        }
    }
}

/// `operands` are the weights, or the input and the output of a maximum.
#[inline(always)]
fn spread_rows<T: Real, V: Vector<T>, const KIND: u8>(
    window: &Window,
    operands: [&[V]; 2],
    source: &[V],
    target: &mut [V],
) {
    let Window([depth, height, width]) = *window;
    let mut gradients = source.iter().copied().enumerate();
    for z in 0..depth.output {
        for y in 0..height.output {
            let (deep, down) = (depth.taps_of(z), height.taps_of(y));
            for (x, (position, mut gradient)) in (0..width.output).zip(&mut gradients) {
                let across = width.taps_of(x);
                let maximum = if KIND == MAXIMUM { operands[1][position] } else { gradient };
                for tap_z in deep.clone() {
                    for tap_y in down.clone() {
                        let row = (depth.input_of(z, tap_z) * height.input + height.input_of(y, tap_y))
                            * width.input;
                        for tap_x in across.clone() {
                            let at = row + width.input_of(x, tap_x);
                            target[at] = match KIND {
                                SUM => gradient.add(target[at]),
                                MAXIMUM => {
                                    let taken = operands[0][at].if_equal(maximum, gradient, V::zero());
                                    gradient = operands[0][at].if_equal(maximum, V::zero(), gradient);
                                    taken.add(target[at])
                                }
                                _ => {
                                    let tap = (tap_z * height.kernel + tap_y) * width.kernel + tap_x;
                                    gradient.mul_add(operands[0][tap], target[at])
                                }
                            };
                        }
                    }
                }
            }
        }
    }
}

/// Adds to `target`.
#[inline(always)]
pub fn correlate<T: Real, V: Vector<T>>(window: &Window, input: &[T], gradient: &[T], target: &mut [T]) {
    let (input, gradient): (&[V], &[V]) = (bytemuck::cast_slice(input), bytemuck::cast_slice(gradient));
    let (Window([depth, height, width]), totals) = (*window, bytemuck::cast_slice_mut::<T, V>(target));
    for (index, totals) in totals.chunks_mut(width.kernel).enumerate() {
        let (tap_z, tap_y) = (index / height.kernel, index % height.kernel);
        for (tap_x, total) in totals.iter_mut().enumerate() {
            let (across, mut sums) = (width.outputs_of(tap_x), [V::zero(); TOGETHER]);
            for z in depth.outputs_of(tap_z).filter(|_| !across.is_empty()) {
                for y in height.outputs_of(tap_y) {
                    let row = depth.input_of(z, tap_z) * height.input + height.input_of(y, tap_y);
                    let values = &input[row * width.input + width.input_of(across.start, tap_x)..];
                    let factors = &gradient[(z * height.output + y) * width.output..][across.clone()];
                    match width.stride {
                        1 => add_row_products(&mut sums, values, 1, factors),
                        step => add_row_products(&mut sums, values, step, factors),
                    }
                }
            }
            *total = total.add(sums[0].add(sums[1]).add(sums[2].add(sums[3])));
        }
    }
}

#[inline(always)]
fn add_row_products<T: Real, V: Vector<T>>(
    sums: &mut [V; TOGETHER],
    values: &[V],
    step: usize,
    factors: &[V],
) {
    let (whole, rest) = factors.as_chunks::<TOGETHER>();
    for (index, factors) in whole.iter().enumerate() {
        let values = &values[index * TOGETHER * step..][..=(TOGETHER - 1) * step];
        for (at, sum) in sums.iter_mut().enumerate() {
            *sum = values[at * step].mul_add(factors[at], *sum);
        }
    }
    for (at, sum) in sums.iter_mut().enumerate() {
        if let Some(&factor) = rest.get(at) {
            *sum = values[(whole.len() * TOGETHER + at) * step].mul_add(factor, *sum);
        }
    }
}
