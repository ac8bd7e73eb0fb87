//! The element-wise operators of `mx.np`: the same functions, with operands of mixed types.

use smallvec::SmallVec;

use super::map::{Map, broadcast, rounded};
use super::tables::{Names, Scalar};
use crate::dtype::f16;
use crate::engine::elementwise::evaluate::evaluate_as;
use crate::engine::elementwise::functions::*;
use crate::engine::elementwise::{Function, MAX_OPERANDS, Operand, Slot};
use crate::engine::prelude::*;

/// How the result's type follows from the type that the operands promote to.
#[derive(Clone, Copy, PartialEq)]
enum Typing {
    Any,
    /// Any but bool.
    Number,
    Real,
    /// Integers and bool.
    Whole,
    /// float32 for what is not floating point.
    Quotient,
    Truth,
    /// With a scalar, which is an integer or not.
    Scalar {
        is_int: bool,
    },
}

use Typing::{Any, Number as Numeric, Quotient, Real, Truth, Whole};

/// The function for floating-point operands, and the one for the others.
type Pair = [&'static Function; 2];

const fn both(function: &'static Function) -> Pair {
    [function; 2]
}

/// An operator's names, its functions, the constants that follow the input, and its typing.
#[rustfmt::skip]
static UNARY: &[(Names, Pair, &[f64], Typing, &str)] = &[
    (("_npi_absolute", &["_npi_abs"]), both(&ABS), &[], Any, "The absolute value."),
    (("_npi_sign", &[]), [&SIGN_OR_NAN, &SIGN], &[], Numeric, "1 for a positive element and -1 for a negative one."),
    (("_npi_negative", &[]), both(&NEGATE), &[], Numeric, "The negation."),
    (("_npi_reciprocal", &[]), both(&RECIPROCAL), &[], Numeric, "1 / x."),
    (("_npi_square", &[]), both(&SQUARE), &[], Numeric, "The square."),
    (("_npi_sqrt", &[]), both(&SQRT), &[], Numeric, "The square root."),
    (("_npi_cbrt", &[]), both(&CBRT), &[], Numeric, "The cube root."),
    (("_npi_ceil", &[]), [&CEIL, &COPY], &[], Numeric, "Rounds up."),
    (("_npi_floor", &[]), [&FLOOR, &COPY], &[], Numeric, "Rounds down."),
    (("_npi_trunc", &[]), [&TRUNC, &COPY], &[], Numeric, "Rounds towards zero."),
    (("_npi_fix", &[]), [&TRUNC, &COPY], &[], Numeric, "Rounds towards zero."),
    (("_npi_rint", &[]), [&NEAREST, &COPY], &[1.0, 1.0], Numeric, "Rounds to the nearest integer; ties go to even."),
    (("_npi_exp", &[]), both(&EXP), &[], Numeric, "The exponential."),
    (("_npi_expm1", &[]), both(&EXPM1), &[], Numeric, "exp(x) - 1, accurate near zero."),
    (("_npi_log", &[]), both(&LOG), &[], Numeric, "The natural logarithm."),
    (("_npi_log2", &[]), both(&LOG2), &[], Numeric, "The logarithm to base 2."),
    (("_npi_log10", &[]), both(&LOG10), &[], Numeric, "The logarithm to base 10."),
    (("_npi_log1p", &[]), both(&LOG1P), &[], Numeric, "log(1 + x), accurate near zero."),
    (("_npi_sin", &[]), both(&SIN), &[], Numeric, "The sine of an angle in radians."),
    (("_npi_cos", &[]), both(&COS), &[], Numeric, "The cosine of an angle in radians."),
    (("_npi_tan", &[]), both(&TAN), &[], Numeric, "The tangent of an angle in radians."),
    (("_npi_arcsin", &[]), both(&ARCSIN), &[], Numeric, "The inverse sine."),
    (("_npi_arccos", &[]), both(&ARCCOS), &[], Numeric, "The inverse cosine."),
    (("_npi_arctan", &[]), both(&ARCTAN), &[], Numeric, "The inverse tangent."),
    (("_npi_sinh", &[]), both(&SINH), &[], Numeric, "The hyperbolic sine."),
    (("_npi_cosh", &[]), both(&COSH), &[], Numeric, "The hyperbolic cosine."),
    (("_npi_tanh", &[]), both(&TANH), &[], Numeric, "The hyperbolic tangent."),
    (("_npi_arcsinh", &[]), both(&ARCSINH), &[], Numeric, "The inverse hyperbolic sine."),
    (("_npi_arccosh", &[]), both(&ARCCOSH), &[], Numeric, "The inverse hyperbolic cosine."),
    (("_npi_arctanh", &[]), both(&ARCTANH), &[], Numeric, "The inverse hyperbolic tangent."),
    (("_npi_degrees", &[]), both(&DEGREES), &[], Numeric, "Converts radians to degrees."),
    (("_npi_radians", &[]), both(&RADIANS), &[], Numeric, "Converts degrees to radians."),
    (("_npx_relu", &[]), both(&RELU), &[], Numeric, "max(x, 0)."),
    (("_npx_sigmoid", &[]), both(&SIGMOID), &[], Numeric, "1 / (1 + exp(-x))."),
    (("_npi_bitwise_not", &[]), both(&BIT_XOR), &[-1.0], Whole, "Inverts every bit."),
    (("_npi_logical_not", &[]), both(&NOT), &[], Truth, "Whether the element is 0."),
    (("_npi_isnan", &[]), both(&IS_NAN), &[], Truth, "Whether the element is NaN."),
    (("_npi_isinf", &[]), both(&IS_INFINITE), &[], Truth, "Whether the element is infinite."),
    (("_npi_isfinite", &[]), both(&IS_FINITE), &[], Truth, "Whether the element is neither infinite nor NaN."),
    (("_npi_isposinf", &[]), both(&EQUAL), &[f64::INFINITY], Truth, "Whether the element is positive infinity."),
    (("_npi_isneginf", &[]), both(&EQUAL), &[f64::NEG_INFINITY], Truth, "Whether the element is negative infinity."),
];

/// The names of a function's forms: for two arrays, with a scalar on the right, and with one on the left.
#[rustfmt::skip]
static BINARY: &[(&[&str], Pair, Typing, &str)] = &[
    (&["_npi_add", "_npi_add_scalar"], both(&ADD), Any, "The sum."),
    (&["_npi_subtract", "_npi_subtract_scalar", "_npi_rsubtract_scalar"], both(&SUBTRACT), Numeric, "The difference."),
    (&["_npi_multiply", "_npi_multiply_scalar"], both(&MULTIPLY), Any, "The product."),
    (&["_npi_true_divide", "_npi_true_divide_scalar", "_npi_rtrue_divide_scalar"], both(&DIVIDE), Quotient, "The quotient."),
    (&["_npi_mod", "_npi_mod_scalar", "_npi_rmod_scalar"], [&REMAINDER, &MODULO], Numeric, "The remainder, with the sign of the divisor."),
    (&["_npi_power", "_npi_power_scalar", "_npi_rpower_scalar"], [&POWER, &WHOLE_POWER], Any, "The first operand to the power of the second."),
    (&["_npi_arctan2", "_npi_arctan2_scalar", "_npi_rarctan2_scalar"], both(&ARCTAN2), Real, "The angle of the point whose y is the first operand."),
    (&["_npi_hypot"], both(&HYPOT), Real, "The hypotenuse of a right triangle with these legs."),
    (&["_npi_copysign", "_npi_copysign_scalar", "_npi_rcopysign_scalar"], both(&COPYSIGN), Numeric, "The first operand with the sign of the second."),
    (&["_npi_ldexp", "_npi_ldexp_scalar", "_npi_rldexp_scalar"], both(&LDEXP), Numeric, "The first operand times 2 to the power of the second."),
    (&["_npi_lcm", "_npi_lcm_scalar"], both(&LCM), Whole, "The least common multiple."),
    (&["_npi_bitwise_and", "_npi_bitwise_and_scalar"], both(&BIT_AND), Whole, "The bits that both operands have."),
    (&["_npi_bitwise_or", "_npi_bitwise_or_scalar"], both(&BIT_OR), Whole, "The bits that either operand has."),
    (&["_npi_bitwise_xor", "_npi_bitwise_xor_scalar"], both(&BIT_XOR), Whole, "The bits that just one operand has."),
    (&["_npi_equal", "_npi_equal_scalar"], both(&EQUAL), Truth, "Whether the operands are equal."),
    (&["_npi_not_equal", "_npi_not_equal_scalar"], both(&NOT_EQUAL), Truth, "Whether the operands differ."),
    (&["_npi_greater", "_npi_greater_scalar"], both(&GREATER), Truth, "Whether the first operand is greater."),
    (&["_npi_greater_equal", "_npi_greater_equal_scalar"], both(&GREATER_EQUAL), Truth, "Whether the first operand is greater or equal."),
    (&["_npi_less", "_npi_less_scalar"], both(&LESSER), Truth, "Whether the first operand is less."),
    (&["_npi_less_equal", "_npi_less_equal_scalar"], both(&LESSER_EQUAL), Truth, "Whether the first operand is less or equal."),
];

parameters! {
    struct Around {
        /// The number of decimal places, which may be negative.
        decimals: i32 = 0,
    }
}

parameters! {
    struct NanToNum {
        /// The frontend passes the input as `out` if this is false.
        copy: bool = true,
        /// What NaN becomes.
        nan: f64 = 0.0,
        /// What positive infinity becomes; by default the greatest finite number.
        posinf: Option<f64> = None,
        /// What negative infinity becomes; by default the least finite number.
        neginf: Option<f64> = None,
    }
}

parameters! {
    struct OneChoice {
        /// The choice that is not an array.
        scalar: f64 = 0.0,
    }
}

parameters! {
    struct TwoChoices {
        /// The result where the condition is not 0.
        x: f64 = 0.0,
        /// The result elsewhere.
        y: f64 = 0.0,
    }
}

pub fn definitions() -> Vec<Definition> {
    use Slot::{Constant, Input};
    const WHERE: &str = "Takes the first choice where the condition is not 0, and the second elsewhere.";
    let choose = |x, y| Ok(Ufunc::new(both(&SELECT), [x, y, Input(0)], Any));
    let mut all = vec![
        Definition::new("_npi_where", WHERE, move |()| choose(Input(1), Input(2))).inputs(&[
            "condition",
            "x",
            "y",
        ]),
        Definition::new("_npi_where_lscalar", WHERE, move |OneChoice { scalar }| {
            choose(Constant(scalar), Input(1))
        })
        .inputs(&["condition", "x"]),
        Definition::new("_npi_where_rscalar", WHERE, move |OneChoice { scalar }| {
            choose(Input(1), Constant(scalar))
        })
        .inputs(&["condition", "y"]),
        Definition::new("_npi_where_scalar2", WHERE, move |TwoChoices { x, y }| {
            choose(Constant(x), Constant(y))
        })
        .inputs(&["condition"])
        .zero_gradient(),
        Definition::new(
            "_npi_around",
            "Rounds to some decimal places; ties go to even.",
            |Around { decimals }| {
                let [parts, unit] =
                    [decimals, decimals.saturating_neg()].map(|places| 10f64.powi(places.max(0)));
                let functions = [&NEAREST, if decimals < 0 { &NEAREST } else { &COPY }];
                Ok(Ufunc::new(functions, [Input(0), Constant(parts), Constant(unit)], Numeric))
            },
        )
        .inputs(&["x"])
        .zero_gradient(),
        Definition::new("_npi_nan_to_num", "Replaces NaN and the infinities.", |given: NanToNum| {
            let (high, low) = (given.posinf.unwrap_or(f64::MAX), given.neginf.unwrap_or(f64::MIN));
            Ok(Ufunc::new(
                [&MAKE_FINITE, &COPY],
                [Input(0), Constant(given.nan), Constant(high), Constant(low)],
                Any,
            ))
        })
        .monitored_as("data"),
    ];
    let finish = |definition: Definition, [function, _]: Pair| match function.partial {
        Some(_) => definition,
        None => definition.zero_gradient(),
    };
    for &((name, aliases), functions, constants, typing, summary) in UNARY {
        let slots = move || [Input(0)].into_iter().chain(constants.iter().copied().map(Constant));
        let definition = Definition::new(name, summary, move |()| Ok(Ufunc::new(functions, slots(), typing)));
        let input = if name.starts_with("_npx") { "data" } else { "x" };
        all.push(finish(definition.aliases(aliases).inputs(&[input]), functions));
    }
    for &(names, functions, typing, summary) in BINARY {
        let arrays = Definition::new(names[0], summary, move |()| {
            Ok(Ufunc::new(functions, [Input(0), Input(1)], typing))
        });
        all.push(finish(
            arrays.inputs(if typing == Real { &["x1", "x2"] } else { &["lhs", "rhs"] }),
            functions,
        ));
        for (&name, is_reversed) in names[1..].iter().zip([false, true]) {
            let definition = Definition::new(name, summary, move |Scalar { scalar, is_int }| {
                let typing =
                    if matches!(typing, Any | Numeric | Real) { Typing::Scalar { is_int } } else { typing };
                Ok(match is_reversed {
                    true => Ufunc::new(functions, [Constant(scalar), Input(0)], typing),
                    false if std::ptr::eq(functions[0], &POWER) && scalar == 2.0 => {
                        Ufunc::new(both(&SQUARE), [Input(0)], typing)
                    }
                    false => Ufunc::new(functions, [Input(0), Constant(scalar)], typing),
                })
            });
            let is_comparison = typing == Truth;
            all.push(finish(
                if is_comparison { definition.monitored_as("data") } else { definition },
                functions,
            ));
        }
    }
    all
}

/// The type of a result of these two. As in 1.9.1, and unlike in NumPy, an integer never widens a float.
fn promote(a: DType, b: DType) -> DType {
    let order = |dtype: &DType| (dtype.is_float(), dtype.size(), *dtype != DType::Bool);
    match (a, b) {
        (DType::Int8, DType::Uint8) | (DType::Uint8, DType::Int8) => DType::Int32,
        _ => std::cmp::max_by_key(a, b, order),
    }
}

struct Ufunc {
    functions: Pair,
    slots: SmallVec<[Slot; MAX_OPERANDS]>,
    typing: Typing,
}

impl Ufunc {
    fn new(functions: Pair, slots: impl IntoIterator<Item = Slot>, typing: Typing) -> Self {
        Self { functions, slots: slots.into_iter().collect(), typing }
    }

    /// Whether the first input is a condition, whose type has no bearing on the result's.
    fn has_condition(&self) -> bool {
        std::ptr::eq(self.functions[0], &SELECT)
    }

    /// A type that tells apart all that a comparison's operands do.
    fn compared_as(&self, inputs: &[Tensor]) -> DType {
        let dtype = inputs[0].dtype;
        let is_whole = |slot: &Slot| match *slot {
            Slot::Input(input) => !inputs[input].dtype.is_float(),
            Slot::Constant(value) => value.fract() == 0.0 && value.abs() < i64::MAX as f64,
        };
        match dtype.is_float() && inputs.iter().all(|input| input.dtype == dtype) {
            true => dtype,
            false if self.slots.iter().all(is_whole) => DType::Int64,
            false => DType::Float64,
        }
    }

    /// The function for results of `dtype`, and its operands.
    fn bound(&self, dtype: DType) -> (&'static Function, impl Iterator<Item = Slot>) {
        let function = self.functions[usize::from(!dtype.is_float())];
        let constant = move |value: f64| match dtype {
            _ if std::ptr::eq(function, &NEAREST) => value,
            DType::Float16 if value.abs() == f64::MAX => f16::MAX.to_f64().copysign(value),
            DType::Float32 if value.abs() == f64::MAX => f64::from(f32::MAX).copysign(value),
            _ => rounded(value, dtype),
        };
        let slots = self.slots.iter().map(move |&slot| match slot {
            Slot::Constant(value) => Slot::Constant(constant(value)),
            input => input,
        });
        (function, slots)
    }
}

impl Operator for Ufunc {
    fn writes(&self, _: Mode) -> Writes {
        Writes::ElementWise
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        if shapes.input_count() == 1 {
            return shapes.all_same();
        }
        let mut others = (1..shapes.input_count()).map(|input| shapes.input(input));
        let shape = others.try_fold(shapes.input(0), |shape, other| broadcast(&shape, &other))?;
        shapes.set_output(0, shape)
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        let operands = usize::from(self.has_condition())..types.input_count();
        let common = operands.clone().filter_map(|input| types.input(input)).reduce(promote);
        let common = common.or(operands.is_empty().then_some(DType::Float32));
        let Some(common) = common.or(types.output(0).filter(|_| self.typing != Truth)) else { return Ok(()) };
        if !operands.clone().all(|input| types.may_guess(input)) {
            return Ok(());
        }
        operands.for_each(|input| types.suggest_input(input, Some(common)));
        let result = match (self.typing, common) {
            (Truth, _) => DType::Bool,
            (Whole, _) if common.is_float() => bail!("{common} is not supported; cast to an integer type"),
            _ if common.is_float() => common,
            (Real, _) => bail!("{common} is not supported; cast to a floating-point type"),
            (Numeric, DType::Bool) => bail!("bool is not supported; cast to a numeric type"),
            (Quotient, _) => DType::Float32,
            (Typing::Scalar { is_int: false }, _) => DType::Float64,
            (Typing::Scalar { .. }, DType::Bool) => DType::Int64,
            _ => common,
        };
        let is_test = self.typing == Truth && types.input_count() == 1;
        types
            .set_output(0, result)
            .map_err(|error| if is_test { error.raised_as("TypeError") } else { error })
    }

    fn primitive(&self, used: Use) -> Option<Primitive> {
        let (function, slots) = self.bound(used.output.dtype);
        let mapping = Map::new(function, slots).mapping(used.output.dtype);
        (self.typing != Truth && !self.has_condition()).then_some(Primitive::Map(mapping))
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let dtype = if self.typing == Truth { self.compared_as(&call.inputs) } else { call.outputs[0].dtype };
        let (function, slots) = self.bound(dtype);
        let operands = slots.map(|slot| match slot {
            Slot::Input(input) => {
                let is_condition = input == 0 && self.has_condition();
                Operand::Array { tensor: call.inputs[input], trailing: 0, is_condition }
            }
            Slot::Constant(value) => Operand::Constant(value),
        });
        let operands: SmallVec<[Operand; MAX_OPERANDS]> = operands.collect();
        evaluate_as(dtype, function, &operands, &mut call.outputs[0])
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        self.cpu(call)
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let dtype = g.spec(g.output(0)).dtype;
        let inputs = (0..g.input_count()).map(|input| {
            g.cast(g.input(input), if input == 0 && self.has_condition() { DType::Bool } else { dtype })
        });
        let inputs: Vec<Value> = inputs.collect::<Result<_>>()?;
        let (function, slots) = self.bound(dtype);
        // Where integers are only copied, the function takes none of the constants.
        let count = if std::ptr::eq(function, &COPY) { 1 } else { MAX_OPERANDS };
        // As in 1.9.1, an integer array beside a floating-point one gets no gradient.
        let is_real = |input: usize| g.spec(g.input(input)).dtype.is_float();
        let constant = (0..2).find(|&input| {
            inputs.len() == 2 && !self.has_condition() && !is_real(input) && is_real(1 - input)
        });
        Map::new(function, slots.take(count)).differentiate_but(g, &inputs, constant)
    }
}
