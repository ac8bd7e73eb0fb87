//! Normalisation of each contiguous row by its own statistics: layer, instance and group normalisation.

use super::rows_per_part;
use crate::cpu::lanewise::{self, per_task};
use crate::cpu::simd::vectorize;
use crate::cpu::threads;
use crate::cpu::vector::Real;
use crate::error::Result;
use crate::memory::Scratch;

/// The rows of data that is not empty.
#[derive(Clone, Copy)]
pub struct Rows {
    pub length: usize,
    pub eps: f64,
    /// Whether gamma and beta have an element for each column. Otherwise the rows take theirs in turn.
    pub scales_columns: bool,
}

impl Rows {
    /// A row's mean and standard deviation.
    #[inline(always)]
    fn statistics<T: Real>(self, row: &[T]) -> (T, T) {
        let mean = T::from_f64(lanewise::sum(row, |x| x) / self.length as f64);
        let variance = lanewise::sum(row, |x| (x - mean) * (x - mean)) / self.length as f64;
        (mean, T::from_f64((variance + self.eps).sqrt()))
    }

    pub fn forward<T: Real>(
        self,
        [data, gamma, beta]: [&[T]; 3],
        [output, means, deviations]: [&mut [T]; 3],
    ) {
        let (length, each) = (self.length, per_task(self.length));
        let tasks =
            output.chunks_mut(each * length).zip(means.chunks_mut(each).zip(deviations.chunks_mut(each)));
        threads::for_each_item(tasks.enumerate(), |(task, (output, (means, deviations))), _| {
            vectorize(
                #[inline(always)]
                || {
                    for (at, output) in output.chunks_mut(length).enumerate() {
                        let row = task * each + at;
                        let data = &data[row * length..][..length];
                        (means[at], deviations[at]) = self.statistics(data);
                        let (mean, inverse, pairs) =
                            (means[at], T::ONE / deviations[at], output.iter_mut().zip(data));
                        if self.scales_columns {
                            for (((y, &x), &gamma), &beta) in pairs.zip(gamma).zip(beta) {
                                *y = (x - mean) * inverse * gamma + beta;
                            }
                        } else {
                            let (scale, shift) = (inverse * gamma[row % gamma.len()], beta[row % beta.len()]);
                            pairs.for_each(|(y, &x)| *y = (x - mean) * scale + shift);
                        }
                    }
                },
            )
        });
    }

    /// The gradients of data, gamma and beta. The statistics are taken again, which is cheap while a row is cached.
    pub fn backward<T: Real>(
        self,
        [data, gamma, head]: [&[T]; 3],
        [gradient, gamma_gradient, beta_gradient]: [&mut [T]; 3],
    ) -> Result<()> {
        let (length, count, rows) = (self.length, gamma.len(), data.len() / self.length);
        let each = rows_per_part(rows, length);
        let mut parts = Scratch::<f64>::zeroed(rows.div_ceil(each) * 2 * count)?;
        let tasks = gradient.chunks_mut(each * length).zip(parts.chunks_mut(2 * count));
        threads::for_each_item(tasks.enumerate(), |(task, (gradient, part)), _| {
            let (gamma_sums, beta_sums) = part.split_at_mut(count);
            vectorize(
                #[inline(always)]
                || {
                    for (gradient, row) in gradient.chunks_mut(length).zip(task * each..) {
                        let [data, head] = [data, head].map(|all| &all[row * length..][..length]);
                        let at = if self.scales_columns { 0..count } else { row % count..row % count + 1 };
                        let sums = [&mut gamma_sums[at.clone()], &mut beta_sums[at.clone()]];
                        self.backward_row([data, &gamma[at], head], gradient, sums);
                    }
                },
            )
        });
        for (which, gradient) in [gamma_gradient, beta_gradient].into_iter().enumerate() {
            for (at, gradient) in gradient.iter_mut().enumerate() {
                *gradient = T::from_f64(parts[which * count + at..].iter().step_by(2 * count).sum());
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn backward_row<T: Real>(
        self,
        [data, gamma, head]: [&[T]; 3],
        gradient: &mut [T],
        [gamma_sums, beta_sums]: [&mut [f64]; 2],
    ) {
        let (mean, deviation) = self.statistics(data);
        let inverse = T::ONE / deviation;
        let normal = |x: T| (x - mean) * inverse;
        let average = |sum: f64| T::from_f64(sum / self.length as f64);
        if let [gamma] = *gamma {
            let plain = lanewise::sum(head, |h| h);
            let weighted = lanewise::sum_of_three([data, head, head], |x, h, _| h * normal(x));
            (gamma_sums[0], beta_sums[0]) = (gamma_sums[0] + weighted, beta_sums[0] + plain);
            let (plain, weighted, scale) = (average(plain), average(weighted), gamma * inverse);
            for ((gradient, &x), &h) in gradient.iter_mut().zip(data).zip(head) {
                *gradient = (h - plain - normal(x) * weighted) * scale;
            }
            return;
        }
        let plain = average(lanewise::sum_of_three([data, head, gamma], |_, h, gamma| h * gamma));
        let weighted =
            average(lanewise::sum_of_three([data, head, gamma], |x, h, gamma| h * gamma * normal(x)));
        for (((gradient, &x), &h), &gamma) in gradient.iter_mut().zip(data).zip(head).zip(gamma) {
            *gradient = (h * gamma - plain - normal(x) * weighted) * inverse;
        }
        for (((gamma_sum, beta_sum), &x), &h) in gamma_sums.iter_mut().zip(beta_sums).zip(data).zip(head) {
            *gamma_sum += (h * normal(x)).to_f64();
            *beta_sum += h.to_f64();
        }
    }
}
