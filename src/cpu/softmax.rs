//! Softmax and its logarithm along the middle axis of `(outer, length, inner)`, and their gradients.

use super::disjoint::Disjoint;
use super::lanewise::{self, Elementary, per_task};
use super::simd::{InstructionSet, instruction_set, prefetch, vectorize};
use super::{math, threads};
use crate::dtype::DType;

/// How many neighbouring distributions go together when they are not contiguous.
const BAND: usize = 128;
/// How many elements of a row are computed between two rounds of prefetching.
const STRETCH: usize = 128;
/// Rows below this length would leave too much of their work to the ends of the vector loops.
const SHORT: usize = 32;

#[derive(Clone, Copy)]
pub struct Softmax {
    pub length: usize,
    pub inner: usize,
    /// What the input is multiplied by first.
    pub factor: f64,
    pub is_log: bool,
}

/// Up to `BAND` neighbouring distributions of an output.
struct Band<'a, T> {
    output: &'a Disjoint<'a, T>,
    /// The number of the first among all distributions.
    first: usize,
    start: usize,
    width: usize,
    stride: usize,
}

impl<T> Band<'_, T> {
    #[inline(always)]
    fn of<'b>(&self, input: &'b [T], position: usize) -> &'b [T] {
        &input[self.start + position * self.stride..][..self.width]
    }

    #[inline(always)]
    fn output(&mut self, position: usize) -> &mut [T] {
        // SAFETY: bands share no elements, and this one stays borrowed.
        unsafe { self.output.part(self.start + position * self.stride, self.width) }
    }
}

/// The commonest row, with a cheaper exponential, summed as it is computed.
#[inline(always)]
fn plain_row(input: &[f32], output: &mut [f32], is_log: bool) {
    const LANES: usize = 16;
    /// How many elements are summed in float32 before their sum is widened.
    const RUN: usize = 64 * LANES;
    let (top, length, mut sum) = (lanewise::greatest(input, |x| x), input.len(), 0.0);
    for (output, input) in output.chunks_mut(RUN).zip(input.chunks(RUN)) {
        let ((outputs, output_rest), (inputs, input_rest)) =
            (output.as_chunks_mut::<LANES>(), input.as_chunks::<LANES>());
        let mut sums = [0.0; LANES];
        for (output, input) in outputs.iter_mut().zip(inputs) {
            // The next row arrives while the arithmetic keeps the core busy.
            prefetch(input.as_ptr().wrapping_add(length));
            prefetch(output.as_ptr().wrapping_add(length));
            let mut terms = *input;
            for (term, sum) in terms.iter_mut().zip(&mut sums) {
                *term = math::decay(*term - top);
                *sum += *term;
            }
            *output = terms;
        }
        output_rest.iter_mut().zip(input_rest).for_each(|(y, &x)| *y = math::decay(x - top));
        sum += f64::from(sums.iter().sum::<f32>() + output_rest.iter().sum::<f32>());
    }
    if is_log {
        let shift = sum.ln() as f32;
        return output.iter_mut().zip(input).for_each(|(y, &x)| *y = x - top - shift);
    }
    let scale = sum.recip() as f32;
    output.iter_mut().for_each(|y| *y *= scale);
}

impl Softmax {
    /// With `lengths`, only that many leading elements of each distribution count, and the rest become 0.
    pub fn forward<T: Elementary>(self, input: &[T], lengths: Option<&[usize]>, output: &mut [T]) {
        let counted = |index: usize| lengths.map_or(self.length, |lengths| lengths[index].min(self.length));
        if self.inner > 1 {
            return self.for_each_band(
                output,
                #[inline(always)]
                |band| self.forward_band(input, counted, band),
            );
        }
        if self.length < SHORT && lengths.is_none() {
            return threads::for_each_chunk(output, per_task(self.length) * self.length, |task, chunk| {
                let input = input[task * per_task(self.length) * self.length..].chunks(BAND * self.length);
                for (output, input) in chunk.chunks_mut(BAND * self.length).zip(input) {
                    vectorize(
                        #[inline(always)]
                        || self.forward_short_rows(input, output),
                    );
                }
            });
        }
        let is_plain = T::DTYPE == DType::Float32 && self.factor == 1.0 && lengths.is_none();
        if is_plain && instruction_set() != InstructionSet::Portable {
            let input: &[f32] = bytemuck::cast_slice(input);
            return self.for_each_row(
                bytemuck::cast_slice_mut::<T, f32>(output),
                #[inline(always)]
                |row, output| plain_row(&input[row * self.length..][..self.length], output, self.is_log),
            );
        }
        self.for_each_row(
            output,
            #[inline(always)]
            |row, output| {
                let (output, masked) = output.split_at_mut(counted(row));
                masked.fill(T::ZERO);
                self.forward_row(&input[row * self.length..][..output.len()], output);
            },
        );
    }

