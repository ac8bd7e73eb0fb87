//! The fused updates of optimizers.
//!
//! `rules.rs` has the arithmetic, `sweep.rs` runs it over a weight and its states without allocating, `update.rs`
//! is the operator for one or many weights, and `tables.rs` gives the names and parameters. `gpu.rs` stands in
//! for `sweep.rs` on a GPU.

#[macro_use]
mod hyperparameters;

mod adagrad;
mod gpu;
mod lamb;
mod lars;
mod rules;
mod sweep;
mod tables;
mod update;

use crate::engine::Definition;

pub fn definitions() -> Vec<Definition> {
    [tables::definitions, lamb::definitions, lars::definitions]
        .iter()
        .flat_map(|family| family())
        .map(|definition| definition.no_gradient().gpu_kernel())
        .chain(adagrad::definitions())
        .collect()
}
