//! Patterns over the typed graph, and finding them.

use smallvec::SmallVec;

use super::ir::{Ir, Node};

pub type Test = fn(&Ir, &Node) -> bool;

/// Describes a value. A name that occurs twice stands for the same value.
pub enum Pattern {
    /// Any value that is computed outside the match.
    Any(&'static str),
    /// The first output of a node that passes the test, and whose first inputs match these.
    Node(&'static str, Test, &'static [Pattern]),
    /// Likewise, with two inputs in either order. The first pattern prefers the input that is computed later.
    Commutative(&'static str, Test, &'static [Pattern; 2]),
    /// A node if there is one, or else what its first input's pattern describes.
    Optional(&'static Pattern),
}

/// Nodes that one operator can replace: only the root's first output is read from outside them.
#[derive(Clone)]
pub struct Match<'a> {
    pub ir: &'a Ir<'a>,
    /// The root comes first. Any other is listed once for each time that the pattern reaches it.
    nodes: SmallVec<[(&'static str, usize, &'a Node); 8]>,
    values: SmallVec<[(&'static str, usize); 4]>,
}

/// The patterns that values have yet to match.
type Goals = SmallVec<[(&'static Pattern, usize); 8]>;

impl<'a> Match<'a> {
    /// `reads` is [`Ir::reads`].
    pub fn find(ir: &'a Ir<'a>, pattern: &'static Pattern, root: usize, reads: &[usize]) -> Option<Self> {
        Self { ir, nodes: SmallVec::new(), values: SmallVec::new() }
            .solve(Goals::from_slice(&[(pattern, root)]), reads)
    }

    pub fn node(&self, name: &str) -> Option<&'a Node> {
        self.nodes.iter().find(|found| found.0 == name).map(|found| found.2)
    }

    pub fn value(&self, name: &str) -> Option<usize> {
        self.values.iter().find(|found| found.0 == name).map(|found| found.1)
    }

    /// The positions of the nodes.
    pub fn parts(&self) -> impl Iterator<Item = usize> {
        self.nodes.iter().map(|found| found.1)
    }

    fn solve(mut self, mut goals: Goals, reads: &[usize]) -> Option<Self> {
        let Some((pattern, value)) = goals.pop() else { return self.is_closed(reads).then_some(self) };
        let attempt = |found: &Self, more: &[(&'static Pattern, usize)]| {
            found.clone().solve(goals.iter().chain(more).copied().collect(), reads)
        };
        let (name, test, inputs) = match *pattern {
            Pattern::Any(name) => {
                let is_consistent = self.value(name).is_none_or(|known| known == value);
                self.values.push((name, value));
                return is_consistent.then(|| self.solve(goals, reads))?;
            }
            Pattern::Optional(node) => {
                let (Pattern::Node(_, _, [input, ..]) | Pattern::Commutative(_, _, [input, _])) = node else {
                    unreachable!("only a node with an input can be optional")
                };
                return attempt(&self, &[(node, value)]).or_else(|| attempt(&self, &[(input, value)]));
            }
            Pattern::Node(name, test, inputs) => (name, test, inputs),
            Pattern::Commutative(name, test, inputs) => (name, test, &inputs[..]),
        };
        let (position, node) = self.ir.producer(value)?;
        let known = self.node(name);
        if node.outputs.start != value || node.inputs.len() < inputs.len() || !test(self.ir, node) {
            return None;
        }
        self.nodes.push((name, position, node));
        if let Some(known) = known {
            return std::ptr::eq(known, node).then(|| self.solve(goals, reads))?;
        }
        if let (Pattern::Commutative(..), [first, second], &[a, b]) = (pattern, inputs, &node.inputs[..]) {
            let order = |value| self.ir.producer(value).map(|(position, _)| position);
            let (later, earlier) = if order(a) > order(b) { (a, b) } else { (b, a) };
            return attempt(&self, &[(second, earlier), (first, later)])
                .or_else(|| attempt(&self, &[(second, later), (first, earlier)]));
        }
        goals.extend(inputs.iter().zip(node.inputs.iter().copied()));
        self.solve(goals, reads)
    }

    fn is_closed(&self, reads: &[usize]) -> bool {
        let Some((&(_, root, _), inner)) = self.nodes.split_first() else { return false };
        self.nodes.iter().all(|&(_, position, node)| {
            let reached = inner.iter().filter(|other| other.1 == position).count();
            (position == root || reads[node.outputs.start] == reached)
                && node.outputs.clone().skip(1).all(|hidden| reads[hidden] == 0)
        })
    }
}
