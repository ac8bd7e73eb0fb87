//! What operators tell the passes that rewrite a graph, and the operator that stands for a constant part of one.

use super::prelude::*;
use super::{Kernel, Op, Program};
use crate::array::{Array, Arrays};
use crate::device::Device;
use crate::memory::derived::Origin;
use crate::memory::heap;

/// An operator at one place in a graph.
#[derive(Clone, Copy)]
pub struct Use<'a> {
    pub op: &'a Op,
    pub inputs: &'a [&'a Spec],
    /// The first.
    pub output: &'a Spec,
    pub mode: Mode,
}

/// An operator that does the work of several, of which each reads the result of the one before.
pub trait Fusion: Operator + Sized {
    /// Whether it is of use even if it takes over no second operator.
    const STANDS_ALONE: bool;

    fn start(first: Use) -> Option<Self>;

    /// Takes over `next`, whose input number `position` is the result so far, if it can. Its other inputs then
    /// become the next inputs of this operator.
    fn absorb(&mut self, next: Use, position: usize) -> bool;
}

/// An operator for images whose axis 1 has been moved to the end. Those are its first output and the inputs of that
/// rank, but for a convolution's weight.
pub struct ChannelsLast {
    pub op: Op,
    /// Whether it is a convolution, and so gains by the layout.
    pub leads: bool,
}

impl ChannelsLast {
    pub fn following(used: Use, operator: impl Operator) -> Self {
        Self { op: Op::unregistered(used.op.name(), operator), leads: false }
    }

    /// For an operator that treats all axes alike.
    pub fn unchanged(used: Use) -> Option<Self> {
        let fits = |input: &&Spec| input.shape.rank() == used.output.shape.rank() || input.shape.size() == 1;
        used.inputs.iter().all(fits).then(|| Self { op: used.op.clone(), leads: false })
    }

    pub fn moves(&self, position: usize, input: &Spec, output: &Spec) -> bool {
        input.shape.rank() == output.shape.rank() && !(self.leads && position == 1)
    }
}

/// What an operator's results depend on.
#[derive(Clone, Copy, PartialEq)]
pub enum Reads {
    Shapes,
    /// The values of its inputs alone, none of which makes it fail.
    Values,
    /// Perhaps random numbers, state or the program's own code.
    More,
}

/// A program whose one result is the same in every run. It is run again only when the pool has taken its copy back.
pub struct Folded {
    program: Program,
    origin: Origin,
}

impl Folded {
    pub fn new(program: Program) -> Self {
        Self { program, origin: Origin::default() }
    }
}

impl Operator for Folded {
    fn writes(&self, _: Mode) -> Writes {
        Writes::Composite
    }

    fn scratch_bytes(&self, _: &[&Spec], outputs: &[Spec]) -> usize {
        self.program.peak_bytes().unwrap_or(0).saturating_sub(outputs[0].bytes())
    }

    fn compose(&self, kernel: &Kernel, inputs: &[Array], device: Device) -> Result<Arrays> {
        let is_sound = |arrays: &[Array]| Array::provenance(arrays).is_ok_and(|value| value.is_clean());
        // First the result, because the pool can't take back a copy that is in use.
        let mut result = Buffer::new(kernel.outputs[0].clone(), device)?;
        if let Some(copy) = self.origin.find::<u8>(Default::default()).filter(|_| is_sound(inputs)) {
            result.view_mut().copy_from_host(&copy)?;
            return Ok(Arrays::from_iter([result.into()]));
        }
        drop(result);
        let run = self.program.start(|input| Ok(inputs[input].clone()))?;
        let results = self.program.finish(run, |step, inputs| step.kernel.run(&inputs, device))?;
        if is_sound(&results) {
            results[0].read(|result| {
                let bytes = result.bytes();
                self.origin.derive(Default::default(), bytes.len(), |copy| copy.copy_from_slice(bytes));
                Ok(())
            })?;
        }
        heap::collect_small(results)
    }
}
