//! LAMB, which scales each weight's step by a ratio of norms: in two phases for one weight, or fused for many.

use super::gpu::GpuTargets;
use super::rules::{Moments, Rule, Step};
use super::sweep::{TASK, Targets};
use super::tables::{MIXED_MOMENTS, MOMENTS, many};
use super::update::{Group, Settings, Update};
use crate::cpu::threads;
use crate::engine::elementwise::{Elements, Staging};
use crate::engine::prelude::*;

hyperparameters! {
    First: [beta1 beta2 {#[doc = "Keeps the divisor from zero."] epsilon: f32 = 1e-6} t bias_correction
        {#[doc = "The weight decay."] wd: f32} rescale_grad clip_gradient];
    Second: [lr lower_bound upper_bound];
    Fused: [{#[doc = "The learning rate of each weight."] learning_rates: Tuple<f32>} beta1 beta2
        {#[doc = "Keeps the divisor from zero."] epsilon: f32 = 1e-6}
        wds rescale_grad lower_bound upper_bound clip_gradient bias_correction
        {#[doc = "The number of each weight's step, from 1."] step_count: Tuple<i64>}
        {#[doc = "The number of weights."] num_tensors: i32 = 1}];
}

pub fn definitions() -> Vec<Definition> {
    let first = |name, summary, is_mixed| {
        let build = move |p: First| {
            let moments =
                Moments::new(p.beta1, p.beta2, p.epsilon).corrected(p.bias_correction.then_some(p.t.into()));
            let rule = Rule::LambDirection(moments);
            let step = Step { rule, lr: 0.0, wd: p.wd, rescale: p.rescale_grad, clip: p.clip_gradient };
            Ok(Direction { step, is_mixed })
        };
        Definition::new(name, summary, build).inputs(if is_mixed { MIXED_MOMENTS } else { MOMENTS })
    };
    let second = |name, summary, is_mixed| {
        let build =
            move |p: Second| Ok(Move { lr: p.lr, bounds: Bounds(p.lower_bound, p.upper_bound), is_mixed });
        Definition::new(name, summary, build)
            .inputs(&["weight", "g", "r1", "r2", "weight32"][..4 + usize::from(is_mixed)])
    };
    vec![
        first("lamb_update_phase1", "Updates LAMB's moments, and returns its direction.", false),
        first("mp_lamb_update_phase1", "lamb_update_phase1 in mixed precision.", true),
        second("lamb_update_phase2", "Moves the weight against `g`, by the ratio of two norms.", false),
        second("mp_lamb_update_phase2", "lamb_update_phase2 in mixed precision.", true),
        many("_multi_lamb_update", "A step of LAMB for many weights.", MOMENTS, fused),
        many("_multi_mp_lamb_update", "LAMB for many weights, in mixed precision.", MIXED_MOMENTS, fused),
    ]
}

fn fused(group: Group, p: Fused) -> Result<Update> {
    let lists = [
        ("learning_rates", p.learning_rates.len()),
        ("wds", p.wds.len()),
        ("step_count", p.step_count.len()),
    ];
    let step = |at: usize| {
        let moments = Moments::new(p.beta1, p.beta2, p.epsilon)
            .corrected(p.bias_correction.then_some(p.step_count[at]));
        let (lr, wd) = (p.learning_rates[at], p.wds[at]);
        Step { rule: Rule::Lamb(moments), lr, wd, rescale: p.rescale_grad, clip: p.clip_gradient }
    };
    let settings = Settings::Trusted(Bounds(p.lower_bound, p.upper_bound));
    Ok(Update::many(group, ("num_tensors", p.num_tensors), &lists, step)?.with(settings))
}

/// The least and the greatest value of a weight's norm. A negative one is no bound.
#[derive(Clone, Copy)]
pub struct Bounds(pub f32, pub f32);

impl Bounds {
    /// The factor of the learning rate, from the norms of the weight and of the direction.
    pub fn trust(self, [weight, direction]: [f64; 2]) -> f32 {
        let weight = if self.0 >= 0.0 { weight.max(self.0.into()) } else { weight };
        let weight = if self.1 >= 0.0 { weight.min(self.1.into()) } else { weight };
        if weight == 0.0 || direction == 0.0 { 1.0 } else { (weight / direction) as f32 }
    }
}

/// The norms of the weight and of what `step` would make of it. It works on copies of small blocks, on the stack, since
/// an update must not run out of memory between two weights.
pub fn norms(step: Step, targets: &Targets, gradient: Tensor) -> [f64; 2] {
    const ROUND: usize = 256;
    let (tasks, gradient, mut totals) = (targets.len().div_ceil(TASK), Elements::from(gradient), [0.0; 2]);
    for first in (0..tasks).step_by(ROUND) {
        let sums = &mut [[0.0; 2]; ROUND][..ROUND.min(tasks - first)];
        threads::for_each_chunk(sums, 1, |task, sums| {
            sums[0] = match targets.dtype() {
                DType::Float64 => squares::<f64>(step, targets, gradient, (first + task) * TASK),
                _ => squares::<f32>(step, targets, gradient, (first + task) * TASK),
            };
        });
        totals =
            sums.iter().fold(totals, |[weight, direction], sums| [weight + sums[0], direction + sums[1]]);
    }
    totals.map(f64::sqrt)
}

fn squares<T: Float>(step: Step, targets: &Targets, gradient: Elements, start: usize) -> [f64; 2] {
    let (mut stagings, mut sums) = (<[Staging; 4]>::default(), [0.0; 2]);
    let (end, capacity) = (targets.len().min(start + TASK), Staging::capacity::<T>());
    let sum = |block: &[T]| block.iter().map(|x| x.to_f64() * x.to_f64()).sum::<f64>();
    for at in (start..end).step_by(capacity) {
        let mut blocks = stagings.each_mut().map(|staging| staging.first::<T>(capacity.min(end - at)));
        let sources = [gradient, targets.elements(0), targets.elements(1), targets.elements(2)];
        sources.iter().zip(&mut blocks).for_each(|(source, block)| source.load(at, block));
        let [gradients, weights, means, variances] = blocks;
        sums[0] += sum(weights);
        step.apply(weights, gradients, &mut [means, variances, &mut []]);
        sums[1] += sum(weights);
    }
    sums
}

/// In mixed precision, the first `narrow` inputs have the weight's type and the rest are float32.
fn mixed_types(types: &mut Types, narrow: usize) -> Result<()> {
    types.same(0..narrow, [])?;
    (narrow..types.input_count()).try_for_each(|input| types.set_input(input, DType::Float32))
}

/// The first phase.
struct Direction {
    step: Step,
    is_mixed: bool,
}

impl Operator for Direction {
    fn is_auxiliary(&self, input: usize) -> bool {
        matches!(input, 2 | 3)
    }

    fn writes(&self, _: Mode) -> Writes {
        Writes::Direct
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.require_float(0)?;
        if self.is_mixed {
            mixed_types(types, 2).and_then(|()| types.set_output(0, DType::Float32))
        } else {
            types.all_same()
        }
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        call.outputs[0].copy_from(call.inputs[if self.is_mixed { 4 } else { 0 }])?;
        Targets::new(&mut call.outputs[0], &mut call.states, false).update(self.step, call.inputs[1]);
        Ok(())
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        let targets = GpuTargets::new(&call.outputs[0], &call.states, false);
        let mut job = targets.job(self.step, call.inputs[1]);
        job.weight = call.inputs[if self.is_mixed { 4 } else { 0 }].into();
        targets.run(&job)
    }
}

fn descent(lr: f32) -> Step {
    Step { rule: Rule::Sgd, lr, wd: 0.0, rescale: 1.0, clip: -1.0 }
}

/// The second phase.
struct Move {
    lr: f32,
    bounds: Bounds,
    is_mixed: bool,
}

impl Operator for Move {
    fn is_auxiliary(&self, input: usize) -> bool {
        input == 4
    }

    fn writes(&self, _: Mode) -> Writes {
        Writes::Update { stride: 1 }
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.same([0, 1].into_iter().chain(4..shapes.input_count()), [0])?;
        for norm in [2, 3] {
            if shapes.input(norm).size() != Some(1) {
                shapes.set_input(norm, [Some(1)])?;
            }
        }
        Ok(())
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.same([0], [0])?;
        types.require_float(0)?;
        if self.is_mixed { mixed_types(types, 1) } else { types.all_same() }
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let trust = self.bounds.trust([2, 3].map(|norm| Elements::from(call.inputs[norm]).get(0)));
        let step = descent(self.lr * trust);
        Targets::new(&mut call.outputs[0], &mut call.states, self.is_mixed).update(step, call.inputs[1]);
        Ok(())
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        let [_, direction, norms @ ..] = *leading::<4, _>(&mut call.inputs);
        let targets = GpuTargets::new(&call.outputs[0], &call.states, self.is_mixed);
        targets.run(&targets.job(descent(self.lr), direction).trusting(norms, self.bounds))
    }
}