    /// The gradient of the input, from the output and its gradient.
    pub fn backward<T: Elementary>(self, head: &[T], output: &[T], gradient: &mut [T]) {
        let factor = T::from_f64(self.factor);
        if self.is_log {
            self.backward_with(
                head,
                output,
                gradient,
                |h, _| h,
                #[inline(always)]
                move |h, y: T, sum| (h - y.exp() * sum) * factor,
            );
        } else {
            self.backward_with(head, output, gradient, |h, y| h * y, move |h, y, sum| y * (h - sum) * factor);
        }
    }

    /// The factor's sign and size. Applying the size after the greatest element is taken off loses no digits.
    #[inline(always)]
    fn scales<T: Elementary>(self) -> (T, T) {
        (T::from_f64(self.factor.signum()), T::from_f64(self.factor.abs()))
    }

    #[inline(always)]
    fn forward_row<T: Elementary>(self, input: &[T], output: &mut [T]) {
        let (sign, size) = self.scales::<T>();
        let top = lanewise::greatest(input, |x| x * sign);
        for (output, stretch) in output.chunks_mut(STRETCH).zip(input.chunks(STRETCH)) {
            // The next row arrives while the arithmetic keeps the core busy.
            for at in (0..STRETCH).step_by(64 / size_of::<T>()) {
                prefetch(stretch.as_ptr().wrapping_add(self.length + at));
                prefetch(output.as_ptr().wrapping_add(self.length + at));
            }
            for (y, &x) in output.iter_mut().zip(stretch) {
                *y = ((x * sign - top) * size).exp();
            }
        }
        let sum = lanewise::sum(output, |y| y);
        if self.is_log {
            let shift = T::from_f64(sum.ln());
            output.iter_mut().zip(input).for_each(|(y, &x)| *y = (x * sign - top) * size - shift);
        } else {
            let scale = T::from_f64(sum.recip());
            output.iter_mut().for_each(|y| *y *= scale);
        }
    }

    /// Up to [`BAND`] rows, whose exponentials are taken in one loop.
    #[inline(always)]
    fn forward_short_rows<T: Elementary>(self, input: &[T], output: &mut [T]) {
        let ((sign, size), length) = (self.scales::<T>(), self.length);
        let (mut tops, mut sums) = ([T::LOWEST; BAND], [T::ZERO; BAND]);
        for ((output, input), top) in output.chunks_mut(length).zip(input.chunks(length)).zip(&mut tops) {
            *top = input.iter().fold(T::LOWEST, |top, &x| if x * sign > top { x * sign } else { top });
            output.fill(*top);
        }
        output.iter_mut().zip(input).for_each(
            #[inline(always)]
            |(y, &x)| *y = ((x * sign - *y) * size).exp(),
        );
        for (terms, sum) in output.chunks(length).zip(&mut sums) {
            *sum = terms.iter().fold(T::ZERO, |sum, &term| sum + term);
        }
        for sum in &mut sums[..output.len() / length] {
            *sum = if self.is_log { sum.log() } else { T::ONE / *sum };
        }
        for (row, (output, input)) in output.chunks_mut(length).zip(input.chunks(length)).enumerate() {
            let (top, sum) = (tops[row], sums[row]);
            if self.is_log {
                output.iter_mut().zip(input).for_each(|(y, &x)| *y = (x * sign - top) * size - sum);
            } else {
                output.iter_mut().for_each(|y| *y *= sum);
            }
        }
    }

