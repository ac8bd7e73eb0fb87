//! Puts the steps of each formula in its place, so that the other passes see them.

use super::ir::{Ir, Layout, Site, ValueList};
use crate::engine::{Op, Program, Value};
use crate::error::{Kind, Result};
use crate::memory::heap;
use crate::shape::Spec;

pub fn run(ir: &mut Ir) -> Result<()> {
    // What each value of the graph has become.
    let mut current = heap::collect(0..ir.values.len())?;
    for mut node in ir.take_nodes() {
        node.inputs.iter_mut().for_each(|value| *value = current[*value]);
        let outputs = heap::collect(node.outputs.clone().map(|value| ir.spec(value).clone()))?;
        match expansion(ir, &node.op, &node.inputs, &outputs, node.site)? {
            Some(program) => {
                let results = splice(ir, &program, &node.inputs, node.site)?;
                node.outputs.zip(results).for_each(|(value, result)| current[value] = result);
            }
            None => ir.push(node)?,
        }
    }
    ir.results.iter_mut().for_each(|value| *value = current[*value]);
    ir.prune()
}

/// A formula that refuses its inputs stays, and says so when it runs.
fn expansion(ir: &Ir, op: &Op, inputs: &[usize], outputs: &[Spec], site: Site) -> Result<Option<Program>> {
    if site.is_open {
        return Ok(None);
    }
    let inputs = heap::collect(inputs.iter().map(|&value| ir.spec(value).clone()))?;
    match op.expansion(&inputs, outputs) {
        Some(Err(error)) if error.kind() == Kind::OutOfMemory => Err(error),
        outcome => Ok(outcome.and_then(Result::ok)),
    }
}

/// Appends the steps of a program, and returns its results.
fn splice(ir: &mut Ir, program: &Program, arguments: &[usize], site: Site) -> Result<ValueList> {
    let mut values = heap::filled(0, program.specs().len())?;
    values[..arguments.len()].copy_from_slice(arguments);
    for step in program.steps() {
        let inputs: ValueList = heap::collect_small(step.inputs().map(|Value(input)| values[input]))?;
        let (specs, site) =
            (&step.kernel.outputs, Site { mode: step.kernel.mode, is_open: step.is_open, ..site });
        let results = match expansion(ir, step.op(), &inputs, specs, site)? {
            Some(inner) => splice(ir, &inner, &inputs, site)?,
            None => {
                let outputs = specs.iter().map(|spec| (spec.clone(), Layout::Own));
                heap::collect_small(ir.add(step.op().clone(), inputs, outputs, site)?.outputs.clone())?
            }
        };
        step.outputs().zip(results).for_each(|(Value(output), result)| values[output] = result);
    }
    heap::collect_small(program.results().map(|Value(result)| values[result]))
}
