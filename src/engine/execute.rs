//! Runs an operator's code on arrays, keeping rules 3 to 5 of the failure contract on its behalf.

use smallvec::SmallVec;

use super::call::Call;
use super::{OpKernel, Writes};
use crate::array::{Access, Array, Arrays, Buffer, Disjoint, Tensor, TensorsMut, pending};
use crate::device::Device;
use crate::error::{Kind, Result};
use crate::memory::{Block, heap};
use crate::shape::Spec;
use crate::storage::{Intent, Provenance};

type List<T> = SmallVec<[T; 5]>;

/// Where the operator finds an input.
enum InputPlace {
    Itself,
    /// It overlaps something that is being written.
    Copy(Box<Buffer>),
    Output(usize),
    State(usize),
}

/// Computes new arrays for all the outputs. This is the commonest call, so it is compiled for having no targets.
pub fn execute(kernel: &OpKernel, inputs: &[Array], device: Device) -> Result<Arrays> {
    run(kernel, inputs, &[], 0, Intent::Replace, device)
}

/// Computes all the outputs. The first go to `targets`, and the rest are new.
pub fn execute_into(
    kernel: &OpKernel,
    inputs: &[Array],
    targets: &[Array],
    intent: Intent,
    device: Device,
) -> Result<Arrays> {
    run_into(kernel, inputs, targets, targets.len(), intent, device)
}

#[inline(never)]
fn run_into(
    kernel: &OpKernel,
    inputs: &[Array],
    targets: &[Array],
    given: usize,
    intent: Intent,
    device: Device,
) -> Result<Arrays> {
    run(kernel, inputs, targets, given, intent, device)
}

/// Takes the memory for the outputs that have no target, and leaves computing them to a job.
#[cold]
fn queue(
    kernel: &OpKernel,
    inputs: &[Array],
    targets: &[Array],
    states: &[&Array],
    intent: Intent,
    device: Device,
) -> Result<Arrays> {
    let (given, count) = (targets.len(), kernel.outputs.len());
    let reserved = kernel.outputs.iter().skip(given).map(|spec| pending::reserve(spec.clone(), device));
    let outputs: Arrays = heap::try_collect_small(targets.iter().cloned().map(Ok).chain(reserved))?;
    let written = heap::collect(outputs.iter().chain(states.iter().copied()).cloned())?;
    let specs = heap::collect_small(kernel.outputs.iter().cloned())?;
    let kernel = OpKernel::new(kernel.op.clone(), specs, kernel.mode);
    pending::later(inputs, &written, move |inputs, written| {
        let outcome = run_into(&kernel, inputs, &written[..count], given, intent, device);
        outcome.map(drop).map_err(|error| kernel.add_context(error, inputs))
    })?;
    Ok(outputs)
}

