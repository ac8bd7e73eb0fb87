//! `clamp(batch_norm(layer + bias) + residual)` in float32 on the CPU, where the layer is a convolution or a dense
//! one, and each other part is optional. Each result is finished while it is still in cache.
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
use crate::cpu::convolution::separable::Stage;
use crate::cpu::epilogue::Epilogue;
use crate::cpu::simd::vectorize;
use crate::engine::elementwise::functions::ADD;
use crate::engine::prelude::*;
use crate::engine::{Normalization, Op, Preference};

const NORMALIZED: Pattern = Optional(&Node(
    "norm",
    is_norm,
    &[Node("layer", |ir, node| is_linear(ir, node) || is_product_with_weights(ir, node), &[])],
));
const SUMMED: Pattern =
    Optional(&Commutative("sum", |ir, node| applies(ir, node, &ADD), &[NORMALIZED, Any("residual")]));

pub(super) const FUSION: Fusion =
    Fusion { targets: Target::CPU_ONLY, pattern: Optional(&Node("clamp", is_clamp, &[SUMMED])), build };

pub(super) fn is_linear(ir: &Ir, node: &ir::Node) -> bool {
    matches!(node.primitive, Some(Primitive::Convolution(_) | Primitive::Dense(_)))
        && ir.result(node).dtype == DType::Float32
}

/// Packing pays only for what lasts from run to run: a variable, or a view of one.
fn is_product_with_weights(ir: &Ir, node: &ir::Node) -> bool {
    let sources =
        |value| std::iter::successors(ir.producer(value), |(_, node)| ir.producer(*node.inputs.first()?));
    matches!(node.primitive, Some(Primitive::Product { .. }))
        && ir.result(node).dtype == DType::Float32
        && sources(node.inputs[1]).all(|(_, source)| source.op.writes(source.site.mode) == Writes::View)
}

/// The geometry of a match's layer, and whether its channels come last.
pub(super) fn geometry_of(found: &Match) -> Option<(Convolution, bool)> {
    let layer = found.node("layer")?;
    match layer.primitive {
        Some(Primitive::Convolution(geometry)) => Some((geometry, false)),
        // A normalisation goes along axis 1.
        Some(Primitive::Dense(geometry) | Primitive::Product { geometry, .. })
            if found.node("norm").is_none() || found.ir.result(layer).shape.rank() == 2 =>
        {
            Some((geometry, true))
        }
        _ => None,
    }
}

fn build(found: &Match) -> Option<(Op, ValueList)> {
    /// Fewer rows than a tile has are faster against weights that are read where they lie.
    const MIN_ROWS: usize = 5;
    let (layer, norm, (geometry, is_channels_last)) =
        (found.node("layer")?, found.node("norm"), geometry_of(found)?);
    if is_channels_last && (geometry.window.outputs() < MIN_ROWS || !geometry.suits_channels_last()) {
        return None;
    }
    let fused = FusedConvolution {
        geometry,
        is_channels_last,
        is_transposed: matches!(layer.primitive, Some(Primitive::Product { is_transposed: true, .. })),
        has_residual: found.value("residual").is_some(),
        affine: Affine { has_bias: layer.inputs.len() == 3, norm: norm.and_then(norm_of) },
        clamp: found.node("clamp").and_then(|clamp| clamp_of(found.ir, clamp)),
    };
    let inputs = layer.inputs.iter().chain(norm.iter().flat_map(|norm| &norm.inputs[1..]));
    Some((Op::unregistered(layer.op.name(), fused), inputs.copied().chain(found.value("residual")).collect()))
}

/// What is done to each channel of a layer's sums.
#[derive(Clone, Copy)]
pub(super) struct Affine {
    pub has_bias: bool,
    pub norm: Option<Normalization>,
}

impl Affine {
    /// Takes the bias and the normalisation's inputs. Gives the scale of each channel, and then the shifts.
    pub fn fold<'a>(
        self,
        inputs: &mut impl Iterator<Item = Tensor<'a>>,
        channels: usize,
    ) -> Result<Scratch<f32>> {
        let (mut next, mut folded) =
            (|| &inputs.next().map_or(&[][..], Tensor::data::<f32>)[..channels], Scratch::new(2 * channels)?);
        let (scales, shifts) = folded.split_at_mut(channels);
        let shifts = &mut shifts[..channels];
        scales.fill(1.0);
        if self.has_bias {
            shifts.copy_from_slice(next())
        } else {
            shifts.fill(-0.0)
        }
        if let Some(norm) = self.norm {
            let [gamma, beta, mean, variance] = [next(), next(), next(), next()];
            let eps = norm.eps as f32;
            if !norm.fix_gamma {
                scales.copy_from_slice(gamma);
            }
            vectorize(
                #[inline(always)]
                || {
                    scales
                        .iter_mut()
                        .zip(variance)
                        .for_each(|(scale, variance)| *scale /= (variance + eps).sqrt());
                    for (((shift, scale), mean), beta) in shifts.iter_mut().zip(&*scales).zip(mean).zip(beta)
                    {
                        *shift = (*shift - mean) * scale + beta;
                    }
                },
            );
        }
        Ok(folded)
    }
}

