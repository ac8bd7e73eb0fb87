//! Element-wise operators.
//!
//! A [`Function`] is one row of `functions.rs`: a formula and its partial derivatives. An operator is one row
//! of `tables.rs`, which binds a function's operands to inputs and constants. Broadcasting, element types,
//! threads and in-place inputs are dealt with once, in `evaluate.rs`. On a GPU, a function is one line of
//! kernels/elementwise.cu, which `gpu.rs` launches.

mod activation;
mod cast;
mod chain;
mod elements;
mod evaluate;
pub mod functions;
mod gpu;
mod map;
mod select;
mod special;
mod sum;
mod surrogate;
mod tables;
mod term;
mod ufunc;

pub use chain::Chain;
pub use elements::{Elements, Staging, store};
pub use evaluate::{Operand, evaluate};
pub use gpu::{GpuElements, arithmetic, launch_code};
pub use map::{Map, Slot, broadcast, rounded, sum_to};
pub use special::is_nan;
pub use term::{Term, derive};

use super::Definition;

pub fn definitions() -> Vec<Definition> {
    [
        tables::definitions,
        ufunc::definitions,
        activation::definitions,
        cast::definitions,
        select::definitions,
        sum::definitions,
        surrogate::definitions,
    ]
    .iter()
    .flat_map(|family| family())
    .map(Definition::gpu_kernel)
    .collect()
}

/// The most operands that a function has.
const MOST_OPERANDS: usize = 4;

/// Fills the first slice from operands that are at least as long.
type Loop<T> = fn(&mut [T], &[&[T]]);

/// From an operand's position, the head gradient, the result and the operands to that operand's gradient.
type Partial = for<'a> fn(usize, Term<'a>, Term<'a>, &[Term<'a>]) -> Option<Term<'a>>;

pub struct Function {
    name: &'static str,
    /// For float32 and float16 results.
    single: Loop<f32>,
    double: Loop<f64>,
    /// For integer and boolean results. Without it they are computed in float64 and truncated.
    integer: Option<Loop<i64>>,
    /// A function without it is constant wherever it is continuous.
    partial: Option<Partial>,
}
