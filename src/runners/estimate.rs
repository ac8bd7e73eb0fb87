//! Predicts the memory of a predictor from its graph alone.

use std::sync::Arc;

use crate::error::{Result, quoted};
use crate::graph::{Graph, Inputs, PlanCache, Purpose, Symbol};
use crate::memory::heap;
use crate::mode::Mode;
use crate::shape::PartialShape;

/// The bytes of the weights and inputs, and the most that a forward pass on the CPU takes, those included.
pub fn estimate(symbol: &Symbol, shapes: Vec<(&str, PartialShape)>) -> Result<(usize, usize)> {
    let (graph, mode) =
        (Arc::new(Graph::new(symbol)?), Mode { numpy: Mode::current().numpy, ..Mode::default() });
    if let Some(open) = graph.vertices.iter().find(|vertex| vertex.is_open) {
        bail!(
            "the memory can't be predicted, because values decide the shapes from {} on",
            quoted(&open.node.name)
        );
    }
    let shapes = graph.by_name(shapes)?.into_iter().map(Option::unwrap_or_default);
    let specs = graph.specs(shapes, [], mode.numpy)?;
    let inputs = heap::collect(graph.inputs(Inputs::All).map(|(_, vertex)| &specs[vertex.outputs.start]))?;
    let plan = PlanCache::default().get(&graph, inputs.iter().copied(), Purpose { mode, may_fuse: true })?;
    let resident = inputs.iter().fold(0usize, |sum, spec| sum.saturating_add(spec.bytes()));
    // The results of the last pass stay until the next has made its own.
    let outputs = graph.outputs.iter().fold(0usize, |sum, &entry| sum.saturating_add(specs[entry].bytes()));
    Ok((resident, resident.saturating_add(outputs).saturating_add(plan.program.peak_bytes()?)))
}
