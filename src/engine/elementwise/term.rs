//! Gradients written as arithmetic. Each operation on a [`Term`] emits an element-wise step that has a gradient
//! itself, so derivatives of any order follow.

use std::ops::{Add, Div, Mul, Neg, Sub};

use smallvec::SmallVec;

use super::functions::{ADD, DIVIDE, MULTIPLY, NEGATE, SUBTRACT};
use super::{Function, MAX_OPERANDS};
use crate::engine::Value;
use crate::error::Error;

#[derive(Clone, Copy)]
pub enum Node {
    Value(Value),
    Constant(f64),
}

/// A value of a gradient, or a constant.
#[derive(Clone, Copy)]
pub struct Term<'a> {
    pub node: Node,
    pub recorder: &'a dyn Record,
}

pub trait Record {
    fn record(&self, function: &'static Function, operands: &[Node]) -> Node;
    fn fail(&self, error: Error) -> Node;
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
        let nodes: SmallVec<[Node; MAX_OPERANDS]> =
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
