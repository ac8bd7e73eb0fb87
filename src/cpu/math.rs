//! Elementary functions of `f32` without branches or calls, so that a loop inside
//! [`vectorize`](super::simd::vectorize) turns them into SIMD code.
//!
//! Each states its largest error in units in the last place (ulp), subnormal results included, and follows IEEE 754
//! for NaN, infinities and signed zeros. Those that are generic over `FUSED` fuse multiplies with adds if it is set,
//! which is only for instruction sets that can. The others, but for [`decay`], give the same bits on every one. The
//! polynomials are minimax fits on the reduced ranges, highest power first.

use std::f32::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

/// ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
const LN_2_HIGH: f32 = 355.0 / 512.0;
const LN_2_LOW: f32 = (std::f64::consts::LN_2 - LN_2_HIGH as f64) as f32;

#[inline(always)]
fn mul_add<const FUSED: bool>(a: f32, b: f32, c: f32) -> f32 {
    if FUSED { a.mul_add(b, c) } else { a * b + c }
}

#[inline(always)]
fn horner<const FUSED: bool, const N: usize>(x: f32, coefficients: [f32; N]) -> f32 {
    let mut sum = coefficients[0];
    for &coefficient in &coefficients[1..] {
        sum = mul_add::<FUSED>(sum, x, coefficient);
    }
    sum
}

#[inline(always)]
fn polynomial<const N: usize>(x: f32, coefficients: [f32; N]) -> f32 {
    horner::<false, N>(x, coefficients)
}

#[inline(always)]
fn power_of_two(exponent: i32) -> f32 {
    f32::from_bits((exponent.wrapping_add(127) as u32) << 23)
}

/// Adding this rounds to a whole number, and leaves that number in the low bits.
const ROUNDER: f32 = (3 << 22) as f32;

/// The nearest whole number, also as an integer.
#[inline(always)]
fn whole_part(x: f32) -> (f32, i32) {
    let rounded = x + ROUNDER;
    (rounded - ROUNDER, rounded.to_bits().wrapping_sub(ROUNDER.to_bits()) as i32)
}

/// `(n, y)`, where e to the power `x` is `(1 + y)` times 2 to the power `n`.
#[inline(always)]
fn exp_in_parts<const FUSED: bool>(x: f32) -> (i32, f32) {
    let (whole, exponent) = whole_part(x * LOG2_E);
    let rest = mul_add::<FUSED>(whole, -LN_2_LOW, mul_add::<FUSED>(whole, -LN_2_HIGH, x));
    let curve = horner::<FUSED, _>(rest, [1.3950522e-3, 8.368908e-3, 4.1666206e-2, 1.6666518e-1, 0.5]);
    (exponent, mul_add::<FUSED>(curve, rest * rest, rest))
}

/// e to the power `x`, within 1.5 ulp.
#[inline(always)]
pub fn exp(x: f32) -> f32 {
    exp_by::<false>(x)
}

#[inline(always)]
pub fn exp_by<const FUSED: bool>(x: f32) -> f32 {
    let (exponent, excess) = exp_in_parts::<FUSED>(x.clamp(-104.0, 89.0));
    // Scaling in two steps lets the result overflow or become subnormal by itself.
    let half = exponent >> 1;
    (excess + 1.0) * power_of_two(half) * power_of_two(exponent.wrapping_sub(half))
}

/// `exp(x) - 1` for `x` of at most 0, within 2 ulp.
#[inline(always)]
pub fn expm1_of_negative<const FUSED: bool>(x: f32) -> f32 {
    let (exponent, excess) = exp_in_parts::<FUSED>(x.clamp(-20.0, 0.0));
    let scale = power_of_two(exponent);
    mul_add::<FUSED>(excess, scale, scale - 1.0).copysign(x)
}

/// `log(1 + exp(x))`, within 4 ulp.
#[inline(always)]
pub fn softplus<const FUSED: bool>(x: f32) -> f32 {
    // log(1 + e) = 2 atanh(r / 2) with r = e / (1 + e / 2).
    let small = exp_by::<FUSED>(-x.abs());
    let ratio = small / (1.0 + 0.5 * small);
    let square = 0.25 * ratio * ratio;
    let curve = horner::<FUSED, _>(square, [1.4012232e-1, 1.399957e-1, 2.001085e-1, 3.3333206e-1]);
    curve * (square * ratio) + ratio + if x > 0.0 { x } else { 0.0 }
}

