//! The operator that updates one weight or several.
//!
//! Its inputs are a group for each weight (the weight, its gradient, its states and, in mixed precision, its float32
//! copy), followed by any settings that are arrays.

use super::gpu::{GpuTargets, run_all};
use super::lamb::{Bounds, norms};
use super::rules::{Rule, Step};
use super::sweep::Targets;
use crate::engine::elementwise::{Elements, GpuElements};
use crate::engine::prelude::*;
use crate::memory::heap;
use crate::ops::sparse::lazy_update;

/// The names of a group's inputs.
pub type Group = &'static [&'static str];

/// Where settings come from, besides the parameters.
#[derive(Clone, Copy)]
pub enum Settings {
    Fixed,
    /// Two inputs hold each weight's learning rate and decay.
    Preloaded,
    /// An input holds the gradient's factor. Nothing is updated if that is zero or not finite.
    Rescaled,
    /// The learning rate is scaled by LAMB's trust ratio.
    Trusted(Bounds),
}

/// What an update of one weight does with a `row_sparse` gradient.
#[derive(Clone, Copy)]
pub enum Laziness {
    /// Its result is dense.
    None,
    /// Its result has the weight's format. If the parameter `lazy_update` says so and the states have that format too,
    /// only the gradient's rows change.
    Optional(bool),
    /// Only the gradient's rows change, if every input is `row_sparse`.
    AllSparse,
}

pub struct Update {
    group: Group,
    /// The number of weights, for an operator that takes a list.
    count: Option<usize>,
    /// One for each weight, or one for all.
    steps: Vec<Step>,
    settings: Settings,
    laziness: Laziness,
}

impl Update {
    pub fn one(group: Group, step: Step) -> Self {
        Self { group, count: None, steps: vec![step], settings: Settings::Fixed, laziness: Laziness::None }
    }

    /// `lists` names the parameters that have an entry for each weight, and gives their lengths.
    pub fn many(
        group: Group,
        (key, count): (&str, i32),
        lists: &[(&str, usize)],
        step: impl Fn(usize) -> Step,
    ) -> Result<Self> {
        ensure!(count > 0, "{key} is {count}, but must be positive");
        let count = count as usize;
        if let Some((name, len)) = lists.iter().find(|list| list.1 != count) {
            bail!("{name} has {len} entries, but {key} is {count}");
        }
        let steps = heap::collect((0..if lists.is_empty() { 1 } else { count }).map(step))?;
        Ok(Self { group, count: Some(count), steps, settings: Settings::Fixed, laziness: Laziness::None })
    }

    pub fn with(self, settings: Settings) -> Self {
        Self { settings, ..self }
    }

    pub fn with_laziness(self, laziness: Laziness) -> Self {
        Self { laziness, ..self }
    }

    fn weights(&self) -> usize {
        self.count.unwrap_or(1)
    }

    fn step(&self, weight: usize) -> Step {
        self.steps[weight.min(self.steps.len() - 1)]
    }

    fn is_mixed(&self) -> bool {
        self.group.last() == Some(&"weight32")
    }

    /// How many inputs belong to groups.
    fn grouped(&self) -> usize {
        self.weights() * self.group.len()
    }

    fn trailing(&self) -> Group {
        match self.settings {
            Settings::Preloaded => &["lrs", "wds"],
            Settings::Rescaled => &["rescale_grad"],
            _ => &[],
        }
    }
}

