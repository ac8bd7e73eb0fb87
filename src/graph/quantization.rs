//! Converts a float32 symbol to 8 bits, with the nodes and the names that MXNet's oneDNN back end gives it.
//!
//! Convolutions and dense layers are quantized, each with what it can take in. The operators between them follow
//! where all their inputs are quantized already, and the rest stay in float32.

use std::collections::HashMap;
use std::sync::Arc;

use super::layers::{Layer, find_layers, role};
use super::{Attributes, Entry, Graph, Nested, Node, Symbol, Vertex};
use crate::dtype::DType;
use crate::engine::{Quantizable, registry};
use crate::error::Result;
use crate::memory::heap;
use crate::ops::OutType;

/// A node that needs a range is named after the value that it needs it for, with one of these after.
const QUANTIZE: &str = "_quantize";
const REQUANTIZE: &str = "_requantize";

pub struct Quantization<'a> {
    pub excluded_nodes: &'a [&'a str],
    pub excluded_operators: &'a [&'a str],
    /// The variables that the caller will quantize, if the result has a variable for that.
    pub offline: &'a [&'a str],
    pub dtype: OutType,
    /// Whether a dense layer's weights stay in float32, to be rounded a row at a time.
    pub is_channel_wise: bool,
}

/// The whole numbers, and the two ends of their range.
type Quantized = [Entry; 3];

/// An entry of the original graph, in each form that has been made of it.
#[derive(Clone, Default)]
struct Forms {
    float: Option<Entry>,
    quantized: Option<Quantized>,
}

struct Conversion<'a> {
    settings: &'a Quantization<'a>,
    graph: &'a Graph,
    offline: HashMap<&'a str, ()>,
    forms: Vec<Forms>,
    /// The names of the values whose ranges are wanted.
    wanted: Vec<String>,
}

impl Quantization<'_> {
    /// Also gives the names of the values of `symbol` that calibration must watch.
    pub fn convert(&self, symbol: &Symbol) -> Result<(Symbol, Vec<String>)> {
        let graph = &Graph::new(symbol)?;
        let nodes = heap::collect_map(self.excluded_nodes.iter().map(|&name| (name, ())))?;
        let is_excluded = |name: &str, operator: &str| {
            nodes.contains_key(name) || self.excluded_operators.contains(&operator)
        };
        let layers = find_layers(graph, &is_excluded)?;
        let (mut ends, mut is_taken) =
            (heap::filled(None, graph.vertices.len())?, heap::filled(false, graph.vertices.len())?);
        let mut feeds_layer = heap::filled(false, graph.entry_count())?;
        for layer in &layers {
            layer.parts.iter().for_each(|&part| is_taken[part] = true);
            ends[layer.last()] = Some(layer);
            feeds_layer[layer.inputs[0]] = true;
        }
        let offline = heap::collect_map(self.offline.iter().map(|&name| (name, ())))?;
        let forms = heap::filled(Forms::default(), graph.entry_count())?;
        let mut conversion = Conversion { settings: self, graph, offline, forms, wanted: Vec::new() };
        for (position, vertex) in graph.vertices.iter().enumerate() {
            let is_excluded =
                || vertex.op.as_ref().is_some_and(|op| is_excluded(&vertex.node.name, op.name()));
            match ends[position] {
                Some(layer) => conversion.add_layer(layer, feeds_layer[vertex.outputs.start])?,
                None if is_taken[position] => {}
                None if !is_excluded() && conversion.add_follower(vertex)? => {}
                None => conversion.add_float(vertex)?,
            }
        }
        let symbol =
            Symbol::new(heap::try_collect(graph.outputs.iter().map(|&entry| conversion.float(entry)))?)?;
        Ok((symbol, conversion.wanted))
    }
}

fn apply(
    operator: &str,
    name: String,
    attributes: Attributes,
    inputs: Vec<Entry>,
    subgraph: Option<Symbol>,
) -> Result<Arc<Node>> {
    let op = Nested::attach(attributes.instantiate(registry::find(operator)?, None)?, subgraph.map(Ok))?;
    ensure!(op.arity() == inputs.len(), "{name} has {} inputs, but must have {}", inputs.len(), op.arity());
    Ok(Node::new(name, Some(op), attributes, inputs))
}

fn three(node: &Arc<Node>) -> Quantized {
    [0, 1, 2].map(|output| Entry { node: node.clone(), output })
}

