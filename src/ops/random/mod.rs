//! Random numbers, and the operators that draw them.

mod generator;

pub use generator::{Stream, seed};
