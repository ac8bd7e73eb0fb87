//! Compiles the steps of a formula, and differentiates them one by one.

use std::collections::HashMap;

use super::{Gradient, Values};
use crate::engine::{Builder, Derivative, Op, Program, Value};
use crate::error::Result;
use crate::memory::heap;
use crate::mode::Mode;
use crate::shape::Spec;

impl<'a> Gradient<'a> {
    fn within(builder: Builder, wanted: &'a [bool], frame: &'a [Value], mode: Mode) -> Result<Self> {
        let (output_count, results) = ((frame.len() - wanted.len()) / 2, heap::filled(None, wanted.len())?);
        Ok(Self { builder, wanted, output_count, first_head: None, frame: Some(frame), results, mode })
    }

    /// The program whose results `emit` gives, from arguments with these specs.
    pub fn compile(
        inputs: &[Spec],
        emit: impl FnOnce(&mut Gradient, &[Value]) -> Result<Values>,
    ) -> Result<Program> {
        let mut steps = Gradient::within(Builder::new(inputs.iter().cloned())?, &[], &[], Mode::default())?;
        let results = emit(&mut steps, &heap::collect((0..inputs.len()).map(Value))?)?;
        steps.builder.finish(&results)
    }

    /// Sets the gradients of an operator whose outputs `emit` computes from its inputs. Of those steps, the
    /// backward pass runs again only the ones whose results it needs.
    pub fn chain(&mut self, emit: impl FnOnce(&mut Gradient, &[Value]) -> Result<Values>) -> Result<()> {
        let inputs = heap::collect((0..self.input_count()).map(|input| self.input(input)))?;
        let first = self.builder.step_count();
        let outputs = emit(self, &inputs)?;
        let steps =
            heap::try_collect((first..self.builder.step_count()).map(|step| self.builder.step(step)))?;

        // Each value that depends on a wanted input has an entry, for the sum of the gradients that reach it.
        let wanted = inputs.iter().zip(self.wanted).filter(|(_, is_wanted)| **is_wanted);
        let mut sums = heap::collect_map(wanted.map(|(&input, _)| (input, None)))?;
        for (op, inputs, outputs) in &steps {
            if op.derivative() != Derivative::Zero && inputs.iter().any(|input| sums.contains_key(input)) {
                for &output in outputs {
                    heap::reserve_entry(&mut sums)?;
                    sums.insert(output, None);
                }
            }
        }
        for (position, &output) in outputs.iter().enumerate() {
            self.accumulate(&mut sums, output, self.head(position))?;
        }
        for (op, inputs, outputs) in steps.iter().rev() {
            self.step_back(&mut sums, op, inputs, outputs)?;
        }
        for (position, input) in inputs.iter().enumerate() {
            if let Some(sum) = sums.get_mut(input).and_then(Option::take) {
                self.set(position, sum)?;
            }
        }
        Ok(())
    }

    fn step_back(&mut self, sums: &mut Sums, op: &Op, inputs: &[Value], outputs: &[Value]) -> Result<()> {
        let sum_at = |output| sums.get(output).copied().flatten();
        if outputs.iter().all(|output| sum_at(output).is_none()) {
            return Ok(());
        }
        let mut frame = heap::collect(inputs.iter().chain(outputs).copied())?;
        for output in outputs {
            let Spec { shape, dtype } = self.spec(*output);
            let head = match sum_at(output) {
                Some(sum) => sum,
                None => self.apply("_zeros", &[], &[("shape", &shape), ("dtype", &dtype)])?,
            };
            heap::push(&mut frame, head)?;
        }
        let wanted = heap::collect(inputs.iter().map(|input| sums.contains_key(input)))?;
        let mut inner =
            Gradient::within(std::mem::take(&mut self.builder), &wanted, &frame, self.step_mode())?;
        op.gradient(&mut inner)?;
        self.builder = inner.builder;
        let mut results =
            inputs.iter().zip(inner.results).filter_map(|(&input, result)| Some((input, result?)));
        results.try_for_each(|(input, gradient)| self.accumulate(sums, input, gradient))
    }

    fn accumulate(&mut self, sums: &mut Sums, value: Value, gradient: Value) -> Result<()> {
        if let Some(sum) = sums.get_mut(&value) {
            *sum = Some(sum.map_or(Ok(gradient), |sum| self.apply("elemwise_add", &[sum, gradient], &[]))?);
        }
        Ok(())
    }
}

type Sums = HashMap<Value, Option<Value>>;
