//! Lets a recurrent layer read its weights where they lie. Gluon joins them anew for every call, which would be a large
//! copy, and would hide from the layer that they are the ones that it has packed.

use super::ir::Ir;
use crate::engine::Primitive;
use crate::error::Result;
use crate::memory::heap;

pub fn run(ir: &mut Ir) -> Result<()> {
    for mut node in ir.take_nodes() {
        if let Some(Primitive::Recurrent { cuts }) = &node.primitive
            && let Some((_, joined)) = ir.producer(node.inputs[1])
            && matches!(joined.primitive, Some(Primitive::Concatenation { axis: 0 }))
        {
            let mut end = 0;
            let is_cut_well = joined.inputs.iter().all(|&part| {
                end += ir.spec(part).shape.size();
                cuts.binary_search(&end).is_ok()
            });
            if is_cut_well {
                node.inputs[1] = joined.inputs[0];
                heap::extend_small(&mut node.inputs, joined.inputs[1..].iter().copied())?;
            }
        }
        ir.push(node)?;
    }
    ir.prune()
}
