//! Element-wise operators that run together, a block at a time, so that the values between them stay in cache.

use smallvec::SmallVec;

use super::ir::{Ir, Node, ValueList};
use crate::engine::Op;
use crate::engine::elementwise::evaluate::{Link, LinkInput, MAX_LINKS, MAX_READERS, evaluate_chain};
use crate::engine::elementwise::{Operand, Slot};
use crate::engine::prelude::*;
use crate::memory::heap;

/// A chain takes the place of its last node.
pub fn run(ir: &mut Ir) -> Result<()> {
    let (reads, mut last_readers) = (ir.reads()?, heap::filled(None, ir.values.len())?);
    for (position, node) in ir.live_nodes() {
        node.inputs.iter().for_each(|&value| last_readers[value] = Some(position));
    }
    for first in 0..ir.nodes.len() {
        let (mut chain, mut inputs, mut parts) = (Chain::default(), ValueList::new(), Vec::new());
        let (mut next, mut previous) = (Some(first), None);
        while let Some(position) = next
            && let Some(node) = &ir.nodes[position]
            && node.outputs.clone().skip(1).all(|hidden| reads[hidden] == 0)
            && chain.append(ir, node, previous, &mut inputs).is_some()
        {
            parts.push(position);
            previous = Some(node.outputs.start);
            next = last_readers[node.outputs.start].filter(|_| reads[node.outputs.start] == 1);
        }
        if let [first, .., last] = parts[..] {
            let name = ir.nodes[first].as_ref().map_or("chain", |node| node.op.name());
            ir.fuse(last, parts, Op::unregistered(name, chain), inputs)?;
        }
        heap::check()?;
    }
    Ok(())
}

/// Its inputs and results are all float32 or all float64, so it gives the very values that its parts would.
#[derive(Default)]
struct Chain {
    links: Vec<Link>,
    /// What the links read besides each other's results.
    slots: Vec<Slot>,
}

impl Chain {
    /// Takes over a node that reads the `previous` link's result, and adds what else it reads to `inputs`.
    fn append(
        &mut self,
        ir: &Ir,
        node: &Node,
        previous: Option<usize>,
        inputs: &mut ValueList,
    ) -> Option<()> {
        let (mapping, result) = (node.mapping()?, ir.result(node));
        let fits = matches!(result.dtype, DType::Float32 | DType::Float64)
            && node.inputs.iter().all(|&input| ir.spec(input).dtype == result.dtype)
            && previous.is_none_or(|previous| ir.spec(previous) == result)
            && self.links.len() < MAX_LINKS
            && self.slots.len() + mapping.slots.len() <= MAX_READERS;
        if !fits {
            return None;
        }
        let first = inputs.len();
        inputs.extend(node.inputs.iter().copied().filter(|&input| Some(input) != previous));
        let mut source = |slot| {
            self.slots.push(match slot {
                Slot::Input(input) => {
                    match inputs[first..].iter().position(|&value| value == node.inputs[input]) {
                        Some(place) => Slot::Input(first + place),
                        None => return LinkInput::Previous,
                    }
                }
                constant => constant,
            });
            LinkInput::Operand(self.slots.len() - 1)
        };
        let sources = mapping.slots.iter().map(|&slot| source(slot)).collect();
        self.links.push(Link { function: mapping.function, sources });
        Some(())
    }
}

impl Operator for Chain {
    fn writes(&self, _: Mode) -> Writes {
        Writes::ElementWise
    }

    fn primitive(&self, _: Use) -> Option<Primitive> {
        Some(Primitive::ElementWise)
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let operands: SmallVec<[Operand; MAX_READERS]> =
            self.slots.iter().map(|slot| slot.operand(&call.inputs)).collect();
        evaluate_chain(&self.links, &operands, &mut call.outputs[0]);
        Ok(())
    }
}
