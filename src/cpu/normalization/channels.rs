//! Statistics and affine maps for each channel of `(outer, channels, inner)`: batch normalisation.

use super::rows_per_part;
use crate::cpu::lanewise::{self, per_task};
use crate::cpu::simd::vectorize;
use crate::cpu::threads;
use crate::cpu::vector::Real;
use crate::error::Result;
use crate::memory::Scratch;
use crate::shape::Shape;

/// The extent of data that is not empty.
#[derive(Clone, Copy)]
pub struct Channels {
    pub outer: usize,
    pub channels: usize,
    pub inner: usize,
}

/// A channel's map from `x` and `head` to `(x - center) * scale + shift + head * gain`.
#[derive(Clone, Copy)]
pub struct Affine {
    pub center: f64,
    pub scale: f64,
    pub shift: f64,
    pub gain: f64,
}

impl Channels {
    /// For an array whose channels lie along `axis`.
    pub fn along(shape: &Shape, axis: usize) -> Self {
        let (outer, channels, inner) = shape.around(axis);
        Self { outer, channels, inner }
    }

    /// Whether vectors go along one channel's planes. Otherwise they go across the channels.
    fn has_long_planes(self) -> bool {
        self.inner >= 32
    }

    fn width(self) -> usize {
        self.channels * self.inner
    }

    /// The mean and the biased variance of each channel.
    pub fn moments<T: Real>(self, data: &[T]) -> Result<Scratch<[f64; 2]>> {
        let count = (self.outer * self.inner) as f64;
        let mut moments = self.sums(data, data, &|_| 0.0, |_, _| T::ZERO, true)?;
        moments.iter_mut().for_each(|[mean, _]| *mean /= count);
        let squares =
            self.sums(data, data, &|channel| moments[channel][0], |_, offset| offset * offset, false)?;
        moments.iter_mut().zip(&*squares).for_each(|([_, variance], [_, sum])| *variance = sum / count);
        Ok(moments)
    }

    /// For each channel, the sums of `head` and of `head * (x - mean)`.
    pub fn gradient_sums<T: Real>(self, data: &[T], head: &[T], means: &[T]) -> Result<Scratch<[f64; 2]>> {
        self.sums(data, head, &|channel| means[channel].to_f64(), |head, offset| head * offset, true)
    }

    /// For each channel, the sums of `head`, if that is wanted, and of `term(head, x - center)`.
    #[inline(always)]
    fn sums<T: Real>(
        self,
        data: &[T],
        head: &[T],
        center: &(dyn Fn(usize) -> f64 + Sync),
        term: impl Fn(T, T) -> T + Sync,
        sums_head: bool,
    ) -> Result<Scratch<[f64; 2]>> {
        let (Self { outer, channels, inner }, width) = (self, self.width());
        let mut sums = Scratch::<[f64; 2]>::zeroed(channels)?;
        if self.has_long_planes() {
            let each = per_task(outer * inner);
            threads::for_each_chunk(&mut sums, each, |task, sums| {
                vectorize(
                    #[inline(always)]
                    || {
                        for (sums, channel) in sums.iter_mut().zip(task * each..) {
                            let center = T::from_f64(center(channel));
                            for start in (channel * inner..data.len()).step_by(width) {
                                let (x, head) = (&data[start..][..inner], &head[start..][..inner]);
                                sums[0] += if sums_head { lanewise::sum(head, |h| h) } else { 0.0 };
                                sums[1] +=
                                    lanewise::sum_of_three([x, head, x], |x, h, _| term(h, x - center));
                            }
                        }
                    },
                )
            });
            return Ok(sums);
        }

        let mut centers = Scratch::<T>::new(width)?;
        centers
            .chunks_mut(inner)
            .enumerate()
            .for_each(|(channel, run)| run.fill(T::from_f64(center(channel))));
        let rows = rows_per_part(outer, width);
        let mut parts = Scratch::<f64>::zeroed(outer.div_ceil(rows) * 2 * width)?;
        let tasks = parts.chunks_mut(2 * width).zip(data.chunks(rows * width).zip(head.chunks(rows * width)));
        threads::for_each_item(tasks, |(part, (data, head)), _| {
            let (firsts, seconds) = part.split_at_mut(width);
            vectorize(
                #[inline(always)]
                || {
                    for (x, head) in data.chunks(width).zip(head.chunks(width)) {
                        firsts.iter_mut().zip(head).for_each(|(sum, h)| *sum += h.to_f64());
                        for (((sum, &x), &h), &center) in seconds.iter_mut().zip(x).zip(head).zip(&*centers) {
                            *sum += term(h, x - center).to_f64();
                        }
                    }
                },
            )
        });
        for (index, row) in parts.chunks(width).enumerate() {
            for (sums, run) in sums.iter_mut().zip(row.chunks(inner)) {
                sums[index % 2] += run.iter().sum::<f64>();
            }
        }
        Ok(sums)
    }

    /// Applies each channel's map, and then limits the results to `clamp`. It fails only before its first write.
    pub fn apply<T: Real>(
        self,
        data: &[T],
        head: Option<&[T]>,
        affine: &dyn Fn(usize) -> Affine,
        clamp: Option<(T, T)>,
        output: &mut [T],
    ) -> Result<()> {
        let (run, copies) = if self.has_long_planes() { (self.inner, 1) } else { (self.width(), self.inner) };
        let len = self.channels * copies;
        let mut table = Scratch::<T>::new(4 * len)?;
        for channel in 0..self.channels {
            let Affine { center, scale, shift, gain } = affine(channel);
            for (row, value) in [center, scale, shift, gain].into_iter().enumerate() {
                table[row * len + channel * copies..][..copies].fill(T::from_f64(value));
            }
        }
        let [centers, scales, shifts, gains] = [0, 1, 2, 3].map(|row| &table[row * len..][..len]);
        let each = per_task(run);
        threads::for_each_chunk(output, each * run, |task, chunk| {
            vectorize(
                #[inline(always)]
                || {
                    let (low, high) = clamp.unwrap_or((T::LOWEST, T::HIGHEST));
                    let limited = move |y: T| {
                        let y = if low > y { low } else { y };
                        if high < y { high } else { y }
                    };
                    for (output, index) in chunk.chunks_mut(run).zip(task * each..) {
                        let pairs = output.iter_mut().zip(&data[index * run..][..run]);
                        let head = head.map_or(&[][..], |head| &head[index * run..][..run]);
                        if self.has_long_planes() {
                            let at = index % self.channels;
                            let (center, scale, shift, gain) =
                                (centers[at], scales[at], shifts[at], gains[at]);
                            pairs.for_each(|(y, &x)| *y = limited((x - center) * scale + shift));
                            output.iter_mut().zip(head).for_each(|(y, &h)| *y += h * gain);
                        } else {
                            for ((((y, &x), &center), &scale), &shift) in
                                pairs.zip(centers).zip(scales).zip(shifts)
                            {
                                *y = limited((x - center) * scale + shift);
                            }
                            output
                                .iter_mut()
                                .zip(head)
                                .zip(gains)
                                .for_each(|((y, &h), &gain)| *y += h * gain);
                        }
                    }
                },
            )
        });
        Ok(())
    }
}
