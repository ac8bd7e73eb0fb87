//! Reads a part of the tape back as a symbol.

use std::collections::HashMap;
use std::sync::Arc;

use super::tape::{Origin, reachable};
use crate::error::Result;
use crate::graph::{Attributes, Entry, Node, Symbol};
use crate::memory::heap;

#[derive(PartialEq, Eq, Hash)]
enum Identity {
    Constant(u64),
    Variable(usize),
    Node(u64),
}

/// Variables are named `var0` and so on, and other leaves `null0` and so on.
pub fn to_symbol(origin: &Origin) -> Result<Symbol> {
    ensure!(
        origin.is_on_tape(),
        "the array is not in a computational graph; compute it under autograd.record()"
    );
    let mut nodes = HashMap::new();
    for (position, (node, inputs)) in reachable([origin].into_iter())?.into_iter().enumerate() {
        let Some(inputs) = inputs else { bail!("a backward pass has freed a part of the graph") };
        let inputs = heap::try_collect(inputs.iter().map(|input| entry(&mut nodes, input)))?;
        let attributes = Attributes::from_pairs(node.op.pairs())?;
        heap::reserve_entry(&mut nodes)?;
        nodes.insert(
            Identity::Node(node.sequence),
            Node::new(format!("node_{position}"), Some(node.op.clone()), attributes, inputs),
        );
    }
    Symbol::new([entry(&mut nodes, origin)?])
}

fn entry(nodes: &mut HashMap<Identity, Arc<Node>>, origin: &Origin) -> Result<Entry> {
    let (identity, prefix, output) = match origin {
        &Origin::Constant(number, _) => (Identity::Constant(number), "null", 0),
        Origin::Variable(variable) => (Identity::Variable(Arc::as_ptr(variable).addr()), "var", 0),
        Origin::Output(node, output) => (Identity::Node(node.sequence), "node", *output),
    };
    heap::reserve_entry(nodes)?;
    let name = format!("{prefix}{}", nodes.len());
    let node = nodes.entry(identity).or_insert_with(|| Node::variable(name, Attributes::default()).node);
    Ok(Entry { node: node.clone(), output })
}
