//! What an operator is, and running one on arrays. It knows no operator, only the list of them in the crate's root.

mod average;
pub mod call;
mod definition;
pub mod elementwise;
mod execute;
mod facts;
pub mod formula;
pub mod gradient;
mod identity;
mod kernel;
mod operator;
mod primitive;
mod program;
mod quantization;
pub mod recent;
pub mod registry;
pub mod sparse;
mod subgraph;

pub use average::{MovingAverage, with_scalar};
pub use call::HOST_ROUND_TRIPS;
pub use definition::{Definition, Derivative, Op};
pub use facts::{Fact, Facts, Guessing, Shapes, Types};
pub use gradient::{Gradient, Recipe};
pub use identity::{Identity, cast};
pub use kernel::{OpKernel, Specs};
pub use operator::{Operator, Outputs, Writes};
pub use primitive::{Normalization, Preference, Primitive, Use};
pub use program::{Builder, Program, Run, Step, Value};
pub use quantization::{Quantizable, levels, magnitude, unit};
pub use subgraph::{Ends, Subgraph};

/// What a file of operators needs.
pub mod prelude {
    pub use super::call::{Call, leading};
    pub use super::sparse::{Operands, Sparse};
    pub use super::{Definition, Gradient, Operator, Outputs, Primitive, Shapes, Types, Use, Value, Writes};
    pub use crate::array::sparse::Format;
    pub use crate::array::{Buffer, Tensor, TensorMut};
    pub use crate::dtype::{DType, Element, Float, Number};
    pub use crate::error::{Error, Result};
    pub use crate::memory::Scratch;
    pub use crate::mode::Mode;
    pub use crate::parameters::{Context, Mebibytes, Tuple};
    pub use crate::shape::{Axes, Dim, PartialShape, Shape, Spec, resolve_axis};
}
