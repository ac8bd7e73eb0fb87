//! `clamp(batch_norm(convolution + bias) + residual)` in float32 on the CPU, each part but the first optional. Each
//! result is finished while it is still in cache.
//!
//! BatchNorm is folded anew on every run, which costs one step for each channel. So only the packed weights are kept,
//! and they depend on one array alone.

use super::normalization::{is_norm, norm_of};
use super::{Fusion, applies, clamp_of, is_clamp};
use crate::compiler::Target;
use crate::compiler::ir::{self, Ir, ValueList};
use crate::compiler::pattern::Match;
use crate::compiler::pattern::Pattern::{self, Any, Commutative, Node, Optional};
use crate::cpu::channels_last::Weights;
use crate::cpu::convolution::Convolution;
use crate::cpu::epilogue::Epilogue;
use crate::engine::elementwise::functions::ADD;
use crate::engine::prelude::*;
use crate::engine::{Normalization, Op};

const NORMALIZED: Pattern = Optional(&Node("norm", is_norm, &[Node("convolution", is_convolution, &[])]));
const SUMMED: Pattern =
    Optional(&Commutative("sum", |ir, node| applies(ir, node, &ADD), &[NORMALIZED, Any("residual")]));

pub(super) const FUSION: Fusion =
    Fusion { targets: Target::CPU_ONLY, pattern: Optional(&Node("clamp", is_clamp, &[SUMMED])), build };

fn is_convolution(ir: &Ir, node: &ir::Node) -> bool {
    matches!(node.primitive, Some(Primitive::Convolution(_))) && ir.result(node).dtype == DType::Float32
}

fn build(found: &Match) -> Option<(Op, ValueList)> {
    let (convolution, norm, residual) =
        (found.node("convolution")?, found.node("norm"), found.value("residual"));
    let Some(Primitive::Convolution(geometry)) = convolution.primitive else { return None };
    let fused = FusedConvolution {
        geometry,
        is_channels_last: false,
        has_bias: convolution.inputs.len() == 3,
        norm: norm.and_then(norm_of),
        clamp: found.node("clamp").and_then(|clamp| clamp_of(found.ir, clamp)),
    };
    let inputs = convolution.inputs.iter().chain(norm.iter().flat_map(|norm| &norm.inputs[1..]));
    Some((Op::unregistered(convolution.op.name(), fused), inputs.copied().chain(residual).collect()))
}

/// Its inputs are those of the parts, in their order.
#[derive(Clone, Copy)]
struct FusedConvolution {
    geometry: Convolution,
    /// Of all but the weight.
    is_channels_last: bool,
    has_bias: bool,
    norm: Option<Normalization>,
    clamp: Option<(f32, f32)>,
}

impl Operator for FusedConvolution {
    fn writes(&self, _: Mode) -> Writes {
        Writes::Direct
    }

    fn primitive(&self, used: Use) -> Option<Primitive> {
        self.geometry.suits_channels_last().then(|| Primitive::Spatial {
            channels_last: Op::unregistered(used.op.name(), Self { is_channels_last: true, ..*self }),
            is_convolution: true,
        })
    }

    fn scratch_bytes(&self, _: &[&Spec], _: &[Spec]) -> usize {
        match self.is_channels_last {
            false => self.geometry.forward_scratch(),
            true => self.geometry.forward_channels_last_scratch(),
        }
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let (data, weight) = (call.inputs[0].data(), call.inputs[1]);
        let mut rest = call.inputs[2..].iter().map(|input| input.data::<f32>());
        let bias = self.has_bias.then(|| rest.next()).flatten();
        let channels = self.geometry.output_channels;
        let mut folded = Scratch::new(if self.norm.is_some() { 2 * channels } else { 0 })?;
        let mut epilogue = Epilogue { shift: bias, clamp: self.clamp, ..Epilogue::default() };
        if let Some(norm) = &self.norm {
            let [gamma, beta, mean, variance] =
                [(); 4].map(|()| &rest.next().unwrap_or_default()[..channels]);
            let (scales, shifts) = folded.split_at_mut(channels);
            let (eps, shifts) = (norm.eps as f32, &mut shifts[..channels]);
            for channel in 0..channels {
                let scale =
                    if norm.fix_gamma { 1.0 } else { gamma[channel] } / (variance[channel] + eps).sqrt();
                let offset = bias.map_or(0.0, |bias| bias[channel]) - mean[channel];
                (scales[channel], shifts[channel]) = (scale, offset * scale + beta[channel]);
            }
            (epilogue.scale, epilogue.shift) = (Some(&*scales), Some(&*shifts));
        }
        epilogue.residual = rest.next();
        let (weights, output) =
            (Weights { values: weight.data(), cache_key: weight.cache_key }, call.outputs[0].data_mut());
        match self.is_channels_last {
            false => self.geometry.forward(data, weights, output, &epilogue),
            true => self.geometry.forward_channels_last(data, weights, output, &epilogue),
        }
    }
}
