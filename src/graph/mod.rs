//! Symbols: building them, their JSON, and inference over them.

mod attributes;
mod compose;
mod flat;
mod formats;
mod inference;
mod json;
mod layers;
mod nested;
mod precision;
mod quantization;
mod symbol;
mod upgrade;

pub use attributes::Attributes;
pub use flat::{Graph, Inputs, Vertex};
pub use inference::Inference;
pub use nested::Nested;
pub use precision::{Condition, Precision};
pub use quantization::Quantization;
pub use symbol::{Entry, Node, Symbol};
