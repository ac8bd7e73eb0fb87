//! The typed graph that passes edit, and lowering it to a program.

use std::ops::Range;

use smallvec::SmallVec;

use super::Target;
use crate::engine::elementwise::Mapping;
use crate::engine::{self, Builder, Op, OpKernel, Primitive, Program, Use};
use crate::error::Result;
use crate::graph::{Graph, Inputs};
use crate::memory::heap;
use crate::mode::Mode;
use crate::shape::Spec;

/// Positions in [`Ir::values`].
pub type ValueList = SmallVec<[usize; 3]>;

#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    /// As the graph has it.
    Own,
    /// Axis 1 is moved to the end.
    ChannelsLast,
}

pub struct Value {
    /// As it lies in memory.
    pub spec: Spec,
    pub layout: Layout,
    /// A position in [`Ir::nodes`]. A variable has none.
    producer: Option<usize>,
}

/// Where a node comes from, and how it runs.
#[derive(Clone, Copy)]
pub struct Site {
    /// The vertex of the graph that gives it its device, and its name in errors and profiles.
    pub vertex: usize,
    pub mode: Mode,
    /// Whether values decide its shapes, so that its specs are incomplete.
    pub is_open: bool,
}

pub struct Node {
    pub op: Op,
    /// Only a node whose arrays all have known shapes and some elements has one.
    pub primitive: Option<Primitive>,
    pub inputs: ValueList,
    pub outputs: Range<usize>,
    pub site: Site,
    /// The vertices of the other nodes whose work it does.
    pub absorbed: Vec<usize>,
}

impl Node {
    pub fn mapping(&self) -> Option<&Mapping> {
        match &self.primitive {
            Some(Primitive::Map(mapping)) => Some(mapping),
            _ => None,
        }
    }
}

pub struct Ir<'a> {
    pub graph: &'a Graph,
    /// Nothing if no pass will run.
    pub target: Option<Target>,
    /// The graph's entries, and then those that passes have added.
    pub values: Vec<Value>,
    /// In the order in which they run. A removed one leaves a gap.
    pub nodes: Vec<Option<Node>>,
    pub results: Vec<usize>,
}

impl<'a> Ir<'a> {
    pub fn new(graph: &'a Graph, specs: &[Spec], mode: Mode, target: Option<Target>) -> Result<Self> {
        let value = |spec: &Spec| Value { spec: spec.clone(), layout: Layout::Own, producer: None };
        let (values, results) =
            (heap::collect(specs.iter().map(value))?, heap::collect(graph.outputs.iter().copied())?);
        let mut ir =
            Self { graph, target, values, nodes: heap::with_capacity(graph.vertices.len())?, results };
        for (position, vertex) in graph.vertices.iter().enumerate() {
            let Some(op) = &vertex.op else { continue };
            let site = Site { vertex: position, mode, is_open: vertex.is_open };
            let inputs = heap::collect_small(vertex.inputs.iter().copied())?;
            ir.push(ir.make(op.clone(), inputs, vertex.outputs.clone(), site)?)?;
        }
        Ok(ir)
    }

    pub fn spec(&self, value: usize) -> &Spec {
        &self.values[value].spec
    }

    /// The spec of a node's first output.
    pub fn result(&self, node: &Node) -> &Spec {
        self.spec(node.outputs.start)
    }

    /// With their positions.
    pub fn live_nodes(&self) -> impl DoubleEndedIterator<Item = (usize, &Node)> {
        self.nodes.iter().enumerate().filter_map(|(position, node)| Some((position, node.as_ref()?)))
    }

    pub fn producer(&self, value: usize) -> Option<(usize, &Node)> {
        let position = self.values[value].producer?;
        Some((position, self.nodes[position].as_ref()?))
    }

    /// For each value, how many inputs of nodes and results it is.
    pub fn reads(&self) -> Result<Vec<usize>> {
        let mut reads = heap::filled(0, self.values.len())?;
        let inputs = self.live_nodes().flat_map(|(_, node)| &node.inputs);
        inputs.chain(&self.results).for_each(|&value| reads[value] += 1);
        Ok(reads)
    }

