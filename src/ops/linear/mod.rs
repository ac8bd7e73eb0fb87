//! The heavy layers: matrix products, attention, convolution, pooling and the fused recurrent network.

mod attention;
mod batches;
mod columns;
mod convolution;
mod deformable;
mod dot;
mod fully_connected;
mod legacy_pooling;
mod planar;
mod pooling;
mod recurrent;
mod spatial;

pub use convolution::check_cudnn;
pub use dot::factor_gradients;

use crate::engine::Definition;

pub fn definitions() -> Vec<Definition> {
    let single = [
        fully_connected::definition(),
        legacy_pooling::definition(),
        pooling::definition(),
        recurrent::definition(),
    ];
    dot::definitions()
        .into_iter()
        .chain(convolution::definitions())
        .chain(attention::definitions())
        .chain(columns::definitions())
        .chain(deformable::definitions())
        .chain(single)
        .map(Definition::gpu_kernel)
        .collect()
}
