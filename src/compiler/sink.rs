//! Puts each layer off until its result is read.
//!
//! A graph's own order runs the input layers of all the steps of an unrolled cell before any of the rest. Their results,
//! and later their gradients, would all be live at once. The tape keeps a layer's inputs anyway, so waiting is free.

use super::ir::{Ir, Node};
use crate::engine::Primitive;
use crate::error::Result;
use crate::memory::heap;

pub fn run(ir: &mut Ir) -> Result<()> {
    let mut waiting: Vec<Option<Node>> = heap::collect(ir.values.iter().map(|_| None))?;
    for node in ir.take_nodes() {
        node.inputs.iter().filter_map(|&input| waiting[input].take()).try_for_each(|layer| ir.push(layer))?;
        match node.primitive {
            Some(Primitive::Convolution(_) | Primitive::Dense(_) | Primitive::Product { .. })
                if node.outputs.len() == 1 =>
            {
                let output = node.outputs.start;
                waiting[output] = Some(node);
            }
            _ => ir.push(node)?,
        }
    }
    waiting.into_iter().flatten().try_for_each(|layer| ir.push(layer))
}
