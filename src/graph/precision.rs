//! Converts a float32 symbol to mixed precision, by putting casts before the operators that are listed.

use std::collections::HashMap;

use super::flat::Vertex;
use super::inference::Declared;
use super::{Attributes, Entry, Graph, Inference, Inputs, Node, Symbol};
use crate::dtype::DType;
use crate::error::Result;
use crate::memory::heap;
use crate::ops::registry;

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
        let converted = self.with_casts(&Graph::new(symbol)?)?;
        self.declare_weights(&Graph::new(&converted)?)?;
        Ok(converted)
    }

    fn policy(&self, vertex: &Vertex) -> Policy {
        let Some(name) = vertex.op.as_ref().map(|op| op.name()) else { return Policy::Unchanged };
        let holds = |condition: &Condition| {
            let attributes = &vertex.node.settings().attributes;
            condition.operator == name
                && attributes.get(condition.parameter).is_some_and(|value| condition.values.contains(&value))
        };
        if self.single.contains(&name)
            || self.excluded.contains(&vertex.node.name.as_str())
            || self.conditions.iter().any(holds)
        {
            Policy::Single
        } else if self.narrow.contains(&name) {
            Policy::Narrow
        } else if self.widest.contains(&name) {
            Policy::Widest
        } else {
            Policy::Unchanged
        }
    }

    /// Every node of the result is new. An entry is cast to a type once, however many operators take it.
    fn with_casts(&self, graph: &Graph) -> Result<Symbol> {
        let mut casts: HashMap<(usize, DType), Entry> = HashMap::new();
        graph.rebuild(|vertex, inputs| {
            let mut cast = |at: usize, dtype: DType| {
                let (input, key) = (&inputs[at], (vertex.inputs[at], dtype));
                // Variables are float32 already, and a state must stay one to be updated.
                if input.node.op().is_none()
                    && (dtype == DType::Float32 || vertex.op.as_ref().is_some_and(|op| op.is_auxiliary(at)))
                {
                    return Ok(input.clone());
                }
                if !casts.contains_key(&key) {
                    let name = heap::format(format_args!("{}_amp_cast_{dtype}", input.name()?))?;
                    heap::reserve_entry(&mut casts)?;
                    casts.insert(
                        key,
                        apply("amp_cast", name, ("dtype", dtype.name()), &inputs[at..=at])?.remove(0),
                    );
                }
                Ok(casts[&key].clone())
            };
            let has_one_source =
                || vertex.inputs.windows(2).all(|pair| graph.producer(pair[0]) == graph.producer(pair[1]));
            let inputs = match self.policy(vertex) {
                Policy::Narrow => heap::try_collect((0..inputs.len()).map(|at| cast(at, self.target)))?,
                Policy::Single => heap::try_collect((0..inputs.len()).map(|at| cast(at, DType::Float32)))?,
                Policy::Widest if !has_one_source() => {
                    let name = vertex.node.qualified("amp_multicast")?;
                    apply("amp_multicast", name, ("num_outputs", &inputs.len().to_string()), inputs)?
                }
                Policy::Widest | Policy::Unchanged => return Ok(None),
            };
            let node = vertex.node.with_inputs(&vertex.node.name, inputs)?;
            heap::collect((0..vertex.outputs.len()).map(|output| Entry { node: node.clone(), output }))
                .map(Some)
        })
    }

    /// A float32 weight stays so, unless an operator that takes it uncast now runs in the narrow type.
    fn declare_weights(&self, graph: &Graph) -> Result<()> {
        let mut is_only_narrowed = heap::filled(true, graph.entry_count())?;
        for vertex in &graph.vertices {
            let narrows = vertex.op.as_ref().is_some_and(|op| op.name() == "amp_cast")
                && vertex.node.settings().attributes.get("dtype") == Some(self.target.name());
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

/// The outputs of a new node that has one parameter.
fn apply(operator: &str, name: String, parameter: (&str, &str), inputs: &[Entry]) -> Result<Vec<Entry>> {
    let attributes = Attributes::from_pairs([parameter])?;
    let op = attributes.instantiate(registry::find(operator)?, Some(inputs.len()))?;
    let node = Node::new(name, Some(op), attributes, heap::collect(inputs.iter().cloned())?);
    heap::collect(node.visible_outputs())
}