    #[inline(always)]
    fn forward_band<T: Elementary>(self, input: &[T], counted: impl Fn(usize) -> usize, mut band: Band<T>) {
        let (sign, size) = self.scales::<T>();
        let (mut counts, mut tops, mut sums) = ([0; BAND], [T::LOWEST; BAND], [T::ZERO; BAND]);
        counts[..band.width].iter_mut().zip(band.first..).for_each(|(count, index)| *count = counted(index));
        for position in 0..self.length {
            for ((top, &x), &count) in tops.iter_mut().zip(band.of(input, position)).zip(&counts) {
                *top = if (position < count) & (x * sign > *top) { x * sign } else { *top };
            }
        }
        for position in 0..self.length {
            let pairs = band.of(input, position).iter().zip(band.output(position));
            for ((((&x, y), sum), &top), &count) in pairs.zip(&mut sums).zip(&tops).zip(&counts) {
                let exponent = (x * sign - top) * size;
                let term = (if position < count { exponent } else { T::LOWEST }).exp();
                *sum += term;
                *y = if self.is_log { exponent } else { term };
            }
        }
        for sum in &mut sums[..band.width] {
            *sum = if self.is_log { sum.log() } else { T::ONE / *sum };
        }
        for position in 0..self.length {
            for ((y, &sum), &count) in band.output(position).iter_mut().zip(&sums).zip(&counts) {
                let value = if self.is_log { *y - sum } else { *y * sum };
                *y = if position < count { value } else { T::ZERO };
            }
        }
    }

    /// Each element's gradient is `result(head, output, the distribution's sum of term(head, output))`.
    #[inline(always)]
    fn backward_with<T: Elementary>(
        self,
        head: &[T],
        output: &[T],
        gradient: &mut [T],
        term: impl Fn(T, T) -> T + Sync,
        result: impl Fn(T, T, T) -> T + Copy + Sync,
    ) {
        if self.inner == 1 {
            return self.for_each_row(
                gradient,
                #[inline(always)]
                |row, gradient| {
                    // The loops vectorise only if what they captured is a copy, which no store can change.
                    let result = { result };
                    let [head, output] = [head, output].map(|all| &all[row * self.length..][..self.length]);
                    let sum =
                        T::from_f64(lanewise::sum_of_three([head, output, output], |h, y, _| term(h, y)));
                    for ((gradient, &h), &y) in gradient.iter_mut().zip(head).zip(output) {
                        *gradient = result(h, y, sum);
                    }
                },
            );
        }
        self.for_each_band(
            gradient,
            #[inline(always)]
            |mut band| {
                let (mut sums, result) = ([T::ZERO; BAND], { result });
                for position in 0..self.length {
                    let pairs = band.of(head, position).iter().zip(band.of(output, position));
                    pairs.zip(&mut sums).for_each(|((&h, &y), sum)| *sum += term(h, y));
                }
                for position in 0..self.length {
                    let pairs = band.of(head, position).iter().zip(band.of(output, position));
                    for (((&h, &y), &sum), gradient) in pairs.zip(&sums).zip(band.output(position)) {
                        *gradient = result(h, y, sum);
                    }
                }
            },
        );
    }

    #[inline(always)]
    fn for_each_row<T: Send>(self, output: &mut [T], work: impl Fn(usize, &mut [T]) + Sync) {
        let rows = per_task(self.length);
        threads::for_each_chunk(output, rows * self.length, |task, chunk| {
            vectorize(
                #[inline(always)]
                || {
                    for (row, output) in chunk.chunks_mut(self.length).enumerate() {
                        work(task * rows + row, output);
                    }
                },
            )
        });
    }

    #[inline(always)]
    fn for_each_band<T: Send>(self, output: &mut [T], work: impl Fn(Band<T>) + Sync) {
        let Self { length, inner, .. } = self;
        let across = inner.div_ceil(BAND);
        let bands = output.len().checked_div(length * inner).unwrap_or(0) * across;
        let (each, output) = (per_task(length * inner.min(BAND)), &Disjoint::new(output));
        threads::for_each(bands.div_ceil(each), |task, _| {
            for band in task * each..bands.min((task + 1) * each) {
                let (outer, column) = (band / across, band % across * BAND);
                let (first, start) = (outer * inner + column, outer * length * inner + column);
                vectorize(
                    #[inline(always)]
                    || work(Band { output, first, start, width: BAND.min(inner - column), stride: inner }),
                );
            }
        });
    }
}
