//! The PTX interpreter. A kernel is decoded once into steps, and each step runs for a whole warp.
//!
//! Every operand, constants included, is a row of 32 64-bit lanes. A step may leave anything in the
//! bits above its type's width, so readers narrow what they read.

mod access;
mod collective;
mod decode;
mod float;
mod integer;
mod module;
mod rounding;
mod run;
mod syntax;
mod warp;

pub use access::FLOAT_ATOMICS;
pub use decode::Program;
pub use module::Module;
pub use run::Launch;

/// The error says why the PTX is refused.
type Decoded<T> = Result<T, String>;
