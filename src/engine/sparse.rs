//! Running an operator on sparse arrays. Formats are looked at only now, so kernels, plans and gradients know nothing
//! of them. An operator that has no [`Sparse`] form for them gets dense copies.

use smallvec::SmallVec;

use super::{Op, OpKernel, Writes};
use crate::array::sparse::Format;
use crate::array::{Array, Arrays};
use crate::device::Device;
use crate::error::Result;
use crate::memory::heap;
use crate::shape::Spec;
use crate::storage::Intent;
use crate::sync::Lock;

/// The inputs of a call, as far as they choose its sparse form.
#[derive(Clone, Copy)]
pub struct Operands<'a> {
    pub specs: &'a [&'a Spec],
    pub formats: &'a [Format],
}

impl Operands<'_> {
    pub fn first(self) -> Format {
        self.formats.first().copied().unwrap_or(Format::Dense)
    }

    /// Whether all have one sparse format.
    pub fn are_alike(self) -> bool {
        self.first() != Format::Dense && self.formats.iter().all(|&format| format == self.first())
    }

    pub fn rank(self, input: usize) -> usize {
        self.specs[input].shape.rank()
    }
}

type Compute<'a> = Box<dyn Fn(&OpKernel, &[Array]) -> Result<Array> + 'a>;
/// Gets the inputs and the targets.
type Update = fn(&OpKernel, &[Array], &[Array], Device) -> Result<Arrays>;

enum Method<'a> {
    Dense,
    Update(Update),
    Zeros,
    Compute(Compute<'a>),
}

/// How to compute a call, and the format of its first result.
pub struct Sparse<'a> {
    pub format: Format,
    method: Method<'a>,
}

impl<'a> Sparse<'a> {
    /// The one result of `compute` may be in any format, and is then converted.
    pub fn new(format: Format, compute: impl Fn(&OpKernel, &[Array]) -> Result<Array> + 'a) -> Self {
        Self { format, method: Method::Compute(Box::new(compute)) }
    }

    /// For a composite operator that takes arrays of any format itself.
    pub fn composed(format: Format) -> Self {
        Self::new(format, |kernel, inputs| {
            Ok(kernel.op.compose(kernel, inputs, inputs[0].device().for_results())?.remove(0))
        })
    }

    /// The operator runs on dense copies.
    pub fn converted(format: Format) -> Self {
        Self { format, method: Method::Dense }
    }

    /// `update` deals with targets and failed inputs itself.
    pub fn update(format: Format, update: Update) -> Self {
        Self { format, method: Method::Update(update) }
    }

    pub fn zeros(format: Format) -> Self {
        Self { format, method: Method::Zeros }
    }

    pub fn of(op: &'a Op, inputs: Operands) -> Self {
        let own = op.sparse(inputs).unwrap_or(Self::converted(Format::Dense));
        Self { format: op.format().unwrap_or(own.format), ..own }
    }
}

/// Runs a kernel of which an input, a target or the result is sparse. The first outputs go to `targets`.
pub(super) fn run(kernel: &OpKernel, inputs: &[Array], targets: &[Array], device: Device) -> Result<Arrays> {
    /// An update reads and writes its target in several steps, between which another's must not come. It is taken
    /// before any array's lock, and never around an operator that may call the program back.
    static UPDATING: Lock<()> = Lock::new(());
    let is_update = |target: &Array| inputs.iter().any(|input| input.shares_storage(target));
    let takes_turns = targets.iter().any(is_update) && kernel.op.writes(kernel.mode) != Writes::Composite;
    let _turn = takes_turns.then(|| UPDATING.lock());
    let formats: SmallVec<[Format; 8]> = heap::collect_small(inputs.iter().map(Array::format))?;
    let specs = heap::collect(inputs.iter().map(Array::spec))?;
    let Sparse { format, method } = Sparse::of(&kernel.op, Operands { specs: &specs, formats: &formats });
    let format = targets.first().map_or(format, Array::format);
    let mut results = match method {
        Method::Dense => dense(kernel, inputs, targets, device)?,
        Method::Update(update) => update(kernel, inputs, targets, device)?,
        Method::Zeros => Arrays::from_iter([Array::zeros(kernel.outputs[0].clone(), format, device)?]),
        Method::Compute(compute) => Arrays::from_iter([sparse(kernel, inputs, format, device, compute)?]),
    };
    if targets.is_empty()
        && let Some(first) = results.first_mut()
    {
        // Conversions work on the host, and cpu(0) is not the caller's cpu(1).
        let place =
            |result: Array| if result.device() == device { Ok(result) } else { result.copy_to(device) };
        *first = first
            .clone()
            .in_format(format)
            .and_then(place)
            .map_err(|error| kernel.add_context(error, inputs))?;
    }
    for (result, target) in results.iter_mut().zip(targets) {
        let result = std::mem::replace(result, target.clone());
        target.write(result, Intent::Infer).map_err(|error| kernel.add_context(error, inputs))?;
    }
    Ok(results)
}

/// Computes the one result of a sparse rule, which inherits the failure of any input.
fn sparse(
    kernel: &OpKernel,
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
        match compute().map_err(|error| kernel.add_context(error, inputs)) {
            Err(error) if error.is_deferred() => provenance.fail(error, inputs.iter().map(Array::id))?,
            outcome => return outcome.inspect(|result| result.inherit(&provenance)),
        }
    }
    Array::lost(kernel.outputs[0].clone(), format, device, &provenance)
}

/// The dense view of an input that the call changes, or else a dense copy.
fn operand(kernel: &OpKernel, inputs: &[Array], targets: &[Array], input: usize) -> Result<Array> {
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
    operand.map_err(|error| kernel.add_context(error, inputs))
}

fn dense(kernel: &OpKernel, inputs: &[Array], targets: &[Array], device: Device) -> Result<Arrays> {
    let operands = heap::try_collect((0..inputs.len()).map(|input| operand(kernel, inputs, targets, input)))?;
    let is_update = matches!(kernel.op.writes(kernel.mode), Writes::Update { .. });
    let view = |target: &Array| match inputs.iter().position(|input| input.coincides(target)) {
        _ if !target.is_sparse() => Some(target.clone()),
        input => input.filter(|_| is_update).map(|input| operands[input].clone()),
    };
    match heap::collect(targets.iter().map_while(view))? {
        views if views.is_empty() => kernel.run_dense(&operands, super::kernel::Spare::Reuse, device),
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
