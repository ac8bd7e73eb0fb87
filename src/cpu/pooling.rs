//! Pooling and its gradient. Unless a function says otherwise, the spatial axes come last.

use super::channels_last::{Kind, Pixels, Weights};
use super::epilogue::Epilogue;
use super::per_channel::{Planes, Reduction, Spread};
use super::threads;
use super::vector::{Real, Vector, dispatch};
use super::window::{Axis, Window};
use crate::error::Result;
use crate::memory::Scratch;

/// Called on finished outputs of one plane, with the position of the first.
type Finish<'a, T> = &'a (dyn Fn(usize, &mut [T]) + Sync);

/// The elements that are worth a task of a simple loop.
const CHUNK: usize = 1 << 14;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pool {
    /// It passes over NaN. A window that misses the input gives the least finite number.
    Maximum,
    /// The divisor can count the padding, which is taken to be the same at both ends, but nothing beyond that.
    Average {
        count_padding: bool,
    },
    Sum,
    /// The root of the sum of squares.
    SquareNorm,
    /// The cube root of the sum of cubes.
    CubeNorm,
}

#[derive(Clone, Copy, Debug)]
pub struct Pooling {
    pub pool: Pool,
    /// Batch size times channels.
    pub planes: usize,
    /// Its dilation is 1, and its input is not empty.
    pub window: Window,
}

impl Pooling {
    pub fn forward<T: Real>(&self, input: &[T], output: &mut [T]) -> Result<()> {
        if output.is_empty() {
            return Ok(());
        }
        let mut sum_then =
            |input: &[T], finish: Finish<T>| self.reduce(Reduction::Sum, input, output, finish);
        match self.pool {
            Pool::Maximum => self.reduce(Reduction::Maximum, input, output, &|_, _| {}),
            Pool::Sum => sum_then(input, &|_, _| {}),
            Pool::Average { count_padding } => {
                let divisors = self.divisors::<T>(count_padding)?;
                sum_then(input, &|first, values| {
                    values.iter_mut().zip(&divisors[first..]).for_each(|(value, &divisor)| *value /= divisor);
                })
            }
            Pool::SquareNorm => {
                sum_then(&computed(input.len(), |at| input[at] * input[at])?, &|_, values| {
                    values.iter_mut().for_each(|value| *value = value.sqrt());
                })
            }
            Pool::CubeNorm => {
                sum_then(&computed(input.len(), |at| input[at] * input[at] * input[at])?, &|_, values| {
                    values.iter_mut().for_each(|value| *value = T::from_f64(value.to_f64().cbrt()));
                })
            }
        }
    }

    /// Whether [`Pooling::forward_channels_last`] applies. It takes each sum in one go, so windows can't be huge.
    pub fn suits_channels_last(&self) -> bool {
        let lands = |axis: &Axis| !axis.taps_of(0).is_empty() && !axis.taps_of(axis.output - 1).is_empty();
        !matches!(self.pool, Pool::SquareNorm | Pool::CubeNorm)
            && self.planes * self.window.outputs() > 0
            && self.window.taps() <= self.window.inputs().clamp(64, 4096)
            && self.window.0.iter().all(lands)
    }

    pub fn forward_channels_last(&self, channels: usize, input: &[f32], output: &mut [f32]) -> Result<()> {
        let (kind, divisors) = match self.pool {
            Pool::Maximum => (Kind::Maximum, None),
            Pool::Average { count_padding } => (Kind::Sum, Some(self.divisors::<f32>(count_padding)?)),
            _ => (Kind::Sum, None),
        };
        let (batch, window) = (self.planes / channels, self.window);
        let pixels =
            Pixels { kind, batch, groups: 1, input_channels: channels, output_channels: channels, window };
        pixels.prepare()?.run(input, Weights::plain(&[]), output, &Epilogue::default());
        if let Some(divisors) = divisors {
            let together = CHUNK.div_ceil(channels);
            threads::for_each_chunk(output, together * channels, |task, pixels| {
                for (values, pixel) in pixels.chunks_mut(channels).zip(task * together..) {
                    let divisor = divisors[pixel % divisors.len()];
                    values.iter_mut().for_each(|value| *value /= divisor);
                }
            });
        }
        Ok(())
    }

