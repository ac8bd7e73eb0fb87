//! Launches kernels/batch_norm.cu. Only the last launch of a pass writes to its outputs and states.

use super::{Backward, BatchNorm};
use crate::cpu::normalization::channels::Channels;
use crate::cuda::{ChannelPacks, Kernel};
use crate::engine::elementwise::arithmetic;
use crate::engine::prelude::*;
use crate::ops::normalization::Planes;

fn kernel(name: &'static str, dtype: DType) -> Kernel {
    Kernel::new("batch_norm", name).of(dtype)
}

/// The mean of each channel of input 0, and then the variance of each.
pub(super) fn moments(call: &Call, Channels { outer, channels, inner }: Channels) -> Result<Buffer> {
    let data = call.inputs[0];
    let packs = ChannelPacks::new(data.dtype, data.address(), [outer, channels, inner]);
    let parts = packs.parts;
    let (gpu, real, lines) = (call.device.id, arithmetic(data.dtype), parts.lines(1));
    let (of_parts, moments) = (call.scratch(real, 3 * parts.count())?, call.scratch(real, 2 * channels)?);
    let [partial, means] = [&of_parts, &moments].map(|buffer| buffer.view().address());
    kernel("part_moments", data.dtype).launch_struct(
        gpu,
        parts.teams.grid(),
        &[&data.address(), &partial, &packs],
    )?;
    let variances = means + channels * real.size();
    kernel("merge_moments", real).launch_struct(
        gpu,
        lines.teams.grid(),
        &[&partial, &means, &variances, &lines],
    )?;
    Ok(moments)
}

impl BatchNorm {
    pub(super) fn launch(&self, call: &mut Call) -> Result<()> {
        let data = call.inputs[0];
        if data.size() == 0 {
            return call.outputs.iter_mut().try_for_each(TensorMut::blank);
        }
        let (extent, real) = (
            Channels::along(data.shape, resolve_axis(self.axis, data.shape.rank())?),
            arithmetic(data.dtype),
        );
        let ([_, gamma, beta, moving @ ..], [_, found @ ..]) =
            (call.input_addresses::<5>(), call.output_addresses::<3>());
        let batch = self.uses_batch(call.mode).then(|| moments(call, extent)).transpose()?;
        let means = batch.as_ref().map(|moments| moments.view().address());
        let statistics = means.map_or(moving, |means| [means, means + extent.channels * real.size()]);
        let updated = if call.states.is_empty() { [0; 2] } else { moving };
        let (gamma, momentum) = (if self.fix_gamma { 0 } else { gamma }, f64::from(self.momentum));
        let planes = Planes::new(extent, data, None, &call.outputs[0]);
        kernel("forward", data.dtype).launch_struct(
            call.device.id,
            planes.grid(data.dtype),
            &[
                &gamma,
                &beta,
                &statistics,
                &found,
                &updated,
                &self.eps,
                &momentum,
                &usize::from(self.gives_variance),
                &planes,
            ],
        )
    }
}

impl Backward {
    pub(super) fn launch(&self, call: &mut Call) -> Result<()> {
        let [head, data] = *leading(&mut call.inputs);
        if data.size() == 0 {
            return call.outputs.iter_mut().try_for_each(|gradient| gradient.fill(0));
        }
        let Channels { outer, channels, inner } = self.extent;
        let packs = ChannelPacks::new(data.dtype, data.address(), [outer, channels, inner]);
        let (gpu, real, parts) = (call.device.id, arithmetic(data.dtype), packs.parts);
        let buffers = [call.scratch(real, 2 * parts.count())?, call.scratch(real, 2 * channels)?];
        let [partial, sums] = buffers.each_ref().map(|buffer| buffer.view().address());
        let read = call.input_addresses::<3>();
        kernel("part_sums", data.dtype).launch_struct(gpu, parts.teams.grid(), &[&read, &partial, &packs])?;
        parts.lines(2).sum(gpu, real, partial, sums)?;

        let ([_, _, statistics @ ..], [_, gradients @ ..]) =
            (call.input_addresses::<5>(), call.output_addresses::<3>());
        let (first, second) = if self.uses_batch { (data, Some(head)) } else { (head, None) };
        let (planes, share) =
            (Planes::new(self.extent, first, second, &call.outputs[0]), 1.0 / (outer * inner) as f64);
        kernel("backward", data.dtype).launch_struct(
            gpu,
            planes.grid(data.dtype),
            &[&statistics, &sums, &gradients, &share, &planes],
        )
    }
}
