//! What an operator is to the compiler, which knows no operator by name.

use super::Op;
use super::elementwise::Mapping;
use crate::cpu::convolution::Convolution;
use crate::cpu::normalization::channels::Affine;
use crate::cpu::pooling::Pooling;
use crate::mode::Mode;
use crate::shape::Spec;

/// An operator at one place in a graph.
#[derive(Clone, Copy)]
pub struct Use<'a> {
    pub op: &'a Op,
    pub inputs: &'a [&'a Spec],
    /// The first.
    pub output: &'a Spec,
    pub mode: Mode,
}

/// Each is a function of its inputs alone, which no values make fail.
#[derive(Clone)]
pub enum Primitive {
    /// One function of the elements of inputs that broadcast together.
    Map(Mapping),
    /// Any other operator that treats all axes alike.
    ElementWise,
    /// Of images whose channels come first. Its inputs are those, the weight and perhaps a bias.
    Convolution(Convolution),
    /// The same over rows of features, as a pointwise convolution whose channels come last.
    Dense(Convolution),
    /// Likewise without a bias, for a second input that may be a weight, or may be data.
    Product {
        geometry: Convolution,
        /// Whether that input has a row for each feature, where a dense layer's weight has a column.
        is_transposed: bool,
    },
    /// From float32 to whole numbers. Its other inputs are the ends of their range.
    Quantize,
    Dequantize,
    /// Rounds each filter of float32 weights to 8 bits of its own, and leaves it in float32.
    RoundFilters,
    /// Along axis 1. Its inputs are the data, gamma, beta, the mean and the variance.
    Normalization(Normalization),
    Concatenation {
        axis: usize,
    },
    /// An operator on images, and its twin for those whose axis 1 has been moved to the end. They are its first output
    /// and the inputs of that rank, but for a convolution's weight.
    Spatial {
        channels_last: Op,
        preference: Preference,
    },
    /// With its twin, as for [`Primitive::Spatial`].
    Pooling {
        geometry: Pooling,
        channels_last: Op,
    },
    /// On the CPU, one input may be cut along an axis: at these sorted offsets, or anywhere. The parts after the first
    /// then follow the other inputs.
    ReadsParts {
        input: usize,
        axis: usize,
        cuts: Option<Vec<usize>>,
    },
    /// Any other that moves or converts elements.
    Copy,
    /// It reads only the shapes of its inputs.
    Constant,
}

/// What an operator on images makes of channels that come last.
#[derive(Clone, Copy, PartialEq)]
pub enum Preference {
    /// It is as fast in either layout.
    Follows,
    /// The input 1 of these two, if they have one, is a weight.
    Gains,
    Needs,
}

/// A normalisation with given statistics.
#[derive(Clone, Copy)]
pub struct Normalization {
    pub eps: f64,
    /// Whether gamma is taken as 1.
    pub fix_gamma: bool,
}

impl Normalization {
    /// The map of a channel that has these parameters and statistics.
    pub fn affine(self, [gamma, beta, mean, variance]: [f64; 4]) -> Affine {
        let inverse = (variance + self.eps).sqrt().recip();
        Affine {
            center: mean,
            scale: if self.fix_gamma { inverse } else { inverse * gamma },
            shift: beta,
            gain: 0.0,
        }
    }
}
