//! `clamp(batch_norm(data))` in float32 on the CPU, which is how a layer of a pre-activation network begins.

use super::{Fusion, clamp_of, is_clamp};
use crate::compiler::Target;
use crate::compiler::ir::{Ir, Node, ValueList};
use crate::compiler::pattern::{Match, Pattern};
use crate::cpu::normalization::channels::Channels;
use crate::cpu::normalization::parts::apply_to_rows;
use crate::engine::prelude::*;
use crate::engine::{Normalization, Op, Preference};
use crate::memory::heap;

pub(super) const FUSION: Fusion = Fusion {
    targets: Target::CPU_ONLY,
    pattern: Pattern::Optional(&Pattern::Node("clamp", is_clamp, &[Pattern::Node("norm", is_norm, &[])])),
    build,
};

pub(super) fn norm_of(node: &Node) -> Option<Normalization> {
    match node.primitive {
        Some(Primitive::Normalization(norm)) => Some(norm),
        _ => None,
    }
}

pub(super) fn is_norm(ir: &Ir, node: &Node) -> bool {
    norm_of(node).is_some() && ir.result(node).dtype == DType::Float32
}

fn build(found: &Match) -> Option<(Op, ValueList)> {
    let (node, clamp) =
        (found.node("norm")?, found.node("clamp").and_then(|clamp| clamp_of(found.ir, clamp)));
    let fused = FusedNorm { norm: norm_of(node)?, axis: 1, clamp };
    Some((Op::unregistered(node.op.name(), fused), node.inputs.clone()))
}

#[derive(Clone, Copy)]
struct FusedNorm {
    norm: Normalization,
    axis: usize,
    clamp: Option<(f32, f32)>,
}

impl Operator for FusedNorm {
    fn writes(&self, _: Mode) -> Writes {
        Writes::Direct
    }

    fn primitive(&self, used: Use) -> Option<Primitive> {
        let twin = Self { axis: used.output.shape.rank() - 1, ..*self };
        if twin.axis == self.axis {
            return Some(Primitive::ReadsParts { input: 0, axis: self.axis, cuts: None });
        }
        Some(Primitive::Spatial {
            channels_last: Op::unregistered(used.op.name(), twin),
            preference: Preference::Follows,
        })
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let [data, parameters @ ..] = *leading::<5, _>(&mut call.inputs);
        let (parameters, norm) = (parameters.map(|input| input.data::<f32>()), self.norm);
        let affine = |at: usize| norm.affine(parameters.map(|values| f64::from(values[at])));
        if self.axis + 1 == data.shape.rank() {
            let parts =
                [data].into_iter().chain(call.inputs[5..].iter().copied()).map(|part| part.data::<f32>());
            return apply_to_rows(
                &heap::collect(parts)?,
                parameters[0].len(),
                affine,
                self.clamp,
                call.outputs[0].data_mut(),
            );
        }
        Channels::along(data.shape, self.axis).apply(
            data.data(),
            None,
            &affine,
            self.clamp,
            call.outputs[0].data_mut(),
        )
    }
}
