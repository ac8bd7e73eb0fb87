//! Lets an operator read the parts of a concatenation where they lie. Gluon joins a recurrent layer's weights anew for
//! every call, and a DenseNet joins all earlier results for every layer.

use super::ir::{Ir, ValueList};
use crate::engine::Primitive;
use crate::error::Result;
use crate::memory::heap;

/// It bounds the work of following concatenations of concatenations.
const MAX_STEPS: usize = 512;

pub fn run(ir: &mut Ir) -> Result<()> {
    for mut node in ir.take_nodes() {
        if let Some(Primitive::ReadsParts { input, axis, cuts }) = &node.primitive {
            let (parts, mut end) = (parts_of(ir, node.inputs[*input], *axis)?, 0);
            let is_cut_well = parts.iter().all(|&part| {
                end += ir.spec(part).shape[*axis];
                cuts.as_ref().is_none_or(|cuts| cuts.binary_search(&end).is_ok())
            });
            if is_cut_well {
                node.inputs[*input] = parts[0];
                heap::extend_small(&mut node.inputs, parts[1..].iter().copied())?;
            }
        }
        ir.push(node)?;
    }
    ir.prune()
}

fn parts_of(ir: &Ir, whole: usize, axis: usize) -> Result<ValueList> {
    let (mut parts, mut pending, mut steps) = (ValueList::new(), ValueList::from_slice(&[whole]), 0);
    while let Some(value) = pending.pop() {
        match ir.producer(value) {
            Some((_, node))
                if matches!(node.primitive, Some(Primitive::Concatenation { axis: own }) if own == axis)
                    && steps + node.inputs.len() <= MAX_STEPS =>
            {
                steps += node.inputs.len();
                heap::extend_small(&mut pending, node.inputs.iter().rev().copied())?;
            }
            _ => heap::push_small(&mut parts, value)?,
        }
    }
    Ok(parts)
}
