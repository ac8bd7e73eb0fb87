//! Making symbols from symbols.

use std::sync::Arc;

use super::{Attributes, Entry, Graph, Inputs, Nested, Node, Symbol};
use crate::engine::Op;
use crate::error::{Result, listed, quoted};
use crate::memory::heap;
use crate::ops::is_amp_cast;

impl Symbol {
    /// Gives an atomic symbol its inputs, or replaces variables of any other. `keys` names each argument, or
    /// is empty if they go by position.
    pub fn composed(&self, name: Option<&str>, keys: &[&str], arguments: &[Self]) -> Result<Self> {
        let atomic =
            self.node().filter(|node| node.inputs.is_empty()).and_then(|node| Some((node, node.op()?)));
        let subgraph_count = atomic.as_ref().map_or(0, |(_, op)| op.subgraph_count());
        ensure!(
            subgraph_count == 0 || keys.is_empty(),
            "subgraphs and their inputs must be passed by position"
        );
        let (subgraphs, arguments) = arguments.split_at(subgraph_count.min(arguments.len()));
        let arguments = heap::try_collect(arguments.iter().enumerate().map(|(position, argument)| {
            let [entry] = &argument.outputs[..] else {
                let key = keys.get(position).map_or_else(|| position.to_string(), |key| quoted(key));
                bail!("argument {key} has {} outputs, but must have one", argument.outputs.len());
            };
            Ok(entry.clone())
        }))?;
        if let Some((node, op)) = atomic {
            let op = Nested::attach(op, subgraphs.iter().cloned().map(Ok))?;
            let named = node.with_inputs(name.unwrap_or(&node.name), Vec::new())?;
            drop(named.settings().op.replace(op.clone()));
            let inputs =
                operator_inputs(&named, &op, keys, arguments).map_err(|error| error.during(op.name()))?;
            let node = named.with_inputs(&named.name, inputs)?;
            return Self::new(
                self.outputs.iter().map(|entry| Entry { node: node.clone(), output: entry.output }),
            );
        }
        let graph = Graph::new(self)?;
        let count = graph.variables.len();
        ensure!(
            arguments.len() <= count,
            "the symbol has {count} inputs, but {} were given",
            arguments.len()
        );
        let mut replacements = match keys {
            [] => heap::collect(arguments.into_iter().map(Some))?,
            _ => graph.by_name(keys.iter().copied().zip(arguments))?,
        }
        .into_iter();
        let symbol = graph.rebuild(|vertex, _| {
            let kept = || Entry { node: vertex.node.clone(), output: 0 };
            Ok(vertex.op.is_none().then(|| vec![replacements.next().flatten().unwrap_or_else(kept)]))
        })?;
        name.map_or(Ok(symbol.clone()), |name| symbol.renamed(name))
    }

    /// A copy that shares no node with this symbol.
    pub fn deep_copy(&self) -> Result<Self> {
        Graph::new(self)?.rebuild(|_, _| Ok(None))
    }

    /// A copy without the casts that automatic mixed precision inserted.
    pub fn without_amp_casts(&self) -> Result<Self> {
        Graph::new(self)?.rebuild(|vertex, inputs| {
            let is_cast = vertex.op.as_ref().is_some_and(is_amp_cast);
            (is_cast && inputs.len() == vertex.outputs.len())
                .then(|| heap::collect(inputs.iter().cloned()))
                .transpose()
        })
    }

    /// A symbol for each chosen variable.
    pub fn input_symbols(&self, which: Inputs) -> Result<Vec<Self>> {
        let graph = Graph::new(self)?;
        heap::try_collect(graph.inputs(which).map(|(_, vertex)| Self::new(vertex.node.visible_outputs())))
    }
}

fn operator_inputs(node: &Arc<Node>, op: &Op, keys: &[&str], arguments: Vec<Entry>) -> Result<Vec<Entry>> {
    let names = || listed((0..op.arity()).map(|input| op.name_of_input(input)));
    let mut given: Vec<Option<Entry>> = heap::filled(None, op.arity())?;
    let keyed = if keys.is_empty() { 0 } else { op.arity() };
    let inputs = heap::collect_map((0..keyed).rev().map(|input| (op.name_of_input(input), input)))?;
    for (position, argument) in arguments.into_iter().enumerate() {
        let input = match keys.get(position) {
            None => Some(position).filter(|&position| position < given.len()),
            Some(&key) => inputs.get(key).copied(),
        };
        let Some(input) = input else {
            let key = keys.get(position).map_or_else(|| format!("number {position}"), |key| quoted(key));
            bail!("it has no input {key}; with these parameters its inputs are {}", names());
        };
        given[input] = Some(argument);
    }
    let attributes = node.settings().attributes.try_clone()?;
    complete_inputs(&node.name, op, &attributes, given)
}

/// Makes a variable, which inherits the operator's attributes, for each input that is missing.
pub(super) fn complete_inputs(
    name: &str,
    op: &Op,
    attributes: &Attributes,
    given: Vec<Option<Entry>>,
) -> Result<Vec<Entry>> {
    heap::try_collect(given.into_iter().enumerate().map(|(input, entry)| {
        let entry = match entry {
            Some(entry) => entry,
            None => {
                let separator = if name.is_empty() { "" } else { "_" };
                let name = heap::format(format_args!("{name}{separator}{}", op.name_of_input(input)))?;
                Node::variable(name, attributes.try_clone()?)
            }
        };
        if let Some(initializer) = op.initializer(input) {
            let mut settings = entry.node.settings();
            if settings.op.is_none() && settings.attributes.get("__init__").is_none() {
                settings.attributes.set("__init__", initializer)?;
            }
        }
        Ok(entry)
    }))
}
