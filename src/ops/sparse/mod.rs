//! What the sparse forms of operators are made of. They choose keys on the host, and leave the values to dense
//! operators on their own device.

pub mod cells;
mod operators;
mod product;
mod update;

pub use operators::{EmbeddingGradient, StorageType, definitions, retain};
pub use product::multiply;
pub use update::lazy_update;
