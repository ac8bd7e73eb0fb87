//! Max pooling between a dequantize and a quantize to the same range, on the bytes themselves.

use super::Fusion;
use super::integer::{narrows, widens};
use crate::compiler::Target;
use crate::compiler::ir::ValueList;
use crate::compiler::pattern::Match;
use crate::compiler::pattern::Pattern::{Any, Node};
use crate::cpu::integer::pool_maximum;
use crate::cpu::pooling::Pool;
use crate::cpu::window::Window;
use crate::engine::prelude::*;
use crate::engine::{Op, Preference};

pub(super) const FUSION: Fusion = Fusion {
    targets: Target::CPU_ONLY,
    pattern: Node(
        "narrowed",
        narrows,
        &[
            Node("pooling", |_, _| true, &[Node("widened", widens, &[Any("x"), Any("low"), Any("high")])]),
            Any("low"),
            Any("high"),
        ],
    ),
    build,
};

fn build(found: &Match) -> Option<(Op, ValueList)> {
    let (x, Some(Primitive::Pooling { geometry, .. })) =
        (found.value("x")?, &found.node("pooling")?.primitive)
    else {
        return None;
    };
    let applies = geometry.pool == Pool::Maximum
        && found.ir.spec(x).dtype == found.ir.result(found.node("narrowed")?).dtype;
    applies.then(|| (Op::unregistered("int8_pooling", Maximum(geometry.window)), ValueList::from_slice(&[x])))
}

/// Its channels must come last by the time that it runs.
struct Maximum(Window);

impl Operator for Maximum {
    fn primitive(&self, used: Use) -> Option<Primitive> {
        Some(Primitive::Spatial { channels_last: used.op.clone(), preference: Preference::Needs })
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let data = call.inputs[0];
        pool_maximum(
            &self.0,
            data.shape[data.shape.rank() - 1],
            data.dtype == DType::Int8,
            data.bytes(),
            call.outputs[0].bytes_mut(),
        );
        Ok(())
    }
}
