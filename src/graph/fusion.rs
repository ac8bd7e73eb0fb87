//! Finds the chains of operators that one kernel can do, when nobody needs the values between them.

use super::Graph;
use crate::error::Result;
use crate::memory::heap;
use crate::mode::Mode;
use crate::ops::{FusedConvolution, Op};
use crate::shape::Spec;

/// What a plan does for one vertex.
#[derive(Clone)]
pub enum Action {
    /// Runs its own operator.
    Itself,
    /// Nothing: a later vertex does its work.
    Skip,
    /// Computes its first output with this operator, from these entries.
    Fused(Op, Vec<usize>),
}

#[derive(Clone, Copy, PartialEq)]
enum Readers {
    None,
    /// A vertex, and which of its inputs the entry is.
    One(usize, usize),
    /// Several, or the graph's caller.
    Many,
}

/// An action for each vertex. `specs` are those of the entries.
pub fn fuse(graph: &Graph, specs: &[Spec], mode: Mode) -> Result<Vec<Action>> {
    let mut readers = heap::filled(Readers::None, graph.entry_count())?;
    for (reader, vertex) in graph.vertices.iter().enumerate() {
        for (position, &entry) in vertex.inputs.iter().enumerate() {
            readers[entry] =
                if readers[entry] == Readers::None { Readers::One(reader, position) } else { Readers::Many };
        }
    }
    graph.outputs.iter().for_each(|&entry| readers[entry] = Readers::Many);

    let mut actions = heap::filled(Action::Itself, graph.vertices.len())?;
    // From the end, so that of two convolutions that are added, the later one takes the sum.
    for (first, vertex) in graph.vertices.iter().enumerate().rev() {
        let start = |op| {
            FusedConvolution::start(op, &specs[*vertex.inputs.first()?], specs.get(vertex.outputs.start)?)
        };
        let Some(mut fused) = vertex.op.as_ref().filter(|_| !vertex.is_open).and_then(start) else {
            continue;
        };
        let (mut last, mut inputs) = (first, vertex.inputs.to_vec());
        while let Readers::One(reader, position) = readers[graph.vertices[last].outputs.start] {
            let next = &graph.vertices[reader];
            let is_free = matches!(actions[reader], Action::Itself)
                && !next.is_open
                && next.inputs.len() <= 5
                && next.outputs.clone().skip(1).all(|entry| readers[entry] == Readers::None);
            let given = || next.inputs.iter().map(|&entry| &specs[entry]).collect::<Vec<_>>();
            if !(is_free && next.op.as_ref().is_some_and(|op| fused.absorb(op, position, &given(), mode))) {
                break;
            }
            inputs.extend(
                next.inputs
                    .iter()
                    .enumerate()
                    .filter(|&(other, _)| other != position)
                    .map(|(_, entry)| entry),
            );
            actions[last] = Action::Skip;
            last = reader;
        }
        if last != first {
            actions[last] = Action::Fused(Op::unregistered("Convolution", fused), inputs);
        }
        heap::check()?;
    }
    Ok(actions)
}
