//! The patterns that one kernel can do.

mod convolution;
mod integer;
mod integer_pooling;
mod normalization;
mod separable;

pub use self::convolution::{accumulating, bare_convolution};
use super::Target;
use super::ir::{Ir, Node, ValueList};
use super::pattern::Match;
use super::pattern::Pattern::{self, Any, Commutative};
use crate::engine::Op;
use crate::engine::elementwise::functions::{CLIP, MULTIPLY, RELU, SIGMOID, SWISH};
use crate::engine::elementwise::{Function, Mapping, Slot, evaluate};
use crate::engine::prelude::*;

struct Fusion {
    targets: &'static [Target],
    pattern: Pattern,
    /// The operator that replaces a match, and its inputs.
    build: fn(&Match) -> Option<(Op, ValueList)>,
}

/// Each is looked for in the whole graph before the next.
static FUSIONS: &[Fusion] = &[
    integer::FUSION,
    integer_pooling::FUSION,
    convolution::FUSION,
    normalization::FUSION,
    Fusion {
        targets: Target::ALL,
        pattern: Commutative(
            "product",
            |ir, node| applies(ir, node, &MULTIPLY),
            &[Pattern::Node("sigmoid", |ir, node| applies(ir, node, &SIGMOID), &[Any("x")]), Any("x")],
        ),
        build: |found| {
            Some((Op::unregistered("swish", Unary(&SWISH)), ValueList::from_slice(&[found.value("x")?])))
        },
    },
];

pub fn run(ir: &mut Ir) -> Result<()> {
    apply(ir, FUSIONS)
}

/// Those whose parts must have their layout.
pub fn run_late(ir: &mut Ir) -> Result<()> {
    apply(ir, &[separable::FUSION])
}

fn apply(ir: &mut Ir, fusions: &'static [Fusion]) -> Result<()> {
    let target = ir.target;
    for fusion in
        fusions.iter().filter(|fusion| target.is_some_and(|target| fusion.targets.contains(&target)))
    {
        let mut reads = ir.reads()?;
        // From the end, so that a match is as long as it can be.
        for root in (0..ir.nodes.len()).rev() {
            let Some(node) = ir.nodes[root].as_ref().filter(|node| !node.outputs.is_empty()) else {
                continue;
            };
            let found = Match::find(ir, &fusion.pattern, node.outputs.start, &reads);
            let fused =
                found.and_then(|found| Some(((fusion.build)(&found)?, found.parts().collect::<Vec<_>>())));
            let Some(((op, inputs), mut parts)) = fused else { continue };
            parts.sort_unstable();
            parts.dedup();
            let old = parts.iter().flat_map(|&part| &ir.nodes[part]).flat_map(|node| &node.inputs);
            old.for_each(|&value| reads[value] -= 1);
            inputs.iter().for_each(|&value| reads[value] += 1);
            ir.fuse(root, parts, op, inputs)?;
        }
    }
    Ok(())
}

/// The function that a node applies, if its arrays are alike, and float32 or float64. A fusion then rounds as its
/// parts do.
fn uniform_mapping<'a>(ir: &Ir, node: &'a Node) -> Option<&'a Mapping> {
    let is_uniform = |_: &&Mapping| {
        matches!(ir.result(node).dtype, DType::Float32 | DType::Float64)
            && node.inputs.iter().all(|&input| ir.spec(input) == ir.result(node))
    };
    node.mapping().filter(is_uniform)
}

/// Whether the node is this function of its inputs, with no constants.
fn applies(ir: &Ir, node: &Node, function: &Function) -> bool {
    uniform_mapping(ir, node)
        .is_some_and(|mapping| mapping.is(function) && mapping.slots.len() == node.inputs.len())
}

/// The least and greatest result of a node that only limits its input.
fn clamp_of(ir: &Ir, node: &Node) -> Option<(f32, f32)> {
    let mapping = uniform_mapping(ir, node)?;
    match mapping.slots[..] {
        [Slot::Input(0)] if mapping.is(&RELU) => Some((0.0, f32::INFINITY)),
        [Slot::Input(0), Slot::Constant(low), Slot::Constant(high)] if mapping.is(&CLIP) && low <= high => {
            Some((low as f32, high as f32))
        }
        _ => None,
    }
}

fn is_clamp(ir: &Ir, node: &Node) -> bool {
    clamp_of(ir, node).is_some()
}

/// A function of one input.
struct Unary(&'static Function);

impl Operator for Unary {
    fn writes(&self, _: Mode) -> Writes {
        Writes::ElementWise
    }

    fn primitive(&self, _: Use) -> Option<Primitive> {
        Some(Primitive::Map(Mapping { function: self.0, slots: [Slot::Input(0)].into_iter().collect() }))
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        evaluate(self.0, &[call.inputs[0].into()], &mut call.outputs[0])
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        self.cpu(call)
    }
}