/// The first targets are `given` by the caller. The rest were reserved for this call, and have no values to lose.
#[inline(always)]
fn run(
    kernel: &OpKernel,
    inputs: &[Array],
    targets: &[Array],
    given: usize,
    intent: Intent,
    device: Device,
) -> Result<Arrays> {
    let (op, mode) = (&kernel.op, kernel.mode);
    if let Some(stray) = inputs.iter().chain(targets).find(|array| !array.device().shares_memory_with(device))
    {
        bail!("its arrays are on both {device} and {}; copy them to one device", stray.device());
    }
    let mutated = inputs.iter().enumerate().filter(|&(input, _)| op.mutates(input, mode, device));
    let states: List<&Array> = heap::collect_small(mutated.map(|(_, array)| array))?;
    if pending::is_blocked(inputs, targets.iter().chain(states.iter().copied())) {
        return queue(kernel, inputs, targets, &states, intent, device);
    }
    let mut access = Access::default();
    access.take(inputs, targets.iter().chain(states.iter().copied()))?;

    // An output has a buffer unless the operator writes straight to its target.
    let writes = op.writes(mode);
    let mut buffers: SmallVec<[Option<Buffer>; 2]> = SmallVec::new();
    for (output, spec) in kernel.outputs.iter().enumerate() {
        let target = targets.get(output);
        let is_direct = target.is_some_and(|target| match writes {
            Writes::Direct | Writes::ElementWise => true,
            Writes::InSteps if !device.is_gpu() => true,
            Writes::Update { stride } => target.coincides(&inputs[output * stride]),
            _ => output >= given,
        });
        if !is_direct && let Some(target) = target {
            access.prepare_to_replace(target)?;
        }
        heap::push_small(&mut buffers, (!is_direct).then(|| result_buffer(spec, device)).transpose()?)?;
    }

    let mut results: Arrays = heap::small_with_capacity(buffers.len())?;
    // An assignment in place doesn't read its target, so it works on one that has failed, and may mend it.
    let is_in_place =
        |target: &&Array| matches!(writes, Writes::Update { .. }) && target.coincides(&inputs[0]);
    let assigned = targets.first().filter(is_in_place).and_then(|target| op.assigns(target.shape()));
    let mut provenance = Provenance::default();
    trace(kernel, &access, &inputs[usize::from(assigned.is_some())..], &mut provenance)?;
    targets.iter().for_each(|target| access.status(target).check_step(&mut provenance, intent));
    if !provenance.is_failed() {
        let outcome =
            match targets.is_empty() && states.is_empty() && !matches!(writes, Writes::Update { .. }) {
                true => compute_apart(kernel, &access, inputs, &mut buffers, device),
                false => compute(kernel, &mut access, inputs, targets, &states, &mut buffers, device),
            };
        defer(outcome, kernel, &access, inputs, &mut provenance)?;
    }
    states.iter().try_for_each(|state| access.note(state, &provenance, Intent::Update))?;
    for (output, buffer) in buffers.into_iter().enumerate() {
        // Each new array takes some heap, and until the caller's arrays have changed the call may still fail.
        if targets.is_empty() && states.is_empty() {
            heap::check()?;
        }
        let Some(target) = targets.get(output) else {
            results
                .push(Array::result(buffer.expect("an output without a target has a buffer"), &provenance)?);
            continue;
        };
        if let Some(buffer) = buffer.filter(|_| !provenance.is_failed()) {
            access.replace(target, buffer)?;
        }
        match assigned.clone() {
            Some(covered) => access.note_assigned(target, covered, &provenance)?,
            None => access.note(target, &provenance, intent)?,
        }
        results.push(target.clone());
    }
    Ok(results)
}

#[inline(always)]
fn trace(kernel: &OpKernel, access: &Access, inputs: &[Array], provenance: &mut Provenance) -> Result<()> {
    access.trace(inputs, provenance)?;
    if provenance.is_failed() { narrow(kernel, access, inputs, provenance) } else { Ok(()) }
}

/// A lookup fails with the rows that it reads, and not with the rest of their array, such as a replay buffer.
#[cold]
fn narrow(kernel: &OpKernel, access: &Access, inputs: &[Array], provenance: &mut Provenance) -> Result<()> {
    let tensors: List<Tensor> = heap::collect_small(inputs.iter().map(|input| access.read(input)))?;
    match kernel.op.selects(&tensors) {
        Some((source, Ok(rows))) if rows.length * rows.inner == inputs[source].shape().size() => {
            *provenance = access.provenance_of_rows(inputs, source, &rows)?;
        }
        Some((_, Err(error))) if error.kind() == Kind::OutOfMemory => return Err(error),
        _ => {}
    }
    Ok(())
}

/// Turns a deferred error into the failure of the results.
#[inline(always)]
fn defer(
    outcome: Result<()>,
    kernel: &OpKernel,
    access: &Access,
    inputs: &[Array],
    provenance: &mut Provenance,
) -> Result<()> {
    match outcome {
        Err(error) if error.is_deferred() => provenance
            .fail(kernel.add_context(error, inputs), inputs.iter().map(|input| access.status(input).id())),
        outcome => outcome,
    }
}

