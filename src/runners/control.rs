//! Runs control-flow operators. Their subgraphs' steps go on the tape one by one, as an unrolled graph's would.

use std::fmt::Display;

use super::run::Runner;
use crate::array::Array;
use crate::autograd::{self, Keep, Traced, Traceds};
use crate::compiler::{PlanCache, Purpose};
use crate::device::Device;
use crate::engine::{Op, OpKernel};
use crate::error::{Error, Result};
use crate::graph::Nested;
use crate::memory::heap;
use crate::ops::{ControlFlow, Form, whole_numbers};
use crate::shape::{Shape, Spec};

pub struct Control<'a> {
    pub op: &'a Op,
    pub flow: &'a ControlFlow,
    pub purpose: Purpose,
    pub device: Device,
    pub keep: Option<Keep>,
}

impl Control<'_> {
    pub fn run(&self, inputs: Traceds) -> Result<Traceds> {
        let outputs = match self.flow.form {
            Form::ForEach { sliced } => self.for_each(inputs, sliced),
            Form::While { limit } => self.repeat(inputs, limit, |values| self.holds(values)),
            Form::Call => self.call(0, &inputs),
            Form::Cond => self.holds(&inputs).and_then(|holds| self.call(2 - usize::from(holds), &inputs)),
        };
        outputs.map(Traceds::from_vec).map_err(|error| error.during(self.op.name()))
    }

    /// Runs one subgraph on its share of the operator's inputs.
    fn call(&self, subgraph: usize, values: &[Traced]) -> Result<Vec<Traced>> {
        let nested =
            Nested::of(self.op).nth(subgraph).ok_or_else(|| Error::internal("a subgraph is missing"))?;
        let sources = &self.flow.sources[subgraph];
        let arrays = sources.iter().map(|&source| &values[source].array);
        let plan = &PlanCache::of(nested).for_arrays(&nested.graph, arrays, self.purpose)?;
        Runner { plan, device: &|_| self.device, keep: self.keep, monitor: None, shows_variables: false }
            .run(|input| Ok(values[sources[input]].clone()))
    }

    fn apply(&self, name: &str, inputs: Vec<Traced>, parameters: &[(&str, &dyn Display)]) -> Result<Traceds> {
        let op = Op::named(name, parameters, inputs.len())?;
        let specs = inputs.iter().map(|input| input.array.spec());
        let kernel = OpKernel::prepare(op, specs, [].iter(), self.purpose.mode)?;
        autograd::apply(&kernel, Traceds::from_vec(inputs), self.device, self.keep)
    }

    /// Waits for the condition.
    fn holds(&self, values: &[Traced]) -> Result<bool> {
        let condition = self.call(0, values)?.remove(0).array;
        ensure!(
            condition.shape().size() == 1,
            "the condition has shape {}, not one element",
            condition.shape()
        );
        let condition = crate::engine::cast(condition, crate::dtype::DType::Bool)?;
        condition.read(|tensor| Ok(whole_numbers(tensor)?[0] != 0))
    }

    fn for_each(&self, inputs: Traceds, sliced: usize) -> Result<Vec<Traced>> {
        let length = inputs[0].array.shape().first().copied();
        let mut slices = heap::try_collect(inputs[..sliced].iter().map(|input| {
            let shape = input.array.shape();
            let Some(length) = length.filter(|length| shape.first() == Some(length)) else {
                bail!("the arrays to loop over must have first axes of one length")
            };
            let split: [(_, &dyn Display); 3] =
                [("num_outputs", &length), ("axis", &0), ("squeeze_axis", &(shape.rank() > 1))];
            let slices = (length > 0).then(|| self.apply("SliceChannel", vec![input.clone()], &split));
            Ok(slices.transpose()?.unwrap_or_default().into_iter())
        }))?;
        self.repeat(inputs, length.unwrap_or(0), |values| {
            values
                .iter_mut()
                .zip(slices.iter_mut().filter_map(Iterator::next))
                .for_each(|(old, new)| *old = new);
            Ok(true)
        })
    }

    /// Runs the last subgraph up to `limit` times, for as long as `advance` says.
    fn repeat(
        &self,
        mut values: Traceds,
        limit: usize,
        mut advance: impl FnMut(&mut [Traced]) -> Result<bool>,
    ) -> Result<Vec<Traced>> {
        let ControlFlow { stacked, states, sources, .. } = self.flow;
        let (mut columns, mut iterations) = (heap::filled(Vec::new(), *stacked)?, 0);
        while iterations < limit && advance(&mut values)? {
            let mut results = self.call(sources.len() - 1, &values)?.into_iter();
            columns
                .iter_mut()
                .zip(&mut results)
                .try_for_each(|(column, result)| heap::push(column, result))?;
            states.iter().zip(results).for_each(|(&state, result)| values[state] = result);
            iterations += 1;
        }
        let mut outputs = match iterations {
            0 if *stacked > 0 => self.blank_outputs(&values)?,
            _ => heap::try_collect(columns.into_iter().map(|column| self.stack(column, limit)))?,
        };
        states.iter().try_for_each(|&state| heap::push(&mut outputs, values[state].clone()))?;
        Ok(outputs)
    }

    /// Stacks the values of the iterations, and zeros for those that didn't happen.
    fn stack(&self, column: Vec<Traced>, length: usize) -> Result<Traced> {
        let (missing, stack) = (length - column.len(), self.apply("stack", column, &[])?.remove(0));
        if missing == 0 {
            return Ok(stack);
        }
        let shape = Shape::new([missing].iter().chain(&stack.array.shape()[1..]).copied())?;
        let zeros = Array::filled(Spec::new(shape, stack.array.dtype()), self.device, 0.0)?;
        Ok(self.apply("Concat", vec![stack, zeros.into()], &[("dim", &0)])?.remove(0))
    }

    /// The stacked outputs of a loop that never ran.
    fn blank_outputs(&self, inputs: &[Traced]) -> Result<Vec<Traced>> {
        let specs = inputs.iter().map(|input| input.array.spec());
        let kernel = OpKernel::prepare(self.op.clone(), specs, [].iter(), self.purpose.mode)
            .map_err(|error| error.during("the loop never ran"))?;
        let zeros = |spec: &Spec| Array::filled(spec.clone(), self.device, 0.0).map(Traced::from);
        heap::try_collect(kernel.outputs[..self.flow.stacked].iter().map(zeros))
    }
}