/// The chance that a standard normal value is below `x`, within 2e-7. It is 0 or 1 beyond six deviations.
#[inline(always)]
pub fn normal_share<const FUSED: bool>(x: f32) -> f32 {
    // The logarithm of the tail, in two halves that don't wait for each other.
    const EVEN: [f32; 5] = [1.5771819e-7, 3.8898877e-5, -2.1367322e-4, -5.2571304e-2, -1.1511073];
    const ODD: [f32; 4] = [-3.9445654e-6, -1.631686e-4, 7.1735936e-3, -4.5918593e-1];
    let (size, square) = (x.abs(), x * x);
    let power =
        mul_add::<FUSED>(horner::<FUSED, _>(square, EVEN), size, horner::<FUSED, _>(square, ODD) * square);
    let (whole, exponent) = whole_part(power);
    let rest = power - whole;
    let curve = horner::<FUSED, _>(rest, [1.3265172e-3, 9.671526e-3, 5.550733e-2, 2.4022242e-1, LN_2, 1.0]);
    let tail = if size > 6.0 { 0.0 } else { curve * power_of_two(exponent.wrapping_sub(1)) };
    if x > 0.0 { 1.0 - tail } else { tail }
}

/// e to the power `x`, for `x` of at most 0, within 2e-7 and with results below 1e-38 flushed to 0. It always
/// fuses multiplies with adds, so it is only for instruction sets that can.
#[inline(always)]
pub fn decay(x: f32) -> f32 {
    /// Adding this rounds to a whole number, and leaves that number's biased exponent in the low bits.
    const BIASED: f32 = ROUNDER + 127.0;
    /// The series of 2 to the power `x`.
    const SERIES: [f32; 6] = [1.3333558e-3, 9.618129e-3, 5.550411e-2, 2.402265e-1, LN_2, 1.0];
    let power = x * LOG2_E;
    let power = if power < -127.0 { -127.0 } else { power };
    let rounded = power + BIASED;
    let (rest, mut sum) = (power - (rounded - BIASED), 1.540353e-4f32);
    for coefficient in SERIES {
        sum = sum.mul_add(rest, coefficient);
    }
    sum * f32::from_bits(rounded.to_bits() << 23)
}

/// The natural logarithm, within 1.5 ulp.
#[inline(always)]
pub fn log(x: f32) -> f32 {
    let (normal, scaled_by) = if x < f32::MIN_POSITIVE { (x * (1 << 23) as f32, 23.0) } else { (x, 0.0) };
    // Split into a power of two and a factor between sqrt(1/2) and sqrt(2).
    let bits = normal.to_bits().wrapping_sub(FRAC_1_SQRT_2.to_bits());
    let exponent = (bits as i32 >> 23) as f32 - scaled_by;
    let excess = f32::from_bits((bits & 0x7f_ffff).wrapping_add(FRAC_1_SQRT_2.to_bits())) - 1.0;
    // log(1 + e) = 2 atanh(r) with r = e / (2 + e), and 2 r = e - r e.
    let ratio = excess / (2.0 + excess);
    let square = ratio * ratio;
    let curve = square * polynomial(square, [2.98746e-1, 3.9977443e-1, 6.6666776e-1]);
    let ordinary = excess - (ratio * (excess - curve) - exponent * LN_2_LOW) + exponent * LN_2_HIGH;
    let special = if x == 0.0 { f32::NEG_INFINITY } else { x };
    let special = if x < 0.0 { f32::NAN } else { special };
    if (x > 0.0) & (x < f32::INFINITY) { ordinary } else { special }
}

/// The hyperbolic tangent, within 2 ulp.
#[inline(always)]
pub fn tanh(x: f32) -> f32 {
    let (size, square) = (x.abs(), x * x);
    let curve = polynomial(square, [-5.717037e-3, 2.0650579e-2, -5.3743497e-2, 1.3331491e-1, -3.3333284e-1]);
    let near_zero = curve * square * size + size;
    let far = 1.0 - 2.0 / (exp(2.0 * size) + 1.0);
    (if size < 0.625 { near_zero } else { far }).copysign(x)
}

/// `1 / (1 + exp(-x))`, within 3 ulp.
#[inline(always)]
pub fn sigmoid(x: f32) -> f32 {
    let small = exp(-x.abs());
    (if x < 0.0 { small } else { 1.0 }) / (1.0 + small)
}

/// The error function, within 2 ulp.
#[inline(always)]
pub fn erf(x: f32) -> f32 {
    const NEAR_ZERO: [f32; 7] =
        [7.889119e-5, -8.020841e-4, 5.189535e-3, -2.6854444e-2, 1.12836e-1, -3.7612626e-1, 1.2837917e-1];
    const LOG_COMPLEMENT: [f32; 7] =
        [1.855749e-4, -1.8261664e-3, 9.890896e-3, -4.150069e-2, -8.431183e-1, -2.6389668, -1.8496056];
    let size = x.abs().clamp(0.0, 4.0);
    let near_zero = polynomial(size * size, NEAR_ZERO) * size + size;
    let far = 1.0 - exp(polynomial(size - 1.0, LOG_COMPLEMENT));
    (if size < 1.0 { near_zero } else { far }).copysign(x)
}

