//! Sums and maxima of slices, kept in many independent lanes so that a loop inside
//! [`vectorize`](super::simd::vectorize) turns them into SIMD code. Every instruction set gives the same bits.

use super::math;
use super::vector::Real;
use crate::dtype::Number;

const LANES: usize = 32;
/// Lanes are added to a total in double precision after this many elements, so long sums stay accurate.
const BLOCK: usize = 64 * LANES;

/// The elementary functions of both floating-point types; those of `f32` vectorise.
pub trait Elementary: Real {
    fn exp(self) -> Self;
    fn log(self) -> Self;
}

impl Elementary for f32 {
    #[inline(always)]
    fn exp(self) -> Self {
        math::exp(self)
    }
    #[inline(always)]
    fn log(self) -> Self {
        math::log(self)
    }
}

impl Elementary for f64 {
    #[inline(always)]
    fn exp(self) -> Self {
        f64::exp(self)
    }
    #[inline(always)]
    fn log(self) -> Self {
        self.ln()
    }
}

#[inline(always)]
fn fold<T: Real>(
    [a, b, c]: [&[T]; 3],
    start: T,
    term: &impl Fn(T, T, T) -> T,
    join: impl Fn(T, T) -> T,
) -> T {
    let (a, b, c) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>(), c.as_chunks::<LANES>());
    let mut lanes = [start; LANES];
    for ((a, b), c) in a.0.iter().zip(b.0).zip(c.0) {
        for lane in 0..LANES {
            lanes[lane] = join(lanes[lane], term(a[lane], b[lane], c[lane]));
        }
    }
    let mut rest = [start; LANES];
    for (((lane, &a), &b), &c) in rest.iter_mut().zip(a.1).zip(b.1).zip(c.1) {
        *lane = join(start, term(a, b, c));
    }
    let quarter: [T; 8] = std::array::from_fn(|lane| {
        let part = |at: usize| join(lanes[lane + 8 * at], rest[lane + 8 * at]);
        join(join(part(0), part(1)), join(part(2), part(3)))
    });
    let half: [T; 4] = std::array::from_fn(|lane| join(quarter[lane], quarter[lane + 4]));
    join(join(half[0], half[2]), join(half[1], half[3]))
}

/// The sum of `term` over three slices of one length.
#[inline(always)]
pub(super) fn sum_of_three<T: Real>([a, b, c]: [&[T]; 3], term: impl Fn(T, T, T) -> T) -> f64 {
    if a.len() < LANES / 2 {
        return a.iter().zip(b).zip(c).fold(T::ZERO, |sum, ((&a, &b), &c)| sum + term(a, b, c)).to_f64();
    }
    let mut total = 0.0;
    for ((a, b), c) in a.chunks(BLOCK).zip(b.chunks(BLOCK)).zip(c.chunks(BLOCK)) {
        total += fold([a, b, c], T::ZERO, &term, T::plus).to_f64();
    }
    total
}

#[inline(always)]
pub(super) fn sum<T: Real>(values: &[T], term: impl Fn(T) -> T) -> f64 {
    sum_of_three(
        [values; 3],
        #[inline(always)]
        |value, _, _| term(value),
    )
}

/// The greatest `term` that is not NaN.
#[inline(always)]
pub(super) fn greatest<T: Real>(values: &[T], term: impl Fn(T) -> T) -> T {
    fold([values; 3], T::LOWEST, &|value, _, _| term(value), |a, b| if b > a { b } else { a })
}

/// Replaces the values with their running totals.
pub fn add_up<'a, T: Number>(mut values: impl Iterator<Item = &'a mut T>) {
    let Some(&mut mut total) = values.next() else { return };
    for value in values {
        total = total.plus(*value);
        *value = total;
    }
}

/// How many items of `len` elements make a task that is worth handing to a thread.
pub fn per_task(len: usize) -> usize {
    ((1 << 14) / len.max(1)).max(1)
}
