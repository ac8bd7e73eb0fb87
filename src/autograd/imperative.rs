//! Calls of one operator on arrays, recorded if the calling thread is recording.

use std::sync::Arc;

use super::NDArray;
use super::recompute::Step;
use super::tape::{Inputs, Keep, Traceds, record_into};
use crate::array::{Array, Arrays};
use crate::device::Device;
use crate::engine::{Definition, recent};
use crate::error::{Error, Result};
use crate::memory::heap;
use crate::mode::Mode;
use crate::parameters::Pairs;

/// Runs an operator. With no `targets` the visible outputs go to the empty `results`, and otherwise it writes to them.
///
/// The lists are lent, because moving them through each layer would be much of a small call's time.
#[inline]
pub fn invoke(
    definition: &'static Definition,
    pairs: Pairs,
    inputs: &mut Inputs,
    targets: &[Arc<NDArray>],
    results: &mut Traceds,
) -> Result<()> {
    let mode = Mode::current();
    let keep = (mode.recording && !inputs.arrays.is_empty()).then_some(Keep::Value);
    let existing: Arrays =
        heap::try_collect_small(targets.iter().map_while(|target| target.contents().transpose()))?;
    let arrays = inputs.arrays.iter();
    let kernel = recent::kernel(definition, pairs, arrays, existing.iter().map(Array::spec), mode)?;
    let (name, outputs) = (definition.name, kernel.op.outputs());
    ensure!(
        [0, outputs.visible, outputs.total].contains(&targets.len()),
        "{name} has {} outputs, but {} arrays were given for them",
        outputs.visible,
        targets.len()
    );
    if mode.recording {
        targets
            .iter()
            .try_for_each(|target| target.check_recordable().map_err(|error| error.during(name)))?;
    }
    let device = match (inputs.arrays.first(), existing.first()) {
        (Some(input), _) => input.device().for_results(),
        (None, Some(target)) => target.device(),
        (None, None) => kernel.op.device().unwrap_or(Device::CPU),
    };
    let run = |inputs: &mut [Array]| match &existing[..] {
        [] => kernel.run_apart(inputs, device),
        existing => kernel.run_into(inputs, existing, device),
    };
    let run = |inputs: &mut [Array]| Step::around(&kernel, inputs, device, mode.recording, run);
    record_into(&kernel, inputs, device, keep, run, results).map_err(Error::changed_nothing)?;
    if targets.is_empty() {
        results.truncate(outputs.visible);
        return Ok(());
    }
    if keep.is_some() || existing.len() < targets.len() {
        targets
            .iter()
            .zip(results.drain(..))
            .try_for_each(|(target, result)| target.receive(result, keep.is_some()))?;
    }
    results.clear();
    Ok(())
}
