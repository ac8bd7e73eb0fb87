//! What the whole numbers of a quantized array stand for, and what an operator is to the pass that quantizes a graph.

use crate::array::Tensor;
use crate::dtype::DType;

/// The value that stands for the end of the range.
pub fn levels(dtype: DType) -> f64 {
    match dtype {
        DType::Int8 => i8::MAX.into(),
        DType::Uint8 => u8::MAX.into(),
        _ => i32::MAX.into(),
    }
}

pub fn magnitude(low: f32, high: f32) -> f32 {
    low.abs().max(high.abs())
}

/// What 1 stands for.
pub fn unit(low: Tensor, high: Tensor, dtype: DType) -> f64 {
    f64::from(magnitude(low.data()[0], high.data()[0])) / levels(dtype)
}

#[derive(Clone, Copy, PartialEq)]
pub enum Quantizable {
    Convolution,
    Dense,
    /// A convolution can take it in, and then a sum, and then a rectifier.
    Normalization,
    Sum,
    /// With its quantized form, if it has one.
    Rectifier(Option<&'static str>),
    /// This operator does the same on quantized arrays.
    As(&'static str),
    /// A convolution or a dense layer that has taken others in already.
    Fused {
        is_dense: bool,
    },
    /// It takes the range of its result from calibration.
    Calibrated,
}
