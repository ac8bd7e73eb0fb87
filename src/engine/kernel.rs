//! An operator whose input shapes and types are fixed, so that it can run any number of times.

use std::fmt;
use std::sync::Arc;

use smallvec::SmallVec;

use super::execute::{execute, execute_into};
use super::{Derivative, Facts, Op, Recipe, Writes, sparse};
use crate::array::{Access, Array, Arrays};
use crate::device::Device;
use crate::dtype::DType;
use crate::error::{Error, Result, listed};
use crate::memory::heap;
use crate::mode::Mode;
use crate::profiler::Watch;
use crate::shape::{PartialShape, Shape, Spec};
use crate::storage::Intent;
use crate::sync::Lock;

pub type Specs = SmallVec<[Spec; 2]>;

/// What may become of an input that nothing else refers to.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Spare {
    Keep,
    Reuse,
}

pub struct OpKernel {
    pub op: Op,
    /// Visible and hidden.
    pub outputs: Specs,
    pub mode: Mode,
    /// The gradient for the inputs that were last asked for.
    recipe: Lock<Option<Arc<Recipe>>>,
}

impl OpKernel {
    /// For an operator whose outputs the caller knows.
    pub fn new(op: Op, mut outputs: Specs, mode: Mode) -> Self {
        for (output, spec) in outputs.iter_mut().enumerate() {
            if !mode.recording && op.is_only_for_gradient(output) {
                spec.shape = Shape::empty();
            }
        }
        Self { op, outputs, mode, recipe: Lock::new(None) }
    }

    /// Checks the inputs and infers the outputs, the first of which must agree with `targets`.
    pub fn prepare<'a>(
        op: Op,
        inputs: impl Iterator<Item = &'a Spec> + Clone,
        targets: impl Iterator<Item = &'a Spec>,
        mode: Mode,
    ) -> Result<Self> {
        Self::infer(op, inputs, &[], targets, mode)
    }

    /// As [`OpKernel::prepare`], for any operator. A data-dependent one reads the inputs, which raises their
    /// failures, and its kernel serves only these values.
    pub fn for_arrays<'a>(
        op: Op,
        inputs: impl Iterator<Item = &'a Array> + Clone,
        targets: impl Iterator<Item = &'a Spec>,
        mode: Mode,
    ) -> Result<Self> {
        let values =
            heap::try_collect(inputs.clone().filter(|_| op.is_data_dependent()).cloned().map(Array::dense))?;
        Self::infer(op, inputs.map(Array::spec), &values, targets, mode)
    }

    fn infer<'a>(
        op: Op,
        inputs: impl Iterator<Item = &'a Spec> + Clone,
        values: &[Array],
        targets: impl Iterator<Item = &'a Spec>,
        mode: Mode,
    ) -> Result<Self> {
        let known = |spec: &Spec| (PartialShape::from(&spec.shape), Some(spec.dtype));
        let mut facts = Known::default();
        inputs.clone().try_for_each(|spec| facts.push(known(spec)))?;
        let input_count = facts.shapes.len();
        targets
            .map(known)
            .chain(std::iter::repeat_with(Default::default))
            .take(op.outputs().total)
            .try_for_each(|fact| facts.push(fact))?;
        match facts.infer(&op, input_count, values, mode.numpy) {
            Ok(outputs) => Ok(Self::new(op, outputs, mode)),
            Err(error) => Err(error.during(Subject(&op, inputs))),
        }
    }

    /// Computes new arrays, which may be views of the inputs.
    pub fn run(&self, inputs: &[Array], device: Device) -> Result<Arrays> {
        self.run_with(inputs, Spare::Keep, device)
    }

    /// Likewise, but a view of an input is copied.
    #[inline]
    pub fn run_apart(&self, inputs: &[Array], device: Device) -> Result<Arrays> {
        let mut results = self.run(inputs, device)?;
        for result in
            results.iter_mut().filter(|result| inputs.iter().any(|input| input.shares_storage(result)))
        {
            *result = result.copy_to(device).map_err(|error| error.during(self.op.name()))?;
        }
        Ok(results)
    }

    /// As [`OpKernel::run`], but an input that nothing else refers to may be overwritten, to become the result.
    pub fn run_reusing(&self, inputs: &mut [Array], device: Device) -> Result<Arrays> {
        self.run_with(inputs, Spare::Reuse, device)
    }

    fn run_with(&self, inputs: &[Array], spare: Spare, device: Device) -> Result<Arrays> {
        let _watch = Watch::operator(self.op.name(), device);
        if self.is_sparse(inputs) {
            sparse::run(self, inputs, &[], device)
        } else {
            self.run_dense(inputs, spare, device)
        }
    }

    /// Writes the first outputs to `targets`, and returns all the outputs.
    pub fn run_into(&self, inputs: &[Array], targets: &[Array], device: Device) -> Result<Arrays> {
        let _watch = Watch::operator(self.op.name(), device);
        if self.is_sparse(inputs) || targets.iter().any(Array::is_sparse) {
            return sparse::run(self, inputs, targets, device);
        }
        self.run_dense_into(inputs, targets, device)
    }

    fn is_sparse(&self, inputs: &[Array]) -> bool {
        (inputs.iter().any(Array::is_sparse) || self.op.format().is_some()) && !self.op.chooses_formats()
    }

    #[inline]
    pub(super) fn run_dense(&self, inputs: &[Array], spare: Spare, device: Device) -> Result<Arrays> {
        let run = || match self.op.writes(self.mode) {
            Writes::View => Ok(Arrays::from_iter([inputs[0].reshaped(self.outputs[0].shape.clone())?])),
            Writes::Composite => self.op.compose(self, inputs, device),
            writes => {
                match (spare == Spare::Reuse).then(|| self.spare_input(inputs, writes, device)).flatten() {
                    Some(spare) => {
                        let target = spare.viewed_as(self.outputs[0].clone())?;
                        execute_into(self, inputs, &[target], Intent::Replace, device)
                    }
                    None => execute(self, inputs, device),
                }
            }
        };
        run().map_err(|error| self.add_context(error, inputs))
    }

    pub(super) fn run_dense_into(
        &self,
        inputs: &[Array],
        targets: &[Array],
        device: Device,
    ) -> Result<Arrays> {
        if !matches!(self.op.writes(self.mode), Writes::View | Writes::Composite) {
            let outputs = execute_into(self, inputs, targets, Intent::Infer, device);
            return outputs.map_err(|error| self.add_context(error, inputs));
        }
        let mut outputs = self.run_dense(inputs, Spare::Keep, device)?;
        for (output, target) in outputs.iter_mut().zip(targets) {
            let output = std::mem::replace(output, target.clone());
            target.write(output, Intent::Infer).map_err(|error| self.add_context(error, inputs))?;
        }
        Ok(outputs)
    }

    fn spare_input<'a>(&self, inputs: &'a [Array], writes: Writes, device: Device) -> Option<&'a Array> {
        let candidates = match writes {
            Writes::ElementWise => inputs,
            Writes::Update { .. } => &inputs[..1],
            _ => return None,
        };
        let output = self.outputs.first()?;
        candidates.iter().find(|input| {
            input.is_private()
                && input.is_whole()
                && input.device() == device
                && (input.shape().size(), input.dtype().size()) == (output.shape.size(), output.dtype.size())
        })
    }

    /// Says which operator and shapes an error is about.
    #[cold]
    pub fn add_context(&self, error: Error, inputs: &[Array]) -> Error {
        error.during(Subject(&self.op, inputs.iter().map(Array::spec)))
    }

    /// How to compute the gradients of the `wanted` inputs, or nothing if they are all zero.
    pub fn recipe(&self, inputs: &[Array], wanted: &[bool]) -> Result<Option<Arc<Recipe>>> {
        if self.op.derivative() == Derivative::Zero || !wanted.contains(&true) {
            return Ok(None);
        }
        if let Some(recipe) = self.recipe.lock().as_ref().filter(|recipe| recipe.serves(wanted)) {
            return Ok(Some(recipe.clone()));
        }
        let recipe = Arc::new(Recipe::new(self, inputs, wanted)?);
        self.recipe.replace(Some(recipe.clone()));
        Ok(Some(recipe))
    }
}

