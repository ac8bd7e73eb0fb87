//! Converts a float32 symbol to mixed precision, by putting casts before the operators that are listed.

use std::collections::HashMap;

use super::flat::Vertex;
use super::inference::Declared;
use super::{Attributes, Entry, Graph, Inference, Inputs, Node, Symbol};
use crate::dtype::DType;
use crate::engine::registry;
use crate::error::Result;
use crate::memory::heap;
use crate::ops::amp_cast_target;

/// An operator that needs float32 when its parameter has one of some values.
pub struct Condition<'a> {
    pub operator: &'a str,
    pub parameter: &'a str,
    pub values: &'a [&'a str],
}

pub struct Precision<'a> {
    /// The narrow type.
    pub target: DType,
    /// The operators that run in the narrow type.
    pub narrow: &'a [&'a str],
    /// The operators that run in float32.
    pub single: &'a [&'a str],
    pub conditions: &'a [Condition<'a>],
    /// The operators that run in the widest of their inputs' types.
    pub widest: &'a [&'a str],
    /// The names of nodes that run in float32, whatever their operator.
    pub excluded: &'a [&'a str],
    /// The variables that are data, with their types.
    pub data: &'a [(&'a str, Option<DType>)],
    /// The variables that are weights. Each gets a `__dtype__`, which its array must then be cast to.
    pub weights: &'a [&'a str],
    /// Whether a weight that is only ever used in the narrow type is to be stored in it.
    pub stores_narrow: bool,
}

enum Policy {
    Unchanged,
    Narrow,
    Single,
    Widest,
}

impl Precision<'_> {
    pub fn convert(&self, symbol: &Symbol) -> Result<Symbol> {
        ensure!(self.target == DType::Float16, "target_dtype is {}, but must be float16", self.target);
        let converted = Graph::new(&self.with_casts(&Graph::new(symbol)?)?)?;
        self.declare_weights(&converted)?;
        // A weight that is now stored in the narrow type needs no cast to it.
        converted.rebuild(|vertex, inputs| {
            let stored = || Option::declared(&inputs[0].node.settings().attributes, false);
            let is_idle =
                self.narrows(vertex) && inputs[0].node.op().is_none() && stored()? == Some(self.target);
            Ok(is_idle.then(|| inputs.to_vec()))
        })
    }

    fn narrows(&self, vertex: &Vertex) -> bool {
        vertex.op.as_ref().and_then(amp_cast_target) == Some(self.target) && vertex.inputs.len() == 1
    }

    fn policy(&self, name: &str, node: &Node, is_excluded: bool) -> Policy {
        let holds = |condition: &Condition| {
            let attributes = &node.settings().attributes;
            condition.operator == name
                && attributes.get(condition.parameter).is_some_and(|value| condition.values.contains(&value))
        };
        if is_excluded || self.single.contains(&name) || self.conditions.iter().any(holds) {
            Policy::Single
        } else if self.narrow.contains(&name) {
            Policy::Narrow
        } else if self.widest.contains(&name) {
            Policy::Widest
        } else {
            Policy::Unchanged
        }
    }

    /// Every node of the result is new, and its outputs are float32.
    fn with_casts(&self, graph: &Graph) -> Result<Symbol> {
        let mut casts = Casts { types: heap::filled(None, graph.entry_count())?, made: HashMap::new() };
        let excluded = heap::collect_map(self.excluded.iter().map(|&name| (name, ())))?;
        let symbol = graph.rebuild(|vertex, inputs| {
            let Some(op) = &vertex.op else {
                casts.types[vertex.outputs.start] = Some(DType::Float32);
                return Ok(None);
            };
            let mut types = vertex.inputs.iter().map(|&entry| casts.types[entry]);
            let shared = types.next().flatten().filter(|&first| types.all(|other| other == Some(first)));
            // A variable may be bound to an array of either type.
            let are_known = vertex
                .inputs
                .iter()
                .zip(inputs)
                .all(|(&entry, input)| casts.types[entry].is_some() && input.node.op().is_some());
            let dtype = match self.policy(
                op.name(),
                &vertex.node,
                excluded.contains_key(vertex.node.name.as_str()),
            ) {
                Policy::Narrow => self.target,
                Policy::Single => DType::Float32,
                Policy::Widest if are_known => shared.unwrap_or(DType::Float32),
                Policy::Widest => {
                    let (name, count) = (vertex.node.qualified("amp_multicast")?, inputs.len().to_string());
                    return with_inputs(
                        vertex,
                        apply("amp_multicast", name, ("num_outputs", &count), inputs)?,
                    );
                }
                Policy::Unchanged => {
                    let states_type = vertex.node.settings().attributes.get("dtype").is_some();
                    casts.types[vertex.outputs.clone()].fill(shared.filter(|_| !states_type));
                    return Ok(None);
                }
            };
            casts.types[vertex.outputs.clone()].fill(Some(dtype));
            let inputs = vertex.inputs.iter().zip(inputs).enumerate().map(|(at, (&entry, input))| {
                // A state must stay a variable, to be updated.
                if op.is_auxiliary(at) { Ok(input.clone()) } else { casts.to(dtype, entry, input) }
            });
            with_inputs(vertex, heap::try_collect(inputs)?)
        })?;
        let outputs = graph.outputs.iter().zip(symbol.outputs.iter());
        Symbol::new(heap::try_collect(
            outputs.map(|(&entry, output)| casts.to(DType::Float32, entry, output)),
        )?)
    }

    /// A float32 weight stays so, unless an operator that takes it uncast now runs in the narrow type.
    fn declare_weights(&self, graph: &Graph) -> Result<()> {
        let mut is_only_narrowed = heap::filled(true, graph.entry_count())?;
        for vertex in &graph.vertices {
            let narrows = self.narrows(vertex);
            vertex.inputs.iter().for_each(|&entry| is_only_narrowed[entry] &= narrows);
        }
        graph.outputs.iter().for_each(|&entry| is_only_narrowed[entry] = false);

        let is_weight = graph.by_name(self.weights.iter().map(|&name| (name, ())))?;
        let mut given = graph.by_name(self.data.iter().copied())?;
        for (at, vertex) in graph.inputs(Inputs::All).filter(|&(at, _)| is_weight[at].is_some()) {
            let attributes = &mut vertex.node.settings().attributes;
            if matches!(Option::<DType>::declared(attributes, false)?, None | Some(DType::Float32)) {
                attributes.remove("__dtype__");
                let is_narrow = self.stores_narrow && is_only_narrowed[vertex.outputs.start];
                given[at] = Some(is_narrow.then_some(self.target));
            }
        }
        let mut types = Inference::new(graph, given.into_iter().map(Option::flatten), false)?;
        types.assume_float32()?;
        for ((at, vertex), dtype) in graph.inputs(Inputs::All).zip(types.inputs(Inputs::All)) {
            if let (Some(()), Some(dtype)) = (is_weight[at], dtype) {
                vertex.node.settings().attributes.set("__dtype__", &dtype.code().to_string())?;
            }
        }
        Ok(())
    }
}

