//! Element-wise operators.
//! An operator is one row of `tables.rs`, which binds the operands of one of the engine's functions to inputs and
//! constants.

mod activation;
mod cast;
mod derive;
mod map;
mod select;
mod sparsity;
mod sum;
mod surrogate;
mod tables;
mod ufunc;

pub use cast::{amp_cast_target, is_amp_cast};
pub use derive::derive;
pub use map::{Map, broadcast, function_of, sum_to};

use crate::engine::Definition;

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
