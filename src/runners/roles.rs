//! Which of a predictor's variables it can't do without. A symbol doesn't say what is a weight, so this goes by how
//! each variable is used, and whatever is not known to be a label or a begin state counts as needed.

use crate::engine::Op;
use crate::error::Result;
use crate::graph::{Graph, Inputs, Vertex};
use crate::memory::heap;
use crate::ops::ControlFlow;

/// What operators call their inputs.
const WEIGHT_INPUTS: [&str; 5] = ["weight", "bias", "gamma", "beta", "parameters"];
const STATE_INPUTS: [&str; 2] = ["state", "state_cell"];
const LABEL_INPUTS: [&str; 4] = ["label", "labels", "target", "targets"];

/// How models name labels, and the begin states of unrolled cells, but for a number at the end.
const OPTIONAL_ENDINGS: [&str; 7] = ["label", "labels", "state", "states", "state_cell", "init_c", "init_h"];
const STATE_NAMES: [&str; 4] = ["h0", "c0", "hx", "cx"];

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// No pass runs without it.
    Weight,
    /// The outputs that depend on it need it.
    Data,
    /// Zeros will do.
    Optional,
}

/// The inputs whose values matter to a prediction.
fn operands(vertex: &Vertex) -> impl Iterator<Item = usize> {
    let op = vertex.op.as_ref().filter(|op| !op.reads_only_shapes());
    let matters = move |&(input, _): &(usize, _)| {
        op.is_some_and(|op| !LABEL_INPUTS.contains(&op.name_of_input(input).as_str()))
    };
    vertex.inputs.iter().copied().enumerate().filter(matters).map(|(_, entry)| entry)
}

fn state_inputs(op: &Op) -> impl Iterator<Item = usize> {
    let named = (0..op.arity()).filter(|&input| STATE_INPUTS.contains(&op.name_of_input(input).as_str()));
    named.chain(op.downcast::<ControlFlow>().into_iter().flat_map(|flow| flow.states.iter().copied()))
}

/// A role for each variable. `is_absent` says of each whether neither the file nor the caller has given it.
pub fn roles(graph: &Graph, is_absent: impl Iterator<Item = bool>) -> Result<Vec<Role>> {
    let flags = || heap::filled(false, graph.vertices.len());
    let (mut is_given, mut is_weight, mut is_state, mut matters) = (flags()?, flags()?, flags()?, flags()?);
    graph.variables.iter().zip(is_absent).for_each(|(&vertex, is_absent)| is_given[vertex] = !is_absent);
    for (at, vertex) in graph.vertices.iter().enumerate() {
        is_given[at] |= vertex.inputs.iter().any(|&entry| is_given[graph.producer(entry)]);
    }
    graph.outputs.iter().for_each(|&entry| matters[graph.producer(entry)] = true);
    for (at, vertex) in graph.vertices.iter().enumerate().rev() {
        let Some(op) = &vertex.op else { continue };
        let source = |input: usize| graph.producer(vertex.inputs[input]);
        for input in 0..vertex.inputs.len() {
            is_weight[source(input)] |= WEIGHT_INPUTS.contains(&op.name_of_input(input).as_str());
            // A state may be reshaped or joined on its way, but one that is computed from the data is no begin state.
            is_state[source(input)] |= is_state[at] && !is_given[at];
        }
        state_inputs(op).for_each(|input| is_state[source(input)] = true);
        if matters[at] {
            operands(vertex).for_each(|entry| matters[graph.producer(entry)] = true);
        }
    }
    heap::collect(graph.inputs(Inputs::All).zip(&graph.variables).map(|((_, vertex), &at)| {
        // Gluon declares both for every parameter. A label may inherit the first from its layer.
        let is_parameter =
            ["__lr_mult__", "__shape__"].map(|key| vertex.node.settings().attributes.get(key).is_some());
        let stem = vertex.node.name.trim_end_matches(|last: char| last.is_ascii_digit() || last == '_');
        let is_named_so = STATE_NAMES.contains(&vertex.node.name.as_str())
            || OPTIONAL_ENDINGS.iter().any(|end| stem.ends_with(end));
        if vertex.is_auxiliary || is_weight[at] || is_parameter == [true; 2] {
            Role::Weight
        } else if !matters[at] || is_state[at] || is_named_so {
            Role::Optional
        } else {
            Role::Data
        }
    }))
}

/// For each output, whether it depends on one of these variables.
pub fn dependent_outputs(graph: &Graph, variables: &[usize]) -> Result<Vec<bool>> {
    let mut depends = heap::filled(false, graph.vertices.len())?;
    variables.iter().for_each(|&variable| depends[graph.variables[variable]] = true);
    for (at, vertex) in graph.vertices.iter().enumerate() {
        depends[at] |= operands(vertex).any(|entry| depends[graph.producer(entry)]);
    }
    heap::collect(graph.outputs.iter().map(|&entry| depends[graph.producer(entry)]))
}
