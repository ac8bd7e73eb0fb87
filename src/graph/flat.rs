//! A symbol's graph as lists, in the depth-first order that gives arguments their positions.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::{Entry, Node, Symbol};
use crate::engine::Op;
use crate::error::{Error, Result, quoted};
use crate::memory::heap;

/// Every output of every node has a number, called an entry here.
pub struct Graph {
    /// Each comes after its inputs.
    pub vertices: Vec<Vertex>,
    /// The vertices that are variables.
    pub variables: Vec<usize>,
    pub outputs: Vec<usize>,
    /// For each entry, its vertex.
    producers: Vec<usize>,
}

pub struct Vertex {
    pub node: Arc<Node>,
    /// The node's operator when the graph was made.
    pub op: Option<Op>,
    pub inputs: SmallVec<[usize; 3]>,
    pub outputs: Range<usize>,
    /// Whether it is a variable that some operator takes as an auxiliary state.
    pub is_auxiliary: bool,
    /// Whether it is, or comes after, an operator whose shapes depend on values.
    pub is_open: bool,
}

/// A choice among a graph's variables.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Inputs {
    All,
    Arguments,
    Auxiliary,
}

impl Graph {
    pub fn new(symbol: &Symbol) -> Result<Self> {
        let mut graph =
            Self { vertices: Vec::new(), variables: Vec::new(), outputs: Vec::new(), producers: Vec::new() };
        let mut first_entries: HashMap<*const Node, usize> = HashMap::new();
        // Each node that is being visited, with how many of its inputs have been.
        let mut path: Vec<(&Arc<Node>, usize)> = Vec::new();
        let number = |first_entries: &HashMap<_, usize>, entry: &Entry| {
            first_entries.get(&Arc::as_ptr(&entry.node)).map(|first| first + entry.output)
        };
        for output in symbol.outputs.iter() {
            if number(&first_entries, output).is_none() {
                heap::push(&mut path, (&output.node, 0))?;
            }
            while let Some((node, visited)) = path.last_mut() {
                let node: &Arc<Node> = node;
                if let Some(input) = node.inputs.get(*visited) {
                    *visited += 1;
                    if number(&first_entries, input).is_none() {
                        heap::push(&mut path, (&input.node, 0))?;
                    }
                    continue;
                }
                path.pop();
                let inputs = heap::collect_small(
                    node.inputs.iter().filter_map(|input| number(&first_entries, input)),
                )?;
                heap::reserve_entry(&mut first_entries)?;
                first_entries.insert(Arc::as_ptr(node), graph.producers.len());
                graph.push(node.clone(), inputs)?;
            }
        }
        graph.outputs =
            heap::collect(symbol.outputs.iter().filter_map(|output| number(&first_entries, output)))?;
        Ok(graph)
    }

    fn push(&mut self, node: Arc<Node>, inputs: SmallVec<[usize; 3]>) -> Result<()> {
        let (op, vertex, first) = (node.op(), self.vertices.len(), self.producers.len());
        let count = op.as_ref().map_or(1, |op| op.outputs().total);
        heap::reserve(&mut self.producers, count)?;
        self.producers.resize(first + count, vertex);
        match &op {
            None => heap::push(&mut self.variables, vertex)?,
            Some(op) => {
                for (_, &entry) in inputs.iter().enumerate().filter(|&(input, _)| op.is_auxiliary(input)) {
                    let producer = &mut self.vertices[self.producers[entry]];
                    producer.is_auxiliary = producer.op.is_none();
                }
            }
        }
        let is_open = op.as_ref().is_some_and(|op| op.is_data_dependent())
            || inputs.iter().any(|&entry| self.is_open(entry));
        heap::push(
            &mut self.vertices,
            Vertex { node, op, inputs, outputs: first..first + count, is_auxiliary: false, is_open },
        )
    }

    /// Its operators keep their state from run to run, and share it with no other graph's.
    pub fn with_own_state(mut self) -> Self {
        self.vertices.iter_mut().for_each(|vertex| vertex.op = vertex.op.as_ref().map(Op::with_own_state));
        self
    }

    pub fn entry_count(&self) -> usize {
        self.producers.len()
    }

    pub fn producer(&self, entry: usize) -> usize {
        self.producers[entry]
    }

    pub fn is_open(&self, entry: usize) -> bool {
        self.vertices[self.producers[entry]].is_open
    }

    /// The chosen variables, each with its position among all variables.
    pub fn inputs(&self, which: Inputs) -> impl Iterator<Item = (usize, &Vertex)> + Clone {
        let all = self.variables.iter().map(|&vertex| &self.vertices[vertex]).enumerate();
        all.filter(move |(_, vertex)| {
            which == Inputs::All || vertex.is_auxiliary == (which == Inputs::Auxiliary)
        })
    }

    pub fn input_names(&self, which: Inputs) -> Result<Vec<&str>> {
        heap::collect(self.inputs(which).map(|(_, vertex)| vertex.node.name.as_str()))
    }

    /// Gives each variable the value that has its name, if any, and fails for a name that no variable has.
    pub fn by_name<'a, T: Clone>(
        &self,
        named: impl IntoIterator<Item = (&'a str, T)>,
    ) -> Result<Vec<Option<T>>> {
        let mut values = HashMap::new();
        for (name, value) in named {
            heap::reserve_entry(&mut values)?;
            values.insert(name, (value, false));
        }
        let placed = heap::collect(self.inputs(Inputs::All).map(|(_, vertex)| {
            let (value, is_used) = values.get_mut(vertex.node.name.as_str())?;
            *is_used = true;
            Some(value.clone())
        }))?;
        match values.iter().filter(|(_, (_, is_used))| !is_used).map(|(name, _)| name).min() {
            None => Ok(placed),
            Some(name) => bail!(
                "the symbol has no input named {}; its inputs are {}",
                quoted(name),
                crate::error::listed(self.inputs(Inputs::All).map(|(_, vertex)| quoted(&vertex.node.name)))
            ),
        }
    }

    /// Makes a new graph. `replace` gets each vertex and its new inputs, and gives the entries that stand for
    /// all its outputs, or nothing for a plain copy.
    pub fn rebuild(
        &self,
        mut replace: impl FnMut(&Vertex, &[Entry]) -> Result<Option<Vec<Entry>>>,
    ) -> Result<Symbol> {
        let mut entries: Vec<Entry> = heap::with_capacity(self.entry_count())?;
        for vertex in &self.vertices {
            let inputs = heap::collect(vertex.inputs.iter().map(|&entry| entries[entry].clone()))?;
            match replace(vertex, &inputs)? {
                Some(replacements) => entries.extend(replacements),
                None => {
                    let node = vertex.node.with_inputs(&vertex.node.name, inputs)?;
                    entries
                        .extend((0..vertex.outputs.len()).map(|output| Entry { node: node.clone(), output }));
                }
            }
            assert_eq!(entries.len(), vertex.outputs.end);
        }
        Symbol::new(self.outputs.iter().map(|&entry| entries[entry].clone()))
    }
}

impl Vertex {
    /// Says which node an error is about.
    pub fn add_context(&self, error: Error) -> Error {
        error.during(format_args!("in {}", quoted(&self.node.name)))
    }
}
