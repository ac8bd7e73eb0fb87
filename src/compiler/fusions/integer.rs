//! A convolution or dense layer whose data and weights stand for 8-bit numbers, with what follows it, on the integer
//! kernels. Its inputs are never dequantized.

use super::convolution::{Affine, geometry_of, is_linear};
use super::normalization::{is_norm, norm_of};
use super::{Fusion, applies, clamp_of, is_clamp};
use crate::compiler::Target;
use crate::compiler::ir::{self, Ir, ValueList};
use crate::compiler::pattern::Match;
use crate::compiler::pattern::Pattern::{self, Any, Commutative, Node, Optional};
use crate::cpu::convolution::Convolution;
use crate::cpu::integer::{self, Elements, Epilogue, Values, Weights};
use crate::engine::elementwise::functions::ADD;
use crate::engine::prelude::*;
use crate::engine::{Op, Preference, levels, unit};

const LAYER: Pattern =
    Node("layer", is_linear, &[Node("data", widens, &[]), Node("weights", gives_weights, &[])]);
const SUMMED: Pattern = Optional(&Commutative(
    "sum",
    |ir, node| applies(ir, node, &ADD),
    &[Optional(&Node("norm", is_norm, &[LAYER])), Optional(&Node("widened", widens, &[Any("residual")]))],
));

pub(super) const FUSION: Fusion = Fusion {
    targets: Target::CPU_ONLY,
    pattern: Optional(&Node("narrowed", narrows, &[Optional(&Node("clamp", is_clamp, &[SUMMED]))])),
    build,
};

pub(super) fn widens(ir: &Ir, node: &ir::Node) -> bool {
    matches!(node.primitive, Some(Primitive::Dequantize)) && ir.spec(node.inputs[0]).dtype.size() == 1
}

pub(super) fn narrows(ir: &Ir, node: &ir::Node) -> bool {
    matches!(node.primitive, Some(Primitive::Quantize)) && ir.result(node).dtype.size() == 1
}

fn gives_weights(ir: &Ir, node: &ir::Node) -> bool {
    matches!(node.primitive, Some(Primitive::RoundFilters))
        || (widens(ir, node) && ir.spec(node.inputs[0]).dtype == DType::Int8)
}

fn build(found: &Match) -> Option<(Op, ValueList)> {
    let (layer, data, weights, norm) =
        (found.node("layer")?, found.node("data")?, found.node("weights")?, found.node("norm"));
    let (geometry, is_channels_last) = geometry_of(found)?;
    let fused = IntegerLayer {
        geometry,
        is_channels_last,
        affine: Affine { has_bias: layer.inputs.len() == 3, norm: norm.and_then(norm_of) },
        has_residual: found.value("residual").is_some(),
        clamp: found.node("clamp").and_then(|clamp| clamp_of(found.ir, clamp)),
    };
    let after_first = |name| found.node(name).into_iter().flat_map(|node| node.inputs[1..].iter().copied());
    let inputs = [data.inputs[0], weights.inputs[0]]
        .into_iter()
        .chain(after_first("data"))
        .chain(after_first("weights"));
    let inputs = inputs.chain(layer.inputs[2..].iter().copied()).chain(after_first("norm"));
    let inputs =
        inputs.chain(found.value("residual")).chain(after_first("widened")).chain(after_first("narrowed"));
    integer::suits(&geometry).then(|| {
        (
            Op::unregistered(if is_channels_last { "int8_dense" } else { "int8_convolution" }, fused),
            inputs.collect(),
        )
    })
}

/// Its inputs are the data, the weights, their ranges, those of [`Affine`], the residual with its range, and the
/// result's range. An array of float32 has none.
#[derive(Clone, Copy)]
struct IntegerLayer {
    geometry: Convolution,
    /// It must be so by the time that it runs.
    is_channels_last: bool,
    affine: Affine,
    has_residual: bool,
    clamp: Option<(f32, f32)>,
}

/// Takes the range of an array of this type, if it has one.
fn take_unit<'a>(rest: &mut impl Iterator<Item = Tensor<'a>>, dtype: DType) -> f32 {
    let range = (dtype != DType::Float32).then(|| rest.next().zip(rest.next())).flatten();
    range.map_or(1.0, |(low, high)| unit(low, high, dtype) as f32)
}

impl Operator for IntegerLayer {
    fn writes(&self, _: Mode) -> Writes {
        Writes::Direct
    }

    fn primitive(&self, used: Use) -> Option<Primitive> {
        (!self.is_channels_last).then(|| Primitive::Spatial {
            channels_last: Op::unregistered(used.op.name(), Self { is_channels_last: true, ..*self }),
            preference: Preference::Needs,
        })
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        assert!(self.is_channels_last);
        let (data, weights, output) = (call.inputs[0], call.inputs[1], &mut call.outputs[0]);
        let rest = &mut call.inputs[2..].iter().copied();
        let sum_unit = take_unit(rest, data.dtype) * take_unit(rest, weights.dtype);
        let mut folded = self.affine.fold(rest, self.geometry.output_channels)?;
        let residual = self
            .has_residual
            .then(|| rest.next())
            .flatten()
            .map(|residual| (residual, take_unit(rest, residual.dtype)));
        let factor = Some(take_unit(rest, output.dtype)).filter(|&unit| unit != 0.0).map_or(0.0, f32::recip);
        let (scale, shift) = folded.split_at_mut(self.geometry.output_channels);
        scale.iter_mut().for_each(|scale| *scale *= sum_unit * factor);
        shift.iter_mut().for_each(|shift| *shift *= factor);
        let (low, high) = match output.dtype {
            DType::Float32 => (f32::NEG_INFINITY, f32::INFINITY),
            dtype => (if dtype == DType::Int8 { -128.0 } else { 0.0 }, levels(dtype) as f32),
        };
        let clamp = self.clamp.map_or((low, high), |own| {
            ((own.0 * factor).max(low).min(high), (own.1 * factor).min(high).max(low))
        });
        let residual = residual.map(|(residual, unit)| {
            (Elements { bytes: residual.bytes(), dtype: residual.dtype }, unit * factor)
        });
        let epilogue = Epilogue { scale, shift, residual, clamp, is_float: output.dtype == DType::Float32 };
        let values = if weights.dtype == DType::Int8 {
            Values::Int8(weights.data())
        } else {
            Values::Float(weights.data())
        };
        let (data, weights) = (
            Elements { bytes: data.bytes(), dtype: data.dtype },
            Weights { values, cache_key: weights.cache_key },
        );
        integer::convolve(&self.geometry, data, weights, &epilogue, output.bytes_mut())
    }
}