impl Operator for Update {
    fn sparse(&self, inputs: Operands) -> Option<Sparse<'_>> {
        let &[weight @ (Format::Dense | Format::RowSparse), Format::RowSparse, ref states @ ..] =
            inputs.formats
        else {
            return None;
        };
        match self.laziness {
            Laziness::Optional(true) if states.iter().all(|&state| state == weight) => {
                Some(lazy_update(weight))
            }
            Laziness::Optional(_) => Some(Sparse::converted(weight)),
            Laziness::AllSparse if inputs.are_alike() => Some(lazy_update(weight)),
            _ => None,
        }
    }

    fn input_count(&self) -> Option<usize> {
        Some(self.grouped() + self.trailing().len())
    }

    fn input_name(&self, input: usize) -> Option<String> {
        let width = self.group.len();
        match (input.checked_sub(self.grouped()), self.count) {
            (Some(extra), _) => self.trailing().get(extra).map(|&name| name.into()),
            (None, Some(_)) => Some(format!("{}_{}", self.group[input % width], input / width)),
            (None, None) => Some(self.group[input].into()),
        }
    }

    fn outputs(&self) -> Outputs {
        Outputs::visible(self.weights())
    }

    fn is_auxiliary(&self, input: usize) -> bool {
        input < self.grouped() && input % self.group.len() >= 2
    }

    fn writes(&self, _: Mode) -> Writes {
        Writes::Update { stride: self.group.len() }
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let width = self.group.len();
        (0..self.weights()).try_for_each(|at| shapes.same(at * width..(at + 1) * width, [at]).map(drop))?;
        let len = if let Settings::Preloaded = self.settings { self.weights() } else { 1 };
        for input in self.grouped()..shapes.input_count() {
            if shapes.input(input).size() != Some(len) {
                shapes.set_input(input, [Some(len)])?;
            }
        }
        Ok(())
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        let width = self.group.len();
        for (weight, first) in (0..self.grouped()).step_by(width).enumerate() {
            let alike = if self.is_mixed() { 2 } else { width };
            types.suggest_input(first, types.input(first + 1).or(types.input(0)));
            types.same(first..first + alike, [weight])?;
            types.require_float(first)?;
            (first + alike..first + width).try_for_each(|state| types.set_input(state, DType::Float32))?;
        }
        for input in self.grouped()..types.input_count() {
            types.suggest_input(input, Some(DType::Float32));
        }
        Ok(())
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let setting = |input: usize, at| Elements::from(call.inputs[self.grouped() + input]).get(at) as f32;
        if matches!(self.settings, Settings::Rescaled) && (setting(0, 0) == 0.0 || !setting(0, 0).is_finite())
        {
            return Ok(());
        }
        let (width, mut rest) = (self.group.len(), &mut call.states[..]);
        for (at, weight) in call.outputs.iter_mut().enumerate() {
            let states = rest.split_off_mut(..width - 2).unwrap_or_default();
            let (targets, gradient) =
                (Targets::new(weight, states, self.is_mixed()), call.inputs[at * width + 1]);
            let mut step = self.step(at);
            match (self.settings, step.rule) {
                (Settings::Preloaded, ..) => (step.lr, step.wd) = (setting(0, at), setting(1, at)),
                (Settings::Rescaled, ..) => step.rescale = setting(0, 0),
                (Settings::Trusted(bounds), Rule::Lamb(moments)) => {
                    let direction = Step { rule: Rule::LambDirection(moments), ..step };
                    step.lr *= bounds.trust(norms(direction, &targets, gradient));
                }
                _ => {}
            }
            targets.update(step, gradient);
        }
        Ok(())
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        let width = self.group.len();
        let setting = |input: usize, at| GpuElements::at(call.inputs[self.grouped() + input], at);
        let arrays = |at: usize| {
            let states = &call.states[at * (width - 2)..][..width - 2];
            (GpuTargets::new(&call.outputs[at], states, self.is_mixed()), call.inputs[at * width + 1])
        };
        // Norms take memory, so all are measured before any weight changes.
        let norms = heap::try_collect((0..self.weights()).filter_map(|at| {
            let Rule::Lamb(moments) = self.step(at).rule else { return None };
            let (targets, gradient) = arrays(at);
            Some(targets.measure(Step { rule: Rule::LambDirection(moments), ..self.step(at) }, gradient))
        }))?;
        let job = |at: usize| {
            let (targets, gradient) = arrays(at);
            let mut job = targets.job(self.step(at), gradient);
            match self.settings {
                Settings::Fixed => {}
                Settings::Preloaded => (job.lr_array, job.wd_array) = (setting(0, at), setting(1, at)),
                Settings::Rescaled => job.rescale_array = setting(0, 0),
                Settings::Trusted(bounds) => {
                    job = job.trusting(norms[at].each_ref().map(Buffer::view), bounds)
                }
            }
            job
        };
        match self.weights() {
            1 => arrays(0).0.run(&job(0)),
            count => run_all(call, &heap::collect((0..count).map(job))?),
        }
    }
}