/// What is known of the entries of the original graph, once they are converted.
struct Casts {
    types: Vec<Option<DType>>,
    /// An entry is cast to a type once, however many operators take it.
    made: HashMap<(usize, DType), Entry>,
}

impl Casts {
    fn to(&mut self, dtype: DType, entry: usize, converted: &Entry) -> Result<Entry> {
        if self.types[entry] == Some(dtype) {
            return Ok(converted.clone());
        }
        if !self.made.contains_key(&(entry, dtype)) {
            let name = heap::format(format_args!("{}_amp_cast_{dtype}", converted.name()?))?;
            let cast = apply("amp_cast", name, ("dtype", dtype.name()), std::slice::from_ref(converted))?;
            heap::reserve_entry(&mut self.made)?;
            self.made.insert((entry, dtype), cast[0].clone());
        }
        Ok(self.made[&(entry, dtype)].clone())
    }
}

/// All the outputs of a copy of the vertex's node.
fn with_inputs(vertex: &Vertex, inputs: Vec<Entry>) -> Result<Option<Vec<Entry>>> {
    let node = vertex.node.with_inputs(&vertex.node.name, inputs)?;
    heap::collect((0..vertex.outputs.len()).map(|output| Entry { node: node.clone(), output })).map(Some)
}

/// The outputs of a new node that has one parameter.
fn apply(operator: &str, name: String, parameter: (&str, &str), inputs: &[Entry]) -> Result<Vec<Entry>> {
    let attributes = Attributes::from_pairs([parameter])?;
    let op = attributes.instantiate(registry::find(operator)?, Some(inputs.len()))?;
    let node = Node::new(name, Some(op), attributes, heap::collect(inputs.iter().cloned())?);
    heap::collect(node.visible_outputs())
}
