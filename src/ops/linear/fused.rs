//! A convolution or a BatchNorm that also does the operators after it, to each result while that is still in cache.
//!
//! BatchNorm is folded anew on every run, which costs one step for each channel. So only the packed weights are kept,
//! and they depend on one array alone.

use super::convolution::Convolution;
use super::spatial::Channels;
use crate::cpu::convolution as kernels;
use crate::cpu::epilogue::Epilogue;
use crate::cpu::pixels::Weights;
use crate::ops::Op;
use crate::ops::normalization::BatchNorm;
use crate::ops::parameters::field;
use crate::ops::prelude::*;

type Clamp = Option<(f32, f32)>;

/// The least and greatest result of an operator that only limits its input.
fn clamp_of(op: &Op) -> Clamp {
    let pairs: Vec<_> = op.pairs().take(16).collect();
    let bound = |key| field::<f32>(&pairs, key, None).unwrap_or(f32::NAN);
    match op.name() {
        "relu" => Some((0.0, f32::INFINITY)),
        "Activation" if pairs.contains(&("act_type", "relu")) => Some((0.0, f32::INFINITY)),
        "clip" if bound("a_min") <= bound("a_max") => Some((bound("a_min"), bound("a_max"))),
        _ => None,
    }
}

/// A BatchNorm of float32 images that uses its moving statistics.
fn fixed_norm(Use { op, output, mode, .. }: Use) -> Option<BatchNorm> {
    let is_fixed = |norm: &&BatchNorm| norm.axis == 1 && (norm.use_global_stats || !mode.train);
    op.downcast()
        .filter(is_fixed)
        .filter(|_| output.dtype == DType::Float32 && output.shape.size() > 0)
        .cloned()
}

/// `clamp(batch_norm(convolution + bias) + residual)` in float32 on the CPU, each part but the first optional.
/// Its inputs are those of the parts, in that order.
#[derive(Clone)]
pub struct FusedConvolution {
    geometry: kernels::Convolution,
    /// The layout of all but the weight.
    channels: Channels,
    has_bias: bool,
    norm: Option<BatchNorm>,
    has_residual: bool,
    clamp: Clamp,
}

impl Fusion for FusedConvolution {
    const STANDS_ALONE: bool = true;

    fn start(Use { op, inputs, output, .. }: Use) -> Option<Self> {
        let convolution = op.downcast::<Convolution>().filter(|_| op.name() != "Deconvolution")?;
        let pass = convolution.pass(&inputs[0].shape, &output.shape);
        (pass.channels == Channels::First && output.dtype == DType::Float32).then_some(Self {
            geometry: pass.geometry,
            channels: Channels::First,
            has_bias: inputs.len() == 3,
            norm: None,
            has_residual: false,
            clamp: None,
        })
    }

    fn absorb(&mut self, next: Use, position: usize) -> bool {
        match next.op.name() {
            _ if self.clamp.is_some() => return false,
            _ if clamp_of(next.op).is_some() => self.clamp = clamp_of(next.op),
            _ if self.has_residual => return false,
            "elemwise_add" | "broadcast_add" | "_npi_add" if next.inputs[0] == next.inputs[1] => {
                self.has_residual = true;
            }
            _ if self.norm.is_none() && position == 0 => {
                self.norm = fixed_norm(next);
                return self.norm.is_some();
            }
            _ => return false,
        }
        true
    }
}

impl Operator for FusedConvolution {
    fn writes(&self, _: Mode) -> Writes {
        Writes::Direct
    }

    fn channels_last(&self, used: Use) -> Option<ChannelsLast> {
        let moved = || ChannelsLast::following(used, Self { channels: Channels::Last, ..self.clone() });
        self.geometry.suits_channels_last().then(|| ChannelsLast { leads: true, ..moved() })
    }

    fn scratch_bytes(&self, _: &[&Spec], _: &[Spec]) -> usize {
        match self.channels {
            Channels::First => self.geometry.forward_scratch(),
            Channels::Last => self.geometry.forward_channels_last_scratch(),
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
            (Weights { values: weight.data(), origin: weight.origin }, call.outputs[0].data_mut());
        match self.channels {
            Channels::First => self.geometry.forward(data, weights, output, &epilogue),
            Channels::Last => self.geometry.forward_channels_last(data, weights, output, &epilogue),
        }
    }
}

/// `clamp(batch_norm(data))` in float32 on the CPU, which is how a layer of a pre-activation network begins.
#[derive(Clone)]
pub struct FusedNorm {
    norm: BatchNorm,
    axis: usize,
    clamp: Clamp,
}

impl Fusion for FusedNorm {
    const STANDS_ALONE: bool = true;

    fn start(first: Use) -> Option<Self> {
        fixed_norm(first).map(|norm| Self { norm, axis: 1, clamp: None })
    }

    fn absorb(&mut self, next: Use, _: usize) -> bool {
        let clamp = clamp_of(next.op).filter(|_| self.clamp.is_none());
        self.clamp = self.clamp.or(clamp);
        clamp.is_some()
    }
}

impl Operator for FusedNorm {
    fn writes(&self, _: Mode) -> Writes {
        Writes::Direct
    }

    fn channels_last(&self, used: Use) -> Option<ChannelsLast> {
        Some(ChannelsLast::following(used, Self { axis: used.output.shape.rank() - 1, ..self.clone() }))
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let [data, parameters @ ..] = *leading::<5, _>(&mut call.inputs);
        let ([gamma, beta, mean, variance], norm) = (parameters.map(|input| input.data::<f32>()), &self.norm);
        let affine = |at: usize| norm.affine([gamma[at], beta[at], mean[at], variance[at]].map(f64::from));
        let output = call.outputs[0].data_mut();
        BatchNorm::extent(data.shape, self.axis).apply(data.data(), None, &affine, self.clamp, output)
    }
}
