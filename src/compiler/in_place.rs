//! Lets a layer write its results over the residual that it adds, where nothing reads that later. The sum then touches
//! half as much memory.

use super::fusions::accumulating;
use super::ir::{Ir, ValueList};
use crate::engine::Op;
use crate::error::Result;
use crate::memory::heap;

pub fn run(ir: &mut Ir) -> Result<()> {
    let mut unread = ir.reads()?;
    for position in 0..ir.nodes.len() {
        let Some(node) = &ir.nodes[position] else { continue };
        node.inputs.iter().for_each(|&input| unread[input] -= 1);
        let (Some(layer), Some((&residual, others))) = (accumulating(&node.op), node.inputs.split_last())
        else {
            continue;
        };
        if unread[residual] == 0 && !others.contains(&residual) && ir.producer(residual).is_some() {
            let inputs: ValueList =
                heap::collect_small([residual].into_iter().chain(others.iter().copied()))?;
            ir.fuse(position, [], Op::unregistered(node.op.name(), layer), inputs)?;
        }
    }
    Ok(())
}
