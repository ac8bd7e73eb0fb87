//! What is known about the shapes or types around one operator, while inference refines it.

use super::Op;
use crate::array::Tensor;
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::shape::{Axes, Dim, PartialShape};

/// A shape or an element type that may not be known yet.
pub trait Fact: Clone + Default + PartialEq {
    const NOUN: &'static str;
    /// Adds what `other` knows. Returns false, changing nothing, if the two conflict.
    fn absorb(&mut self, other: &Self) -> bool;
    fn is_complete(&self) -> bool;
    fn show(&self) -> String;
    /// Fails if it is beyond the library's limits.
    fn check(&self) -> Result<()>;
    /// Runs the operator's inference for this kind of fact.
    fn infer(facts: &mut Facts<Self>) -> Result<()>;
}

impl Fact for PartialShape {
    const NOUN: &'static str = "shape";
    fn absorb(&mut self, other: &Self) -> bool {
        self == other || self.merge(other.clone())
    }
    fn is_complete(&self) -> bool {
        self.is_known()
    }
    fn show(&self) -> String {
        self.to_string()
    }
    fn check(&self) -> Result<()> {
        PartialShape::check(self)
    }
    fn infer(facts: &mut Shapes) -> Result<()> {
        facts.op.infer_shapes(facts)
    }
}

impl Fact for Option<DType> {
    const NOUN: &'static str = "type";
    fn absorb(&mut self, other: &Self) -> bool {
        other.is_none_or(|other| *self.get_or_insert(other) == other)
    }
    fn is_complete(&self) -> bool {
        self.is_some()
    }
    fn show(&self) -> String {
        self.map_or("unknown", DType::name).into()
    }
    fn check(&self) -> Result<()> {
        Ok(())
    }
    fn infer(facts: &mut Types) -> Result<()> {
        facts.op.infer_types(facts)
    }
}

/// Whether an operator may guess: give an input that could have several shapes or types its usual one.
#[derive(Clone, Copy, PartialEq)]
pub enum Guessing {
    Allowed,
    /// The rest of the graph may yet decide.
    Forbidden,
    /// It is forbidden, and the operator has asked.
    Wanted,
}

impl Guessing {
    /// Says whether it is allowed, and otherwise notes that it is wanted.
    pub fn request(&mut self) -> bool {
        if *self != Self::Allowed {
            *self = Self::Wanted;
        }
        *self == Self::Allowed
    }
}

pub struct Facts<'a, F> {
    op: &'a Op,
    inputs: &'a mut [F],
    outputs: &'a mut [F],
    /// Whether shapes may have rank 0 and dimensions of 0.
    pub numpy: bool,
    pub guessing: Guessing,
}

pub type Shapes<'a> = Facts<'a, PartialShape>;
pub type Types<'a> = Facts<'a, Option<DType>>;

impl<'a, F: Fact> Facts<'a, F> {
    /// Adds to `inputs` and `outputs` what `op` can deduce from them.
    pub fn refine(op: &'a Op, inputs: &'a mut [F], outputs: &'a mut [F], numpy: bool) -> Result<()> {
        Self::refine_with(op, (inputs, outputs), numpy, Guessing::Allowed).map(drop)
    }

    /// Likewise, and returns what became of `guessing`.
    #[inline]
    pub fn refine_with(
        op: &'a Op,
        (inputs, outputs): (&'a mut [F], &'a mut [F]),
        numpy: bool,
        guessing: Guessing,
    ) -> Result<Guessing> {
        let mut facts = Self { op, inputs, outputs, numpy, guessing };
        F::infer(&mut facts).map(|()| facts.guessing)
    }

    /// Whether to set an input to what is usual, but does not follow from the other facts. If not, the operator is
    /// asked again once nothing more can be derived. It is always true of an input that is known.
    pub fn may_guess(&mut self, input: usize) -> bool {
        self.inputs[input].is_complete() || self.guessing.request()
    }

    pub fn input_count(&self) -> usize {
        self.inputs.len()
    }

    pub fn output_count(&self) -> usize {
        self.outputs.len()
    }

    pub fn name_of_input(&self, input: usize) -> String {
        self.op.name_of_input(input)
    }

    pub fn input(&self, input: usize) -> F {
        self.inputs[input].clone()
    }

    pub fn output(&self, output: usize) -> F {
        self.outputs[output].clone()
    }

