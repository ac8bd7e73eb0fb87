//! An operator's gradient, written once as ordinary operators. It serves autograd, executors and higher
//! orders, and the inputs and outputs that it names are all that the tape keeps alive.

mod chain;

use std::fmt::Display;

use smallvec::SmallVec;

use super::{Builder, Derivative, Identity, Op, OpKernel, Operator, Program, Value};
use crate::array::Array;
use crate::dtype::DType;
use crate::error::{Error, Kind, Result};
use crate::memory::heap;
use crate::mode::Mode;
use crate::shape::{Shape, Spec};

pub type Values = SmallVec<[Value; 3]>;

/// Collects the steps of a gradient. Steps that no wanted gradient depends on are dropped, so an operator
/// may emit everything without asking. Shapes are all known, and are read in numpy mode: 0 means 0.
pub struct Gradient<'a> {
    builder: Builder,
    wanted: &'a [bool],
    output_count: usize,
    first_head: Option<Value>,
    /// The operator's inputs, outputs and heads, if it is a step of a formula and they are not the arguments.
    frame: Option<&'a [Value]>,
    results: Vec<Option<Value>>,
    /// The mode of the forward call.
    pub mode: Mode,
}

impl Gradient<'_> {
    pub fn input_count(&self) -> usize {
        self.wanted.len()
    }

    /// The value that the input had before the forward call.
    pub fn input(&self, input: usize) -> Value {
        assert!(input < self.wanted.len());
        self.argument(input)
    }

    pub fn output(&self, output: usize) -> Value {
        assert!(output < self.output_count);
        self.argument(self.wanted.len() + output)
    }

    fn argument(&self, position: usize) -> Value {
        self.frame.map_or(Value(position), |frame| frame[position])
    }

    /// The gradient with respect to an output; zeros if that output was not used.
    pub fn head(&self, output: usize) -> Value {
        assert!(output < self.output_count);
        let own = self.argument(self.wanted.len() + self.output_count + output);
        self.first_head.filter(|_| output == 0).unwrap_or(own)
    }

    /// Makes `head` the gradient of the first output, for an operator that is another one followed by a step
    /// of its own: it differentiates that step, and leaves the rest to the other's gradient.
    pub fn replace_head(&mut self, head: Value) {
        self.first_head = Some(head);
    }

    pub fn wants(&self, input: usize) -> bool {
        self.wanted[input]
    }

    /// Looking at a value's spec does not keep the value alive.
    pub fn spec(&self, value: Value) -> Spec {
        self.builder.spec(value).clone()
    }

    pub fn shape(&self, value: Value) -> Shape {
        self.spec(value).shape
    }

    /// Applies a registered operator, and returns its first output:
    /// `g.apply("sum", &[head], &[("axis", &axis), ("keepdims", &true)])`.
    pub fn apply(
        &mut self,
        name: &str,
        inputs: &[Value],
        parameters: &[(&str, &dyn Display)],
    ) -> Result<Value> {
        Ok(self.apply_many(name, inputs, parameters)?[0])
    }

    pub fn apply_many(
        &mut self,
        name: &str,
        inputs: &[Value],
        parameters: &[(&str, &dyn Display)],
    ) -> Result<Values> {
        self.apply_op(Op::named(name, parameters, inputs.len())?, inputs)
    }

    pub fn apply_op(&mut self, op: Op, inputs: &[Value]) -> Result<Values> {
        let specs = inputs.iter().map(|&input| self.builder.spec(input));
        let kernel = OpKernel::prepare(op, specs, [].iter(), self.step_mode())?;
        self.push(kernel, inputs)
    }

    /// Applies an operator that is not registered, such as a fused gradient, whose outputs have these
    /// specs. It needs no inference; if it has a gradient of its own, second derivatives work.
    pub fn custom(
        &mut self,
        name: &'static str,
        operator: impl Operator,
        inputs: &[Value],
        outputs: &[Spec],
    ) -> Result<Values> {
        let outputs = heap::collect_small(outputs.iter().cloned())?;
        self.push(OpKernel::new(Op::unregistered(name, operator), outputs, self.step_mode()), inputs)
    }

    /// A view of `value` with another shape of the same size.
    pub fn reshape(&mut self, value: Value, shape: &Shape) -> Result<Value> {
        let spec = self.spec(value);
        if spec.shape == *shape {
            return Ok(value);
        }
        assert_eq!(spec.shape.size(), shape.size(), "a gradient has the wrong size");
        Ok(self.custom("_reshaped", Identity, &[value], &[Spec::new(shape.clone(), spec.dtype)])?[0])
    }

    pub fn cast(&mut self, value: Value, dtype: DType) -> Result<Value> {
        if self.builder.spec(value).dtype == dtype {
            return Ok(value);
        }
        self.apply("Cast", &[value], &[("dtype", &dtype)])
    }

    /// Gives an input's gradient, which is reshaped and cast to the input's spec. One that is never set is zero.
    pub fn set(&mut self, input: usize, gradient: Value) -> Result<()> {
        if self.wanted[input] {
            let spec = self.spec(self.input(input));
            let gradient = self.reshape(gradient, &spec.shape)?;
            self.results[input] = Some(self.cast(gradient, spec.dtype)?);
        }
        Ok(())
    }

    fn step_mode(&self) -> Mode {
        Mode { numpy: true, ..self.mode }
    }

    fn push(&mut self, kernel: OpKernel, inputs: &[Value]) -> Result<Values> {
        let count = kernel.outputs.len();
        let first = self.builder.push(kernel, inputs, 0, false)?;
        heap::collect_small((first.0..first.0 + count).map(Value))
    }
}

