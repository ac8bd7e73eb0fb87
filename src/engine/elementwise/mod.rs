//! Functions of elements, which operators, gradients and fusions are made of.
//!
//! A [`Function`] is one row of `functions.rs`: a formula and its partial derivatives. Broadcasting, element types,
//! threads and in-place inputs are dealt with once, in `evaluate.rs`. On a GPU, a function is one line of
//! kernels/elementwise.cu, which `gpu.rs` launches.

mod elements;
pub mod evaluate;
pub mod functions;
pub mod gpu;
pub mod special;
pub mod term;

pub use elements::{Elements, Staging, store};
pub use evaluate::{Operand, evaluate};
pub use gpu::{GpuElements, arithmetic, launch_code};
use smallvec::SmallVec;
pub use special::is_nan;
pub use term::Term;

use crate::array::Tensor;

/// The most operands that a function has.
pub const MAX_OPERANDS: usize = 4;

/// Fills the first slice from operands that are at least as long.
pub type Loop<T> = fn(&mut [T], &[&[T]]);

/// From an operand's position, the head gradient, the result and the operands to that operand's gradient.
pub type Partial = for<'a> fn(usize, Term<'a>, Term<'a>, &[Term<'a>]) -> Option<Term<'a>>;

pub struct Function {
    pub name: &'static str,
    /// For float32 and float16 results.
    single: Loop<f32>,
    pub double: Loop<f64>,
    /// For integer and boolean results. Without it they are computed in float64 and truncated.
    pub integer: Option<Loop<i64>>,
    /// A function without it is constant wherever it is continuous.
    pub partial: Option<Partial>,
}

/// What one operand of the function is bound to.
#[derive(Clone, Copy)]
pub enum Slot {
    Input(usize),
    Constant(f64),
}

impl Slot {
    #[inline]
    pub fn operand<'a>(self, inputs: &[Tensor<'a>]) -> Operand<'a> {
        match self {
            Self::Input(input) => inputs[input].into(),
            Self::Constant(value) => Operand::Constant(value),
        }
    }
}

/// A function, and what its operands are.
#[derive(Clone)]
pub struct Mapping {
    pub function: &'static Function,
    pub slots: SmallVec<[Slot; MAX_OPERANDS]>,
}

impl Mapping {
    pub fn is(&self, function: &Function) -> bool {
        std::ptr::eq(self.function, function)
    }

    /// Its value in float64 where every input is zero.
    pub fn at_zero(&self) -> f64 {
        let mut operands = [[0.0]; MAX_OPERANDS];
        for (operand, slot) in operands.iter_mut().zip(&self.slots) {
            if let Slot::Constant(value) = *slot {
                *operand = [value];
            }
        }
        let mut result = [0.0];
        (self.function.double)(&mut result, &operands.each_ref().map(|operand| &operand[..]));
        result[0]
    }
}