    /// Overwrites `input_gradient`. Only the maximum and the norms read `input` and `output`.
    pub fn backward<T: Real>(
        &self,
        input: &[T],
        output: &[T],
        gradient: &[T],
        input_gradient: &mut [T],
    ) -> Result<()> {
        if input_gradient.is_empty() || gradient.is_empty() {
            input_gradient.fill(T::ZERO);
            return Ok(());
        }

        match self.pool {
            Pool::Maximum => self.spread(Spread::ToMaximum { input, output }, gradient, input_gradient),
            Pool::Sum => self.spread(Spread::Whole, gradient, input_gradient),
            Pool::Average { count_padding } => {
                let divisors = self.divisors::<T>(count_padding)?;
                let mut shares = Scratch::new(gradient.len())?;
                let chunk = CHUNK.next_multiple_of(divisors.len());
                threads::for_each_chunk(&mut shares, chunk, |task, shares| {
                    shares.copy_from_slice(&gradient[task * chunk..][..shares.len()]);
                    for plane in shares.chunks_mut(divisors.len()) {
                        plane.iter_mut().zip(&*divisors).for_each(|(share, &divisor)| *share /= divisor);
                    }
                });
                self.spread(Spread::Whole, &shares, input_gradient)
            }
            Pool::SquareNorm | Pool::CubeNorm => {
                // The derivative is (input / output) to the power p - 1, and 0 is a subgradient where the output is 0.
                let power = |value: T| if self.pool == Pool::CubeNorm { value * value } else { value };
                let share = |at: usize| {
                    if output[at] == T::ZERO { T::ZERO } else { gradient[at] / power(output[at]) }
                };
                self.spread(Spread::Whole, &computed(gradient.len(), share)?, input_gradient)?;
                input_gradient.iter_mut().zip(input).for_each(|(gradient, &value)| *gradient *= power(value));
                Ok(())
            }
        }
    }

    /// Whether each plane has one window that covers it, and is long enough to fill vectors by itself.
    fn is_global(&self) -> bool {
        let covers = |axis: &Axis| axis.output == 1 && axis.taps_of(0).len() == axis.input;
        self.window.0.iter().all(covers) && self.window.inputs() >= 128
    }

    fn reduce<T: Real>(
        &self,
        reduction: Reduction<T>,
        input: &[T],
        output: &mut [T],
        finish: Finish<T>,
    ) -> Result<()> {
        if !self.is_global() {
            let planes = Planes { count: self.planes, window: self.window };
            return planes.reduce(reduction, input, output, &|_, first, values| finish(first, values));
        }
        let (len, maximum) = (self.window.inputs(), matches!(reduction, Reduction::Maximum));
        let together = CHUNK.div_ceil(len);
        threads::for_each_chunk(output, together, |task, results| {
            for (result, plane) in results.chunks_mut(1).zip(input[task * together * len..].chunks(len)) {
                result[0] =
                    if maximum { dispatch!(greatest::<T>(plane)) } else { dispatch!(total::<T>(plane)) };
                finish(0, result);
            }
        });
        Ok(())
    }

    fn spread<T: Real>(&self, spread: Spread<T>, gradient: &[T], input_gradient: &mut [T]) -> Result<()> {
        if !self.is_global() {
            return Planes { count: self.planes, window: self.window }.spread(
                spread,
                gradient,
                input_gradient,
            );
        }
        let len = self.window.inputs();
        let together = CHUNK.div_ceil(len);
        threads::for_each_chunk(input_gradient, together * len, |task, planes| {
            for (plane, target) in (task * together..).zip(planes.chunks_mut(len)) {
                let Spread::ToMaximum { input, output } = spread else {
                    target.fill(gradient[plane]);
                    continue;
                };
                target.fill(T::ZERO);
                if let Some(first) =
                    input[plane * len..][..len].iter().position(|&value| value == output[plane])
                {
                    target[first] = gradient[plane];
                }
            }
        });
        Ok(())
    }

    /// What an average divides by at each position.
    fn divisors<T: Real>(&self, count_padding: bool) -> Result<Scratch<T>> {
        let padded = |axis: Axis| Axis { input: axis.input + 2 * axis.pad, pad: 0, ..axis };
        let axes = if count_padding { self.window.0.map(padded) } else { self.window.0 };
        computed(self.window.outputs(), |mut position| {
            let mut count = 1f64;
            for axis in axes.iter().rev() {
                count *= axis.taps_of(position % axis.output).len() as f64;
                position /= axis.output;
            }
            // A window that has nothing averages to zero.
            T::from_f64(count.max(1.0))
        })
    }
}

#[inline(always)]
fn total<T: Real, V: Vector<T>>(values: &[T]) -> T {
    // Short sums, added up in float64, keep the error small on a plane of any size.
    let mut total = 0.0;
    for stretch in values.chunks(64 * V::LANES) {
        let mut sum = V::zero();
        for part in stretch.chunks(V::LANES) {
            sum = sum.add(V::load_first(part));
        }
        total += sum.sum().to_f64();
    }
    T::from_f64(total)
}

#[inline(always)]
fn greatest<T: Real, V: Vector<T>>(values: &[T]) -> T {
    let mut best = V::load(&values[values.len() - V::LANES..]).max(V::splat(T::LOWEST));
    for part in values.chunks_exact(V::LANES) {
        best = V::load(part).max(best);
    }
    best.values().iter().fold(T::LOWEST, |best, &value| if value > best { value } else { best })
}