/// A compiled gradient. The arguments of its program are the operator's inputs, its outputs, and their heads.
pub struct Recipe {
    wanted: Vec<bool>,
    /// The program and the input that each of its results belongs to. An operator that can't be
    /// differentiated is an error only if a gradient reaches it.
    compiled: Result<(Program, Vec<usize>)>,
}

impl Recipe {
    pub(super) fn new(kernel: &OpKernel, inputs: &[Array], wanted: &[bool]) -> Result<Self> {
        let outputs = kernel.outputs.iter().cloned();
        let arguments = inputs.iter().map(|input| input.spec().clone()).chain(outputs.clone()).chain(outputs);
        let mut g = Gradient {
            builder: Builder::new(arguments)?,
            wanted,
            output_count: kernel.outputs.len(),
            first_head: None,
            frame: None,
            results: heap::filled(None, wanted.len())?,
            mode: kernel.mode,
        };
        let emitted = match kernel.op.derivative() {
            Derivative::Undefined => Err(Error::invalid("it is not differentiable")),
            _ => kernel.op.gradient(&mut g),
        };
        let compiled = match emitted {
            Ok(()) => {
                let owners = heap::collect((0..wanted.len()).filter(|&input| g.results[input].is_some()))?;
                Ok((g.builder.finish(&heap::collect(g.results.into_iter().flatten())?)?, owners))
            }
            Err(error) if error.kind() == Kind::OutOfMemory => return Err(error),
            Err(error) => Err(kernel.add_context(error, inputs).during("the backward pass")),
        };
        Ok(Self { wanted: heap::collect(wanted.iter().copied())?, compiled })
    }

    pub(super) fn serves(&self, wanted: &[bool]) -> bool {
        self.wanted == wanted
    }

    /// Whether the tape must keep this argument of the program.
    pub fn needs(&self, argument: usize) -> bool {
        self.compiled.as_ref().is_ok_and(|(program, _)| program.uses(argument))
    }

    pub fn compiled(&self) -> Result<(&Program, &[usize])> {
        self.compiled.as_ref().map(|(program, owners)| (program, &owners[..])).map_err(Error::clone)
    }
}
