//! MXNet's switches for what a GPU may trade for speed. Each is read once.

use crate::error::{Error, Result, quoted};
use crate::sync::Once;

/// Whether float32 products may round their factors to TF32.
pub fn allows_tf32() -> Result<bool> {
    static VALUE: Once<Result<bool>> = Once::new();
    VALUE.get_or_init(|| switch("MXNET_CUDA_ALLOW_TENSOR_CORE", true)).as_ref().copied().map_err(Error::clone)
}

/// Whether every result must be the same, bit for bit, from run to run.
pub fn is_deterministic() -> Result<bool> {
    static VALUE: Once<Result<bool>> = Once::new();
    VALUE.get_or_init(|| switch("MXNET_ENFORCE_DETERMINISM", false)).as_ref().copied().map_err(Error::clone)
}

pub(super) fn switch(variable: &str, default: bool) -> Result<bool> {
    let text = std::env::var_os(variable).unwrap_or_default();
    match text.to_string_lossy().trim().to_ascii_lowercase().as_str() {
        "" => Ok(default),
        "0" | "false" => Ok(false),
        "1" | "true" => Ok(true),
        other => bail!("{variable}: {} is not 0 or 1", quoted(other)),
    }
}
