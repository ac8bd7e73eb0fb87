//! A graph that an operator holds. The layer of graphs makes them.

use std::any::Any;

use super::gradient::Values;
use super::{Gradient, Guessing, Op, Value};
use crate::dtype::DType;
use crate::error::Result;
use crate::shape::PartialShape;

pub trait Subgraph: Any + Send + Sync {
    /// Its numbers of inputs and outputs.
    fn counts(&self) -> (usize, usize);
    fn is_auxiliary(&self, input: usize) -> bool;
    fn is_data_dependent(&self) -> bool;
    /// The operator that gives its first output.
    fn last(&self) -> Option<Op>;
    fn refine_shapes(&self, ends: Ends<PartialShape>, numpy: bool, guessing: &mut Guessing) -> Result<()>;
    fn refine_types(&self, ends: Ends<Option<DType>>, numpy: bool, guessing: &mut Guessing) -> Result<()>;
    /// Makes its operators the steps of a formula.
    fn emit(&self, steps: &mut Gradient, inputs: &[Value]) -> Result<Values>;
}

/// The facts about inputs, and those about outputs.
pub type Ends<'a, F> = (&'a mut [F], &'a mut [F]);