    /// Adds to what is known about an input, or fails with a message that names it.
    pub fn set_input(&mut self, input: usize, fact: impl Into<F>) -> Result<()> {
        let op = self.op;
        absorb(&mut self.inputs[input], &fact.into(), &|| op.name_of_input(input))
    }

    pub fn set_output(&mut self, output: usize, fact: impl Into<F>) -> Result<()> {
        let op = self.op;
        absorb(&mut self.outputs[output], &fact.into(), &|| op.name_of_output(output))
    }

    /// Makes these inputs and outputs agree, and returns what is then known about them.
    pub fn same(
        &mut self,
        inputs: impl IntoIterator<Item = usize, IntoIter: Clone>,
        outputs: impl IntoIterator<Item = usize, IntoIter: Clone>,
    ) -> Result<F> {
        let (mut inputs, mut outputs, mut common) = (inputs.into_iter(), outputs.into_iter(), F::default());
        let known = inputs.clone().map(|input| &self.inputs[input]);
        // One that conflicts is reported below, by name.
        known
            .chain(outputs.clone().map(|output| &self.outputs[output]))
            .for_each(|fact| _ = common.absorb(fact));
        let op = self.op;
        inputs.try_for_each(|input| absorb(&mut self.inputs[input], &common, &|| op.name_of_input(input)))?;
        outputs.try_for_each(|output| {
            absorb(&mut self.outputs[output], &common, &|| op.name_of_output(output))
        })?;
        Ok(common)
    }

    pub fn all_same(&mut self) -> Result<()> {
        self.same(0..self.inputs.len(), 0..self.outputs.len()).map(drop)
    }
}

fn absorb<F: Fact>(known: &mut F, new: &F, name: &dyn Fn() -> String) -> Result<()> {
    if known == new {
        return Ok(());
    }
    ensure!(known.absorb(new), "{} has {} {}, but must have {}", name(), F::NOUN, known.show(), new.show());
    known.check().map_err(|error| error.during(name()))
}

impl<'a> Shapes<'a> {
    /// Adds to `outputs` what follows from the values of the inputs.
    pub(super) fn measure(
        op: &'a Op,
        values: &[Tensor],
        (inputs, outputs): (&'a mut [PartialShape], &'a mut [PartialShape]),
        numpy: bool,
    ) -> Result<()> {
        op.measure(values, &mut Self { op, inputs, outputs, numpy, guessing: Guessing::Allowed })
    }

    /// As [`Facts::set_input`], for an input that is read as a list of elements. It may have other axes of length 1.
    pub fn set_flat_input(&mut self, input: usize, shape: impl Into<PartialShape>) -> Result<()> {
        let shape = shape.into();
        let long_axes = |shape: &PartialShape| {
            shape.known().map(|shape| shape.iter().copied().filter(|&dim| dim != 1).collect::<Axes<_>>())
        };
        match long_axes(&self.inputs[input]) {
            Some(own) if long_axes(&shape).is_none_or(|wanted| wanted == own) => Ok(()),
            _ if self.may_guess(input) => self.set_input(input, shape),
            _ => Ok(()),
        }
    }

    /// The dimensions of an input that must have `RANK` axes.
    pub fn input_dims<const RANK: usize>(&mut self, input: usize) -> Result<[Dim; RANK]> {
        self.set_input(input, [None; RANK])?;
        Ok(std::array::from_fn(|axis| self.inputs[input].dim(axis)))
    }
}

impl Types<'_> {
    /// Guesses the type of an input that may have any, unless it has one.
    pub fn suggest_input(&mut self, input: usize, dtype: Option<DType>) {
        if dtype.is_some() && self.may_guess(input) {
            self.inputs[input] = self.inputs[input].or(dtype);
        }
    }

    /// Gives all inputs and outputs one floating-point type.
    pub fn all_same_float(&mut self) -> Result<()> {
        self.all_same()?;
        self.require_float(0)
    }

    /// Fails if the input's type is known and is not a floating-point one.
    pub fn require_float(&self, input: usize) -> Result<()> {
        match self.inputs[input] {
            Some(dtype) if !dtype.is_float() => Err(Error::invalid(format!(
                "{} has type {dtype}, but must have a floating-point type",
                self.op.name_of_input(input)
            ))),
            _ => Ok(()),
        }
    }
}