fn computed<T: Real>(len: usize, element: impl Fn(usize) -> T + Sync) -> Result<Scratch<T>> {
    let mut values = Scratch::new(len)?;
    threads::for_each_chunk(&mut values, CHUNK, |chunk, values| {
        (chunk * CHUNK..).zip(values).for_each(|(at, value)| *value = element(at));
    });
    Ok(values)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cpu::testing::{any_window, assert_close, chooser, noise, transposed};

    fn check(pool: Pool, planes: usize, window: Window) {
        let (inputs, outputs) = (window.inputs(), window.outputs());
        // Coarse values make ties for the maximum.
        let input: Vec<f64> =
            noise::<f64>(planes * inputs, 1).iter().map(|x| (4.0 * x).round() + 5.0).collect();
        let gradient = noise::<f64>(planes * outputs, 2);
        let mut windows = vec![Vec::new(); outputs];
        window.contacts().into_iter().for_each(|[output, _, input]| windows[output].push(input));
        let (mut expected, mut expected_gradient) = (Vec::new(), vec![0.0; input.len()]);
        for (at, gradient) in gradient.iter().enumerate() {
            let members = || windows[at % outputs].iter().map(|member| at / outputs * inputs + member);
            let sum = |power: i32| members().map(|member| input[member].powi(power)).sum::<f64>();
            let result = match pool {
                Pool::Maximum => members().map(|member| input[member]).fold(f64::MIN, f64::max),
                Pool::Average { count_padding: true } => sum(1) / window.taps() as f64,
                Pool::Average { count_padding: false } => sum(1) / sum(0),
                Pool::Sum => sum(1),
                Pool::SquareNorm => sum(2).sqrt(),
                Pool::CubeNorm => sum(3).cbrt(),
            };
            expected.push(result);
            for member in members() {
                expected_gradient[member] += gradient
                    * match pool {
                        Pool::Maximum => {
                            f64::from(members().find(|&first| input[first] == result) == Some(member))
                        }
                        Pool::Average { .. } | Pool::Sum => result / sum(1),
                        Pool::SquareNorm => input[member] / result,
                        Pool::CubeNorm => (input[member] / result).powi(2),
                    };
            }
        }
        let [input, gradient] =
            [input, gradient].map(|all| all.iter().map(|&x| x as f32).collect::<Vec<_>>());
        let pooling = Pooling { pool, planes, window };
        let (mut output, mut input_gradient) = (vec![f32::NAN; gradient.len()], vec![f32::NAN; input.len()]);
        pooling.forward(&input, &mut output).unwrap();
        assert_close(&output, &expected, 1e-5, &pooling);
        pooling.backward(&input, &output, &gradient, &mut input_gradient).unwrap();
        assert_close(&input_gradient, &expected_gradient, 1e-5, &pooling);
        if pooling.suits_channels_last() {
            let channels = if planes.is_multiple_of(2) { planes / 2 } else { planes };
            output.fill(f32::NAN);
            pooling
                .forward_channels_last(channels, &transposed(&input, channels, inputs), &mut output)
                .unwrap();
            assert_close(&transposed(&output, outputs, channels), &expected, 1e-5, &pooling);
        }
    }

    #[test]
    fn pooling_matches_the_definition() {
        let windows: [&[[usize; 5]]; 8] = [
            &[[45, 45, 1, 1, 0]; 2],
            &[[3100, 2, 5, 1, 0]],
            &[[80, 5, 1, 1, 2], [40, 2, 2, 1, 0]],
            &[[2500, 4, 3, 1, 2]],
            &[[7, 7, 1, 1, 0]; 2],
            &[[61, 3, 2, 1, 1], [40, 3, 2, 1, 1]],
            &[[5, 1, 1, 1, 0]; 2],
            &[[4, 2, 1, 1, 1], [5, 3, 2, 1, 0], [9, 2, 1, 1, 1]],
        ];
        let averages = [true, false].map(|count_padding| Pool::Average { count_padding });
        for pool in [Pool::Maximum, Pool::Sum, Pool::SquareNorm, Pool::CubeNorm].into_iter().chain(averages) {
            for axes in windows {
                check(pool, 37, Window::padded(axes));
            }
            for mut choose in (0..60).map(chooser) {
                check(pool, choose(1..20), any_window(&mut choose, 1));
            }
        }
    }

    #[test]
    fn a_maximum_passes_over_nan() {
        for len in [3, 200] {
            let pooling =
                Pooling { pool: Pool::Maximum, planes: 2, window: Window::padded(&[[len, len, 1, 1, 0]]) };
            let (mut input, mut output) = (vec![f32::NAN; 2 * len], [0.0; 2]);
            input[1] = -5.0;
            pooling.forward(&input, &mut output).unwrap();
            assert_eq!(output, [-5.0, f32::NEG_INFINITY]);
            pooling.forward_channels_last(2, &input, &mut output).unwrap();
            assert_eq!(output, [f32::NEG_INFINITY, -5.0]);
        }
    }
}
