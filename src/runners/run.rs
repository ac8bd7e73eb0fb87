//! Running a plan's steps, on the tape or not, and under a monitor or not.

use super::Monitor;
use super::control::Control;
use crate::activity::Watcher;
use crate::array::Array;
use crate::autograd::{self, Keep, Origin, Traced, Traceds};
use crate::compiler::Plan;
use crate::device::Device;
use crate::engine::Step;
use crate::error::Result;
use crate::graph::{Graph, Inputs};
use crate::profiler::Watch;

/// Tells the memory history what the graph calls its inputs and their gradients.
pub fn name_variables(graph: &Graph, inputs: &[Traced]) {
    for ((_, variable), input) in
        graph.inputs(Inputs::All).zip(inputs).take_while(|_| Watcher::History.is_on())
    {
        input.array.name_in_history("variable", &variable.node.name);
        if let Origin::Variable(marked) = &input.origin {
            marked.gradient.name_in_history("gradient", &variable.node.name);
        }
    }
}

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
            if let Some(monitor) = self.monitor.filter(|monitor| monitor.sees_inputs) {
                inputs.iter().enumerate().try_for_each(|(position, input)| {
                    self.show_input(monitor, step, position, &input.array)
                })?;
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
            let Some(monitor) = self.monitor else { return Ok(outputs) };
            // An output without elements only carries state to the gradient.
            for (position, output) in outputs.iter().enumerate() {
                if position < step.op().outputs().visible || output.array.shape().size() > 0 {
                    monitor.show(
                        &self.name(step, &op.name_of_output(position))?,
                        op.name(),
                        &output.array,
                    )?;
                }
            }
            Ok(outputs)
        };
        run().map_err(|error| self.plan.add_context(step, error))
    }

    fn show_input(&self, monitor: &Monitor, step: &Step, position: usize, array: &Array) -> Result<()> {
        let source = &self.plan.graph.vertices[step.tag].node.inputs[position].node;
        let (name, operator) = (self.name(step, &step.op().monitored_name(position))?, step.op().name());
        if source.op().is_some() {
            return monitor.show(&name, operator, array);
        } else if self.shows_variables {
            monitor.show_variable(&source.name, "null", array)?;
        }
        monitor.show_variable(&name, operator, array)
    }

    fn name(&self, step: &Step, part: &str) -> Result<String> {
        self.plan.graph.vertices[step.tag].node.qualified(part)
    }
}
