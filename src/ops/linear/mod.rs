//! The heavy layers: matrix products, convolution, pooling and the fused recurrent network.

mod convolution;
mod dot;
mod fully_connected;
mod fused;
mod planar;
mod pooling;
mod recurrent;
mod spatial;

pub use fused::FusedConvolution;

use super::Definition;

pub fn definitions() -> Vec<Definition> {
    let single = [fully_connected::definition(), pooling::definition(), recurrent::definition()];
    dot::definitions()
        .into_iter()
        .chain(convolution::definitions())
        .chain(single)
        .map(Definition::gpu_kernel)
        .collect()
}