/// The whole numbers of each, and then their ranges.
fn arranged(operands: &[Quantized]) -> Result<Vec<Entry>> {
    heap::collect(
        operands.iter().map(|own| &own[0]).chain(operands.iter().flat_map(|own| &own[1..])).cloned(),
    )
}

impl Conversion<'_> {
    fn name(&self, entry: usize, suffix: &str) -> Result<String> {
        let vertex = &self.graph.vertices[self.graph.producer(entry)];
        let own = Entry { node: vertex.node.clone(), output: entry - vertex.outputs.start }.name()?;
        heap::format(format_args!("{own}{suffix}"))
    }

    fn float(&mut self, entry: usize) -> Result<Entry> {
        if let Some(float) = &self.forms[entry].float {
            return Ok(float.clone());
        }
        let inputs = self.quantized(entry)?.into();
        let node = apply(
            "_contrib_dequantize",
            self.name(entry, "_dequantize")?,
            Attributes::default(),
            inputs,
            None,
        )?;
        Ok(self.forms[entry].float.insert(Entry { node, output: 0 }).clone())
    }

    fn quantized(&mut self, entry: usize) -> Result<Quantized> {
        if let Some(quantized) = &self.forms[entry].quantized {
            return Ok(quantized.clone());
        }
        let float = self.forms[entry].float.clone().expect("an entry has some form");
        self.narrow(entry, "_contrib_quantize_v2", QUANTIZE, vec![float])
    }

    /// Makes the 8-bit form of an entry, with a node that calibration will give a range.
    fn narrow(
        &mut self,
        entry: usize,
        operator: &str,
        suffix: &str,
        inputs: Vec<Entry>,
    ) -> Result<Quantized> {
        // Asking for uint8 must not lose negative values, so it gets that only where calibration finds none.
        let is_signed = suffix == QUANTIZE && self.settings.dtype == OutType::Int8;
        let dtype = if is_signed { OutType::Int8 } else { OutType::Auto };
        let attributes = Attributes::from_pairs([("out_type", &*dtype.to_string())])?;
        let node = apply(operator, self.name(entry, suffix)?, attributes, inputs, None)?;
        let name = self.name(entry, "")?;
        heap::push(&mut self.wanted, name)?;
        Ok(self.forms[entry].quantized.insert(three(&node)).clone())
    }

    fn add_float(&mut self, vertex: &Vertex) -> Result<()> {
        let inputs = heap::try_collect(vertex.inputs.iter().map(|&entry| self.float(entry)))?;
        let node = vertex.node.with_inputs(&vertex.node.name, inputs)?;
        for (output, entry) in vertex.outputs.clone().enumerate() {
            self.forms[entry].float = Some(Entry { node: node.clone(), output });
        }
        Ok(())
    }

    /// Adds the quantized form of an operator, if it has one and its inputs have no other.
    fn add_follower(&mut self, vertex: &Vertex) -> Result<bool> {
        let operator = match role(vertex) {
            Some(Quantizable::As(operator) | Quantizable::Rectifier(Some(operator))) => operator,
            Some(Quantizable::Sum) => "_contrib_quantized_elemwise_add",
            _ => return Ok(false),
        };
        let operands =
            heap::collect(vertex.inputs.iter().map_while(|&entry| self.forms[entry].quantized.clone()))?;
        // An entry whose first form is float32 may have been quantized, with some loss, for another reader.
        let was_float = |own: &Quantized| own[0].node.name.ends_with(QUANTIZE);
        if operands.len() < vertex.inputs.len() || operands.iter().any(was_float) {
            return Ok(false);
        }
        let (name, attributes) = (
            heap::format(format_args!("quantized_{}", vertex.node.name))?,
            vertex.node.settings().attributes.try_clone()?,
        );
        let (results, entry) =
            (three(&apply(operator, name, attributes, arranged(&operands)?, None)?), vertex.outputs.start);
        match role(vertex) {
            Some(Quantizable::Sum) => {
                drop(self.narrow(entry, "_contrib_requantize", REQUANTIZE, results.into())?)
            }
            _ => self.forms[entry].quantized = Some(results),
        }
        Ok(true)
    }

    /// Whether the frontend will make the variables of [`Conversion::stored`].
    fn can_be_stored(&self, entry: usize) -> bool {
        let vertex = &self.graph.vertices[self.graph.producer(entry)];
        let name = vertex.node.name.as_str();
        vertex.op.is_none()
            && self.offline.contains_key(name)
            && (name.ends_with("weight") || name.ends_with("bias"))
    }

    fn stored(&mut self, entry: usize) -> Result<Quantized> {
        let variable = |suffix, dtype: DType| {
            let attributes = Attributes::from_pairs([("__dtype__", &*dtype.code().to_string())])?;
            self.name(entry, suffix).map(|name| Node::variable(name, attributes))
        };
        let made = [
            variable(QUANTIZE, DType::Int8)?,
            variable("_quantize_min", DType::Float32)?,
            variable("_quantize_max", DType::Float32)?,
        ];
        Ok(self.forms[entry].quantized.get_or_insert(made).clone())
    }

    fn add_layer(&mut self, layer: &Layer, feeds_layer: bool) -> Result<()> {
        let (mut attributes, parameters) = (
            layer.attributes.try_clone()?,
            &layer.inputs[1..layer.inputs.len() - usize::from(layer.has_sum)],
        );
        let is_stored = layer.is_dense
            && !self.settings.is_channel_wise
            && parameters.iter().all(|&entry| self.can_be_stored(entry));
        let gives_float = layer.is_dense && !feeds_layer;
        let (mut inputs, mut ranges) = (Vec::new(), Vec::new());
        for (position, &entry) in layer.inputs.iter().enumerate() {
            let [value, range @ ..] = match (1..=parameters.len()).contains(&position) {
                true if is_stored => self.stored(entry)?,
                true => {
                    heap::push(&mut inputs, self.float(entry)?)?;
                    continue;
                }
                false => self.quantized(entry)?,
            };
            heap::push(&mut inputs, value)?;
            range.into_iter().try_for_each(|end| heap::push(&mut ranges, end))?;
        }
        let flags = [
            ("quantized", true),
            ("channel_wise_quantize", layer.is_dense && !is_stored),
            ("enable_float_output", gives_float),
        ];
        flags.into_iter().filter(|flag| flag.1).try_for_each(|(key, _)| attributes.set(key, "true"))?;
        let (name, inputs) = (
            heap::format(format_args!("quantized_{}", layer.name))?,
            heap::collect(inputs.into_iter().chain(ranges))?,
        );
        let node = apply(layer.operator(), name, attributes, inputs, Some(layer.subgraph.clone()))?;
        let entry = self.graph.vertices[layer.last()].outputs.start;
        if gives_float {
            self.forms[entry].float = Some(Entry { node, output: 0 });
            return Ok(());
        }
        self.narrow(entry, "_contrib_requantize", REQUANTIZE, three(&node).into()).map(drop)
    }
}

