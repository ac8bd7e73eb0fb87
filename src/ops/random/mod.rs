//! Random numbers, and the operators that draw them.

mod discrete;
mod distributions;
mod dropout;
mod generator;
mod gpu;

pub use generator::{Stream, seed};

use super::Definition;

pub fn definitions() -> Vec<Definition> {
    [distributions::definitions, discrete::definitions, dropout::definitions]
        .iter()
        .flat_map(|family| family())
        .collect()
}
