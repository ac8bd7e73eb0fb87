//! Spreads what is known about shapes or types through a graph, in both directions.
//!
//! An operator is asked again only when a fact at one of its ends has changed, and facts only ever gain
//! detail. One with many ends waits until those with fewer have settled, or it would be asked once for each
//! end. So the time is linear in the size of the graph.
//!
//! Some operators take an input in several shapes or types, and guess the usual one. They may do so only when nothing
//! more can be derived, one at a time and in the graph's order, so the result doesn't depend on who is asked first.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use smallvec::SmallVec;

use super::flat::Vertex;
use super::{Attributes, Graph, Inputs};
use crate::dtype::DType;
use crate::engine::{Fact, Facts, Guessing};
use crate::error::{Error, Result, listed, quoted};
use crate::memory::heap;
use crate::ops::is_reshape;
use crate::parameters::{Parse, Tuple};
use crate::shape::{PartialShape, Shape, Spec};

/// A fact that a variable's attributes may declare.
pub trait Declared: Fact {
    fn declared(attributes: &Attributes, numpy: bool) -> Result<Self>;
}

pub(super) fn declared_shape(attributes: &Attributes, numpy: bool) -> Result<PartialShape> {
    let Some(text) = attributes.get("__shape__").filter(|&text| text != "None") else {
        return Ok(PartialShape::UNKNOWN);
    };
    let Some(dims) = Tuple::<Option<i64>>::parse(text) else {
        heap::check()?;
        bail!("__shape__ is {}, which is not a shape", quoted(text))
    };
    PartialShape::decode(dims.iter().map(|dim| dim.unwrap_or(-1)), numpy)
}

impl Declared for PartialShape {
    fn declared(attributes: &Attributes, numpy: bool) -> Result<Self> {
        declared_shape(attributes, numpy)
    }
}

impl Declared for Option<DType> {
    fn declared(attributes: &Attributes, _: bool) -> Result<Self> {
        let Some(text) = attributes.get("__dtype__") else { return Ok(None) };
        let Some(code) = i32::parse(text) else {
            bail!("__dtype__ is {}, which is not a type code", quoted(text))
        };
        DType::from_optional_code(code)
    }
}

pub struct Inference<'a, F> {
    graph: &'a Graph,
    numpy: bool,
    /// One for each entry.
    facts: Vec<F>,
    /// Pairs of an entry and a vertex that takes it, sorted, and where each entry's pairs start.
    consumers: (Vec<(usize, usize)>, Vec<usize>),
    /// The vertices to ask, by the logarithm of their number of ends.
    queues: [VecDeque<usize>; 6],
    is_queued: Vec<bool>,
    /// The vertices that want to guess.
    guessers: BinaryHeap<Reverse<usize>>,
    is_guesser: Vec<bool>,
    /// How many ends the vertices beyond the narrow classes have had in all the times that they were asked.
    wide_work: usize,
}

/// The queues of the vertices with fewer than 256 ends.
const NARROW_CLASSES: usize = 2;

/// Asking a wide vertex again after a guess at each of its ends takes quadratic time. Beyond this much work, a guess at
/// a variable no longer waits for those vertices.
const WIDE_WORK_LIMIT: usize = 1 << 20;

fn width_class(vertex: &Vertex) -> usize {
    ((vertex.inputs.len() + vertex.outputs.len()).max(1).ilog2() as usize / 4).min(5)
}

impl<'a, F: Declared> Inference<'a, F> {
    /// `given` has a fact for each variable. One that says nothing is taken from the variable's attributes.
    pub fn new(graph: &'a Graph, given: impl IntoIterator<Item = F>, numpy: bool) -> Result<Self> {
        let mut inference = Self::derived(graph, given, numpy)?;
        inference.guess().map(|()| inference)
    }

