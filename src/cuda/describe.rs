//! What `mxkeel doctor` says about a GPU.

use std::ffi::CStr;

use super::gpu::Gpu;
use crate::error::Result;

pub struct Description {
    pub name: String,
    pub capability: String,
    /// The newest CUDA that the driver supports.
    pub cuda: String,
    pub cublas: String,
    pub cudnn: String,
}

/// Starts cuBLAS and cuDNN, to see whether they work.
pub fn describe(gpu: u32) -> Result<Description> {
    let (gpu, mut name) = (Gpu::get(gpu)?, [0u8; 256]);
    // SAFETY: the buffer is longer than the driver is told.
    gpu.check(unsafe { gpu.driver.cuDeviceGetName(name.as_mut_ptr().cast(), 255, gpu.device()?) })?;
    let (major, minor) = gpu.capability()?;
    Ok(Description {
        name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned(),
        capability: format!("{major}.{minor}"),
        cuda: format!("{}.{}", gpu.driver_version / 1000, gpu.driver_version % 1000 / 10),
        cublas: gpu.cublas.describe(gpu)?,
        cudnn: gpu.cudnn.describe(gpu)?,
    })
}
