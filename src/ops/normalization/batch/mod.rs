//! `BatchNorm`: normalises each channel by the batch's statistics in training, and by moving ones otherwise.

mod gpu;
mod shared;
mod variants;

use self::shared::Partners;
use crate::array::{Array, Arrays};
use crate::cpu::normalization::channels::{Affine, Channels};
use crate::cpu::vector::Real;
use crate::device::Device;
use crate::engine::elementwise::functions::RSQRT;
use crate::engine::formula::Steps;
use crate::engine::prelude::*;
use crate::engine::{MovingAverage, Normalization, OpKernel, Quantizable, with_scalar};
use crate::ops::elementwise::derive;

pub fn definitions() -> impl Iterator<Item = Definition> {
    let summary = "Normalises each channel over the batch, then scales and shifts it.";
    let current = Definition::new("BatchNorm", summary, BatchNorm::new)
        .aliases(&["_npx_batch_norm"])
        .quantizable(Quantizable::Normalization)
        .inputs(&INPUTS);
    variants::definitions().into_iter().chain([current])
}

pub const INPUTS: [&str; 5] = ["data", "gamma", "beta", "moving_mean", "moving_var"];
const MOVING_MEAN: usize = 3;
const MOVING_VARIANCE: usize = 4;

parameters! {
    pub struct Parameters {
        /// Added to the variance.
        eps: f64 = f64::from(1e-3f32),
        /// The share of the moving statistics that a training step keeps.
        momentum: f32 = 0.9,
        /// Uses 1 in place of gamma.
        fix_gamma: bool = true,
        /// Uses the moving statistics in training too, and leaves them unchanged.
        use_global_stats: bool = false,
        /// Also returns the mean and the inverse of the standard deviation.
        output_mean_var: bool = false,
        /// The axis of the channels.
        axis: i32 = 1,
        /// A tuning hint, which has no effect.
        cudnn_off: bool = false,
        /// A hint for quantization, which has no effect.
        min_calib_range: Option<f32> = None,
        /// A hint for quantization, which has no effect.
        max_calib_range: Option<f32> = None,
    }
}

#[derive(Clone)]
pub struct BatchNorm {
    eps: f64,
    momentum: f32,
    fix_gamma: bool,
    use_global_stats: bool,
    output_mean_var: bool,
    axis: i32,
    /// Whether the third output is the variance, not the inverse of the standard deviation.
    gives_variance: bool,
    /// Nothing unless the batch is spread over several devices.
    partners: Option<Partners>,
    /// Whether 1.9.1 gives it to cuDNN on a GPU.
    has_cudnn_form: bool,
}

impl BatchNorm {
    pub(super) fn new(given: Parameters) -> Result<Self> {
        let Parameters { eps, momentum, fix_gamma, use_global_stats, output_mean_var, axis, .. } = given;
        Ok(Self {
            eps,
            momentum,
            fix_gamma,
            use_global_stats,
            output_mean_var,
            axis,
            gives_variance: false,
            partners: None,
            has_cudnn_form: true,
        })
    }

    fn partners(&self, mode: Mode) -> Option<&Partners> {
        self.partners.as_ref().filter(|_| self.uses_batch(mode))
    }

    fn inverse_deviation(&self, variance: f64) -> f64 {
        (variance + self.eps).sqrt().recip()
    }

    fn normalization(&self) -> Normalization {
        Normalization { eps: self.eps, fix_gamma: self.fix_gamma }
    }

    fn uses_batch(&self, mode: Mode) -> bool {
        mode.train && !self.use_global_stats
    }

    /// cuDNN updates the moving statistics in the forward pass, and 1.9.1's own code in the backward one. Programs rely
    /// on that: predicting in training mode, for Monte Carlo dropout, doesn't alter a model on a CPU.
    fn updates_in_forward(&self, mode: Mode, device: Device) -> bool {
        self.uses_batch(mode) && self.has_cudnn_form && device.is_gpu()
    }

