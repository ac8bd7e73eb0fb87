//! The scalar functions that formulas are written with.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, PI};

use crate::cpu::math;
use crate::dtype::{DType, Element, Float, Number};

/// Defines functions that vectorise in float32, and call a library in float64.
macro_rules! by_precision {
    ($($name:ident $(<$fused:ident>)?: $double:expr;)+) => {$(
        #[inline(always)]
        pub fn $name<$(const $fused: bool,)? T: Float>(x: T) -> T {
            if matches!(T::DTYPE, DType::Float32) { math::$name$(::<$fused>)?(x.cast()).cast() } else { wide(x, $double) }
        }
    )+};
}

by_precision! {
    exp: f64::exp;
    exp_by<FUSED>: f64::exp;
    erfinv: precise_erfinv;
    log: f64::ln;
    tanh: f64::tanh;
    erf: libm::erf;
    sigmoid: |x| 1.0 / (1.0 + (-x).exp());
    expm1_of_negative<FUSED>: f64::exp_m1;
    softplus<FUSED>: |x| x.max(0.0) + (-x.abs()).exp().ln_1p();
    normal_share<FUSED>: |x| libm::erfc(-x * FRAC_1_SQRT_2) / 2.0;
}

/// Computes in float64, whatever the type.
#[inline(always)]
pub fn wide<T: Float>(x: T, function: impl Fn(f64) -> f64) -> T {
    function(x.to_f64()).cast()
}

/// Computes in int64, whatever the type.
#[inline(always)]
pub fn whole<T: Element>(a: T, b: T, function: impl Fn(i64, i64) -> i64) -> T {
    function(a.to_i64(), b.to_i64()).cast()
}

pub fn lcm(a: i64, b: i64) -> i64 {
    let (a, b) = (a.unsigned_abs(), b.unsigned_abs());
    let (mut divisor, mut rest) = (a, b);
    while rest != 0 {
        (divisor, rest) = (rest, divisor % rest);
    }
    a.checked_div(divisor).map_or(0, |part| part.wrapping_mul(b).cast_signed())
}

/// It wraps. A negative exponent gives the truncated reciprocal, or zero for a base of zero.
pub fn whole_power(mut base: i64, exponent: i64) -> i64 {
    let (mut power, mut bits) =
        (i64::from(exponent >= 0 || base.unsigned_abs() == 1), exponent.unsigned_abs());
    while bits != 0 {
        power = if bits & 1 == 1 { power.wrapping_mul(base) } else { power };
        (base, bits) = (base.wrapping_mul(base), bits >> 1);
    }
    power
}

#[inline(always)]
pub fn truth<T: Element>(holds: bool) -> T {
    if holds { T::ONE } else { T::ZERO }
}

/// Always false for an integer.
#[inline(always)]
pub fn is_nan<T: Element>(x: T) -> bool {
    x.partial_cmp(&x).is_none()
}

/// The remainder with the sign of the divisor, or zero if that is zero.
#[inline(always)]
pub fn modulo<T: Number>(a: T, b: T) -> T {
    let rest: T = match T::DTYPE.is_float() {
        _ if b == T::ZERO => T::ZERO,
        true => (a.to_f64() % b.to_f64()).cast(),
        false => a.minus(a.over(b).times(b)),
    };
    if rest != T::ZERO && (rest < T::ZERO) != (b < T::ZERO) { rest.plus(b) } else { rest }
}

fn precise_erfinv(y: f64) -> f64 {
    let size = y.abs();
    if size >= 1.0 || y == 0.0 {
        return if size == 1.0 {
            y * f64::INFINITY
        } else if y == 0.0 {
            y
        } else {
            f64::NAN
        };
    }
    // Winitzki's approximation is good to 0.2%, and each of Halley's steps triples the digits.
    const SHAPE: f64 = 0.147;
    let log = (-size * size).ln_1p();
    let middle = 2.0 / (PI * SHAPE) + log / 2.0;
    let mut x = ((middle * middle - log / SHAPE).sqrt() - middle).max(0.0).sqrt();
    for _ in 0..3 {
        let error = if size < 0.5 { libm::erf(x) - size } else { (1.0 - size) - libm::erfc(x) };
        x -= error / (FRAC_2_SQRT_PI * (-x * x).exp() + x * error);
    }
    x.copysign(y)
}

/// The derivative of the logarithm of the gamma function.
pub fn digamma(x: f64) -> f64 {
    if x <= 0.0 && x == x.floor() {
        return f64::INFINITY;
    }
    let (mut x, mut sum) = if x < 0.0 { (1.0 - x, -PI / (PI * x.fract()).tan()) } else { (x, 0.0) };
    while x < 12.0 {
        sum -= 1.0 / x;
        x += 1.0;
    }
    // The asymptotic series, whose coefficients are the Bernoulli numbers B(2n) over 2n.
    let series = [-691.0 / 32760.0, 1.0 / 132.0, -1.0 / 240.0, 1.0 / 252.0, -1.0 / 120.0, 1.0 / 12.0];
    sum + x.ln() - 0.5 / x - series.iter().fold(0.0, |tail, coefficient| (tail + coefficient) / (x * x))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn erfinv_inverts_erf_from_zero_to_the_tails() {
        for y in [1e-300, 1e-9, 0.1, 0.5, 0.9, 0.999999, 1.0 - 1e-15] {
            assert!((libm::erf(erfinv(-y)) / y + 1.0).abs() < 1e-15, "{y}");
            assert!((libm::erfc(erfinv(y)) / (1.0 - y) - 1.0).abs() < 1e-13, "{y}");
        }
        for y in (1..1f32.to_bits()).rev().step_by(4099).map(f32::from_bits).filter(|y| y.is_normal()) {
            assert!((f64::from(erfinv(y)) / erfinv(f64::from(y)) - 1.0).abs() < 5e-7, "{y}");
        }
    }

    #[test]
    fn digamma_has_its_known_values() {
        const EULER: f64 = 0.577_215_664_901_532_9;
        assert!((digamma(1.0) + EULER).abs() < 1e-14);
        assert!((digamma(-0.5) - (2.0 - EULER - 4f64.ln())).abs() < 1e-14);
    }
}
