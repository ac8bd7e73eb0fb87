//! Which calls stay sparse, and the formats of their results. The formats are those of MXNet 1.9.1 on a CPU.

use super::{cells, product};
use crate::array::Array;
use crate::array::sparse::Format::{self, Csr, Dense, RowSparse};
use crate::dtype::DType;
use crate::error::Result;
use crate::ops::elementwise::{Map, Slot, rounded};
use crate::ops::{Kernel, Op, Parse, Tuple, Writes};
use crate::shape::Spec;

pub type Compute = fn(&Kernel, &[Array]) -> Result<Array>;

pub enum Method {
    /// The operator runs on dense copies.
    Dense,
    /// It changes its first input only where its second has cells, as an optimizer does.
    Lazy,
    Zeros,
    /// The result may be in any format, and is then converted.
    Sparse(Compute),
}

/// Functions of one array that keep zero as it is, and for which 1.9.1 keeps the format.
#[rustfmt::skip]
const KEEP_ZERO: &[&str] = &[
    "BlockGrad", "_contrib_gradientmultiplier", "_contrib_round_ste", "_contrib_sign_ste", "_copy", "_div_scalar",
    "_mul_scalar", "abs", "arcsin", "arcsinh", "arctan", "arctanh", "cbrt", "ceil", "degrees", "expm1", "fix", "floor",
    "log1p", "make_loss", "negative", "radians", "relu", "rint", "round", "sign", "sin", "sinh", "sqrt", "square",
    "tan", "tanh", "trunc",
];

/// A parameter that has passed the operator's own parsing, unless it was left out.
pub fn parameter<T: Parse>(op: &Op, key: &str) -> Option<T> {
    T::parse(op.pairs().filter(|pair| pair.0 == key).last()?.1)
}

/// Whether it does so with its scalar as `dtype` holds it.
fn keeps_zero(op: &Op, dtype: DType) -> bool {
    let (scalar, given) =
        (rounded(parameter(op, "scalar").unwrap_or(1.0), dtype), |key| parameter(op, key).unwrap_or(0.0));
    match op.name() {
        "_equal_scalar" => scalar != 0.0,
        "_not_equal_scalar" | "_plus_scalar" | "_minus_scalar" => scalar == 0.0,
        "_greater_scalar" => scalar >= 0.0,
        "_greater_equal_scalar" => scalar > 0.0,
        "_lesser_scalar" => scalar <= 0.0,
        "_lesser_equal_scalar" => scalar < 0.0,
        "clip" => given("a_min") <= 0.0 && 0.0 <= given("a_max"),
        "_contrib_quadratic" => given("c") == 0.0,
        name => KEEP_ZERO.contains(&name),
    }
}

/// The type that an operator gives its scalar, beside elements of `dtype`.
fn scalar_type(op: &Op, dtype: DType) -> DType {
    match dtype {
        _ if !dtype.is_float() && parameter(op, "is_int") == Some(false) => DType::Float64,
        DType::Bool => DType::Int64,
        _ => dtype,
    }
}

/// Whether it is a step of a gradient that is zero wherever its first input is.
fn scales_first(op: &Op) -> bool {
    let is_first = |map: &Map| matches!(map.bound(DType::Float64).1.next(), Some(Slot::Input(0)));
    matches!(op.name(), "MULTIPLY" | "DIVIDE" | "NEGATE" | "SIGN" | "RELU_BACKWARD")
        && op.downcast().is_some_and(is_first)
        && (op.name() != "DIVIDE" || op.arity() == 1)
}

pub fn transposed(op: &Op) -> [bool; 2] {
    ["transpose_a", "transpose_b"].map(|key| parameter(op, key) == Some(true))
}

