//! The operators that only apply a function, and their names.

use super::map::{Inference, Map};
use super::sparsity::Sparsity::{self, *};
use crate::engine::Quantizable;
use crate::engine::elementwise::functions::*;
use crate::engine::elementwise::{Function, Slot};
use crate::engine::prelude::*;

/// An operator's name and aliases.
pub(super) type Names = (&'static str, &'static [&'static str]);

#[rustfmt::skip]
static UNARY: &[(Names, &Function, Sparsity, &str)] = &[
    (("abs", &["_sparse_abs"]), &ABS, Kept, "The absolute value."),
    (("sign", &["_sparse_sign"]), &SIGN, Kept, "1 for a positive element, -1 for a negative one, and 0 for any other."),
    (("negative", &["_sparse_negative"]), &NEGATE, Kept, "The negation."),
    (("reciprocal", &[]), &RECIPROCAL, Dense, "1 / x."),
    (("square", &["_sparse_square"]), &SQUARE, Kept, "The square."),
    (("sqrt", &["_sparse_sqrt"]), &SQRT, Kept, "The square root."),
    (("rsqrt", &["_sparse_rsqrt"]), &RSQRT, Dense, "1 / sqrt(x)."),
    (("cbrt", &["_sparse_cbrt"]), &CBRT, Kept, "The cube root."),
    (("rcbrt", &[]), &RCBRT, Dense, "1 / cbrt(x)."),
    (("logical_not", &[]), &NOT, Dense, "1 where the element is 0, and 0 elsewhere."),
    (("ceil", &["_sparse_ceil"]), &CEIL, Kept, "Rounds up."),
    (("floor", &["_sparse_floor"]), &FLOOR, Kept, "Rounds down."),
    (("trunc", &["_sparse_trunc"]), &TRUNC, Kept, "Rounds towards zero."),
    (("fix", &["_sparse_fix"]), &TRUNC, Kept, "Rounds towards zero."),
    (("round", &["_sparse_round"]), &ROUND, Kept, "Rounds to the nearest integer; ties go away from zero."),
    (("rint", &["_sparse_rint"]), &RINT, Kept, "Rounds to the nearest integer; ties go down."),
    (("exp", &["_sparse_exp"]), &EXP, Dense, "The exponential."),
    (("expm1", &["_sparse_expm1"]), &EXPM1, Kept, "exp(x) - 1, accurate near zero."),
    (("log", &["_sparse_log"]), &LOG, Dense, "The natural logarithm."),
    (("log2", &["_sparse_log2"]), &LOG2, Dense, "The logarithm to base 2."),
    (("log10", &["_sparse_log10"]), &LOG10, Dense, "The logarithm to base 10."),
    (("log1p", &["_sparse_log1p"]), &LOG1P, Kept, "log(1 + x), accurate near zero."),
    (("sin", &["_sparse_sin"]), &SIN, Kept, "The sine of an angle in radians."),
    (("cos", &["_sparse_cos"]), &COS, Dense, "The cosine of an angle in radians."),
    (("tan", &["_sparse_tan"]), &TAN, Kept, "The tangent of an angle in radians."),
    (("arcsin", &["_sparse_arcsin"]), &ARCSIN, Kept, "The inverse sine."),
    (("arccos", &["_sparse_arccos"]), &ARCCOS, Dense, "The inverse cosine."),
    (("arctan", &["_sparse_arctan"]), &ARCTAN, Kept, "The inverse tangent."),
    (("sinh", &["_sparse_sinh"]), &SINH, Kept, "The hyperbolic sine."),
    (("cosh", &["_sparse_cosh"]), &COSH, Dense, "The hyperbolic cosine."),
    (("tanh", &["_sparse_tanh"]), &TANH, Kept, "The hyperbolic tangent."),
    (("arcsinh", &["_sparse_arcsinh"]), &ARCSINH, Kept, "The inverse hyperbolic sine."),
    (("arccosh", &["_sparse_arccosh"]), &ARCCOSH, Dense, "The inverse hyperbolic cosine."),
    (("arctanh", &["_sparse_arctanh"]), &ARCTANH, Kept, "The inverse hyperbolic tangent."),
    (("degrees", &["_sparse_degrees"]), &DEGREES, Kept, "Converts radians to degrees."),
    (("radians", &["_sparse_radians"]), &RADIANS, Kept, "Converts degrees to radians."),
    (("erf", &["_npx_erf"]), &ERF, Dense, "The error function."),
    (("erfinv", &["_npx_erfinv"]), &ERFINV, Dense, "The inverse of the error function."),
    (("gamma", &["_npx_gamma", "_sparse_gamma"]), &GAMMA, Dense, "The gamma function."),
    (("gammaln", &["_npx_gammaln", "_sparse_gammaln"]), &GAMMALN, Dense, "The logarithm of the absolute value of the gamma function."),
    (("relu", &["_sparse_relu"]), &RELU, Kept, "max(x, 0)."),
    (("sigmoid", &["_sparse_sigmoid"]), &SIGMOID, Dense, "1 / (1 + exp(-x))."),
    (("softsign", &[]), &SOFTSIGN, Dense, "x / (1 + abs(x))."),
];

/// A function of two operands, and the names of its forms: for arrays of one shape, for arrays that broadcast,
/// with a scalar on the right and, if it has that, with a scalar on the left. A form without a sparsity is dense.
#[rustfmt::skip]
static BINARY: &[(&Function, &str, &[Sparsity], &[Names])] = &[
    (&ADD, "The sum.", &[Sum, BroadcastSum, KeptIfZero], &[
        ("elemwise_add", &["_Plus", "_add", "_plus", "_sparse_elemwise_add"]),
        ("broadcast_add", &["_sparse_broadcast_add", "_sparse_broadcast_plus", "broadcast_plus"]),
        ("_plus_scalar", &["_PlusScalar"])]),
    (&ADD, "The sum of two gradients.", &[Sum], &[("_grad_add", &[])]),
    (&SUBTRACT, "The difference.", &[Sum, BroadcastSum, KeptIfZero], &[
        ("elemwise_sub", &["_Minus", "_minus", "_sparse_elemwise_sub", "_sub"]),
        ("broadcast_sub", &["_sparse_broadcast_minus", "_sparse_broadcast_sub", "broadcast_minus"]),
        ("_minus_scalar", &["_MinusScalar"]), ("_rminus_scalar", &["_RMinusScalar"])]),
    (&MULTIPLY, "The product.", &[Product, BroadcastProduct, Kept], &[
        ("elemwise_mul", &["_Mul", "_mul", "_sparse_elemwise_mul"]),
        ("broadcast_mul", &["_sparse_broadcast_mul"]), ("_mul_scalar", &["_MulScalar"])]),
    (&DIVIDE, "The quotient. For integers it is truncated, and 0 if the divisor is 0.", &[Dense, BroadcastProduct, Kept], &[
        ("elemwise_div", &["_Div", "_div", "_sparse_elemwise_div"]),
        ("broadcast_div", &["_sparse_broadcast_div"]),
        ("_div_scalar", &["_DivScalar"]), ("_rdiv_scalar", &["_RDivScalar"])]),
    (&MODULO, "The remainder, with the sign of the divisor, and 0 if that is 0.", &[], &[
        ("_mod", &["_Mod"]), ("broadcast_mod", &[]),
        ("_mod_scalar", &["_ModScalar"]), ("_rmod_scalar", &["_RModScalar"])]),
    (&POWER, "The first operand to the power of the second.", &[], &[
        ("_power", &["_Power"]), ("broadcast_power", &[]),
        ("_power_scalar", &["_PowerScalar"]), ("_rpower_scalar", &["_RPowerScalar"])]),
    (&MAXIMUM, "The greater operand, or NaN if either is.", &[Union], &[
        ("_maximum", &["_Maximum"]), ("broadcast_maximum", &["_npi_maximum"]),
        ("_maximum_scalar", &["_MaximumScalar", "_npi_maximum_scalar"])]),
    (&MINIMUM, "The lesser operand, or NaN if either is.", &[Union], &[
        ("_minimum", &["_Minimum"]), ("broadcast_minimum", &["_npi_minimum"]),
        ("_minimum_scalar", &["_MinimumScalar", "_npi_minimum_scalar"])]),
    (&HYPOT, "The hypotenuse of a right triangle with these legs.", &[Union], &[
        ("_hypot", &["_Hypot"]), ("broadcast_hypot", &[]),
        ("_hypot_scalar", &["_HypotScalar", "_npi_hypot_scalar"])]),
    (&EQUAL, "1 where the operands are equal, and 0 elsewhere.", &[Dense, Dense, KeptIfZero], &[
        ("_equal", &["_Equal"]), ("broadcast_equal", &[]), ("_equal_scalar", &["_EqualScalar"])]),
    (&NOT_EQUAL, "1 where the operands differ, and 0 elsewhere.", &[Dense, Dense, KeptIfZero], &[
        ("_not_equal", &["_Not_Equal"]), ("broadcast_not_equal", &[]),
        ("_not_equal_scalar", &["_NotEqualScalar"])]),
    (&GREATER, "1 where the first operand is greater, and 0 elsewhere.", &[Dense, Dense, KeptIfZero], &[
        ("_greater", &["_Greater"]), ("broadcast_greater", &[]), ("_greater_scalar", &["_GreaterScalar"])]),
    (&GREATER_EQUAL, "1 where the first operand is greater or equal, and 0 elsewhere.", &[Dense, Dense, KeptIfZero], &[
        ("_greater_equal", &["_Greater_Equal"]), ("broadcast_greater_equal", &[]),
        ("_greater_equal_scalar", &["_GreaterEqualScalar"])]),
    (&LESSER, "1 where the first operand is less, and 0 elsewhere.", &[Dense, Dense, KeptIfZero], &[
        ("_lesser", &["_Lesser"]), ("broadcast_lesser", &[]), ("_lesser_scalar", &["_LesserScalar"])]),
    (&LESSER_EQUAL, "1 where the first operand is less or equal, and 0 elsewhere.", &[Dense, Dense, KeptIfZero], &[
        ("_lesser_equal", &["_Lesser_Equal"]), ("broadcast_lesser_equal", &[]),
        ("_lesser_equal_scalar", &["_LesserEqualScalar"])]),
    (&AND, "1 where neither operand is 0, and 0 elsewhere.", &[], &[
        ("_logical_and", &["_Logical_And"]), ("broadcast_logical_and", &[]),
        ("_logical_and_scalar", &["_LogicalAndScalar"])]),
    (&OR, "0 where both operands are 0, and 1 elsewhere.", &[], &[
        ("_logical_or", &["_Logical_Or"]), ("broadcast_logical_or", &[]),
        ("_logical_or_scalar", &["_LogicalOrScalar"])]),
    (&XOR, "1 where exactly one operand is 0, and 0 elsewhere.", &[], &[
        ("_logical_xor", &["_Logical_Xor"]), ("broadcast_logical_xor", &[]),
        ("_logical_xor_scalar", &["_LogicalXorScalar"])]),
];

parameters! {
    pub(super) struct Scalar {
        /// The other operand.
        scalar: f64 = 1.0,
        /// If false, an input of integers gives a float64 result.
        is_int: bool = true,
    }
}

parameters! {
    struct Clip {
        /// The least value.
        a_min: f32,
        /// The greatest value.
        a_max: f32,
    }
}

parameters! {
    struct SmoothL1 {
        /// Sigma: the function is quadratic where `abs(x) < 1 / sigma^2`.
        scalar: f64 = 1.0 => "float",
        /// It has no effect.
        is_int: bool = true,
    }
}

parameters! {
    struct HardSigmoid {
        /// The slope.
        alpha: f32 = 0.2,
        /// The value at zero.
        beta: f32 = 0.5,
    }
}

parameters! {
    struct Quadratic {
        /// The factor on the square.
        a: f32 = 0.0,
        /// The factor on the element.
        b: f32 = 0.0,
        /// The constant term.
        c: f32 = 0.0,
    }
}

impl Scalar {
    fn bind(self, function: &'static Function, is_reversed: bool) -> Map {
        let map = if is_reversed {
            Map::new(function, [Slot::Constant(self.scalar), Slot::Input(0)])
        } else if std::ptr::eq(function, &POWER) && self.scalar == 2.0 {
            Map::unary(&SQUARE, &[])
        } else {
            Map::unary(function, &[self.scalar])
        };
        map.inferring(Inference::Scalar { is_int: self.is_int })
    }
}

pub fn definitions() -> Vec<Definition> {
    let finish = |definition: Definition, aliases, function: &Function| match function.partial {
        Some(_) => definition.aliases(aliases),
        None => definition.aliases(aliases).zero_gradient(),
    };
    let at_stored = |name, summary, function| {
        Definition::new(name, summary, move |scalar: Scalar| {
            Ok(scalar.bind(function, false).with_sparsity(Stored))
        })
    };
    let mut all = vec![
        Definition::new("clip", "Limits the elements to an interval.", |clip: Clip| {
            Ok(Map::unary(&CLIP, &[clip.a_min.into(), clip.a_max.into()]).with_sparsity(KeptIfZero))
        })
        .aliases(&["_npi_clip", "_sparse_clip"])
        .quantizable(Quantizable::Rectifier(None)),
        Definition::new(
            "smooth_l1",
            "A loss that is quadratic near zero and linear beyond.",
            |loss: SmoothL1| Ok(Map::unary(&SMOOTH_L1, &[loss.scalar * loss.scalar])),
        )
        .aliases(&["_npx_smooth_l1"])
        .relisting("is_int", None),
        Definition::new("_contrib_quadratic", "a * x^2 + b * x + c.", |Quadratic { a, b, c }| {
            Ok(Map::unary(&QUADRATIC, &[a, b, c].map(f64::from)).with_sparsity(CsrIfZero))
        })
        .monitored_as("data"),
        Definition::new(
            "hard_sigmoid",
            "alpha * x + beta, limited to between 0 and 1.",
            |line: HardSigmoid| {
                Ok(Map::unary(&HARD_SIGMOID, &[line.alpha.into(), line.beta.into()])
                    .inferring(Inference::Float))
            },
        ),
        at_stored("_scatter_plus_scalar", "Adds a number to the stored elements.", &ADD),
        at_stored("_scatter_minus_scalar", "Subtracts a number from the stored elements.", &SUBTRACT),
        Definition::new("_scatter_elemwise_div", "Divides the stored elements of lhs.", |()| {
            Ok(Map::binary(&DIVIDE).with_sparsity(Stored))
        })
        .inputs(&["lhs", "rhs"]),
    ];
    for &((name, aliases), function, sparsity, summary) in UNARY {
        all.push(finish(
            Definition::new(name, summary, move |()| Ok(Map::unary(function, &[]).with_sparsity(sparsity))),
            aliases,
            function,
        ));
    }
    for &(function, summary, sparsities, forms) in BINARY {
        for (form, &(name, aliases)) in forms.iter().enumerate() {
            let sparsity = sparsities.get(form).copied().unwrap_or(Dense);
            let definition = match [Inference::Same, Inference::Broadcast].get(form) {
                Some(&inference) => Definition::new(name, summary, move |()| {
                    Ok(Map::binary(function).inferring(inference).with_sparsity(sparsity))
                })
                .inputs(&["lhs", "rhs"]),
                None => Definition::new(name, summary, move |scalar: Scalar| {
                    Ok(scalar.bind(function, form == 3).with_sparsity(sparsity))
                }),
            };
            let definition =
                if name == "elemwise_add" { definition.quantizable(Quantizable::Sum) } else { definition };
            all.push(finish(definition, aliases, function));
        }
    }
    all
}
