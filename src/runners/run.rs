//! Running a plan's steps, on the tape or not, and under a monitor or not.

use super::control::Control;
use crate::array::Array;
use crate::autograd::{self, Keep, Traced, Traceds};
use crate::device::Device;
use crate::error::Result;
use crate::graph::{Monitor, Plan};
use crate::ops::Step;
use crate::profiler::Watch;

pub struct Runner<'a> {
    pub plan: &'a Plan,
    /// The device of each vertex.
    pub device: &'a dyn Fn(usize) -> Device,
    pub keep: Option<Keep>,
    pub monitor: Option<&'a Monitor>,
    /// Whether a monitor that sees inputs sees a variable under its own name too.
    pub shows_variables: bool,
}

impl Runner<'_> {
    /// `input` gives each variable. The results may be views of those, or of each other.
    pub fn run(&self, input: impl FnMut(usize) -> Result<Traced>) -> Result<Vec<Traced>> {
        let program = &self.plan.program;
        program.finish(program.start(input)?, |step, inputs| self.step(step, inputs))
    }

    pub fn step(&self, step: &Step, mut inputs: Traceds) -> Result<Traceds> {
        let device = (self.device)(step.tag).for_results();
        let _watch = Watch::node(&self.plan.graph.vertices[step.tag].node.name);
        let run = || {
            for input in inputs.iter_mut().filter(|input| !input.array.device().shares_memory_with(device)) {
                input.array = input.array.copy_to(device)?;
            }
            if self.monitor.is_some_and(|monitor| monitor.sees_inputs) {
                inputs
                    .iter()
                    .enumerate()
                    .try_for_each(|(position, input)| self.show_input(step, position, &input.array))?;
            }
            let (op, keep) = (step.op(), self.keep);
            let outputs = if let Some(flow) = op.downcast() {
                Control { op, flow, purpose: self.plan.purpose, device, keep }.run(inputs)?
            } else if step.is_open {
                let kernel = step.kernel_for(inputs.iter().map(|input| &input.array))?;
                autograd::apply(&kernel, inputs, device, keep)?
            } else {
                autograd::apply(&step.kernel, inputs, device, keep)?
            };
            // An output without elements only carries state to the gradient.
            for (position, output) in outputs.iter().enumerate().filter(|_| self.monitor.is_some()) {
                if position < step.op().outputs().visible || output.array.shape().size() > 0 {
                    self.show(step, &step.op().name_of_output(position), &output.array)?;
                }
            }
            Ok(outputs)
        };
        run().map_err(|error| self.plan.blame(step, error))
    }

    fn show_input(&self, step: &Step, position: usize, array: &Array) -> Result<()> {
        let source = &self.plan.graph.vertices[step.tag].node.inputs[position].node;
        if let Some(monitor) = self.monitor.filter(|_| self.shows_variables && source.op().is_none()) {
            (monitor.callback)(&source.name, "null", array)?;
        }
        self.show(step, &step.op().name_of_input(position), array)
    }

    fn show(&self, step: &Step, part: &str, array: &Array) -> Result<()> {
        let name = self.plan.graph.vertices[step.tag].node.qualified(part)?;
        self.monitor.map_or(Ok(()), |monitor| (monitor.callback)(&name, step.op().name(), array))
    }
}
