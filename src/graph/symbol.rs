//! A symbol is a list of outputs of a graph whose nodes it may share with other symbols.

use std::fmt::Write;
use std::sync::{Arc, MutexGuard};

use super::{Attributes, Graph};
use crate::engine::{Definition, Op};
use crate::error::{Result, quoted};
use crate::memory::heap::{self, Text};
use crate::sync::Lock;

/// An operator with its inputs, or a variable. Inputs never change, so a graph has no cycles.
pub struct Node {
    pub name: String,
    /// Empty for an operator that has not been composed yet.
    pub inputs: Vec<Entry>,
    settings: Lock<Settings>,
    /// Links the nodes that are waiting to be dropped.
    next_orphan: Option<Arc<Node>>,
}

pub struct Settings {
    /// Nothing for a variable.
    pub op: Option<Op>,
    pub attributes: Attributes,
}

/// One output of a node.
#[derive(Clone)]
pub struct Entry {
    pub node: Arc<Node>,
    pub output: usize,
}

impl Node {
    pub fn new(name: String, op: Option<Op>, attributes: Attributes, inputs: Vec<Entry>) -> Arc<Self> {
        Arc::new(Self { name, inputs, settings: Lock::new(Settings { op, attributes }), next_orphan: None })
    }

    pub fn variable(name: String, attributes: Attributes) -> Entry {
        Entry { node: Self::new(name, None, attributes, Vec::new()), output: 0 }
    }

    pub fn settings(&self) -> MutexGuard<'_, Settings> {
        self.settings.lock()
    }

    pub fn op(&self) -> Option<Op> {
        self.settings().op.clone()
    }

    pub fn attribute(&self, key: &str) -> Result<Option<String>> {
        self.settings().attributes.get(key).map(heap::string).transpose()
    }

    pub(super) fn with_inputs(&self, name: &str, inputs: Vec<Entry>) -> Result<Arc<Self>> {
        let attributes = self.settings().attributes.try_clone()?;
        Ok(Self::new(heap::string(name)?, self.op(), attributes, inputs))
    }

    pub(super) fn visible_outputs(self: &Arc<Self>) -> impl Iterator<Item = Entry> {
        (0..self.op().map_or(1, |op| op.outputs().visible)).map(|output| Entry { node: self.clone(), output })
    }

    /// Joins the node's name with that of one of its inputs or outputs.
    pub fn qualified(&self, part: &str) -> Result<String> {
        heap::format(format_args!("{}{}{part}", self.name, if self.name.is_empty() { "" } else { "_" }))
    }
}

/// A graph may be a million nodes deep, so dropping it must neither recurse nor allocate.
impl Drop for Node {
    fn drop(&mut self) {
        let (mut inputs, mut orphans) = (std::mem::take(&mut self.inputs), None);
        loop {
            for Entry { mut node, .. } in inputs {
                if let Some(orphan) = Arc::get_mut(&mut node) {
                    orphan.next_orphan = orphans;
                    orphans = Some(node);
                }
            }
            let Some(mut orphan) = orphans.and_then(Arc::into_inner) else { return };
            (inputs, orphans) = (std::mem::take(&mut orphan.inputs), orphan.next_orphan.take());
        }
    }
}

impl Entry {
    pub fn name(&self) -> Result<String> {
        self.node.op().map_or_else(
            || heap::string(&self.node.name),
            |op| self.node.qualified(&op.name_of_output(self.output)),
        )
    }
}

#[derive(Clone, Default)]
pub struct Symbol {
    pub outputs: Arc<Vec<Entry>>,
}

impl Symbol {
    pub fn new(outputs: impl IntoIterator<Item = Entry>) -> Result<Self> {
        Ok(Self { outputs: Arc::new(heap::collect(outputs)?) })
    }

    pub fn variable(name: &str) -> Result<Self> {
        Self::new([Node::variable(heap::string(name)?, Attributes::default())])
    }

    /// An operator with no inputs yet.
    pub fn atomic(definition: &'static Definition, attributes: Attributes) -> Result<Self> {
        let op = attributes.instantiate(definition, None)?;
        Self::new(Node::new(String::new(), Some(op), attributes, Vec::new()).visible_outputs())
    }

    pub fn group(parts: &[Self]) -> Result<Self> {
        Self::new(parts.iter().flat_map(|part| part.outputs.iter().cloned()))
    }

    /// The node that all the outputs come from, if there is one.
    pub fn node(&self) -> Option<&Arc<Node>> {
        let first = &self.outputs.first()?.node;
        self.outputs.iter().all(|entry| Arc::ptr_eq(&entry.node, first)).then_some(first)
    }

    pub fn output(&self, index: usize) -> Result<Self> {
        let Some(entry) = self.outputs.get(index) else {
            bail!("index is {index}, but the symbol has {} outputs", self.outputs.len());
        };
        Self::new([entry.clone()])
    }

    pub fn output_names(&self) -> Result<Vec<String>> {
        heap::try_collect(self.outputs.iter().map(Entry::name))
    }

    /// Every visible output of every node.
    pub fn internals(&self) -> Result<Self> {
        Self::new(Graph::new(self)?.vertices.iter().flat_map(|vertex| vertex.node.visible_outputs()))
    }

