//! Layers that rescale their input by its own statistics.

mod batch;
mod instance;
mod local_response;
mod rectified;

pub use batch::BatchNorm;

use super::Definition;

pub fn definitions() -> Vec<Definition> {
    instance::definitions()
        .into_iter()
        .chain([batch::definition(), local_response::definition(), rectified::definition()])
        .collect()
}