    fn make(&self, op: Op, inputs: ValueList, outputs: Range<usize>, site: Site) -> Result<Node> {
        heap::check()?;
        let has_elements = |&value: &usize| self.spec(value).shape.size() > 0;
        let is_known = self.target.is_some() && !site.is_open && !outputs.is_empty();
        let mut primitive = None;
        if is_known && inputs.iter().chain([&outputs.start]).all(has_elements) {
            let specs: SmallVec<[&Spec; 8]> =
                heap::collect_small(inputs.iter().map(|&value| self.spec(value)))?;
            primitive = op.primitive(Use {
                op: &op,
                inputs: &specs,
                output: self.spec(outputs.start),
                mode: site.mode,
            });
        }
        Ok(Node { op, primitive, inputs, outputs, site, absorbed: Vec::new() })
    }

    /// Takes all nodes out, for a pass that puts them back in order, with others between them.
    pub fn take_nodes(&mut self) -> impl Iterator<Item = Node> + use<> {
        self.values.iter_mut().for_each(|value| value.producer = None);
        std::mem::take(&mut self.nodes).into_iter().flatten()
    }

    pub fn push(&mut self, node: Node) -> Result<()> {
        self.values[node.outputs.clone()]
            .iter_mut()
            .for_each(|value| value.producer = Some(self.nodes.len()));
        heap::push(&mut self.nodes, Some(node))
    }

    /// Appends a node with new values for its outputs.
    pub fn add(
        &mut self,
        op: Op,
        inputs: ValueList,
        outputs: impl IntoIterator<Item = (Spec, Layout)>,
        site: Site,
    ) -> Result<&mut Node> {
        let first = self.values.len();
        for (spec, layout) in outputs {
            heap::push(&mut self.values, Value { spec, layout, producer: None })?;
        }
        self.push(self.make(op, inputs, first..self.values.len(), site)?)?;
        Ok(self.nodes.last_mut().and_then(Option::as_mut).expect("a node was pushed"))
    }

    /// Puts one operator in the place of `root`, and removes the other `parts`. It gives the root's first output, and
    /// nothing else that they computed may be read any more.
    pub fn fuse(
        &mut self,
        root: usize,
        parts: impl IntoIterator<Item = usize>,
        op: Op,
        inputs: ValueList,
    ) -> Result<()> {
        let old = self.nodes[root].take().expect("the root is there");
        let mut absorbed = old.absorbed;
        for part in parts.into_iter().filter_map(|part| self.nodes[part].take()) {
            heap::reserve(&mut absorbed, part.absorbed.len() + 1)?;
            absorbed.extend(part.absorbed.into_iter().chain([part.site.vertex]));
        }
        absorbed.retain(|&vertex| vertex != old.site.vertex);
        absorbed.sort_unstable();
        absorbed.dedup();
        let output = old.outputs.start;
        self.nodes[root] = Some(Node { absorbed, ..self.make(op, inputs, output..output + 1, old.site)? });
        Ok(())
    }

    /// Removes the nodes that no result depends on.
    pub fn prune(&mut self) -> Result<()> {
        let mut is_read = heap::filled(false, self.values.len())?;
        self.results.iter().for_each(|&value| is_read[value] = true);
        for node in self.nodes.iter_mut().rev() {
            node.take_if(|node| !is_read[node.outputs.clone()].contains(&true));
            node.iter().flat_map(|node| &node.inputs).for_each(|&value| is_read[value] = true);
        }
        Ok(())
    }

    pub fn kernel(&self, node: &Node) -> Result<OpKernel> {
        let outputs = heap::collect_small(node.outputs.clone().map(|value| self.spec(value).clone()))?;
        Ok(OpKernel::new(node.op.clone(), outputs, node.site.mode))
    }

    /// The program's arguments are the graph's variables, and the tag of each step is its vertex.
    pub fn lower(&self) -> Result<Program> {
        let variables = self.graph.inputs(Inputs::All).map(|(_, vertex)| vertex.outputs.start);
        let mut builder = Builder::new(variables.clone().map(|value| self.spec(value).clone()))?;
        let mut places = heap::filled(None, self.values.len())?;
        variables.enumerate().for_each(|(position, value)| places[value] = Some(engine::Value(position)));
        let find = |places: &[Option<engine::Value>], values: &[usize]| {
            heap::collect(
                values.iter().map(|&value| places[value].expect("a value is computed before it is read")),
            )
        };
        for (_, node) in self.live_nodes() {
            let Site { vertex, is_open, .. } = node.site;
            let first = builder.push(self.kernel(node)?, &find(&places, &node.inputs)?, vertex, is_open)?;
            node.outputs
                .clone()
                .zip(first.0..)
                .for_each(|(value, place)| places[value] = Some(engine::Value(place)));
        }
        builder.finish(&find(&places, &self.results)?)
    }
}