    /// The inputs of the nodes that the outputs come from.
    pub fn children(&self) -> Result<Self> {
        let graph = Graph::new(self)?;
        let mut is_listed = heap::filled(false, graph.vertices.len())?;
        let firsts = graph.outputs.iter().map(|&entry| graph.producer(entry));
        let firsts = firsts.filter(|&vertex| !std::mem::replace(&mut is_listed[vertex], true));
        Self::new(firsts.flat_map(|vertex| graph.vertices[vertex].node.inputs.iter().cloned()))
    }

    /// The same operator with the same parameters, and no inputs yet.
    pub fn uncomposed(&self) -> Result<Self> {
        let Some(node) = self.node().filter(|node| node.op().is_some()) else {
            bail!("the symbol must be the outputs of one operator");
        };
        Self::new(node.with_inputs("", Vec::new())?.visible_outputs())
    }

    /// An attribute of the symbol's node. `name`, `op_name` and `_value_index` always exist.
    pub fn attribute(&self, key: &str) -> Result<Option<String>> {
        let Some(node) = self.node() else { return Ok(None) };
        Ok(Some(match key {
            "name" => heap::string(&node.name)?,
            "op_name" => node.op().map_or("null", |op| op.name()).into(),
            "_value_index" => {
                let mut text = Text::default();
                for (position, entry) in self.outputs.iter().enumerate() {
                    _ = write!(text, "{}{}", if position == 0 { "" } else { ", " }, entry.output);
                }
                text.finish()?
            }
            _ => return node.attribute(key),
        }))
    }

    /// Changes the symbol's node, and so every symbol that shares it. A new `name` is this symbol's alone.
    pub fn with_attributes(&self, changes: &Attributes) -> Result<Self> {
        let Some(node) = self.node() else { bail!("attributes can't be set on a group of symbols") };
        let (old, mut attributes) = (node.op(), node.settings().attributes.try_clone()?);
        changes
            .iter()
            .filter(|pair| pair.0 != "name")
            .try_for_each(|(key, value)| attributes.set(key, value))?;
        let definition = old.as_ref().and_then(Op::definition);
        let op = definition
            .map(|definition| attributes.instantiate(definition, Some(node.inputs.len())))
            .transpose()?;
        let subgraphs = heap::collect(old.iter().flat_map(|op| op.subgraphs()).cloned())?;
        let op = op.map(|op| if subgraphs.is_empty() { Ok(op) } else { op.attach(subgraphs) }).transpose()?;
        let interface = |op: &Op| (op.arity(), op.outputs().total);
        ensure!(
            op.as_ref().zip(old.as_ref()).is_none_or(|(new, old)| interface(new) == interface(old)),
            "the attributes would change the number of inputs or outputs of {}",
            quoted(&node.name)
        );
        drop(node.settings.replace(Settings { op: op.or(old), attributes }));
        changes.get("name").map_or_else(|| Ok(self.clone()), |name| self.renamed(name))
    }

    pub(super) fn renamed(&self, name: &str) -> Result<Self> {
        let Some(node) = self.node() else { return Ok(self.clone()) };
        let node = node.with_inputs(name, heap::collect(node.inputs.iter().cloned())?)?;
        Self::new(self.outputs.iter().map(|entry| Entry { node: node.clone(), output: entry.output }))
    }

    /// Keys and values in turn: those of every node, with keys of the form `node$key`, or else the first output's.
    pub fn list_attributes(&self, of_every_node: bool) -> Result<Vec<String>> {
        let nodes = match of_every_node {
            true => heap::collect(Graph::new(self)?.vertices.into_iter().map(|vertex| vertex.node))?,
            false => self.outputs.iter().take(1).map(|entry| entry.node.clone()).collect(),
        };
        let mut list = Vec::new();
        for node in nodes {
            let (prefix, separator) = if of_every_node { (node.name.as_str(), "$") } else { ("", "") };
            for (key, value) in node.settings().attributes.listing() {
                heap::push(&mut list, heap::format(format_args!("{prefix}{separator}{key}"))?)?;
                heap::push(&mut list, heap::string(value)?)?;
            }
        }
        Ok(list)
    }

    /// A listing of the nodes, for people.
    pub fn describe(&self) -> Result<String> {
        let mut text = Text::default();
        _ = writeln!(text, "Symbol Outputs:");
        for (position, Entry { node, output }) in self.outputs.iter().enumerate() {
            _ = writeln!(text, "\toutput[{position}]={}({output})", node.name);
        }
        for vertex in Graph::new(self)?.vertices {
            let Some(op) = vertex.op else {
                _ = writeln!(text, "Variable:{}", vertex.node.name);
                continue;
            };
            _ = writeln!(text, "--------------------\nOp:{}, Name={}\nInputs:", op.name(), vertex.node.name);
            for (position, Entry { node, output }) in vertex.node.inputs.iter().enumerate() {
                _ = writeln!(text, "\targ[{position}]={}({output})", node.name);
            }
            for (position, (key, value)) in vertex.node.settings().attributes.iter().enumerate() {
                _ = writeln!(text, "{}\t{key}={value}", if position == 0 { "Attrs:\n" } else { "" });
            }
        }
        text.finish()
    }
}
