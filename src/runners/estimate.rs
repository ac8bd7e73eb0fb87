//! Predicts the steps and the memory of a predictor from its graph alone.

use std::sync::Arc;

use crate::compiler::{self, PlanCache, Purpose, Target};
use crate::error::{Result, quoted};
use crate::graph::{Graph, Inputs, Symbol};
use crate::memory::heap;
use crate::mode::Mode;
use crate::shape::{PartialShape, Spec};

/// The bytes of the weights and inputs, and the most that a forward pass on the CPU takes, those included.
pub fn estimate(symbol: &Symbol, shapes: Vec<(&str, PartialShape)>) -> Result<(usize, usize)> {
    let graph = Arc::new(Graph::new(symbol)?);
    if let Some(open) = graph.vertices.iter().find(|vertex| vertex.is_open) {
        bail!(
            "the memory can't be predicted, because values decide the shapes from {} on",
            quoted(&open.node.name)
        );
    }
    let (specs, mode) = infer(&graph, shapes)?;
    let inputs = heap::collect(graph.inputs(Inputs::All).map(|(_, vertex)| &specs[vertex.outputs.start]))?;
    let plan = PlanCache::default().get(
        &graph,
        inputs.iter().copied(),
        Purpose { mode, target: Some(Target::Cpu) },
    )?;
    let resident = inputs.iter().fold(0usize, |sum, spec| sum.saturating_add(spec.bytes()));
    // The results of the last pass stay until the next has made its own.
    let outputs = graph.outputs.iter().fold(0usize, |sum, &entry| sum.saturating_add(specs[entry].bytes()));
    Ok((resident, resident.saturating_add(outputs).saturating_add(plan.program.peak_bytes()?)))
}

/// The steps of a forward pass on the CPU, one to a line.
pub fn describe_plan(symbol: &Symbol, shapes: Vec<(&str, PartialShape)>) -> Result<String> {
    let graph = Graph::new(symbol)?;
    let (specs, mode) = infer(&graph, shapes)?;
    compiler::describe(&graph, &specs, mode)
}

fn infer(graph: &Graph, shapes: Vec<(&str, PartialShape)>) -> Result<(Vec<Spec>, Mode)> {
    let mode = Mode { numpy: Mode::current().numpy, ..Mode::default() };
    let shapes = graph.by_name(shapes)?.into_iter().map(Option::unwrap_or_default);
    Ok((graph.specs(shapes, [], mode.numpy)?, mode))
}