#[inline(always)]
fn result_buffer(spec: &Spec, device: Device) -> Result<Buffer> {
    let block = Block::new(device, spec.bytes())
        .map_err(|error| error.wanted_for(format_args!("its {} result {}", spec.dtype, spec.shape)))?;
    Ok(Buffer::over(block, spec.clone(), device))
}

/// As [`compute`], where only the buffers are written, so that nothing can overlap.
#[inline(always)]
fn compute_apart(
    kernel: &OpKernel,
    access: &Access,
    inputs: &[Array],
    buffers: &mut [Option<Buffer>],
    device: Device,
) -> Result<()> {
    let call = &mut Call {
        inputs: heap::small_with_capacity(inputs.len())?,
        outputs: heap::small_with_capacity(buffers.len())?,
        states: SmallVec::new(),
        mode: kernel.mode,
        device,
    };
    inputs.iter().for_each(|input| call.inputs.push(access.read(input)));
    buffers.iter_mut().flatten().for_each(|buffer| call.outputs.push(buffer.view_mut()));
    if device.is_gpu() { kernel.op.gpu(call) } else { kernel.op.cpu(call) }
}

fn compute<'a>(
    kernel: &OpKernel,
    access: &mut Access,
    inputs: &'a [Array],
    targets: &'a [Array],
    states: &[&'a Array],
    buffers: &mut [Option<Buffer>],
    device: Device,
) -> Result<()> {
    let (op, mode) = (&kernel.op, kernel.mode);
    let direct =
        targets.iter().zip(&*buffers).filter(|(_, buffer)| buffer.is_none()).map(|(target, _)| target);
    let written = Disjoint::new(direct.chain(states.iter().copied()))?;

    let (writes, mut next_state) = (op.writes(mode), 0..);
    let sources: List<InputPlace> =
        heap::try_collect_small(inputs.iter().enumerate().map(|(index, input)| {
            let is_first_target = || {
                targets.first().is_some_and(|first| {
                    first.coincides(input) && first.dtype().size() == input.dtype().size()
                })
            };
            Ok(match writes {
                _ if op.mutates(index, mode, device) => {
                    InputPlace::State(next_state.next().unwrap_or_default())
                }
                Writes::Update { stride } if index % stride == 0 && index / stride < buffers.len() => {
                    if let Some(buffer) = &mut buffers[index / stride] {
                        buffer.view_mut().copy_from(access.read(input))?;
                    }
                    InputPlace::Output(index / stride)
                }
                Writes::ElementWise if is_first_target() => InputPlace::Output(0),
                _ if written.overlaps(input) => {
                    InputPlace::Copy(Box::new(Buffer::copy_of(access.read(input), device.for_results())?))
                }
                _ => InputPlace::Itself,
            })
        }))?;

    let read = inputs.iter().zip(&sources).filter(|(_, source)| matches!(source, InputPlace::Itself));
    let read: List<&Array> = heap::collect_small(read.map(|(input, _)| input))?;
    let (read, written) = access.split(&read, &written)?;
    let (mut read, mut written) = (read.into_iter(), written.into_iter());
    let outputs = buffers
        .iter_mut()
        .filter_map(|buffer| buffer.as_mut().map(Buffer::view_mut).or_else(|| written.next()));
    let outputs: TensorsMut = heap::collect_small(outputs)?;
    let states: TensorsMut = heap::collect_small(written)?;
    let inputs =
        heap::collect_small(inputs.iter().zip(&sources).filter_map(|(input, source)| match source {
            InputPlace::Itself => read.next(),
            InputPlace::Copy(copy) => Some(copy.view()),
            &InputPlace::Output(output) => {
                Some(Tensor::in_place_of(input.shape(), input.dtype(), &outputs[output]))
            }
            &InputPlace::State(state) => {
                Some(Tensor::in_place_of(input.shape(), input.dtype(), &states[state]))
            }
        }))?;

    // From here on the caller's arrays may change, so this is the last moment to fail for want of heap.
    heap::check()?;
    let mut call = Call { inputs, outputs, states, mode, device };
    if device.is_gpu() { op.gpu(&mut call) } else { op.cpu(&mut call) }
}