impl Symbol {
    /// A copy of a quantized symbol with the ranges that calibration found for some values. A layer then gives 8 bits
    /// by itself, and the requantize after it goes.
    pub fn calibrated(&self, ranges: &HashMap<&str, [f32; 2]>) -> Result<Self> {
        Graph::new(self)?.rebuild(|vertex, inputs| {
            let name = &vertex.node.name;
            let value = name.strip_suffix(REQUANTIZE).or(name.strip_suffix(QUANTIZE));
            let range = value
                .and_then(|value| ranges.get(value))
                .filter(|_| role(vertex) == Some(Quantizable::Calibrated));
            let (Some(range), Some(first)) = (range, inputs.first()) else { return Ok(None) };
            ensure!(
                range.iter().all(|end| end.is_finite()),
                "calibration found that {} is not finite",
                value.unwrap_or(name)
            );
            let is_merged = inputs.len() > 1 && first.node.op().is_some_and(|op| op.outputs().total == 3);
            let (node, inputs) =
                if is_merged { (&first.node, &first.node.inputs[..]) } else { (&vertex.node, inputs) };
            let (op, mut attributes) =
                (node.op().expect("it is no variable"), node.settings().attributes.try_clone()?);
            attributes.set("min_calib_range", &range[0].to_string())?;
            attributes.set("max_calib_range", &range[1].to_string())?;
            let subgraph = Nested::of(&op).next().map(|nested| nested.symbol.clone());
            let node = apply(
                op.name(),
                heap::string(&node.name)?,
                attributes,
                heap::collect(inputs.iter().cloned())?,
                subgraph,
            )?;
            Ok(Some(three(&node).into()))
        })
    }
}
