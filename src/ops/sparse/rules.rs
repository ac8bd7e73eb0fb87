//! Which calls stay sparse, and the formats of their results. The formats are those of MXNet 1.9.1 on a CPU.

use super::{cells, product};
use crate::array::Array;
use crate::array::sparse::Format::{self, Csr, Dense, RowSparse};
use crate::dtype::{DType, Element};
use crate::error::Result;
use crate::ops::{Kernel, Op, Parse, Tuple, Writes};
use crate::shape::Spec;

pub type Compute = fn(&Kernel, &[Array]) -> Result<Array>;

pub enum Method {
    /// The operator runs on dense copies.
    Dense,
    /// An optimizer runs on the rows that its gradient has.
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

fn keeps_zero(op: &Op) -> bool {
    let number = |key| parameter(op, key).unwrap_or(1.0f64);
    match op.name() {
        "_equal_scalar" => number("scalar") != 0.0,
        "_not_equal_scalar" => number("scalar") == 0.0,
        "_greater_scalar" => number("scalar") >= 0.0,
        "_greater_equal_scalar" => number("scalar") > 0.0,
        "_lesser_scalar" => number("scalar") <= 0.0,
        "_lesser_equal_scalar" => number("scalar") < 0.0,
        "clip" => number("a_min") <= 0.0 && 0.0 <= number("a_max"),
        name => KEEP_ZERO.contains(&name),
    }
}

/// Whether a scalar is still on the same side of zero once it has the type of the elements.
fn keeps_sign(op: &Op, dtype: DType) -> bool {
    parameter(op, "scalar").is_none_or(|given: f64| {
        let converted = with_type!(any dtype, T => match dtype.is_float() {
            true => T::from_f64(given).to_f64(),
            false => T::from_i64(given as i64).to_f64(),
        });
        KEEP_ZERO.contains(&op.name()) || converted.partial_cmp(&0.0) == given.partial_cmp(&0.0)
    })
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
        (_, [RowSparse | Csr]) if keeps_zero(op) && keeps_sign(op, specs[0].dtype) => {
            sparse(first, cells::map_first)
        }
        ("_random_uniform_like" | "_random_normal_like", [RowSparse]) => (RowSparse, Method::Dense),

        (
            "elemwise_add" | "elemwise_sub" | "elemwise_mul" | "_grad_add" | "_maximum" | "_minimum"
            | "_hypot",
            _,
        ) if are_alike => sparse(first, cells::map_union),
        ("add_n", [RowSparse, ..]) if are_alike => sparse(first, cells::map_union),
        ("elemwise_mul", &[format, Dense] | &[Dense, format]) if format != Dense => {
            sparse(format, cells::map_first)
        }
        ("broadcast_mul" | "broadcast_div", [Csr, Dense]) if cells::spreads_over(specs[1], specs[0]) => {
            sparse(Csr, cells::map_first)
        }

        ("sum" | "mean", [RowSparse | Csr]) if rank(0) == 2 => sparse(Dense, cells::reduce),
        ("norm", [RowSparse | Csr]) if parameter::<Tuple<i64>>(op, "axis").is_none() => {
            sparse(Dense, cells::norm)
        }
        ("slice", [Csr]) if parameter(op, "step").is_none_or(is_unit) => sparse(Csr, cells::slice),
        ("take", [Csr, Dense]) if is_first_axis("axis", 0) && rank(1) == 1 => sparse(Csr, cells::take),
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
        (name, _) => formats == [RowSparse] && (name == "_square_sum" || keeps_zero(op)),
    }
}
