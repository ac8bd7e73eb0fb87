//! Every element-wise function: `kind NAME(operands) = formula => [a gradient for each operand];`.
//!
//! In a formula `T` is the type being computed in. In a gradient, `h` is the head gradient and `y` the result;
//! whatever it names is kept on the tape. The kinds are:
//!
//! - `exact`: it vectorises, and has a loop for integers;
//! - `vector`: it vectorises;
//! - `fused`: likewise, and `FUSED` says whether the instruction set fuses multiplies with adds;
//! - `scalar`: it calls a library, so one copy of its loop serves every instruction set;
//! - `whole`: it is for integers alone.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LN_2, LOG2_E, LOG10_E, PI};
use std::hint::select_unpredictable;

use super::special::{
    digamma, erf, erfinv, exp, exp_by, expm1_of_negative, is_nan, lcm, log, modulo, normal_share, sigmoid,
    softplus, tanh, truth, whole, whole_power, wide,
};
use super::{Function, Loop, Term};
use crate::cpu::simd::{InstructionSet, instruction_set, vectorize};
use crate::dtype::{Element, Number};

/// The density of the standard normal distribution at zero.
const NORMAL_PEAK: f64 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2 / 2.0;

#[inline(always)]
fn plainly(body: impl FnOnce()) {
    body();
}

macro_rules! functions {
    (|$h:ident, $y:ident| $(
        $(#[$attribute:meta])* $kind:ident $name:ident $operands:tt = $formula:expr $(=> [$($partial:expr),+])?;
    )+) => {$(
        $(#[$attribute])*
        pub static $name: Function = Function {
            name: stringify!($name),
            single: functions!(@single $kind $operands $formula),
            double: functions!(@loop f64, plainly, $operands $formula),
            integer: functions!(@integer $kind $operands $formula),
            partial: functions!(@partial $h $y $operands $($($partial),+)?),
        };
    )+};
    (@single scalar $($row:tt)+) => { functions!(@loop f32, plainly, $($row)+) };
    (@single whole $($row:tt)+) => { functions!(@loop f32, plainly, $($row)+) };
    (@single fused $($row:tt)+) => {
        |results, operands| {
            let loops: [Loop<f32>; 2] = [functions!(@loop f32, plainly, $($row)+), functions!(@fill f32, vectorize, true, $($row)+)];
            loops[usize::from(instruction_set() != InstructionSet::Portable)](results, operands);
        }
    };
    (@single $kind:ident $($row:tt)+) => { functions!(@loop f32, vectorize, $($row)+) };
    (@integer exact $($row:tt)+) => { Some(functions!(@loop i64, plainly, $($row)+)) };
    (@integer whole $($row:tt)+) => { functions!(@integer exact $($row)+) };
    (@integer $($row:tt)+) => { None };
    (@loop $type:ty, $compiled:ident, $operands:tt $formula:expr) => {
        functions!(@fill $type, $compiled, false, $operands $formula)
    };
    (@fill $type:ty, $compiled:ident, $fused:expr, ($($operand:ident),+) $formula:expr) => {{
        type T = $type;
        #[allow(dead_code)]
        const FUSED: bool = $fused;
        #[inline(always)]
        fn fill(results: &mut [T], $($operand: &[T]),+) {
            $(let $operand = &$operand[..results.len()];)+
            for at in 0..results.len() {
                $(let $operand = $operand[at];)+
                results[at] = $formula;
            }
        }
        |results, operands| {
            let &[$($operand,)+ ..] = operands else { unreachable!("an operand is missing") };
            $compiled(#[inline(always)] || fill(results, $($operand),+))
        }
    }};
    (@partial $h:ident $y:ident $operands:tt) => { None };
    (@partial $h:ident $y:ident ($($operand:ident),+) $($partial:expr),+) => {{
        #[allow(unused_variables)]
        fn partial<'a>(which: usize, $h: Term<'a>, $y: Term<'a>, operands: &[Term<'a>]) -> Option<Term<'a>> {
            let &[$($operand),+] = operands else { unreachable!("an operand is missing") };
            let mut position = 0..;
            $(if position.next() == Some(which) {
                return Some($partial);
            })+
            None
        }
        Some(partial)
    }};
}