/// For code that is made of other operators. Shapes are read in numpy mode, and the first input gives the device.
impl Op {
    /// The first output.
    pub fn run_on(&self, mut inputs: impl AsMut<[Array]>) -> Result<Array> {
        let inputs = inputs.as_mut();
        let mode = Mode { numpy: true, ..Mode::default() };
        let kernel = OpKernel::for_arrays(self.clone(), inputs.iter(), [].iter(), mode)?;
        Ok(kernel.run_reusing(inputs, inputs[0].device().for_results())?.remove(0))
    }

    /// The only output, whose spec the caller knows.
    pub fn run_to(&self, mut inputs: impl AsMut<[Array]>, output: Spec) -> Result<Array> {
        let inputs = inputs.as_mut();
        let kernel =
            OpKernel::new(self.clone(), Specs::from_iter([output]), Mode { numpy: true, ..Mode::default() });
        Ok(kernel.run_reusing(inputs, inputs[0].device().for_results())?.remove(0))
    }
}

/// The facts about an operator's inputs, followed by those about its outputs.
#[derive(Default)]
struct Known {
    shapes: SmallVec<[PartialShape; 6]>,
    types: SmallVec<[Option<DType>; 8]>,
}

impl Known {
    fn push(&mut self, (shape, dtype): (PartialShape, Option<DType>)) -> Result<()> {
        heap::push_small(&mut self.shapes, shape)?;
        heap::push_small(&mut self.types, dtype)
    }

    fn infer(&mut self, op: &Op, input_count: usize, values: &[Array], numpy: bool) -> Result<Specs> {
        let arity = op.arity();
        ensure!(
            input_count == arity,
            "it takes {arity} inputs ({}) with these parameters, but got {input_count}",
            listed((0..arity).map(|input| op.name_of_input(input)))
        );
        let (input_shapes, shapes) = self.shapes.split_at_mut(input_count);
        Facts::refine(op, input_shapes, shapes, numpy)?;
        let (input_types, types) = self.types.split_at_mut(input_count);
        Facts::refine(op, input_types, types, numpy)?;
        if values.len() == input_count && op.is_data_dependent() {
            let access = Access::lock(values, [])?;
            let read = |value| access.report(value).map(|()| access.read(value));
            Facts::measure(op, &heap::try_collect(values.iter().map(read))?, (input_shapes, shapes), numpy)?;
        }
        heap::try_collect_small(shapes.iter().zip(types).enumerate().map(|(output, (shape, dtype))| {
            let name = || op.name_of_output(output);
            let Some(shape) = shape.known() else {
                bail!("the shape of {} is {shape}; give all of it", name())
            };
            let Some(dtype) = *dtype else { bail!("the type of {} is unknown; give a dtype", name()) };
            Ok(Spec::new(shape, dtype))
        }))
    }
}

/// Prints as `dot of (2,3) and (3,4)`.
struct Subject<'a, I>(&'a Op, I);

impl<'a, I: Iterator<Item = &'a Spec> + Clone> fmt::Display for Subject<'_, I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.name())?;
        match self.1.clone().next() {
            Some(_) => write!(f, " of {}", listed(self.1.clone().map(|spec| &spec.shape))),
            None => Ok(()),
        }
    }
}
