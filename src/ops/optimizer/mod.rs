//! The fused updates of optimizers.
//!
//! `rules.rs` has the arithmetic, `sweep.rs` runs it over a weight and its states without allocating, `update.rs`
//! is the operator for one or many weights, and `tables.rs` gives the names and parameters.

#[macro_use]
mod hyperparameters;

mod lamb;
mod lars;
mod rules;
mod sweep;
mod tables;
mod update;

use super::Definition;

pub fn definitions() -> Vec<Definition> {
    [tables::definitions, lamb::definitions, lars::definitions]
        .iter()
        .flat_map(|family| family())
        .map(Definition::no_gradient)
        .collect()
}
