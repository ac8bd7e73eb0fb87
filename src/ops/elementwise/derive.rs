//! Turns arithmetic on terms into the element-wise steps of a gradient.

use std::cell::RefCell;

use smallvec::SmallVec;

use super::map::{Map, broadcast};
use super::sparsity::Sparsity;
use crate::engine::elementwise::term::{Node, Record};
use crate::engine::elementwise::{Function, MAX_OPERANDS, Slot, Term};
use crate::engine::prelude::*;

/// Keeps the first error, so that formulas need no `?`.
struct Recorder<'a, 'b> {
    gradient: RefCell<&'a mut Gradient<'b>>,
    error: RefCell<Option<Error>>,
}

impl Record for Recorder<'_, '_> {
    fn record(&self, function: &'static Function, operands: &[Node]) -> Node {
        emit(&mut self.gradient.borrow_mut(), function, operands).unwrap_or_else(|error| self.fail(error))
    }

    fn fail(&self, error: Error) -> Node {
        self.error.borrow_mut().get_or_insert(error);
        Node::Constant(f64::NAN)
    }
}

fn emit(g: &mut Gradient, function: &'static Function, operands: &[Node]) -> Result<Node> {
    let mut inputs = SmallVec::<[Value; MAX_OPERANDS]>::new();
    let slots = operands.iter().map(|operand| match *operand {
        Node::Constant(value) => Slot::Constant(value),
        Node::Value(value) => {
            inputs.push(value);
            Slot::Input(inputs.len() - 1)
        }
    });
    let map = Map::new(function, slots).with_sparsity(Sparsity::GradientStep);
    let Some(&first) = inputs.first() else {
        return Ok(Node::Constant(map.mapping(DType::Float64).at_zero()));
    };
    let mut spec = g.spec(first);
    for &input in &inputs[1..] {
        let shape = broadcast(&(&spec.shape).into(), &(&g.shape(input)).into())?.known();
        spec.shape = shape.ok_or_else(|| Error::invalid("a gradient is too large"))?;
    }
    Ok(Node::Value(g.custom(function.name, map, &inputs, &[spec])?[0]))
}

/// Emits the steps of a formula over `nodes`. A result's type is that of its first operand.
pub(super) fn record(
    g: &mut Gradient,
    nodes: &[Node],
    formula: &dyn for<'a> Fn(&[Term<'a>]) -> Option<Term<'a>>,
) -> Result<Option<Value>> {
    let recorder = Recorder { gradient: RefCell::new(g), error: RefCell::new(None) };
    let terms: Vec<Term> = nodes.iter().map(|&node| Term { node, recorder: &recorder }).collect();
    match (formula(&terms).map(|term| term.node), recorder.error.take()) {
        (_, Some(error)) => Err(error),
        (Some(Node::Value(value)), _) => Ok(Some(value)),
        _ => Ok(None),
    }
}

/// Emits a formula over values that broadcast together: `derive(g, [head, x], |[h, x]| h * x * 2.0)`.
pub fn derive<const N: usize>(
    g: &mut Gradient,
    values: [Value; N],
    formula: impl for<'a> Fn([Term<'a>; N]) -> Term<'a>,
) -> Result<Value> {
    record(g, &values.map(Node::Value), &|terms| Some(formula(std::array::from_fn(|at| terms[at]))))?
        .ok_or_else(|| Error::internal("a gradient depends on no value"))
}
