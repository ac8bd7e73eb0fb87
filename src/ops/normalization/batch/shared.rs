//! Training `SyncBatchNorm` on several devices. Each sums over its own batch, those sums are added up, and the rest is
//! `BatchNorm` with given statistics.

use super::BatchNorm;
use crate::array::{Array, Arrays, pending};
use crate::cpu::normalization::channels::Channels;
use crate::cpu::vector::Real;
use crate::device::Device;
use crate::engine::elementwise::functions::MAXIMUM;
use crate::engine::formula::{Steps, Values};
use crate::engine::prelude::*;
use crate::engine::{Op, OpKernel};
use crate::error::quoted;
use crate::memory::heap;
use crate::ops::elementwise::derive;

/// The layer's name among the devices, and their number.
#[derive(Clone)]
pub(super) struct Partners {
    pub key: String,
    pub count: usize,
}

impl BatchNorm {
    fn with_given_statistics(&self) -> Self {
        Self { use_global_stats: true, partners: None, ..self.clone() }
    }

    /// From data, gamma and beta to the three outputs.
    pub(super) fn emit_shared(
        &self,
        partners: &Partners,
        s: &mut Steps,
        inputs: &[Value],
        outputs: &[Spec],
    ) -> Result<Values> {
        let (extent, wide) = (Channels::along(&outputs[0].shape, 1), outputs[1].dtype);
        let spec = Spec::new(Shape::new([2, extent.channels])?, wide);
        let moments = s.custom("_moments", Moments(extent), &inputs[..1], &[spec])?[0];
        // In float64, the mean of the squares keeps the variance of data that is far from 0.
        let moments = s.cast(moments, DType::Float64)?;
        let [mean, variance] = rows(s, moments)?;
        let count = (extent.outer * extent.inner) as f64;
        let sums = [
            derive(s, [mean], |[mean]| mean * count)?,
            derive(s, [mean, variance], |[mean, variance]| (variance + mean * mean) * count)?,
        ];
        let [mean, square] = partners.means(s, "", sums, count)?;
        let variance = derive(s, [mean, square], |[mean, square]| {
            (square - mean * mean).with(&MAXIMUM, &[mean.constant(0.0)])
        })?;
        let inputs = [inputs[0], inputs[1], inputs[2], s.cast(mean, wide)?, s.cast(variance, wide)?];
        s.custom("BatchNorm", self.with_given_statistics(), &inputs, outputs)
    }

    /// What the data's gradient lacks if the statistics are taken as constants, given that pass's `gradients`. It is
    /// linear in the normalised data.
    pub(super) fn through_statistics(
        &self,
        partners: &Partners,
        g: &mut Gradient,
        extent: Channels,
        inverse: Value,
        gradients: &[Value],
    ) -> Result<Value> {
        let flat = g.shape(inverse);
        let sums = [g.reshape(gradients[1], &flat)?, g.reshape(gradients[2], &flat)?];
        let count = (extent.outer * extent.inner) as f64;
        let [weighted, plain] = partners.means(g, "the gradient of ", sums, count)?;
        let ones = g.apply("ones_like", &[inverse], &[])?;
        let gamma = if self.fix_gamma { ones } else { g.reshape(g.input(1), &flat)? };
        let gain = derive(g, [gamma, inverse], |[gamma, inverse]| -gamma * inverse)?;
        let scale =
            derive(g, [gain, inverse, weighted], |[gain, inverse, weighted]| gain * inverse * weighted)?;
        let shift = derive(g, [gain, plain], |[gain, plain]| gain * plain)?;
        let affine = Self { eps: 0.0, fix_gamma: false, ..self.with_given_statistics() };
        let specs = [0, 1, 2].map(|output| g.spec(g.output(output)));
        Ok(g.custom("BatchNorm", affine, &[g.input(0), scale, shift, g.output(1), ones], &specs)?[0])
    }
}

fn rows<const N: usize>(s: &mut Steps, matrix: Value) -> Result<[Value; N]> {
    let parameters: [(_, &dyn std::fmt::Display); _] =
        [("num_outputs", &N), ("axis", &0), ("squeeze_axis", &true)];
    let rows = s.apply_many("SliceChannel", &[matrix], &parameters)?;
    Ok(std::array::from_fn(|row| rows[row]))
}

impl Partners {
    /// From two sums over `count` elements of each channel to the means over all the devices' elements.
    fn means(&self, s: &mut Steps, pass: &str, sums: [Value; 2], count: f64) -> Result<[Value; 2]> {
        let ones = s.apply("ones_like", &sums[..1], &[])?;
        let counts = derive(s, [ones], |[one]| one * count)?;
        let own = s.apply("stack", &[sums[0], sums[1], counts], &[])?;
        let sum = SumOverDevices {
            name: format!("{pass}_contrib_SyncBatchNorm {}", quoted(&self.key)),
            count: self.count,
        };
        let total = s.custom("_sum_over_devices", sum, &[own], &[s.spec(own)])?[0];
        let [first, second, counts] = rows(s, total)?;
        let mut mean = |sum| derive(s, [sum, counts], |[sum, count]| sum / count);
        Ok([mean(first)?, mean(second)?])
    }
}

/// A row of each channel's mean, and one of its variance. They are 0 for an empty batch.
struct Moments(Channels);

impl Moments {
    fn compute<T: Real>(&self, call: &mut Call) -> Result<()> {
        let moments = self.0.moments::<T>(call.inputs[0].data())?;
        let transposed = (0..2).flat_map(|row| moments.iter().map(move |pair| pair[row]));
        call.outputs[0].data_mut::<T>().iter_mut().zip(transposed).for_each(|(slot, x)| *slot = x.cast());
        Ok(())
    }
}

impl Operator for Moments {
    fn cpu(&self, call: &mut Call) -> Result<()> {
        match call.inputs[0].size() {
            0 => call.outputs[0].fill(0),
            _ => call.widened(|call| with_type!(float call.inputs[0].dtype, T => self.compute::<T>(call))),
        }
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        match call.inputs[0].size() {
            0 => call.outputs[0].fill(0),
            _ => super::gpu::moments(call, self.0).and_then(|found| call.outputs[0].copy_from(found.view())),
        }
    }
}

struct SumOverDevices {
    name: String,
    count: usize,
}

impl Operator for SumOverDevices {
    fn writes(&self, _: Mode) -> Writes {
        Writes::Composite
    }

    fn compose(&self, _: &OpKernel, inputs: &[Array], device: Device) -> Result<Arrays> {
        let add = |terms: &[Array], results: &[Array]| {
            // Threads come in any order, which must not change the rounding.
            let mut order = heap::collect(0..terms.len())?;
            order.sort_unstable_by_key(|&at| (results[at].device().is_gpu(), results[at].device().id));
            let home = results[order[0]].device();
            let terms = heap::try_collect(order.iter().map(|&at| terms[at].clone().usable_on(home)))?;
            let sum = Op::named("add_n", &[], terms.len())?.run_to(terms, results[0].spec().clone())?;
            results.iter().try_for_each(|result| result.assign(sum.clone()))
        };
        Ok(Arrays::from_iter([pending::meet(self.name.clone(), self.count, &inputs[0], device, add)?]))
    }
}