    /// As [`Inference::new`], without any guess.
    pub(super) fn derived(graph: &'a Graph, given: impl IntoIterator<Item = F>, numpy: bool) -> Result<Self> {
        let mut facts = heap::filled(F::default(), graph.entry_count())?;
        let mut given = given.into_iter();
        for (_, vertex) in graph.inputs(Inputs::All) {
            let declared = || {
                F::declared(&vertex.node.settings().attributes, numpy)
                    .map_err(|error| vertex.add_context(error))
            };
            facts[vertex.outputs.start] =
                given.next().filter(|fact| *fact != F::default()).map_or_else(declared, Ok)?;
        }
        let vertices = graph.vertices.iter().enumerate();
        let mut pairs = heap::collect(
            vertices.flat_map(|(at, vertex)| vertex.inputs.iter().map(move |&entry| (entry, at))),
        )?;
        pairs.sort_unstable();
        let starts = heap::collect(
            (0..=graph.entry_count()).map(|entry| pairs.partition_point(|pair| pair.0 < entry)),
        )?;
        let mut queues: [VecDeque<usize>; 6] = Default::default();
        for (class, queue) in queues.iter_mut().enumerate() {
            let members = (0..graph.vertices.len()).filter(|&at| width_class(&graph.vertices[at]) == class);
            *queue = heap::collect(members)?.into();
        }
        let count = graph.vertices.len();
        let mut inference = Self {
            graph,
            numpy,
            facts,
            consumers: (pairs, starts),
            queues,
            is_queued: heap::filled(true, count)?,
            guessers: heap::with_capacity(count)?.into(),
            is_guesser: heap::filled(false, count)?,
            wide_work: 0,
        };
        inference.settle()?;
        Ok(inference)
    }

    /// Derives all that follows from the facts.
    fn settle(&mut self) -> Result<()> {
        self.settle_classes(self.queues.len())
    }

    /// Asks only the vertices of the first `classes` queues.
    fn settle_classes(&mut self, classes: usize) -> Result<()> {
        while let Some(position) = self.queues[..classes].iter_mut().find_map(VecDeque::pop_front) {
            self.is_queued[position] = false;
            self.ask(position, Guessing::Forbidden)?;
        }
        Ok(())
    }

    /// Derives what must be known before a guess at any of `entries`.
    fn settle_before_guess(&mut self, entries: &[usize]) -> Result<()> {
        let is_computed = |&entry: &usize| {
            !self.facts[entry].is_complete() && self.graph.vertices[self.graph.producer(entry)].op.is_some()
        };
        if self.wide_work < WIDE_WORK_LIMIT || entries.iter().any(is_computed) {
            self.settle()
        } else {
            self.settle_classes(NARROW_CLASSES)
        }
    }

    pub(super) fn has_guesses(&self) -> bool {
        !self.guessers.is_empty()
    }

    /// Makes every guess, and derives what follows.
    pub(super) fn guess(&mut self) -> Result<()> {
        self.settle()?;
        while self.has_guesses() {
            self.make_pending_guesses()?;
            self.settle()?;
        }
        Ok(())
    }

    fn make_pending_guesses(&mut self) -> Result<()> {
        while let Some(&Reverse(first)) = self.guessers.peek() {
            self.settle_before_guess(&self.graph.vertices[first].inputs)?;
            // An earlier vertex may have joined them meanwhile.
            if self.guessers.peek() == Some(&Reverse(first)) {
                self.guessers.pop();
                self.is_guesser[first] = false;
                self.ask(first, Guessing::Allowed)?;
            }
        }
        Ok(())
    }

    fn ask(&mut self, position: usize, guessing: Guessing) -> Result<()> {
        let vertex = &self.graph.vertices[position];
        let Some(op) = &vertex.op else { return Ok(()) };
        let add_context = |error: Error| vertex.add_context(error.during(op.name()));
        if vertex.inputs.len() != op.arity() {
            return Err(add_context(Error::invalid("it has no inputs yet; compose it first")));
        }
        let entries = vertex.inputs.iter().copied().chain(vertex.outputs.clone());
        let mut local: SmallVec<[F; 6]> =
            heap::collect_small(entries.clone().map(|entry| self.facts[entry].clone()))?;
        if width_class(vertex) >= NARROW_CLASSES {
            self.wide_work += local.len();
        }
        let ends = local.split_at_mut(vertex.inputs.len());
        if Facts::refine_with(op, ends, self.numpy, guessing).map_err(add_context)? == Guessing::Wanted
            && !std::mem::replace(&mut self.is_guesser[position], true)
        {
            // The heap started with room for every vertex.
            self.guessers.push(Reverse(position));
        }
        entries.zip(&local).try_for_each(|(entry, fact)| self.learn(entry, fact)).map_err(add_context)?;
        heap::check()
    }

