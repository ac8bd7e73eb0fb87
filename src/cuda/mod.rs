//! NVIDIA GPUs, through the driver, and cuBLAS and cuDNN where they are installed.
//! It knows nothing of operators or arrays.
//!
//! Each GPU computes on one stream, where all its work runs in the order of the calls. So nothing waits
//! but a read, and memory can be reused as soon as the last work that uses it has been queued.
//! Device pointers are plain addresses, and `gpu` is a device's number.
//!
//! A failure belongs to the call that met it. The only one that is remembered is a fatal one,
//! which loses every GPU.

mod blas;
mod codes;
pub mod cudnn;
mod describe;
mod driver;
mod event;
mod gemm;
mod gpu;
mod launch;
mod library;
mod memory;
mod optional;
mod peer;
mod pinned;
mod ptx;
mod search;
mod settings;
#[cfg(test)]
pub mod simulator;
mod teams;
#[cfg(test)]
mod tests;
mod tiling;
mod upload;

pub use describe::describe;
pub use gemm::{Gemm, Matrix};
pub use gpu::{any_in_use, check, device_count, on_shortage, synchronize, synchronize_all};
pub use launch::{Argument, Grid, Kernel};
pub use memory::{allocate, copy, download, fill, free, memory_info};
pub use peer::{copy_beside, follow_copies};
pub use pinned::{pin, unpin};
pub use settings::is_deterministic;
pub use teams::{ChannelPacks, ChannelParts, Divisor, Lines, Teams, pack_len};
pub use tiling::{Product, ProductKernels, Reserve};
pub use upload::{follow_mark, mark_for_uploads, upload, upload_beside, upload_waits};