    fn compute<T: Real>(&self, call: &mut Call) -> Result<()> {
        let [data, gamma, beta, moving_mean, moving_variance] = *leading(&mut call.inputs);
        let [output, means, inverses] = leading(&mut call.outputs);
        if data.size() == 0 {
            return means.fill(f64::NAN).and(inverses.fill(f64::NAN));
        }
        let extent = Channels::along(data.shape, resolve_axis(self.axis, data.shape.rank())?);
        let batch = self.uses_batch(call.mode).then(|| extent.moments::<T>(data.data())).transpose()?;
        let statistics = |channel: usize| {
            let moving = || [moving_mean, moving_variance].map(|moving| moving.data::<T>()[channel].to_f64());
            batch.as_ref().map_or_else(moving, |batch| batch[channel])
        };
        let (gamma, beta) = (gamma.data::<T>(), beta.data::<T>());
        let affine = |channel: usize| {
            let [mean, variance] = statistics(channel);
            self.normalization().affine([gamma[channel].to_f64(), beta[channel].to_f64(), mean, variance])
        };
        extent.apply::<T>(data.data(), None, &affine, None, output.data_mut())?;

        for (channel, (mean, inverse)) in
            means.data_mut::<T>().iter_mut().zip(inverses.data_mut::<T>()).enumerate()
        {
            let [center, variance] = statistics(channel);
            let spread = if self.gives_variance { variance } else { self.inverse_deviation(variance) };
            (*mean, *inverse) = (center.cast(), spread.cast());
        }
        Ok(())
    }
}

impl Operator for BatchNorm {
    fn ignores(&self, input: usize, mode: Mode) -> bool {
        self.is_auxiliary(input) && self.uses_batch(mode)
    }

    fn can_be_quantized(&self) -> bool {
        self.axis == 1 && !self.output_mean_var
    }

    fn primitive(&self, used: Use) -> Option<Primitive> {
        (self.axis == 1 && !self.uses_batch(used.mode))
            .then(|| Primitive::Normalization(self.normalization()))
    }

    /// `BatchNorm_v1` doesn't list the moving statistics.
    fn input_count(&self) -> Option<usize> {
        Some(INPUTS.len())
    }

    fn input_name(&self, input: usize) -> Option<String> {
        INPUTS.get(input).map(|&name| name.into())
    }

    fn outputs(&self) -> Outputs {
        Outputs { visible: if self.output_mean_var { 3 } else { 1 }, total: 3 }
    }

    fn output_name(&self, output: usize) -> Option<String> {
        Some(["output", "mean", "var"][output].into())
    }

    fn is_auxiliary(&self, input: usize) -> bool {
        input >= MOVING_MEAN
    }

