//! Compute primitives for the host. They work on slices and know nothing of operators or arrays.

pub mod threads;
