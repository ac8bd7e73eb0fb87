//! Operators that prepare images for a network.

mod color;
mod decode;
mod geometry;
mod tensor;

use crate::engine::prelude::*;

pub fn definitions() -> Vec<Definition> {
    let families = [color::definitions, decode::definitions, geometry::definitions, tensor::definitions];
    families.iter().flat_map(|family| family()).collect()
}

/// The first of the three axes of an image that may be one of a batch.
fn first_axis(rank: usize) -> Result<usize> {
    ensure!(rank == 3 || rank == 4, "data has {rank} axes, but must have 3, or 4 for a batch");
    Ok(rank - 3)
}
