//! A straight line of kernels, which drops each value at its last use. Graphs and gradients compile to it.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::{Op, OpKernel, Specs, Writes};
use crate::array::{Array, Arrays};
use crate::device::Device;
use crate::error::{Error, Result};
use crate::memory::heap;
use crate::shape::Spec;
use crate::sync::Lock;

/// An argument of a program, or an output of one of its steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Value(pub usize);

struct Read {
    value: usize,
    is_last: bool,
}

pub struct Step {
    /// For an open step, the specs of its outputs are only as good as inference could make them.
    pub kernel: OpKernel,
    /// Whether values decide its shapes, so that each run needs [`Step::kernel_for`].
    pub is_open: bool,
    /// The last kernel of an open step, and the inputs that it was for.
    latest: Lock<Option<(Specs, Arc<OpKernel>)>>,
    /// Whatever the builder's owner wants to know the step by, such as the node that it came from.
    pub tag: usize,
    inputs: SmallVec<[Read; 3]>,
    outputs: Range<usize>,
}

impl Step {
    pub fn op(&self) -> &Op {
        &self.kernel.op
    }

    pub fn inputs(&self) -> impl Iterator<Item = Value> {
        self.inputs.iter().map(|used| Value(used.value))
    }

    pub fn outputs(&self) -> impl Iterator<Item = Value> {
        self.outputs.clone().map(Value)
    }

    pub fn kernel_for<'a>(&self, inputs: impl Iterator<Item = &'a Array> + Clone) -> Result<Arc<OpKernel>> {
        let specs = inputs.clone().map(Array::spec);
        if let Some((_, kernel)) = self.latest.lock().as_ref().filter(|last| last.0.iter().eq(specs.clone()))
        {
            return Ok(kernel.clone());
        }
        let kernel = Arc::new(OpKernel::for_arrays(self.op().clone(), inputs, [].iter(), self.kernel.mode)?);
        if !self.op().is_data_dependent() {
            drop(self.latest.replace(Some((heap::collect_small(specs.cloned())?, kernel.clone()))));
        }
        Ok(kernel)
    }
}

#[derive(Default)]
pub struct Builder {
    specs: Vec<Spec>,
    arguments: usize,
    steps: Vec<Step>,
}

impl Builder {
    /// Argument `i` is `Value(i)`.
    pub fn new(arguments: impl IntoIterator<Item = Spec>) -> Result<Self> {
        let specs = heap::collect(arguments)?;
        Ok(Self { arguments: specs.len(), specs, steps: Vec::new() })
    }

    pub fn spec(&self, value: Value) -> &Spec {
        &self.specs[value.0]
    }

    /// Returns the step's first output; the others follow it.
    pub fn push(&mut self, kernel: OpKernel, inputs: &[Value], tag: usize, is_open: bool) -> Result<Value> {
        let first = self.specs.len();
        heap::reserve(&mut self.specs, kernel.outputs.len())?;
        self.specs.extend(kernel.outputs.iter().cloned());
        let inputs = heap::collect_small(inputs.iter().map(|value| Read { value: value.0, is_last: false }))?;
        let (outputs, latest) = (first..self.specs.len(), Lock::default());
        heap::push(&mut self.steps, Step { kernel, is_open, latest, tag, inputs, outputs })?;
        Ok(Value(first))
    }

    pub fn step_count(&self) -> usize {
        self.steps.len()
    }

    /// A step's operator, its inputs and its outputs.
    pub fn step(&self, step: usize) -> Result<(Op, Vec<Value>, Vec<Value>)> {
        let step = &self.steps[step];
        Ok((step.op().clone(), heap::collect(step.inputs())?, heap::collect(step.outputs())?))
    }

    /// Leaves out the steps that no result depends on.
    pub fn finish(mut self, results: &[Value]) -> Result<Program> {
        let mut is_used = heap::filled(false, self.specs.len())?;
        let visit = |used: &mut Read, is_used: &mut [bool]| {
            used.is_last = !std::mem::replace(&mut is_used[used.value], true);
        };
        let mut results = heap::collect(results.iter().map(|value| Read { value: value.0, is_last: false }))?;
        results.iter_mut().rev().for_each(|used| visit(used, &mut is_used));
        self.steps.reverse();
        self.steps.retain_mut(|step| {
            let is_needed = is_used[step.outputs.clone()].contains(&true);
            step.inputs.iter_mut().rev().filter(|_| is_needed).for_each(|used| visit(used, &mut is_used));
            is_needed
        });
        self.steps.reverse();
        Ok(Program { specs: self.specs, arguments: self.arguments, steps: self.steps, results, is_used })
    }
}

pub struct Program {
    specs: Vec<Spec>,
    arguments: usize,
    steps: Vec<Step>,
    results: Vec<Read>,
    is_used: Vec<bool>,
}

/// The values of a program that is partway through. `V` is an array, with or without its place on the tape.
pub struct Run<V> {
    values: Vec<Option<V>>,
    next: usize,
}

