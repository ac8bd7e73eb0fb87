//! The transforms of one line of a tile. With `tile` outputs it has `tile + taps - 1` points: 0, the
//! first few pairs of ±1, ±2 and ±1/2, and infinity. Entries beyond those are unused. The counts are constants once
//! the functions are inlined.

use crate::cpu::vector::{Real, Vector};

pub const MAX_POINTS: usize = 8;
pub type Line<V> = [V; MAX_POINTS];

const PAIRS: [f64; 3] = [1.0, 2.0, 0.5];

/// `value * factor + addend`.
#[inline(always)]
fn scaled<T: Real, V: Vector<T>>(factor: f64, value: V, addend: V) -> V {
    if factor == 1.0 { value.add(addend) } else { value.mul_add(V::splat(T::from_f64(factor)), addend) }
}

#[inline(always)]
fn times<T: Real, V: Vector<T>>(factor: f64, value: V) -> V {
    value.mul(V::splat(T::from_f64(factor)))
}

#[inline(always)]
pub fn input_line<T: Real, V: Vector<T>>(d: Line<V>, points: usize) -> Line<V> {
    let zero = V::zero();
    match points {
        1 => d,
        4 => [d[0].sub(d[2]), d[1].add(d[2]), d[2].sub(d[1]), d[3].sub(d[1]), zero, zero, zero, zero],
        6 => {
            let (even, odd) = (scaled(-4.0, d[2], d[4]), scaled(-4.0, d[1], d[3]));
            let (even_gap, odd_gap) = (d[4].sub(d[2]), d[3].sub(d[1]));
            [
                scaled(4.0, d[0], scaled(-5.0, d[2], d[4])),
                even.add(odd),
                even.sub(odd),
                scaled(2.0, odd_gap, even_gap),
                scaled(-2.0, odd_gap, even_gap),
                scaled(4.0, d[1], scaled(-5.0, d[3], d[5])),
                zero,
                zero,
            ]
        }
        _ => {
            let (even_1, odd_1) = (scaled(-4.25, d[4], d[2].add(d[6])), scaled(-4.25, d[3], d[1].add(d[5])));
            let even_2 = scaled(0.25, d[2], scaled(-1.25, d[4], d[6]));
            let odd_2 = scaled(0.25, d[1], scaled(-1.25, d[3], d[5]));
            let even_half = scaled(4.0, d[2], scaled(-5.0, d[4], d[6]));
            let odd_half = scaled(4.0, d[1], scaled(-5.0, d[3], d[5]));
            [
                scaled(5.25, d[4].sub(d[2]), d[0].sub(d[6])),
                even_1.add(odd_1),
                even_1.sub(odd_1),
                scaled(2.0, odd_2, even_2),
                scaled(-2.0, odd_2, even_2),
                scaled(0.5, odd_half, even_half),
                scaled(-0.5, odd_half, even_half),
                scaled(5.25, d[3].sub(d[5]), d[7].sub(d[1])),
            ]
        }
    }
}

/// The filter's values as a polynomial. The constant factor of each is left to [`output_line`].
#[inline(always)]
pub fn filter_line<T: Real, V: Vector<T>>(g: Line<V>, tile: usize, taps: usize) -> Line<V> {
    let (mut line, points) = (g, tile + taps - 1);
    for pair in 0..(points - 1) / 2 {
        let (point, mut halves) = (PAIRS[pair], [g[0], g[1]]);
        for tap in 2..taps {
            halves[tap % 2] = scaled(point.powi((tap - tap % 2) as i32), g[tap], halves[tap % 2]);
        }
        line[2 * pair + 1] = scaled(point, halves[1], halves[0]);
        line[2 * pair + 2] =
            if pair == 0 { halves[0].sub(halves[1]) } else { scaled(-point, halves[1], halves[0]) };
    }
    line[points - 1] = g[taps - 1];
    line
}

#[inline(always)]
pub fn output_line<T: Real, V: Vector<T>>(m: Line<V>, tile: usize, taps: usize) -> Line<V> {
    let (mut line, points) = (m, tile + taps - 1);
    // What the polynomial of `input_line` for 0, and for each pair, is at its own point.
    let divisors = match points {
        1 => return m,
        4 => [1.0, 2.0, 0.0, 0.0],
        6 => [4.0, -6.0, 24.0, 0.0],
        _ => [1.0, -4.5, 90.0, 45.0 / 32.0],
    };
    (line[0], line[tile - 1]) = (times(1.0 / divisors[0], m[0]), m[points - 1]);
    for pair in 0..(points - 1) / 2 {
        let both = [m[2 * pair + 1].add(m[2 * pair + 2]), m[2 * pair + 1].sub(m[2 * pair + 2])];
        for at in 0..tile {
            let (factor, term) = (PAIRS[pair].powi(at as i32) / divisors[pair + 1], both[at % 2]);
            let is_first = pair == 0 && at != 0 && at != tile - 1;
            line[at] = if is_first { times(factor, term) } else { scaled(factor, term, line[at]) };
        }
    }
    line
}

/// The transpose of [`output_line`] for three taps.
#[inline(always)]
pub fn output_gradient_line<T: Real, V: Vector<T>, const TILE: usize>(y: [V; 4]) -> [V; 6] {
    let zero = V::zero();
    if TILE == 2 {
        let half = scaled(0.5, y[0], zero);
        return [y[0], scaled(0.5, y[1], half), scaled(-0.5, y[1], half), y[1], zero, zero];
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

/// The transpose of [`filter_line`] for three taps.
#[inline(always)]
pub fn filter_gradient_line<T: Real, V: Vector<T>, const TILE: usize>(u: [V; 6]) -> [V; 3] {
    let (sum, difference) = (u[1].add(u[2]), u[1].sub(u[2]));
    if TILE == 2 {
        return [u[0].add(sum), difference, sum.add(u[3])];
    }
    let far_sum = u[3].add(u[4]);
    [u[0].add(sum).add(far_sum), scaled(2.0, u[3].sub(u[4]), difference), scaled(4.0, far_sum, sum).add(u[5])]
}
