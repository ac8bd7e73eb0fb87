//! Gradients written as arithmetic. Each operation on a [`Term`] emits an element-wise step that has a gradient
//! itself, so derivatives of any order follow.

use std::cell::RefCell;
use std::ops::{Add, Div, Mul, Neg, Sub};

use smallvec::SmallVec;

use super::functions::{ADD, DIVIDE, MULTIPLY, NEGATE, SUBTRACT};
use super::map::{Map, Slot, broadcast};
use super::{Function, MOST_OPERANDS};
use crate::ops::prelude::*;

#[derive(Clone, Copy)]
pub enum Node {
    Value(Value),
    Constant(f64),
}

/// A value of a gradient, or a constant.
#[derive(Clone, Copy)]
pub struct Term<'a> {
    node: Node,
    recorder: &'a dyn Record,
}

trait Record {
    fn record(&self, function: &'static Function, operands: &[Node]) -> Node;
    fn fail(&self, error: Error) -> Node;
}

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
    let mut inputs = SmallVec::<[Value; MOST_OPERANDS]>::new();
    let mut constants = [[0.0]; MOST_OPERANDS];
    let slots = operands.iter().zip(&mut constants).map(|(operand, constant)| match *operand {
        Node::Constant(value) => {
            *constant = [value];
            Slot::Constant(value)
        }
        Node::Value(value) => {
            inputs.push(value);
            Slot::Input(inputs.len() - 1)
        }
    });
    let map = Map::new(function, slots);
    let Some(&first) = inputs.first() else {
        let mut folded = [0.0];
        (function.double)(&mut folded, &constants.each_ref().map(|constant| &constant[..]));
        return Ok(Node::Constant(folded[0]));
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

impl Term<'_> {
    pub fn constant(self, value: f64) -> Self {
        Self { node: Node::Constant(value), ..self }
    }

    /// `function` of this term.
    pub fn map(self, function: &'static Function) -> Self {
        self.with(function, &[])
    }

    /// `function` of this term and `others`.
    #[inline(never)]
    pub fn with(self, function: &'static Function, others: &[Self]) -> Self {
        let nodes: SmallVec<[Node; MOST_OPERANDS]> =
            [self].iter().chain(others).map(|term| term.node).collect();
        Self { node: self.recorder.record(function, &nodes), ..self }
    }

    /// Stands for a derivative that is not implemented.
    pub fn missing(self, what: &str) -> Self {
        Self {
            node: self.recorder.fail(Error::not_implemented(format!("{what} is not implemented"))),
            ..self
        }
    }
}

macro_rules! arithmetic {
    ($($trait:ident $method:ident $function:ident),+) => {$(
        impl $trait for Term<'_> {
            type Output = Self;
            fn $method(self, other: Self) -> Self {
                self.with(&$function, &[other])
            }
        }

        impl $trait<f64> for Term<'_> {
            type Output = Self;
            fn $method(self, other: f64) -> Self {
                self.$method(self.constant(other))
            }
        }

        impl<'a> $trait<Term<'a>> for f64 {
            type Output = Term<'a>;
            fn $method(self, other: Term<'a>) -> Term<'a> {
                other.constant(self).$method(other)
            }
        }
    )+};
}

arithmetic!(Add add ADD, Sub sub SUBTRACT, Mul mul MULTIPLY, Div div DIVIDE);

impl Neg for Term<'_> {
    type Output = Self;
    fn neg(self) -> Self {
        self.map(&NEGATE)
    }
}
