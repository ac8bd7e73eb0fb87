//! Layers that rescale their input by its own statistics.

mod batch;
mod instance;
mod local_response;
mod planes;
mod rectified;

pub use planes::Planes;

use crate::engine::Definition;

pub fn definitions() -> Vec<Definition> {
    instance::definitions()
        .into_iter()
        .chain(batch::definitions())
        .chain([local_response::definition(), rectified::definition()])
        .map(Definition::gpu_kernel)
        .collect()
}
