//! The transforms of one line of a tile, for the interpolation points 0, 1, -1, then 2, -2 if `TILE` is 4, then
//! infinity. With a `TILE` of 2, the last two entries on each side are unused.

use crate::cpu::vector::{Real, Vector};

/// `value * factor + addend`.
#[inline(always)]
fn scaled<T: Real, V: Vector<T>>(factor: f64, value: V, addend: V) -> V {
    value.mul_add(V::splat(T::from_f64(factor)), addend)
}

#[inline(always)]
pub fn input_line<T: Real, V: Vector<T>, const TILE: usize>(d: [V; 6]) -> [V; 6] {
    if TILE == 2 {
        return [d[0].sub(d[2]), d[1].add(d[2]), d[2].sub(d[1]), d[1].sub(d[3]), V::zero(), V::zero()];
    }
    let (even, odd) = (scaled(-4.0, d[2], d[4]), scaled(-4.0, d[1], d[3]));
    let (even_gap, odd_gap) = (d[4].sub(d[2]), d[3].sub(d[1]));
    [
        scaled(4.0, d[0], scaled(-5.0, d[2], d[4])),
        even.add(odd),
        even.sub(odd),
        scaled(2.0, odd_gap, even_gap),
        scaled(-2.0, odd_gap, even_gap),
        scaled(4.0, d[1], scaled(-5.0, d[3], d[5])),
    ]
}

/// The constant factor of each result is left to [`output_line`], which runs far less often.
#[inline(always)]
pub fn filter_line<T: Real, V: Vector<T>, const TILE: usize>(g: [V; 3]) -> [V; 6] {
    let ends = g[0].add(g[2]);
    if TILE == 2 {
        return [g[0], ends.add(g[1]), ends.sub(g[1]), g[2], V::zero(), V::zero()];
    }
    let at_two = scaled(4.0, g[2], g[0]);
    [g[0], ends.add(g[1]), ends.sub(g[1]), scaled(2.0, g[1], at_two), scaled(-2.0, g[1], at_two), g[2]]
}

#[inline(always)]
pub fn output_line<T: Real, V: Vector<T>, const TILE: usize>(m: [V; 6]) -> [V; 4] {
    let (sum, difference) = (m[1].add(m[2]), m[1].sub(m[2]));
    if TILE == 2 {
        return [scaled(0.5, sum, m[0]), scaled(0.5, difference, V::zero().sub(m[3])), V::zero(), V::zero()];
    }
    let factor = V::splat(T::from_f64(-1.0 / 6.0));
    let (sum, difference) = (sum.mul(factor), difference.mul(factor));
    let (far_sum, far_difference) = (m[3].add(m[4]), m[3].sub(m[4]));
    [
        scaled(0.25, m[0], scaled(1.0 / 24.0, far_sum, sum)),
        scaled(1.0 / 12.0, far_difference, difference),
        scaled(1.0 / 6.0, far_sum, sum),
        scaled(1.0 / 3.0, far_difference, difference).add(m[5]),
    ]
}

/// The transpose of [`output_line`].
#[inline(always)]
pub fn output_gradient_line<T: Real, V: Vector<T>, const TILE: usize>(y: [V; 4]) -> [V; 6] {
    let zero = V::zero();
    if TILE == 2 {
        let half = scaled(0.5, y[0], zero);
        return [y[0], scaled(0.5, y[1], half), scaled(-0.5, y[1], half), zero.sub(y[1]), zero, zero];
    }
    let (even, odd) = (scaled(-1.0 / 6.0, y[0].add(y[2]), zero), scaled(-1.0 / 6.0, y[1].add(y[3]), zero));
    let far_even = scaled(1.0 / 24.0, y[0], scaled(1.0 / 6.0, y[2], zero));
    let far_odd = scaled(1.0 / 12.0, y[1], scaled(1.0 / 3.0, y[3], zero));
    [
        scaled(0.25, y[0], zero),
        even.add(odd),
        even.sub(odd),
        far_even.add(far_odd),
        far_even.sub(far_odd),
        y[3],
    ]
}

/// The transpose of [`filter_line`].
#[inline(always)]
pub fn filter_gradient_line<T: Real, V: Vector<T>, const TILE: usize>(u: [V; 6]) -> [V; 3] {
    let (sum, difference) = (u[1].add(u[2]), u[1].sub(u[2]));
    if TILE == 2 {
        return [u[0].add(sum), difference, sum.add(u[3])];
    }
    let far_sum = u[3].add(u[4]);
    [u[0].add(sum).add(far_sum), scaled(2.0, u[3].sub(u[4]), difference), scaled(4.0, far_sum, sum).add(u[5])]
}
