//! Lets readers bypass the nodes that change nothing, so that those don't stand in the way of a pattern.

use super::ir::{Ir, Node};
use crate::dtype::DType;
use crate::engine::{Primitive, Writes};
use crate::error::Result;
use crate::memory::heap;

pub fn run(ir: &mut Ir) -> Result<()> {
    let mut current = heap::collect(0..ir.values.len())?;
    for mut node in ir.take_nodes() {
        node.inputs.iter_mut().for_each(|value| *value = current[*value]);
        if let Some(same) = equivalent(ir, &node) {
            current[node.outputs.start] = same;
        }
        ir.push(node)?;
    }
    ir.prune()
}

/// An earlier value that is as good as the node's first output.
fn equivalent(ir: &Ir, node: &Node) -> Option<usize> {
    let (primitive, &input) = (node.primitive.as_ref()?, node.inputs.first()?);
    match primitive {
        Primitive::ElementWise if node.op.writes(node.site.mode) == Writes::View => Some(input),
        // Rounding to int32 keeps all that float32 has of a sum of 8-bit products.
        Primitive::Dequantize if ir.spec(input).dtype == DType::Int32 => {
            let (_, source) = ir.producer(input)?;
            let is_round_trip = matches!(source.primitive, Some(Primitive::Quantize))
                && source.inputs[1..] == node.inputs[1..];
            is_round_trip.then(|| source.inputs[0])
        }
        _ => None,
    }
}
