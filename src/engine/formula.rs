//! Operators that are written as other operators. They share those operators' code on every device, and their
//! gradients follow by the chain rule.

use std::sync::Arc;

pub use super::gradient::Values;
use super::{OpKernel, Program, Subgraph};
use crate::array::{Array, Arrays};
use crate::device::Device;
use crate::engine::prelude::*;
use crate::memory::heap;
use crate::sync::Lock;

/// A formula emits its steps just as a gradient does.
pub type Steps<'a> = Gradient<'a>;

pub trait Formula: Send + Sync + Sized + 'static {
    fn input_count(&self) -> Option<usize> {
        None
    }

    fn input_name(&self, _input: usize) -> Option<String> {
        None
    }

    /// As [`Operator::is_auxiliary`], but the formula only reads it.
    fn is_auxiliary(&self, _input: usize) -> bool {
        false
    }

    fn subgraphs(&self) -> &[Arc<dyn Subgraph>] {
        &[]
    }

    fn output_count(&self) -> usize {
        1
    }

    fn output_name(&self, _output: usize) -> Option<String> {
        None
    }

    fn device(&self) -> Option<Device> {
        None
    }

    /// By default, the steps are emitted for float32 inputs once all their shapes are known.
    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let known = (0..shapes.input_count()).map_while(|input| shapes.input(input).known());
        let inputs = heap::collect(known.map(|shape| Spec::new(shape, DType::Float32)))?;
        if inputs.len() < shapes.input_count() {
            return Ok(());
        }
        let trial = Steps::compile(&inputs, |s, inputs| {
            let results = self.emit(s, inputs)?;
            for (output, &result) in results.iter().enumerate() {
                shapes.set_output(output, &s.shape(result))?;
            }
            Ok(results)
        });
        trial.map(drop)
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.all_same()
    }

    /// Gives a value for each output, which is then cast to the output's type.
    fn emit(&self, s: &mut Steps, inputs: &[Value]) -> Result<Values>;
}

/// The results of a formula that has one.
pub fn only(value: Value) -> Values {
    Values::from_slice(&[value])
}

pub struct Expanded<F> {
    formula: F,
    latest: Lock<Option<Arc<Compiled>>>,
}

struct Compiled {
    inputs: Vec<Spec>,
    program: Program,
}

pub fn expanded<F: Formula>(formula: F) -> Result<Expanded<F>> {
    Ok(Expanded { formula, latest: Lock::new(None) })
}

impl<F: Formula> Expanded<F> {
    fn emit(&self, s: &mut Steps, inputs: &[Value], outputs: &[Spec]) -> Result<Values> {
        let results = self.formula.emit(s, inputs)?.into_iter().zip(outputs);
        heap::try_collect_small(results.map(|(result, output)| s.cast(result, output.dtype)))
    }

    fn compile(&self, inputs: &[Spec], outputs: &[Spec]) -> Result<Program> {
        Steps::compile(inputs, |s, inputs| self.emit(s, inputs, outputs))
    }

    fn compiled(&self, kernel: &OpKernel, inputs: &[Array]) -> Result<Arc<Compiled>> {
        let specs = inputs.iter().map(Array::spec);
        if let Some(latest) = self.latest.lock().as_ref().filter(|latest| specs.clone().eq(&latest.inputs)) {
            return Ok(latest.clone());
        }
        let inputs = heap::collect(specs.cloned())?;
        let program = self.compile(&inputs, &kernel.outputs)?;
        let compiled = Arc::new(Compiled { inputs, program });
        self.latest.replace(Some(compiled.clone()));
        Ok(compiled)
    }
}

impl<F: Formula> Operator for Expanded<F> {
    fn input_count(&self) -> Option<usize> {
        self.formula.input_count()
    }

    fn input_name(&self, input: usize) -> Option<String> {
        self.formula.input_name(input)
    }

    fn is_auxiliary(&self, input: usize) -> bool {
        self.formula.is_auxiliary(input)
    }

    fn mutates(&self, _: usize, _: Mode, _: Device) -> bool {
        false
    }

    fn subgraphs(&self) -> &[Arc<dyn Subgraph>] {
        self.formula.subgraphs()
    }

    fn outputs(&self) -> Outputs {
        Outputs::visible(self.formula.output_count())
    }

    fn output_name(&self, output: usize) -> Option<String> {
        self.formula.output_name(output)
    }

    fn writes(&self, _: Mode) -> Writes {
        Writes::Composite
    }

    fn device(&self) -> Option<Device> {
        self.formula.device()
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        self.formula.infer_shapes(shapes)
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        self.formula.infer_types(types)
    }

    fn is_repeatable(&self, _: Mode) -> bool {
        true
    }

    /// Those of its last call, which is usually alike.
    fn multiplications(&self, _: &[&Spec], _: &Spec) -> f64 {
        self.latest.lock().as_ref().map_or(0.0, |latest| latest.program.multiplications())
    }

    fn expansion(&self, inputs: &[Spec], outputs: &[Spec]) -> Option<Result<Program>> {
        Some(self.compile(inputs, outputs))
    }

    fn compose(&self, kernel: &OpKernel, inputs: &[Array], device: Device) -> Result<Arrays> {
        self.compiled(kernel, inputs)?.program.run(inputs, device)
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let outputs = heap::collect((0..self.formula.output_count()).map(|output| g.spec(g.output(output))))?;
        g.chain(|s, inputs| self.emit(s, inputs, &outputs))
    }
}