impl Program {
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    pub fn results(&self) -> impl Iterator<Item = Value> {
        self.results.iter().map(|used| Value(used.value))
    }

    /// Of its arguments, then of its steps' outputs.
    pub fn specs(&self) -> &[Spec] {
        &self.specs
    }

    pub fn uses(&self, argument: usize) -> bool {
        self.is_used[argument]
    }

    /// Asks for the arguments that the program uses.
    pub fn start<V>(&self, mut argument: impl FnMut(usize) -> Result<V>) -> Result<Run<V>> {
        let value =
            |value| (value < self.arguments && self.is_used[value]).then(|| argument(value)).transpose();
        Ok(Run { values: heap::try_collect((0..self.is_used.len()).map(value))?, next: 0 })
    }

    /// Gives the next step and its inputs to `apply`, which returns its outputs. Returns how many steps remain.
    pub fn advance<V: Clone>(
        &self,
        run: &mut Run<V>,
        apply: impl FnOnce(&Step, SmallVec<[V; 3]>) -> Result<SmallVec<[V; 3]>>,
    ) -> Result<usize> {
        if let Some(step) = self.steps.get(run.next) {
            // Each value that stays live takes some heap, whichever way its kernel runs.
            heap::check()?;
            let inputs = heap::try_collect_small(step.inputs.iter().map(|used| run.fetch(used)))?;
            for (value, output) in step.outputs.clone().zip(apply(step, inputs)?) {
                run.values[value] = self.is_used[value].then_some(output);
            }
            run.next += 1;
        }
        Ok(self.steps.len() - run.next)
    }

    /// Runs the remaining steps, and returns the results.
    pub fn finish<V: Clone>(
        &self,
        mut run: Run<V>,
        mut apply: impl FnMut(&Step, SmallVec<[V; 3]>) -> Result<SmallVec<[V; 3]>>,
    ) -> Result<Vec<V>> {
        while self.advance(&mut run, &mut apply)? > 0 {}
        heap::try_collect(self.results.iter().map(|used| run.fetch(used)))
    }

    /// Runs it whole, and off the tape.
    pub fn run(&self, inputs: &[Array], device: Device) -> Result<Arrays> {
        let run = self.start(|input| Ok(inputs[input].clone()))?;
        heap::collect_small(
            self.finish(run, |step, mut inputs| step.kernel.run_reusing(&mut inputs, device))?,
        )
    }

    pub fn multiplications(&self) -> f64 {
        let of = |step: &Step| {
            let inputs: SmallVec<[&Spec; 8]> =
                step.inputs().take(8).map(|Value(input)| &self.specs[input]).collect();
            step.kernel.outputs.first().map_or(0.0, |output| step.op().multiplications(&inputs, output))
        };
        self.steps.iter().map(of).sum()
    }

    /// The most bytes that the steps' outputs and scratch take at once on the CPU, if nothing is recorded.
    pub fn peak_bytes(&self) -> Result<usize> {
        // For each value, the one whose memory it uses, and for each of those, how many values use it.
        let (mut owners, mut users) =
            (heap::collect(0..self.specs.len())?, heap::filled(1usize, self.specs.len())?);
        users[..self.arguments].fill(usize::MAX / 2);
        let (mut live, mut peak) = (0usize, 0);
        for step in &self.steps {
            let OpKernel { op, outputs, mode, .. } = &step.kernel;
            let is_spare = |used: &&Read| {
                let (spec, owner) = (&self.specs[used.value], owners[used.value]);
                used.is_last
                    && users[owner] == 1
                    && (spec.shape.size(), spec.bytes()) == (outputs[0].shape.size(), outputs[0].bytes())
            };
            let reused = match op.writes(*mode) {
                Writes::View => step.inputs.first(),
                Writes::ElementWise => step.inputs.iter().find(is_spare),
                Writes::Update { .. } => step.inputs.first().filter(is_spare),
                _ => None,
            };
            if let Some(reused) = reused {
                owners[step.outputs.start] = owners[reused.value];
                users[owners[reused.value]] += 1;
            }
            let fresh = outputs.iter().skip(usize::from(reused.is_some()));
            live = fresh.fold(live, |live, spec| live.saturating_add(spec.bytes()));
            let inputs = heap::collect(step.inputs.iter().map(|used| &self.specs[used.value]))?;
            peak = peak.max(live.saturating_add(op.scratch_bytes(&inputs, outputs)));
            let unused = step.outputs.clone().filter(|&value| !self.is_used[value]);
            for value in step.inputs.iter().filter(|used| used.is_last).map(|used| used.value).chain(unused) {
                users[owners[value]] -= 1;
                if users[owners[value]] == 0 {
                    live = live.saturating_sub(self.specs[owners[value]].bytes());
                }
            }
        }
        Ok(peak)
    }
}

impl<V: Clone> Run<V> {
    fn fetch(&mut self, used: &Read) -> Result<V> {
        let slot = &mut self.values[used.value];
        let value = if used.is_last { slot.take() } else { slot.clone() };
        value.ok_or_else(|| Error::internal("a step needs a value that was not computed"))
    }
}
