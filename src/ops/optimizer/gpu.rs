//! Runs a step over a weight, its gradient and its states on a GPU, with kernels/optimizer.cu.

use bytemuck::{Pod, Zeroable};

use super::lamb::Bounds;
use super::rules::{MAX_STATES, Moments, Rule, Step};
use crate::cuda::{Grid, Kernel};
use crate::device::Device;
use crate::engine::elementwise::{GpuElements, launch_code};
use crate::engine::prelude::*;
use crate::ops::reduce::euclidean_norms;

/// One weight's update.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Job {
    /// What the step reads as the weight.
    pub weight: GpuElements,
    gradient: GpuElements,
    states: [GpuElements; MAX_STATES],
    result: GpuElements,
    /// In mixed precision, the caller's weight, which is rounded from the float32 one.
    rounded: GpuElements,
    /// Single elements that replace the settings of the same names.
    pub lr_array: GpuElements,
    pub wd_array: GpuElements,
    /// Nothing is updated if it is zero or not finite.
    pub rescale_array: GpuElements,
    /// Those of the weight and of the direction, whose ratio scales the learning rate.
    norms: [GpuElements; 2],
    size: usize,
    corrections: [f64; 2],
    epsilon: f64,
    lr: f32,
    wd: f32,
    rescale: f32,
    clip: f32,
    /// The settings that only this rule has.
    own: [f32; 3],
    bounds: [f32; 2],
    rule: u32,
    /// Whether only `result` is written.
    is_trial: u64,
}

/// A rule's name in the kernel, its own settings, and its running means if it has them.
fn describe(rule: Rule) -> (&'static str, [f32; 3], Moments) {
    let plain = |name, own, epsilon: f32| (name, own, Moments::new(0.0, 0.0, epsilon));
    let adaptive = |name, moments: Moments, third| (name, [moments.beta1, moments.beta2, third], moments);
    match rule {
        Rule::Sgd => plain("Sgd", [0.0; 3], 0.0),
        Rule::Momentum(momentum) => plain("Momentum", [momentum, 0.0, 0.0], 0.0),
        Rule::Nesterov(momentum) => plain("Nesterov", [momentum, 0.0, 0.0], 0.0),
        Rule::SignSgd => plain("SignSgd", [0.0; 3], 0.0),
        Rule::Signum { momentum, wd_lh } => plain("Signum", [momentum, wd_lh, 0.0], 0.0),
        Rule::Adam(moments) => adaptive("Adam", moments, 0.0),
        Rule::AdamW { moments, eta } => adaptive("AdamW", moments, eta),
        Rule::LambDirection(moments) => adaptive("LambDirection", moments, 0.0),
        Rule::Lamb(moments) => adaptive("Lamb", moments, 0.0),
        Rule::Ftml(moments) => adaptive("Ftml", moments, 0.0),
        Rule::Ftrl { lambda1, beta } => plain("Ftrl", [lambda1, beta, 0.0], 0.0),
        Rule::RmsProp { gamma1, epsilon, clip_weights } => {
            plain("RmsProp", [gamma1, 0.0, clip_weights], epsilon)
        }
        Rule::CentredRmsProp { gamma1, gamma2, epsilon, clip_weights } => {
            plain("CentredRmsProp", [gamma1, gamma2, clip_weights], epsilon)
        }
    }
}

/// The arrays that one weight's update writes.
pub struct GpuTargets<'a> {
    weight: Tensor<'a>,
    states: &'a [TensorMut<'a>],
    rounded: GpuElements,
}

impl<'a> GpuTargets<'a> {
    /// If `is_mixed`, the last of the states is the weight in float32.
    pub fn new(weight: &'a TensorMut, states: &'a [TensorMut], is_mixed: bool) -> Self {
        match states.split_last().filter(|_| is_mixed) {
            Some((master, states)) => Self { weight: master.view(), states, rounded: weight.into() },
            None => Self { weight: weight.view(), states, rounded: GpuElements::default() },
        }
    }

    pub fn job(&self, step: Step, gradient: Tensor) -> Job {
        let (Step { lr, wd, rescale, clip, .. }, (name, own, moments)) = (step, describe(step.rule));
        Job {
            weight: self.weight.into(),
            gradient: gradient.into(),
            states: std::array::from_fn(|at| self.states.get(at).map(Into::into).unwrap_or_default()),
            result: self.weight.into(),
            rounded: self.rounded,
            size: self.weight.size(),
            corrections: moments.corrections(),
            epsilon: moments.epsilon,
            lr,
            wd,
            rescale,
            clip,
            own,
            rule: launch_code(name),
            ..Job::zeroed()
        }
    }

    fn computed(&self) -> (DType, Device) {
        (
            if self.weight.dtype == DType::Float64 { DType::Float64 } else { DType::Float32 },
            self.weight.device(),
        )
    }

    pub fn run(&self, job: &Job) -> Result<()> {
        let (computed, device) = self.computed();
        Kernel::new("optimizer", "update").of(computed).launch(device.id, Grid::quads(job.size), &[job])
    }

    /// The norms of the weight and of what `step` would make of it. Nothing is changed.
    pub fn measure(&self, step: Step, gradient: Tensor) -> Result<[Buffer; 2]> {
        let (computed, device) = self.computed();
        let moved = Buffer::new(Spec::new(self.weight.shape.clone(), computed), device)?;
        self.run(&Job { result: moved.view().into(), is_trial: 1, ..self.job(step, gradient) })?;
        let norm = |data| euclidean_norms(data, |_| true, 0.0, DType::Float64);
        Ok([norm(self.weight)?, norm(moved.view())?])
    }
}

pub fn run_all(call: &Call, jobs: &[Job]) -> Result<()> {
    let (largest, mut few) =
        (Grid::quads(jobs.iter().map(|job| job.size).max().unwrap_or(0)), [Job::zeroed(); 12]);
    // A list in memory could fail a step between two of its calls. The frontend gives SGD four weights in each.
    let Some(room) = few.get_mut(..jobs.len()) else {
        return call.launch_all(Kernel::new("optimizer", "update_all"), largest, jobs);
    };
    room.copy_from_slice(jobs);
    Kernel::new("optimizer", "update_few").launch(call.device.id, largest.for_each_of(jobs.len()), &[&few])
}

impl Job {
    pub fn trusting(self, norms: [Tensor; 2], Bounds(least, most): Bounds) -> Self {
        Self { norms: norms.map(Into::into), bounds: [least, most], ..self }
    }
}
