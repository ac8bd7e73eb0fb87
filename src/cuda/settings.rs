//! The switches of the GPU back end. Each is read once.

use crate::error::{Error, Result, quoted};
use crate::sync::Once;

macro_rules! switches {
    ($($(#[$doc:meta])* $name:ident: $variable:literal = $default:literal;)+) => {$(
        $(#[$doc])*
        pub fn $name() -> Result<bool> {
            static VALUE: Once<Result<bool>> = Once::new();
            VALUE.get_or_init(|| read($variable, $default)).as_ref().copied().map_err(Error::clone)
        }
    )+};
}

switches! {
    /// Whether float32 products may round their factors to TF32.
    allows_tf32: "MXNET_CUDA_ALLOW_TENSOR_CORE" = true;
    /// Whether every result must be the same, bit for bit, from run to run.
    is_deterministic: "MXNET_ENFORCE_DETERMINISM" = false;
    allows_peer_access: "MXNET_ENABLE_GPU_P2P" = true;
    allows_cublas: "MXKEEL_CUBLAS" = true;
    allows_cudnn: "MXKEEL_CUDNN" = true;
}

fn read(variable: &str, default: bool) -> Result<bool> {
    let text = std::env::var_os(variable).unwrap_or_default();
    match text.to_string_lossy().trim().to_ascii_lowercase().as_str() {
        "" => Ok(default),
        "0" | "false" => Ok(false),
        "1" | "true" => Ok(true),
        other => bail!("{variable}: {} is not 0 or 1", quoted(other)),
    }
}
