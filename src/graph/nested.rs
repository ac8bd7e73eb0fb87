//! The graphs that operators hold, and cutting one out of the graph around it.

use std::any::Any;
use std::collections::HashMap;
use std::sync::Arc;

use super::inference::Declared;
use super::{Attributes, Entry, Graph, Inference, Inputs, Node, Symbol};
use crate::dtype::DType;
use crate::engine::formula::{Steps, Values};
use crate::engine::{Ends, Guessing, Op, Subgraph, Value};
use crate::error::Result;
use crate::memory::heap;
use crate::shape::PartialShape;
use crate::sync::Once;

/// Inference, running and saving all recurse into subgraphs, and callers may have small stacks.
const MAX_LEVELS: usize = 8;

/// The attribute that a frontend gives to the nodes that it makes for a subgraph.
const SCOPE: &str = "__subgraph_name__";

pub struct Nested {
    pub symbol: Symbol,
    pub graph: Arc<Graph>,
    /// For the compiler, which is above this layer, to keep its plans in.
    pub plans: Once<Box<dyn Any + Send + Sync>>,
    levels: usize,
}

impl Nested {
    pub fn of(op: &Op) -> impl Iterator<Item = &Self> {
        op.subgraphs().iter().filter_map(|subgraph| (&**subgraph as &dyn Any).downcast_ref())
    }

    /// Gives an operator its subgraphs.
    pub(super) fn attach(op: Op, symbols: impl IntoIterator<Item = Result<Symbol>>) -> Result<Op> {
        op.attach(heap::try_collect(symbols.into_iter().map(|symbol| {
            let symbol = symbol?;
            let graph = Arc::new(Graph::new(&symbol)?);
            let inner = graph.vertices.iter().flat_map(|vertex| &vertex.op).flat_map(Self::of);
            let levels = 1 + inner.map(|nested| nested.levels).max().unwrap_or(0);
            ensure!(levels <= MAX_LEVELS, "control flow may be nested at most {MAX_LEVELS} deep");
            Ok(Arc::new(Self { symbol, graph, plans: Once::new(), levels }) as Arc<dyn Subgraph>)
        }))?)
    }

    fn refine<F: Declared>(
        &self,
        (inputs, outputs): Ends<F>,
        numpy: bool,
        guessing: &mut Guessing,
    ) -> Result<()> {
        let mut inference = Inference::derived(&self.graph, inputs.iter().cloned(), numpy)?;
        inference.learn_outputs(outputs)?;
        if inference.has_guesses() && guessing.request() {
            inference.guess()?;
        }
        inputs.iter_mut().zip(inference.inputs(Inputs::All)).for_each(|(end, fact)| end.clone_from(fact));
        outputs.iter_mut().zip(inference.outputs()).for_each(|(end, fact)| end.clone_from(fact));
        Ok(())
    }
}

impl Subgraph for Nested {
    fn counts(&self) -> (usize, usize) {
        (self.graph.variables.len(), self.graph.outputs.len())
    }

    fn is_auxiliary(&self, input: usize) -> bool {
        self.graph.variables.get(input).is_some_and(|&vertex| self.graph.vertices[vertex].is_auxiliary)
    }

    fn last(&self) -> Option<Op> {
        self.graph.vertices[self.graph.producer(*self.graph.outputs.first()?)].op.clone()
    }

    fn emit(&self, steps: &mut Steps, inputs: &[Value]) -> Result<Values> {
        let (mut values, mut inputs) =
            (heap::with_capacity(self.graph.entry_count())?, inputs.iter().copied());
        for vertex in &self.graph.vertices {
            let Some(op) = &vertex.op else {
                values.extend(inputs.next());
                continue;
            };
            ensure!(op.subgraph_count() == 0, "a fused node can't hold {}", op.name());
            let own = heap::collect(vertex.inputs.iter().map(|&entry| values[entry]))?;
            values.extend(steps.apply_op(op.clone(), &own)?);
        }
        heap::collect_small(self.graph.outputs.iter().map(|&entry| values[entry]))
    }

    fn is_data_dependent(&self) -> bool {
        self.graph.outputs.iter().any(|&entry| self.graph.is_open(entry))
    }

    fn refine_shapes(&self, ends: Ends<PartialShape>, numpy: bool, guessing: &mut Guessing) -> Result<()> {
        self.refine(ends, numpy, guessing)
    }

    fn refine_types(&self, ends: Ends<Option<DType>>, numpy: bool, guessing: &mut Guessing) -> Result<()> {
        self.refine(ends, numpy, guessing)
    }
}

impl Symbol {
    /// Puts a variable in place of each value that comes from outside the scope of the first output, and named
    /// like that value. Returns the new symbol and the values.
    pub fn cut_subgraph(&self) -> Result<(Self, Vec<Self>)> {
        let scope = self.outputs.first().map(|first| first.node.attribute(SCOPE)).transpose()?.flatten();
        let Some(scope) = scope else { return Ok((self.clone(), Vec::new())) };
        let is_inside = |node: &Node| node.settings().attributes.get(SCOPE) == Some(&scope);
        let (mut stand_ins, mut values) = (HashMap::new(), Vec::new());
        let symbol = Graph::new(self)?.rebuild(|vertex, inputs| {
            let mut node = vertex.node.clone();
            if is_inside(&node) && vertex.op.is_some() {
                let inputs = heap::try_collect(vertex.inputs.iter().zip(inputs).map(|(&entry, input)| {
                    if is_inside(&input.node) {
                        return Ok(input.clone());
                    }
                    if !stand_ins.contains_key(&entry) {
                        heap::reserve_entry(&mut stand_ins)?;
                        stand_ins.insert(entry, Node::variable(input.name()?, Attributes::default()));
                        heap::push(&mut values, Self::new([input.clone()])?)?;
                    }
                    Ok(stand_ins[&entry].clone())
                }))?;
                node = node.with_inputs(&node.name, inputs)?;
            }
            heap::collect((0..vertex.outputs.len()).map(|output| Entry { node: node.clone(), output }))
                .map(Some)
        })?;
        Ok((symbol, values))
    }
}