/// Its inputs are those of the parts, in their order.
#[derive(Clone, Copy)]
pub(super) struct FusedConvolution {
    pub geometry: Convolution,
    /// Of all but the weight.
    pub is_channels_last: bool,
    /// Of the weight.
    is_transposed: bool,
    pub has_residual: bool,
    affine: Affine,
    clamp: Option<(f32, f32)>,
}

impl Operator for FusedConvolution {
    fn writes(&self, _: Mode) -> Writes {
        Writes::Direct
    }

    fn primitive(&self, used: Use) -> Option<Primitive> {
        (!self.is_channels_last && self.geometry.suits_channels_last()).then(|| Primitive::Spatial {
            channels_last: Op::unregistered(used.op.name(), Self { is_channels_last: true, ..*self }),
            preference: Preference::Gains,
        })
    }

    fn scratch_bytes(&self, _: &[&Spec], _: &[Spec]) -> usize {
        match self.is_channels_last {
            false => self.geometry.forward_scratch(),
            true => self.geometry.forward_channels_last_scratch(),
        }
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let operands = self.take_operands(&mut call.inputs[1..].iter().copied())?;
        let (Stage { weights, epilogue, .. }, data, output) =
            (operands.stage(), call.inputs[0].data(), call.outputs[0].data_mut());
        match self.is_channels_last {
            false => self.geometry.forward(data, weights, output, &epilogue),
            true => self.geometry.forward_channels_last(data, weights, output, &epilogue),
        }
    }
}

/// A [`FusedConvolution`] whose residual comes first, and is what its output starts with.
struct Accumulating(FusedConvolution);

pub fn accumulating(op: &Op) -> Option<impl Operator + use<>> {
    let layer = op.downcast::<FusedConvolution>()?;
    (layer.has_residual && layer.is_channels_last && layer.geometry.groups == 1)
        .then_some(Accumulating(FusedConvolution { has_residual: false, ..*layer }))
}

impl Operator for Accumulating {
    fn writes(&self, _: Mode) -> Writes {
        Writes::Update { stride: 1 }
    }

    fn scratch_bytes(&self, inputs: &[&Spec], outputs: &[Spec]) -> usize {
        self.0.scratch_bytes(inputs, outputs)
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let operands = self.0.take_operands(&mut call.inputs[2..].iter().copied())?;
        let Stage { geometry, weights, epilogue } = operands.stage();
        let epilogue = Epilogue { accumulates: true, ..epilogue };
        geometry.forward_channels_last(call.inputs[1].data(), weights, call.outputs[0].data_mut(), &epilogue)
    }
}

/// The inputs of a [`FusedConvolution`] after the data.
pub(super) struct LayerOperands<'a> {
    layer: FusedConvolution,
    weight: Tensor<'a>,
    folded: Scratch<f32>,
    residual: Option<Tensor<'a>>,
}

impl FusedConvolution {
    pub fn is_pointwise(&self) -> bool {
        self.geometry.window.is_pointwise() && self.geometry.groups == 1
    }

    pub fn take_operands<'a>(
        self,
        inputs: &mut impl Iterator<Item = Tensor<'a>>,
    ) -> Result<LayerOperands<'a>> {
        let (weight, folded) = (
            inputs.next().expect("a layer has weights"),
            self.affine.fold(inputs, self.geometry.output_channels)?,
        );
        Ok(LayerOperands {
            layer: self,
            weight,
            folded,
            residual: self.has_residual.then(|| inputs.next()).flatten(),
        })
    }
}

impl LayerOperands<'_> {
    pub fn stage(&self) -> Stage<'_> {
        let FusedConvolution { geometry, affine: Affine { has_bias, norm }, clamp, is_transposed, .. } =
            self.layer;
        let (scale, shift) = self.folded.split_at(geometry.output_channels);
        let (scale, shift) = (norm.map(|_| scale), (has_bias || norm.is_some()).then_some(shift));
        let weights = Weights { values: self.weight.data(), cache_key: self.weight.cache_key, is_transposed };
        Stage {
            geometry,
            weights,
            epilogue: Epilogue {
                scale,
                shift,
                residual: self.residual.map(Tensor::data),
                accumulates: false,
                clamp,
            },
        }
    }
}

/// A float32 convolution that an earlier pass makes. It has no code, since [`FUSION`] takes every convolution.
pub fn bare_convolution(geometry: Convolution) -> Op {
    struct Bare(Convolution);
    impl Operator for Bare {
        fn primitive(&self, _: Use) -> Option<Primitive> {
            Some(Primitive::Convolution(self.0))
        }
    }
    Op::unregistered("Convolution", Bare(geometry))
}
