//! Finds the convolutions and dense layers of a graph, each with the operators after it that its 8-bit form takes in.

use smallvec::SmallVec;

use super::{Attributes, Entry, Graph, Nested, Node, Symbol, Vertex};
use crate::engine::Quantizable::{self, Convolution, Dense, Fused, Normalization, Rectifier, Sum};
use crate::error::Result;
use crate::memory::heap;

pub struct Layer {
    pub is_dense: bool,
    /// The one that 1.9.1 gives its fused node, by which programs exclude it.
    pub name: String,
    /// Vertices, in order.
    pub parts: SmallVec<[usize; 4]>,
    /// Entries: the data, the parameters, and what is added if `has_sum`.
    pub inputs: Vec<usize>,
    pub has_sum: bool,
    pub subgraph: Symbol,
    pub attributes: Attributes,
}

pub fn role(vertex: &Vertex) -> Option<Quantizable> {
    let op = vertex.op.as_ref().filter(|op| op.can_be_quantized())?;
    op.definition()?.quantizable
}

/// `is_excluded` gets the name of a node and that of its operator. A layer goes by the names of all its parts, and
/// by the operator that has its weights.
pub fn find_layers(graph: &Graph, is_excluded: &dyn Fn(&str, &str) -> bool) -> Result<Vec<Layer>> {
    let (mut reads, mut readers) =
        (heap::filled(0, graph.entry_count())?, heap::filled(0, graph.entry_count())?);
    for (position, vertex) in graph.vertices.iter().enumerate() {
        vertex.inputs.iter().for_each(|&entry| (reads[entry], readers[entry]) = (reads[entry] + 1, position));
    }
    graph.outputs.iter().for_each(|&entry| reads[entry] += 2);
    let (mut layers, mut is_taken, mut counts) =
        (Vec::new(), heap::filled(false, graph.vertices.len())?, [0; 2]);
    for (position, vertex) in graph.vertices.iter().enumerate() {
        let (is_dense, stages) = match role(vertex) {
            Some(Convolution) => (false, 0..3),
            Some(Dense) => (true, 2..3),
            Some(Fused { is_dense }) if vertex.node.attribute("quantized")?.is_none() => (is_dense, 0..0),
            _ => continue,
        };
        let mut parts = SmallVec::<[usize; 4]>::from_slice(&[position]);
        for stage in stages {
            let entry = graph.vertices[parts[parts.len() - 1]].outputs.start;
            let next = &graph.vertices[readers[entry]];
            let fits = match (stage, role(next)) {
                (0, Some(Normalization)) => {
                    next.inputs[0] == entry && next.outputs.clone().skip(1).all(|hidden| reads[hidden] == 0)
                }
                (1, Some(Sum)) | (2, Some(Rectifier(Some(_)))) => true,
                // After a sum, 1.9.1 runs only relu.
                (2, Some(Rectifier(None))) => {
                    parts.iter().all(|&part| role(&graph.vertices[part]) != Some(Sum))
                }
                _ => false,
            };
            if fits && reads[entry] == 1 && !std::mem::replace(&mut is_taken[readers[entry]], true) {
                parts.push(readers[entry]);
            }
        }
        let layer = Layer::new(graph, parts, is_dense, counts[usize::from(is_dense)])?;
        counts[usize::from(is_dense)] += 1;
        let inner = Graph::new(&layer.subgraph)?;
        let parts =
            inner.vertices.iter().filter_map(|part| Some((&part.node.name, part.op.as_ref()?.name())));
        let mut named = parts
            .enumerate()
            .map(|(at, (name, operator))| (name, if at == 0 { operator } else { layer.operator() }));
        // 1.9.1 keeps the weights of its first run, so weights that are computed stay in float32.
        let has_weights =
            layer.inputs.get(1).is_some_and(|&entry| graph.vertices[graph.producer(entry)].op.is_none());
        if has_weights
            && !is_excluded(&layer.name, layer.operator())
            && !named.any(|(name, operator)| is_excluded(name, operator))
        {
            heap::push(&mut layers, layer)?;
        }
    }
    Ok(layers)
}

impl Layer {
    pub fn last(&self) -> usize {
        self.parts[self.parts.len() - 1]
    }

    pub fn operator(&self) -> &'static str {
        if self.is_dense { "_sg_mkldnn_fully_connected" } else { "_sg_mkldnn_conv" }
    }

    /// `number` counts the layers of its kind before it.
    fn new(graph: &Graph, parts: SmallVec<[usize; 4]>, is_dense: bool, number: usize) -> Result<Self> {
        let first = &graph.vertices[parts[0]];
        if let Some(nested) = first.op.iter().flat_map(Nested::of).next() {
            let attributes = first.node.settings().attributes.try_clone()?;
            let has_sum = attributes.get("with_sum").is_some() && attributes.get("dedup_sum").is_none();
            let (name, inputs) =
                (heap::string(&first.node.name)?, heap::collect(first.inputs.iter().copied())?);
            return Ok(Self {
                is_dense,
                name,
                parts,
                inputs,
                has_sum,
                subgraph: nested.symbol.clone(),
                attributes,
            });
        }
        let mut name = String::from(if is_dense { "sg_mkldnn_fully_connected_" } else { "sg_mkldnn_conv_" });
        let (mut attributes, mut inputs, mut has_sum) = (Attributes::default(), Vec::new(), false);
        let mut previous: Option<(usize, Entry)> = None;
        for vertex in parts.iter().map(|&part| &graph.vertices[part]) {
            let (word, flag) = match role(vertex) {
                Some(Normalization) => ("bn_", "with_bn"),
                Some(Sum) => ("add_", "with_sum"),
                Some(Rectifier(_)) if is_dense => ("eltwise_", "with_eltwise"),
                Some(Rectifier(_)) => ("act_", if has_sum { "with_postsum_act" } else { "with_act" }),
                _ => ("", ""),
            };
            if !flag.is_empty() {
                attributes.set(flag, "true")?;
            }
            name.push_str(word);
            has_sum |= role(vertex) == Some(Sum);
            // The result so far comes first, also in a sum, so that the subgraph lists its inputs in this order.
            let (skipped, mut own) = (
                previous.as_ref().map(|previous| previous.0),
                heap::collect(previous.map(|previous| previous.1))?,
            );
            for &entry in vertex.inputs.iter().filter(|&&entry| Some(entry) != skipped) {
                heap::push(
                    &mut own,
                    Node::variable(format!("input{}", inputs.len()), Attributes::default()),
                )?;
                heap::push(&mut inputs, entry)?;
            }
            previous = Some((
                vertex.outputs.start,
                Entry { node: vertex.node.with_inputs(&vertex.node.name, own)?, output: 0 },
            ));
        }
        let subgraph = Symbol::new(previous.map(|previous| previous.1))?;
        Ok(Self { is_dense, name: format!("{name}{number}"), parts, inputs, has_sum, subgraph, attributes })
    }
}