functions! { |h, y|
    exact COPY(x) = x => [h];
    exact NEGATE(x) = T::ZERO.minus(T::ONE).times(x) => [-h];
    exact ABS(x) = if x <= T::ZERO { T::ZERO.minus(x) } else { x } => [h * x.map(&SIGN)];
    exact SIGN(x) = truth::<T>(x > T::ZERO) - truth::<T>(x < T::ZERO);
    exact SQUARE(x) = x.times(x) => [h * x * 2.0];
    exact NOT(x) = truth(x == T::ZERO);
    exact IS_NAN(x) = truth(is_nan(x));
    vector IS_INFINITE(x) = truth(x.is_infinite());
    vector IS_FINITE(x) = truth(x.is_finite());
    vector SIGN_OR_NAN(x) = if x.is_nan() { x } else { truth::<T>(x > 0.0) - truth::<T>(x < 0.0) };
    vector MAKE_FINITE(x, nan, high, low) = if x.is_finite() { x } else if x.is_nan() { nan } else if x > 0.0 { high } else { low }
        => [h.with(&SELECT, &[h.constant(0.0), x.map(&IS_FINITE)])];
    vector RECIPROCAL(x) = 1.0 / x => [-h * y * y];
    vector SQRT(x) = x.sqrt() => [h * 0.5 / y];
    vector RSQRT(x) = 1.0 / x.sqrt() => [h * -0.5 * y / x];
    scalar CBRT(x) = x.cbrt() => [h / (y * y * 3.0)];
    scalar RCBRT(x) = 1.0 / x.cbrt() => [h * y / (x * -3.0)];

    vector CEIL(x) = x.ceil();
    vector FLOOR(x) = x.floor();
    vector TRUNC(x) = x.trunc();
    vector ROUND(x) = x.round();
    /// Ties go down, as in MXNet 1.9.1, and not to even.
    vector RINT(x) = if x - x.floor() <= x.ceil() - x { x.floor() } else { x.ceil() };
    /// To a multiple of `unit / parts`, with ties to even.
    vector NEAREST(x, parts, unit) = (x * parts / unit).round_ties_even() * unit / parts;

    vector EXP(x) = exp(x) => [h * y];
    scalar EXPM1(x) = x.exp_m1() => [h * x.map(&EXP)];
    vector LOG(x) = log(x) => [h / x];
    scalar LOG2(x) = x.log2() => [h * LOG2_E / x];
    scalar LOG10(x) = x.log10() => [h * LOG10_E / x];
    scalar LOG1P(x) = x.ln_1p() => [h / (x + 1.0)];

    scalar SIN(x) = x.sin() => [h * x.map(&COS)];
    scalar COS(x) = x.cos() => [-h * x.map(&SIN)];
    scalar TAN(x) = x.tan() => [h * (y * y + 1.0)];
    scalar ARCSIN(x) = x.asin() => [h * (1.0 - x * x).map(&RSQRT)];
    scalar ARCCOS(x) = x.acos() => [-h * (1.0 - x * x).map(&RSQRT)];
    scalar ARCTAN(x) = x.atan() => [h / (x * x + 1.0)];
    scalar SINH(x) = x.sinh() => [h * x.map(&COSH)];
    scalar COSH(x) = x.cosh() => [h * x.map(&SINH)];
    vector TANH(x) = tanh(x) => [h.with(&TANH_BACKWARD, &[y])];
    scalar ARCSINH(x) = wide(x, libm::asinh) => [h / x.with(&HYPOT, &[x.constant(1.0)])];
    scalar ARCCOSH(x) = if x < 1.0 { T::NAN } else { wide(x, libm::acosh) } => [h * (x * x - 1.0).map(&RSQRT)];
    scalar ARCTANH(x) = wide(x, libm::atanh) => [h / (1.0 - x * x)];
    vector DEGREES(x) = x.to_degrees() => [h * (180.0 / PI)];
    vector RADIANS(x) = x.to_radians() => [h * (PI / 180.0)];

    vector ERF(x) = erf(x) => [h * FRAC_2_SQRT_PI * (-x * x).map(&EXP)];
    vector ERFINV(x) = erfinv(x) => [h / FRAC_2_SQRT_PI * (y * y).map(&EXP)];
    scalar GAMMA(x) = wide(x, libm::tgamma) => [h * y * x.map(&DIGAMMA)];
    scalar GAMMALN(x) = wide(x, libm::lgamma) => [h * x.map(&DIGAMMA)];
    scalar DIGAMMA(x) = wide(x, digamma) => [h.missing("the second derivative of gamma and gammaln")];

    exact ADD(a, b) = a.plus(b) => [h, h];
    exact SUBTRACT(a, b) = a.minus(b) => [h, -h];
    exact MULTIPLY(a, b) = a.times(b) => [h * b, h * a];
    exact DIVIDE(a, b) = a.over(b) => [h / b, -(h / b) * (a / b)];
    exact MODULO(a, b) = modulo(a, b) => [h, -h * (a / b).map(&FLOOR)];
    exact MAXIMUM(a, b) = if a > b || is_nan(a) { a } else { b }
        => [h * a.with(&GREATER_EQUAL, &[b]), h * a.with(&LESSER, &[b])];
    exact MINIMUM(a, b) = if a < b || is_nan(a) { a } else { b }
        => [h * b.with(&GREATER_EQUAL, &[a]), h * b.with(&LESSER, &[a])];
    scalar POWER(a, b) = a.powf(b) => [h * b * a.with(&POWER, &[b - 1.0]), h * y * a.map(&LOG)];
    scalar HYPOT(a, b) = a.hypot(b) => [h * a / a.with(&HYPOT, &[b]), h * b / a.with(&HYPOT, &[b])];
    scalar REMAINDER(a, b) = if b == 0.0 { T::NAN } else { modulo(a, b) } => [h, -h * (a / b).map(&FLOOR)];
    scalar ARCTAN2(a, b) = a.atan2(b) => [h * b / (a * a + b * b), -h * a / (a * a + b * b)];
    vector COPYSIGN(a, b) = a.copysign(b) => [h * h.constant(1.0).with(&COPYSIGN, &[a]) * h.constant(1.0).with(&COPYSIGN, &[b])];
    /// In two steps, since the power alone may be out of range.
    scalar LDEXP(a, b) = a * (b * 0.5).floor().exp2() * (b - (b * 0.5).floor()).exp2() => [h.with(&LDEXP, &[b]), h * y * LN_2];

    whole BIT_AND(a, b) = whole(a, b, |a, b| a & b);
    whole BIT_OR(a, b) = whole(a, b, |a, b| a | b);
    whole BIT_XOR(a, b) = whole(a, b, |a, b| a ^ b);
    whole LCM(a, b) = whole(a, b, lcm);
    whole WHOLE_POWER(a, b) = whole(a, b, whole_power) => [h * b * a.with(&POWER, &[b - 1.0]), h * y * a.map(&LOG)];

    exact EQUAL(a, b) = truth(a == b);
    exact NOT_EQUAL(a, b) = truth(a != b);
    exact GREATER(a, b) = truth(a > b);
    exact GREATER_EQUAL(a, b) = truth(a >= b);
    exact LESSER(a, b) = truth(a < b);
    exact LESSER_EQUAL(a, b) = truth(a <= b);
    exact AND(a, b) = truth((a != T::ZERO) & (b != T::ZERO));
    exact OR(a, b) = truth((a != T::ZERO) | (b != T::ZERO));
    exact XOR(a, b) = truth((a != T::ZERO) ^ (b != T::ZERO));

    /// The condition comes last, so that a result takes the type of `a`.
    exact SELECT(a, b, condition) = select_unpredictable(condition != T::ZERO, a, b)
        => [h.with(&SELECT, &[h.constant(0.0), condition]), h.constant(0.0).with(&SELECT, &[h, condition])];
    exact CLIP(x, low, high) = if x > high { high } else if x < low { low } else { x }
        => [h.with(&CLIP_BACKWARD, &[x, low, high])];
    vector MASK(x, kept, scale) = x * (kept * scale) => [h.with(&MASK, &[kept, scale])];
    /// Quadratic where `|x| < 1 / scale`, and linear beyond.
    vector SMOOTH_L1(x, scale) = if x.abs() * scale > 1.0 { x.abs() - 0.5 / scale } else { 0.5 * x * x * scale }
        => [h * (x * scale).with(&CLIP, &[x.constant(-1.0), x.constant(1.0)])];

    exact RELU(x) = if x <= T::ZERO { T::ZERO } else { x } => [h.with(&RELU_BACKWARD, &[y])];
    vector SIGMOID(x) = sigmoid(x) => [h.with(&SIGMOID_BACKWARD, &[y])];
    /// Only the compiler makes it, where nothing is recorded.
    vector SWISH(x) = x * sigmoid(x);
    vector SOFTSIGN(x) = x / (1.0 + x.abs()) => [h / (x.map(&ABS) + 1.0).map(&SQUARE)];
    fused SOFTRELU(x) = softplus::<FUSED, T>(x) => [h * x.map(&SIGMOID)];
    vector QUADRATIC(x, a, b, c) = x * (a * x + b) + c => [h * (x * (a * 2.0) + b)];
    vector HARD_SIGMOID(x, alpha, beta) = (alpha * x + beta).clamp(0.0, 1.0)
        => [h * alpha * (y * (1.0 - y)).map(&SIGN)];
    vector LEAKY(x, slope) = if x > 0.0 { x } else { x * slope }
        => [h.with(&LEAKY_BACKWARD, &[x, slope]), h * x.with(&MINIMUM, &[x.constant(0.0)])];
    fused ELU(x, alpha, scale) = scale * select_unpredictable(x > 0.0, x, alpha * expm1_of_negative::<FUSED, T>(x))
        => [h * scale.with(&SELECT, &[y + alpha * scale, x.with(&GREATER, &[x.constant(0.0)])])];
    fused GELU(x) = x * normal_share::<FUSED, T>(x) => [h * x.map(&GELU_SLOPE)];

    // Gradients that are common enough to deserve one pass over memory. `g` is their head gradient.
    exact RELU_BACKWARD(g, r) = g.times(if is_nan(r) { r } else { truth(r > T::ZERO) })
        => [h.with(&RELU_BACKWARD, &[r])];
    vector SIGMOID_BACKWARD(g, s) = g * (s * (1.0 - s))
        => [h.with(&SIGMOID_BACKWARD, &[s]), h * g * (1.0 - s * 2.0)];
    vector TANH_BACKWARD(g, t) = g * (1.0 - t * t) => [h.with(&TANH_BACKWARD, &[t]), h * g * t * -2.0];
    exact CLIP_BACKWARD(g, x, low, high) = if (x > high) | (x < low) { T::ZERO } else { g }
        => [h.with(&CLIP_BACKWARD, &[x, low, high])];
    vector LEAKY_BACKWARD(g, x, slope) = if x > 0.0 { g } else { g * slope }
        => [h.with(&LEAKY_BACKWARD, &[x, slope]), h * 0.0, h * g * x.with(&LESSER_EQUAL, &[x.constant(0.0)])];
    fused GELU_SLOPE(x) = normal_share::<FUSED, T>(x) + x * NORMAL_PEAK as T * exp_by::<FUSED, T>(-0.5 * x * x)
        => [h * NORMAL_PEAK * (2.0 - x * x) * (x * x * -0.5).map(&EXP)];
}
