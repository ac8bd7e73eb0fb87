//! Compute primitives for the host. They work on slices and know nothing of operators or arrays.

pub mod channels_last;
pub mod cholesky;
pub mod columns;
pub mod convolution;
mod disjoint;
pub mod epilogue;
pub mod float16;
pub mod gemm;
pub mod indexed;
pub mod integer;
pub mod lanewise;
pub mod math;
pub mod movement;
#[cfg(target_arch = "aarch64")]
mod neon;
pub mod normalization;
mod per_channel;
pub mod pooling;
pub mod recurrent;
pub mod simd;
pub mod softmax;
pub mod spawn;
pub mod strided;
mod tasks;
#[cfg(test)]
mod testing;
pub mod threads;
pub mod triangular;
pub mod vector;
pub mod window;
