//! Operators. Each is one record in one file; `l2_normalization.rs` is a short one to start from.
//!
//! 1. `parameters!` declares a struct that is parsed from the call's strings.
//! 2. [`Operator`] gives its inference, its CPU code, its GPU launch and its gradient.
//! 3. The family's `definitions` gives its names and inputs, in a [`Definition`].
//!
//! Then its line in `unbuilt.tsv` goes, and rows in `tests/operators` compare it with MXNet 1.9.1.
//! An operator is safe code over slices: locks, aliasing, `out=`, failed inputs and gradient requests are
//! all dealt with once, in [`Kernel`].

#[macro_use]
pub mod parameters;

mod average;
mod call;
mod cropping;
mod definition;
mod execute;
mod facts;
mod formula;
mod gradient;
mod kernel;
mod keys;
mod on_gpu;
mod operator;
mod positions;
mod program;
pub mod recent;
pub mod registry;
mod rewriting;
mod sums;
pub mod values;

mod control;
mod correlation;
mod creation;
pub mod custom;
mod detection;
mod elementwise;
mod identity;
mod image;
mod indexing;
mod khatri_rao;
mod l2_normalization;
mod linalg;
mod linear;
mod loss;
mod movement;
mod normalization;
mod numpy;
mod optimizer;
pub mod random;
mod reduce;
mod resampling;
mod reshape;
mod softmax;
pub mod sparse;
mod summaries;

pub use average::MovingAverage;
pub use call::HOST_ROUND_TRIPS;
pub use control::{ControlFlow, Ends, Form, Subgraph};
pub use definition::{Definition, Derivative, Op};
pub use elementwise::Chain;
pub use facts::{Fact, Facts, Guessing, Shapes, Types};
pub use gradient::{Gradient, Recipe};
pub use identity::{Identity, cast};
pub use kernel::{Kernel, Specs};
pub use linear::{FusedConvolution, FusedNorm, check_cudnn};
pub use operator::{Operator, Outputs, Writes};
pub use parameters::{Pairs, Parameters};
pub use positions::whole_numbers;
pub use program::{Builder, Program, Run, Step, Value};
pub use reshape::resolve_codes;
pub use rewriting::{ChannelsLast, Folded, Fusion, Reads, Use};
pub use values::{Parse, Tuple, one_of};

/// The `definitions` of every family.
const FAMILIES: &[fn() -> Vec<Definition>] = &[
    // Keep one family to a line.
    control::definitions,
    creation::definitions,
    elementwise::definitions,
    optimizer::definitions,
    random::definitions,
    correlation::definitions,
    custom::definitions,
    detection::definitions,
    identity::definitions,
    image::definitions,
    indexing::definitions,
    khatri_rao::definitions,
    l2_normalization::definitions,
    linalg::definitions,
    linear::definitions,
    loss::definitions,
    movement::definitions,
    normalization::definitions,
    numpy::definitions,
    reduce::definitions,
    resampling::definitions,
    reshape::definitions,
    softmax::definitions,
    sparse::definitions,
    summaries::definitions,
];

/// What a file of operators needs.
pub mod prelude {
    pub use super::call::{Call, leading};
    pub use super::cropping::Padding;
    pub use super::values::{Context, Mebibytes, Tuple};
    pub use super::{
        ChannelsLast, Definition, Fusion, Gradient, Operator, Outputs, Reads, Shapes, Types, Use, Value,
        Writes,
    };
    pub use crate::array::{Buffer, Tensor, TensorMut};
    pub use crate::dtype::{DType, Element, Float, Number};
    pub use crate::error::{Error, Result};
    pub use crate::memory::Scratch;
    pub use crate::mode::Mode;
    pub use crate::shape::{Axes, Dim, PartialShape, Shape, Spec, resolve_axis};
}