    fn initializer(&self, input: usize) -> Option<&'static str> {
        match input {
            MOVING_MEAN => Some(r#"["zero", {}]"#),
            MOVING_VARIANCE => Some(r#"["one", {}]"#),
            _ => None,
        }
    }

    fn mutates(&self, input: usize, mode: Mode, device: Device) -> bool {
        self.is_auxiliary(input) && self.updates_in_forward(mode, device)
    }

    fn writes(&self, mode: Mode) -> Writes {
        if self.is_collective(mode) { Writes::Composite } else { Writes::Direct }
    }

    fn is_collective(&self, mode: Mode) -> bool {
        self.partners(mode).is_some()
    }

    fn compose(&self, kernel: &OpKernel, inputs: &[Array], device: Device) -> Result<Arrays> {
        let partners = self.partners(kernel.mode).ok_or_else(|| Error::internal("it has no partners"))?;
        let specs = [0, 1, 2].map(|input| inputs[input].spec().clone());
        let program =
            Steps::compile(&specs, |s, inputs| self.emit_shared(partners, s, inputs, &kernel.outputs))?;
        program.run(inputs, device)
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let data = shapes.same([0], [0])?;
        let Some(dims) = data.dims() else { return Ok(()) };
        let given = || (1..5).find_map(|input| shapes.input(input).size());
        let channels = [dims[resolve_axis(self.axis, dims.len())?].or_else(given)];
        (1..5).try_for_each(|input| shapes.set_flat_input(input, channels))?;
        (1..3).try_for_each(|output| shapes.set_output(output, channels))
    }

    /// The parameters and statistics of float16 data are float32.
    fn infer_types(&self, types: &mut Types) -> Result<()> {
        let Some(dtype) = types.same([0], [0])? else { return Ok(()) };
        types.require_float(0)?;
        let wide = if dtype == DType::Float16 { DType::Float32 } else { dtype };
        (1..5).try_for_each(|input| types.set_input(input, wide))?;
        types.same(1..5, 1..3).map(drop)
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        call.widened(|call| with_type!(float call.inputs[0].dtype, T => self.compute::<T>(call)))
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        self.launch(call)
    }

    fn moving_averages(&self, inputs: &[Array], outputs: &[Array], mode: Mode) -> Result<Vec<MovingAverage>> {
        let data = &inputs[0];
        if !self.uses_batch(mode) || self.updates_in_forward(mode, data.device()) || data.shape().size() == 0
        {
            return Ok(Vec::new());
        }
        let mut variance = outputs[2].snapshot()?;
        if !self.gives_variance {
            let steps = [("_power_scalar", -2.0), ("_minus_scalar", self.eps), ("_maximum_scalar", 0.0)];
            variance = steps
                .into_iter()
                .try_fold(variance, |value, (name, scalar)| with_scalar(name, value, scalar))?;
        }
        let average = |(input, statistic): (usize, Array)| MovingAverage {
            state: inputs[input].clone(),
            momentum: self.momentum.into(),
            statistic,
        };
        Ok([(MOVING_MEAN, outputs[1].snapshot()?), (MOVING_VARIANCE, variance)].map(average).into())
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let specs = [0, 1, 2].map(|input| g.spec(g.input(input)));
        let extent = Channels::along(&specs[0].shape, resolve_axis(self.axis, specs[0].shape.rank())?);
        let partners = self.partners(g.mode);
        let backward = Backward { extent, uses_batch: self.uses_batch(g.mode) && partners.is_none() };
        let mut inverse = g.output(2);
        if self.gives_variance {
            inverse = derive(g, [inverse], |[variance]| (variance + self.eps).map(&RSQRT))?;
        }
        let inputs = [g.head(0), g.input(0), g.output(1), inverse, g.input(1)];
        let inputs = &inputs[..if self.fix_gamma { 4 } else { 5 }];
        let mut gradients = g.custom("_backward_BatchNorm", backward, inputs, &specs)?;
        if let Some(partners) = partners {
            let rest = self.through_statistics(partners, g, extent, inverse, &gradients)?;
            gradients[0] = g.apply("elemwise_add", &[gradients[0], rest], &[])?;
        }
        (0..3)
            .filter(|&input| input != 1 || !self.fix_gamma)
            .try_for_each(|input| g.set(input, gradients[input]))
    }
}

/// From the head, data, mean, inverse deviation and perhaps gamma to the gradients of data, gamma and beta.
struct Backward {
    extent: Channels,
    /// Whether the statistics depend on the data.
    uses_batch: bool,
}

impl Backward {
    fn compute<T: Real>(&self, call: &mut Call) -> Result<()> {
        let [head, data, means, inverses] = leading(&mut call.inputs).map(Tensor::data::<T>);
        let gamma = call.inputs.get(4).map(|gamma| gamma.data::<T>());
        let [gradient, gamma_gradient, beta_gradient] = leading(&mut call.outputs);
        if data.is_empty() {
            return gamma_gradient.fill(0).and(beta_gradient.fill(0));
        }
        let sums = self.extent.gradient_sums(data, head, means)?;
        let count = (self.extent.outer * self.extent.inner) as f64;
        let affine = |channel: usize| {
            let (inverse, [plain, weighted]) = (inverses[channel].to_f64(), sums[channel]);
            let gain = inverse * gamma.map_or(1.0, |gamma| gamma[channel].to_f64());
            if !self.uses_batch {
                return Affine { center: 0.0, scale: gain, shift: 0.0, gain: 0.0 };
            }
            let (scale, shift) = (-gain * inverse * inverse * weighted / count, -gain * plain / count);
            Affine { center: means[channel].to_f64(), scale, shift, gain }
        };
        let (first, second) = if self.uses_batch { (data, Some(head)) } else { (head, None) };
        self.extent.apply(first, second, &affine, None, gradient.data_mut())?;
        let parameters = gamma_gradient.data_mut::<T>().iter_mut().zip(beta_gradient.data_mut::<T>());
        for (((gamma, beta), &[plain, weighted]), inverse) in parameters.zip(&*sums).zip(inverses) {
            (*gamma, *beta) = ((weighted * inverse.to_f64()).cast(), plain.cast());
        }
        Ok(())
    }
}

impl Operator for Backward {
    fn outputs(&self) -> Outputs {
        Outputs::visible(3)
    }

    fn writes(&self, _: Mode) -> Writes {
        Writes::Direct
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        call.widened(|call| with_type!(float call.inputs[0].dtype, T => self.compute::<T>(call)))
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        self.launch(call)
    }
}
