//! NVIDIA GPUs, through the driver alone. It knows nothing of operators or arrays.
//!
//! Each GPU has one stream, and all its work runs there in the order of the calls. So nothing waits
//! but a read, and memory can be reused as soon as the last work that uses it has been queued.
//! Device pointers are plain addresses, and `gpu` is a device's number.
//!
//! A failure belongs to the call that met it. The only one that is remembered is a lost device.

mod blas;
mod codes;
mod driver;
mod gemm;
mod gpu;
mod launch;
mod library;
mod memory;
mod ptx;
mod settings;
#[cfg(test)]
pub mod simulator;
mod teams;
#[cfg(test)]
mod tests;

pub use gemm::{Gemm, Matrix};
pub use gpu::{any_in_use, check, device_count, on_shortage, synchronize, synchronize_all};
pub use launch::{Argument, Grid, Kernel};
pub use memory::{Pinned, allocate, copy, download, fill, free, memory_info, upload};
pub use settings::{allows_tf32, is_deterministic};
pub use teams::{ChannelParts, Divisor, Lines, Teams};
