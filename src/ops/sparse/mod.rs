//! What operators do with sparse arrays. Their formats are looked at when they run, so kernels, plans and
//! gradients know nothing of them. [`rules`] names the calls that stay sparse; any other gets dense copies.
//!
//! Sparse code chooses keys on the host, and leaves the values to dense operators on their own device.

mod cells;
mod operators;
mod product;
mod rules;
mod update;

use smallvec::SmallVec;

pub use self::operators::{EmbeddingGradient, StorageType, definitions, retain};
use self::rules::{Compute, Method, rule};
pub use self::rules::{has_sparse_gradient, result_format};
use super::{Kernel, Writes};
use crate::array::sparse::Format;
use crate::array::{Array, Arrays};
use crate::device::Device;
use crate::engine::Intent;
use crate::error::Result;
use crate::memory::heap;
use crate::sync::Lock;

/// Runs a kernel of which an input, a target or the result is sparse. The first outputs go to `targets`.
pub(super) fn run(kernel: &Kernel, inputs: &[Array], targets: &[Array], device: Device) -> Result<Arrays> {
    /// An update reads and writes its target in several steps, between which another's must not come. It is taken
    /// before any array's lock, and never around an operator that may call the program back.
    static UPDATING: Lock<()> = Lock::new(());
    let is_update = |target: &Array| inputs.iter().any(|input| input.shares_storage(target));
    let takes_turns = targets.iter().any(is_update) && kernel.op.writes(kernel.mode) != Writes::Composite;
    let _turn = takes_turns.then(|| UPDATING.lock());
    let formats: SmallVec<[Format; 8]> = heap::collect_small(inputs.iter().map(Array::format))?;
    let specs = heap::collect(inputs.iter().map(Array::spec))?;
    let (format, method) = rule(&kernel.op, &specs, &formats);
    let format = targets.first().map_or(format, Array::format);
    let mut results = match method {
        Method::Dense => dense(kernel, inputs, targets, device)?,
        Method::Lazy => update::lazily(kernel, inputs, targets, device)?,
        Method::Zeros => Arrays::from_iter([Array::zeros(kernel.outputs[0].clone(), format, device)?]),
        Method::Sparse(compute) => Arrays::from_iter([sparse(kernel, inputs, format, device, compute)?]),
    };
    if targets.is_empty()
        && let Some(first) = results.first_mut()
    {
        // Conversions work on the host, and cpu(0) is not the caller's cpu(1).
        let place =
            |result: Array| if result.device() == device { Ok(result) } else { result.copy_to(device) };
        *first =
            first.clone().in_format(format).and_then(place).map_err(|error| kernel.blame(error, inputs))?;
    }
    for (result, target) in results.iter_mut().zip(targets) {
        let result = std::mem::replace(result, target.clone());
        target.write(result, Intent::Infer).map_err(|error| kernel.blame(error, inputs))?;
    }
    Ok(results)
}

/// Computes the one result of a sparse rule, which inherits the failure of any input.
fn sparse(
    kernel: &Kernel,
    inputs: &[Array],
    format: Format,
    device: Device,
    compute: Compute,
) -> Result<Array> {
    let compute = || {
        if let Some(stray) = inputs.iter().find(|input| !input.device().shares_memory_with(device)) {
            bail!("its arrays are on both {device} and {}; copy them to one device", stray.device());
        }
        compute(kernel, inputs)
    };
    let mut provenance = Array::provenance(inputs)?;
    if !provenance.is_failed() {
        match compute().map_err(|error| kernel.blame(error, inputs)) {
            Err(error) if error.is_deferred() => provenance.fail(error, inputs.iter().map(Array::id))?,
            outcome => return outcome.inspect(|result| result.inherit(&provenance)),
        }
    }
    Array::lost(kernel.outputs[0].clone(), format, device, &provenance)
}

/// The dense view of an input that the call changes, or else a dense copy.
fn operand(kernel: &Kernel, inputs: &[Array], targets: &[Array], input: usize) -> Result<Array> {
    let (op, array) = (&kernel.op, &inputs[input]);
    if op.chooses_formats() {
        return Ok(array.clone());
    }
    let is_updated = matches!(op.writes(kernel.mode), Writes::Update { .. })
        && targets.iter().any(|target| target.coincides(array));
    let operand = if is_updated || op.mutates(input, kernel.mode, array.device()) {
        array.completed()
    } else {
        array.clone().dense()
    };
    operand.map_err(|error| kernel.blame(error, inputs))
}

fn dense(kernel: &Kernel, inputs: &[Array], targets: &[Array], device: Device) -> Result<Arrays> {
    let operands = heap::try_collect((0..inputs.len()).map(|input| operand(kernel, inputs, targets, input)))?;
    let is_update = matches!(kernel.op.writes(kernel.mode), Writes::Update { .. });
    let view = |target: &Array| match inputs.iter().position(|input| input.coincides(target)) {
        _ if !target.is_sparse() => Some(target.clone()),
        input => input.filter(|_| is_update).map(|input| operands[input].clone()),
    };
    match heap::collect(targets.iter().map_while(view))? {
        views if views.is_empty() => kernel.run_dense(&operands, device),
        views => {
            let mut results = kernel.run_dense_into(&operands, &views, device)?;
            results
                .iter_mut()
                .zip(&targets[..views.len()])
                .for_each(|(result, target)| *result = target.clone());
            Ok(results)
        }
    }
}
