//! Random numbers, and the operators that draw them.

mod density;
mod discrete;
mod distributions;
mod draws;
mod dropout;
mod generator;
mod gpu;
mod laws;
mod numpy;
mod selection;

pub use draws::Draws;
pub use generator::{Stream, Words, seed};

use crate::engine::Definition;

pub fn definitions() -> Vec<Definition> {
    [
        distributions::definitions,
        numpy::definitions,
        density::definitions,
        selection::definitions,
        discrete::definitions,
        dropout::definitions,
    ]
    .iter()
    .flat_map(|family| family())
    .collect()
}