/// The format of the first result, and how to compute it.
pub fn rule(op: &Op, specs: &[&Spec], formats: &[Format]) -> (Format, Method) {
    let first = formats.first().copied().unwrap_or(Dense);
    let are_alike = first != Dense && formats.iter().all(|&format| format == first);
    let sparse = |format, compute: Compute| (format, Method::Sparse(compute));
    let rank = |input: usize| specs[input].shape.rank();
    let is_first_axis = |key, default| matches!(parameter(op, key).unwrap_or(default), 0 | -2);
    let is_unit = |step: Tuple<Option<i64>>| step.iter().all(|step| step.is_none_or(|step| step == 1));
    let (format, method) = match (op.name(), formats) {
        ("_zeros" | "zeros_like", _) => (first, Method::Zeros),
        ("_copyto", _) => sparse(first, compose),
        ("cast_storage" | "_identity_with_attr_like_rhs", &[.., last]) => {
            sparse(last, |_, inputs| inputs[0].snapshot())
        }
        ("_sparse_retain" | "_backward_contrib_SparseEmbedding", _) => sparse(RowSparse, compose),
        ("_contrib_getnnz", _) => sparse(Dense, compose),
        ("_square_sum", _) => {
            let keeps_rows =
                parameter(op, "keepdims") == Some(true) && cells::reduced_axes(op) == [false, true];
            sparse(if first == RowSparse && keeps_rows { RowSparse } else { Dense }, compose)
        }
        ("_scatter_plus_scalar" | "_scatter_minus_scalar", [RowSparse | Csr])
        | ("_scatter_elemwise_div", [RowSparse, _]) => sparse(first, cells::map_first),
        (_, [RowSparse | Csr])
            if keeps_zero(op, DType::Float64)
                && keeps_zero(op, scalar_type(op, specs[0].dtype))
                && (first == Csr || op.name() != "_contrib_quadratic") =>
        {
            sparse(first, cells::map_first)
        }
        (_, [RowSparse | Csr, ..])
            if scales_first(op)
                && specs[1..].iter().all(|spec| {
                    spec.shape == specs[0].shape || (rank(0) == 2 && cells::spreads_over(spec, specs[0]))
                }) =>
        {
            sparse(first, cells::map_first)
        }
        (name, [RowSparse]) if name.starts_with("_random_") && name.ends_with("_like") => {
            (RowSparse, Method::Dense)
        }

        (
            "elemwise_add" | "elemwise_sub" | "elemwise_mul" | "_grad_add" | "_maximum" | "_minimum"
            | "_hypot",
            _,
        ) if are_alike => sparse(first, cells::map_union),
        ("add_n", [RowSparse, ..]) if are_alike => sparse(first, cells::add_alike),
        ("add_n", _) if formats.iter().filter(|&&format| format != Dense).count() > 2 => {
            sparse(Dense, cells::add_mixed)
        }
        (
            "elemwise_add" | "elemwise_sub" | "broadcast_add" | "broadcast_sub" | "_grad_add" | "add_n",
            [Dense, RowSparse | Csr],
        ) if specs[0] == specs[1] => (Dense, Method::Lazy),
        ("elemwise_mul", &[format, Dense] | &[Dense, format]) if format != Dense => {
            sparse(format, cells::map_first)
        }
        ("broadcast_mul" | "broadcast_div", [Csr, Dense]) if cells::spreads_over(specs[1], specs[0]) => {
            sparse(Csr, cells::map_first)
        }

        ("sum" | "mean", [RowSparse | Csr]) if rank(0) == 2 => sparse(Dense, cells::reduce),
        ("norm", [RowSparse | Csr])
            if rank(0) == 2 || parameter::<Tuple<i64>>(op, "axis").is_none_or(|axes| axes.is_empty()) =>
        {
            sparse(Dense, cells::norm)
        }
        ("slice", [Csr]) if parameter(op, "step").is_none_or(is_unit) => sparse(Csr, cells::slice),
        ("take", [Csr, Dense]) if is_first_axis("axis", 0) && rank(1) == 1 => {
            let raises = parameter::<String>(op, "mode").is_some_and(|mode| mode == "raise");
            sparse(if raises { Dense } else { Csr }, cells::take)
        }
        ("Concat", [Csr, ..]) if are_alike && is_first_axis("dim", 1) => sparse(Csr, cells::concatenate),
        ("Embedding" | "_contrib_SparseEmbedding", [Dense, RowSparse]) => sparse(Dense, cells::embed),

        ("dot", [Csr, Dense | RowSparse]) if rank(1) <= 2 => {
            sparse(if transposed(op) == [true, false] { RowSparse } else { Dense }, product::multiply)
        }
        ("dot", [Dense, Csr]) if rank(0) == 2 => {
            sparse(if transposed(op)[0] { Dense } else { Csr }, product::multiply)
        }

        ("_sparse_adagrad_update" | "_contrib_group_adagrad_update", [Dense | RowSparse, RowSparse, _]) => {
            (first, Method::Lazy)
        }
        ("ftrl_update", [RowSparse, ..]) if are_alike => (first, Method::Lazy),
        ("sgd_update" | "sgd_mom_update" | "adam_update", [Dense | RowSparse, RowSparse, states @ ..]) => {
            let is_lazy =
                parameter(op, "lazy_update") != Some(false) && states.iter().all(|&state| state == first);
            (first, if is_lazy { Method::Lazy } else { Method::Dense })
        }
        _ => (Dense, Method::Dense),
    };
    (op.format().unwrap_or(format), method)
}

/// For an operator that takes arrays of any format itself.
fn compose(kernel: &Kernel, inputs: &[Array]) -> Result<Array> {
    debug_assert_eq!(kernel.op.writes(kernel.mode), Writes::Composite);
    Ok(kernel.op.compose(kernel, inputs, inputs[0].device().for_results())?.remove(0))
}

pub fn result_format(op: &Op, specs: &[&Spec], formats: &[Format]) -> Format {
    rule(op, specs, formats).0
}

/// Whether the gradient that an operator gives to an input has few rows.
pub fn has_sparse_gradient(op: &Op, input: usize, formats: &[Format]) -> bool {
    match (op.name(), input) {
        ("Embedding", 1) => parameter(op, "sparse_grad") == Some(true),
        ("_contrib_SparseEmbedding", 1) | ("_sparse_retain", 0) => true,
        ("dot", 1) => formats[0] == Csr && transposed(op) == [false; 2],
        (name, _) => formats == [RowSparse] && (name == "_square_sum" || keeps_zero(op, DType::Float64)),
    }
}