    fn learn(&mut self, entry: usize, fact: &F) -> Result<()> {
        let known = &mut self.facts[entry];
        let before = known.clone();
        // An operator may take one entry as two inputs, and want different things of them.
        ensure!(
            known.absorb(fact),
            "one input must have both {} {} and {}",
            F::NOUN,
            known.show(),
            fact.show()
        );
        if *known != before {
            known.check()?;
            let (pairs, starts) = &self.consumers;
            let consumers = pairs[starts[entry]..starts[entry + 1]].iter().map(|pair| pair.1);
            for vertex in consumers.chain([self.graph.producer(entry)]) {
                // Each queue started with room for all its vertices.
                if !std::mem::replace(&mut self.is_queued[vertex], true) {
                    self.queues[width_class(&self.graph.vertices[vertex])].push_back(vertex);
                }
            }
        }
        Ok(())
    }

    /// Adds facts about the graph's first outputs.
    pub(super) fn learn_outputs(&mut self, facts: &[F]) -> Result<()> {
        self.graph.outputs.iter().zip(facts).try_for_each(|(&entry, fact)| self.learn(entry, fact))?;
        self.settle()
    }

    pub fn is_complete(&self) -> bool {
        self.facts.iter().all(F::is_complete)
    }

    pub fn inputs(&self, which: Inputs) -> impl Iterator<Item = &F> + Clone {
        self.graph.inputs(which).map(|(_, vertex)| &self.facts[vertex.outputs.start])
    }

    pub fn outputs(&self) -> impl Iterator<Item = &F> + Clone {
        self.graph.outputs.iter().map(|&entry| &self.facts[entry])
    }

    fn require_complete(&self) -> Result<()> {
        let is_missing = |vertex: &&Vertex| {
            !vertex.is_open && !self.facts[vertex.outputs.clone()].iter().all(F::is_complete)
        };
        let mut variables =
            self.graph.inputs(Inputs::All).map(|(_, vertex)| vertex).filter(is_missing).peekable();
        let show = |vertex: &Vertex| {
            format!("{} ({})", quoted(&vertex.node.name), self.facts[vertex.outputs.start].show())
        };
        ensure!(
            variables.peek().is_none(),
            "the {} of {} can't be inferred; give it",
            F::NOUN,
            listed(variables.map(show))
        );
        match self.graph.vertices.iter().find(is_missing) {
            Some(vertex) => bail!("the {} of {} can't be inferred", F::NOUN, show(vertex)),
            None => Ok(()),
        }
    }
}

impl Inference<'_, Option<DType>> {
    /// Makes float32 each type that nothing decides, in the graph's order, and infers what follows from it.
    pub(super) fn assume_float32(&mut self) -> Result<()> {
        for entry in 0..self.facts.len() {
            if self.facts[entry].is_none() {
                self.settle_before_guess(&[entry])?;
                self.make_pending_guesses()?;
                self.settle_before_guess(&[entry])?;
            }
            if self.facts[entry].is_none() {
                self.learn(entry, &Some(DType::Float32))?;
            }
        }
        self.guess()
    }
}

impl Graph {
    /// The spec of every entry, from what is given about each variable. A type that nothing decides is float32,
    /// and a shape that only values decide is given as `(0,)`.
    pub fn specs(
        &self,
        shapes: impl IntoIterator<Item = PartialShape>,
        types: impl IntoIterator<Item = Option<DType>>,
        numpy: bool,
    ) -> Result<Vec<Spec>> {
        let mut shapes = Inference::new(self, shapes, numpy)?;
        // Models flatten their labels, which hides the labels' own shape. Nobody gives that for inference.
        for vertex in self.vertices.iter().filter(|vertex| vertex.op.as_ref().is_some_and(is_reshape)) {
            let (input, flat) = (vertex.inputs[0], shapes.facts[vertex.outputs.start].clone());
            let source = &self.vertices[self.producer(input)];
            if source.op.is_none()
                && source.node.name.ends_with("label")
                && shapes.facts[input].rank().is_none()
            {
                shapes.learn(input, &flat)?;
                shapes.guess()?;
            }
        }
        shapes.require_complete()?;
        let mut types = Inference::new(self, types, numpy)?;
        types.assume_float32()?;
        let spec = |(shape, dtype): (&PartialShape, &Option<DType>)| {
            Some(Spec::new(shape.known().unwrap_or_else(Shape::empty), (*dtype)?))
        };
        let specs = shapes.facts.iter().zip(&types.facts).map(spec);
        heap::try_collect(specs.map(|spec| spec.ok_or_else(|| Error::internal("inference left a gap"))))
    }
}
