//! Losses, and the output layers whose gradient is that of a loss which they never compute.

mod ctc;
mod make_loss;
mod regression;
mod softmax;

use super::Definition;

pub fn definitions() -> Vec<Definition> {
    let families = [make_loss::definitions, regression::definitions, softmax::definitions];
    families.iter().flat_map(|family| family()).chain([ctc::definition()]).collect()
}

choices! { enum Normalization { Null = "null", Batch = "batch", Valid = "valid" } }
