//! A convolution that also does the operators after it, to each result while that is still in cache.
//!
//! BatchNorm is folded anew on every run, which costs one step for each channel. So nothing is kept that
//! could go stale when a weight is written.

use super::convolution::Convolution;
use super::spatial::Channels;
use crate::cpu::convolution::{self as kernels, Epilogue};
use crate::ops::Op;
use crate::ops::normalization::BatchNorm;
use crate::ops::parameters::field;
use crate::ops::prelude::*;

/// `clamp(batch_norm(convolution + bias) + residual)` in float32 on the CPU, each part but the first optional.
/// Its inputs are those of the parts, in that order.
pub struct FusedConvolution {
    geometry: kernels::Convolution,
    has_bias: bool,
    norm: Option<BatchNorm>,
    has_residual: bool,
    clamp: Option<(f32, f32)>,
}

impl FusedConvolution {
    /// Gives nothing unless `op` is a convolution that can be fused.
    pub fn start(op: &Op, data: &Spec, output: &Spec) -> Option<Self> {
        let convolution = op.downcast::<Convolution>().filter(|_| op.name() == "Convolution")?;
        let pass = convolution.pass(&data.shape, &output.shape);
        (pass.channels == Channels::First && data.dtype == DType::Float32).then(|| Self {
            geometry: pass.geometry,
            has_bias: op.arity() == 3,
            norm: None,
            has_residual: false,
            clamp: None,
        })
    }

    /// Takes over `op`, whose input number `position` is the result so far, if it can. Its other inputs then
    /// become the next inputs of this operator.
    pub fn absorb(&mut self, op: &Op, position: usize, inputs: &[&Spec], mode: Mode) -> bool {
        let pairs: Vec<_> = op.pairs().take(16).collect();
        let bound = |key| field::<f32>(&pairs, key, None).unwrap_or(f32::NAN);
        match op.name() {
            _ if self.clamp.is_some() => return false,
            "relu" => self.clamp = Some((0.0, f32::INFINITY)),
            "Activation" if pairs.contains(&("act_type", "relu")) => self.clamp = Some((0.0, f32::INFINITY)),
            "clip" if bound("a_min") <= bound("a_max") => self.clamp = Some((bound("a_min"), bound("a_max"))),
            _ if self.has_residual => return false,
            "elemwise_add" | "broadcast_add" if inputs[0] == inputs[1] => self.has_residual = true,
            "BatchNorm" | "BatchNorm_v1" | "_contrib_SyncBatchNorm"
                if self.norm.is_none() && position == 0 =>
            {
                let is_fixed = |norm: &&BatchNorm| norm.axis == 1 && (norm.use_global_stats || !mode.train);
                self.norm = op.downcast().filter(is_fixed).cloned();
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

    fn scratch_bytes(&self, _: &[&Spec], _: &[Spec]) -> usize {
        self.geometry.forward_scratch()
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let (data, weight) = (call.inputs[0].data(), call.inputs[1].data());
        let mut rest = call.inputs[2..].iter().map(|input| input.data::<f32>());
        let bias = self.has_bias.then(|| rest.next()).flatten();
        let channels = self.geometry.output_channels;
        let mut folded = Scratch::new(if self.norm.is_some() { 2 * channels } else { 0 })?;
        let mut epilogue = Epilogue { shift: bias, clamp: self.clamp, ..Epilogue::default() };
        if let Some(norm) = &self.norm {
            let [gamma, beta, mean, variance] = [(); 4].map(|()| rest.next().unwrap_or_default());
            let (scales, shifts) = folded.split_at_mut(channels);
            for (channel, (scale, shift)) in scales.iter_mut().zip(&mut *shifts).enumerate() {
                *scale = if norm.fix_gamma { 1.0 } else { gamma[channel] }
                    / (variance[channel] + norm.eps as f32).sqrt();
                *shift = (bias.map_or(0.0, |bias| bias[channel]) - mean[channel]) * *scale + beta[channel];
            }
            (epilogue.scale, epilogue.shift) = (Some(&*scales), Some(&*shifts));
        }
        epilogue.residual = rest.next();
        self.geometry.forward(data, weight, call.outputs[0].data_mut(), &epilogue)
    }
}
