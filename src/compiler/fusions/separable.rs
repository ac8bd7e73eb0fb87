//! A depthwise convolution, the pointwise one after it and any before it, once each is fused and has its channels last.

use super::Fusion;
use super::convolution::FusedConvolution;
use crate::compiler::Target;
use crate::compiler::ir::{self, Ir, ValueList};
use crate::compiler::pattern::Match;
use crate::compiler::pattern::Pattern::{Any, Node, Optional};
use crate::cpu::convolution::separable::Separable;
use crate::engine::Op;
use crate::engine::prelude::*;

pub(super) const FUSION: Fusion = Fusion {
    targets: Target::CPU_ONLY,
    pattern: Node(
        "project",
        |_, node| layer(node).is_some_and(|layer| layer.is_pointwise()),
        &[Node(
            "depthwise",
            |_, node| layer(node).is_some_and(|layer| layer.geometry.suits_bands() && !layer.has_residual),
            &[Optional(&Node("expand", expands, &[Any("x")]))],
        )],
    ),
    build,
};

fn layer(node: &ir::Node) -> Option<FusedConvolution> {
    node.op.downcast::<FusedConvolution>().copied().filter(|layer| layer.is_channels_last)
}

/// One that doesn't widen is the end of the block before, unless it follows the network's first layer.
fn expands(ir: &Ir, node: &ir::Node) -> bool {
    let before = || ir.producer(node.inputs[0]).and_then(|(_, before)| layer(before));
    layer(node).is_some_and(|layer @ FusedConvolution { geometry, .. }| {
        layer.is_pointwise()
            && !layer.has_residual
            && (geometry.output_channels > 2 * geometry.input_channels
                || before().is_some_and(|before| before.geometry.input_channels < 16))
    })
}

fn build(found: &Match) -> Option<(Op, ValueList)> {
    let nodes = ["expand", "depthwise", "project"].map(|name| found.node(name));
    let fused = FusedSeparable {
        expand: nodes[0].and_then(layer),
        depthwise: layer(nodes[1]?)?,
        project: layer(nodes[2]?)?,
    };
    let inputs = nodes.into_iter().flatten().flat_map(|node| node.inputs[1..].iter().copied());
    Some((
        Op::unregistered("separable_convolution", fused),
        found.value("x").into_iter().chain(inputs).collect(),
    ))
}

/// Its inputs are the data, and then the others of each part.
struct FusedSeparable {
    expand: Option<FusedConvolution>,
    depthwise: FusedConvolution,
    project: FusedConvolution,
}

impl Operator for FusedSeparable {
    fn cpu(&self, call: &mut Call) -> Result<()> {
        let rest = &mut call.inputs[1..].iter().copied();
        let expand = self.expand.map(|expand| expand.take_operands(rest)).transpose()?;
        let (depthwise, project) = (self.depthwise.take_operands(rest)?, self.project.take_operands(rest)?);
        let separable = Separable {
            expand: expand.as_ref().map(|expand| expand.stage()),
            depthwise: depthwise.stage(),
            project: project.stage(),
        };
        separable.forward(call.inputs[0].data(), call.outputs[0].data_mut())
    }
}