/// The inverse of [`erf`], within 5e-7 of its value.
#[inline(always)]
pub fn erfinv(y: f32) -> f32 {
    // The result over `y` is a smooth function of this depth, and further out of its root.
    const MIDDLE: [f32; 10] = [
        -8.941414e-9,
        2.32648e-8,
        4.6826697e-7,
        -3.463093e-6,
        -4.97307e-6,
        2.1834589e-4,
        -1.2527252e-3,
        -4.1773885e-3,
        2.4664028e-1,
        1.5014094,
    ];
    const TAIL: [f32; 10] = [
        1.2815058e-4,
        -1.765394e-4,
        -3.2221097e-4,
        1.3145775e-3,
        -2.5209817e-3,
        3.7799757e-3,
        -5.3011554e-3,
        7.049273e-3,
        1.0037187,
        2.95832,
    ];
    let depth = -log((1.0 - y) * (1.0 + y));
    let (middle, tail) = (polynomial(depth - 2.5, MIDDLE), polynomial(depth.sqrt() - 3.125, TAIL));
    y * if depth < 5.0 {
        middle
    } else if depth == f32::INFINITY {
        depth
    } else {
        tail
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cpu::simd::vectorize;

    fn check(function: impl Fn(f32) -> f32, reference: fn(f64) -> f64, allowed_ulp: f64) {
        let special =
            [0.0, 1.0, f32::INFINITY, f32::NAN, f32::MAX, f32::MIN_POSITIVE, 1e-45, 88.72, 88.73, 103.9];
        let sweep = (0..f32::INFINITY.to_bits()).step_by(2039).map(f32::from_bits);
        let inputs: Vec<f32> = sweep.chain(special).flat_map(|x| [x, -x]).collect();
        let mut outputs = inputs.clone();
        vectorize(|| outputs.iter_mut().for_each(|x| *x = function(*x)));
        for (x, actual) in inputs.into_iter().zip(outputs) {
            let exact = reference(x.into());
            let rounded = exact as f32;
            if rounded.is_nan() {
                assert!(actual.is_nan(), "{x:e} gave {actual:e}");
            } else if rounded.is_infinite() || exact == 0.0 {
                assert_eq!(actual.to_bits(), rounded.to_bits(), "{x:e} gave {actual:e}");
            } else {
                let ulp = f64::from(rounded.abs().next_up() - rounded.abs());
                let error = (f64::from(actual) - exact).abs() / ulp;
                assert!(error <= allowed_ulp, "{x:e} gave {actual:e}, {error} ulp from {exact:e}");
            }
        }
    }

    #[test]
    fn errors_are_as_stated() {
        check(exp, f64::exp, 1.5);
        check(log, f64::ln, 1.5);
        check(tanh, f64::tanh, 2.0);
        check(sigmoid, |x| 1.0 / (1.0 + (-x).exp()), 3.0);
        check(erf, libm::erf, 2.0);
        check(exp_by::<true>, f64::exp, 1.5);
        for function in [expm1_of_negative::<false>, expm1_of_negative::<true>] {
            check(|x| function(-x.abs()), |x| (-x.abs()).exp_m1(), 2.0);
        }
        for function in [softplus::<false>, softplus::<true>] {
            check(function, |x| x.max(0.0) + (-x.abs()).exp().ln_1p(), 4.0);
        }
    }

    #[test]
    fn normal_share_is_within_its_error() {
        for normal_share in [normal_share::<false>, normal_share::<true>] {
            for x in (-800_000..800_000).map(|step| step as f32 * 1e-5) {
                let exact = libm::erfc(f64::from(-x) / 2f64.sqrt()) / 2.0;
                assert!((f64::from(normal_share(x)) - exact).abs() < 2e-7, "{x}");
            }
            assert_eq!(
                [f32::NEG_INFINITY, -1e30, 0.0, 1e30, f32::INFINITY].map(normal_share),
                [0.0, 0.0, 0.5, 1.0, 1.0]
            );
            assert!(normal_share(f32::NAN).is_nan());
        }
    }

    #[test]
    fn decay_is_within_its_error() {
        for x in (0..1_000_000).map(|step| step as f32 * -1e-4) {
            assert!((f64::from(decay(x)) - f64::from(x).exp()).abs() < 2e-7, "{x}");
        }
        assert_eq!([0.0, f32::NEG_INFINITY].map(decay), [1.0, 0.0]);
        assert!(decay(f32::NAN).is_nan());
    }
}
