//! A custom operator and its gradient, as operators of the library.

use super::CustomOpCallbacks::*;
use super::CustomOpPropCallbacks::*;
use super::property::Place;
use super::*;
use crate::array::sparse::Format;
use crate::array::{Array, Arrays};
use crate::capi::arguments::narrow;
use crate::capi::callback::Callbacks;
use crate::capi::custom_function::compute_by_callback;
use crate::dtype::DType;
use crate::engine::{Gradient, OpKernel, Outputs, Shapes, Types, Value, Writes};
use crate::shape::{PartialShape, Spec};

pub struct Custom {
    /// A stateful copy keeps one instance for all its calls. Otherwise each has its own, for its own gradient.
    kept: Option<Lock<Option<Kept>>>,
    /// After `kept`, so that it outlives the instance.
    property: Arc<Property>,
}

/// An instance, and the specs of the arguments that it was made for.
type Kept = (Arc<Callbacks>, Vec<Spec>);

impl Custom {
    pub fn new(property: Property) -> Self {
        Self { kept: None, property: Arc::new(property) }
    }

    fn instance(&self, arguments: &[Array], device: Device) -> Result<Arc<Callbacks>> {
        let Some(kept) = &self.kept else { return self.property.create(arguments, device) };
        let specs = arguments.iter().map(Array::spec);
        if let Some((instance, _)) = kept.lock().as_ref().filter(|kept| kept.1.iter().eq(specs.clone())) {
            return Ok(instance.clone());
        }
        let instance = self.property.create(arguments, device)?;
        drop(kept.replace(Some((instance.clone(), heap::collect(specs.cloned())?))));
        Ok(instance)
    }
}

/// What the hidden last output carries to the gradient: the instance, the auxiliary states themselves, and whether
/// the forward pass had sparse arrays.
type State = (Arc<Callbacks>, Arc<Vec<Array>>, bool);

fn dense(arrays: &[Array]) -> Result<Arrays> {
    heap::try_collect_small(arrays.iter().map(|array| array.clone().dense()))
}

fn tagged(tag: c_int, arrays: &[Array]) -> impl Iterator<Item = (c_int, Option<Array>)> {
    arrays.iter().map(move |array| (tag, Some(array.clone())))
}

impl Operator for Custom {
    fn input_count(&self) -> Option<usize> {
        Some(self.property.arguments.len() + self.property.auxiliary.len())
    }

    fn input_name(&self, input: usize) -> Option<String> {
        self.property.arguments.iter().chain(&self.property.auxiliary).nth(input).cloned()
    }

    fn outputs(&self) -> Outputs {
        Outputs { visible: self.property.outputs.len(), total: self.property.outputs.len() + 1 }
    }

    fn output_name(&self, output: usize) -> Option<String> {
        Some(self.property.outputs.get(output).map_or("state", String::as_str).into())
    }

    fn is_auxiliary(&self, input: usize) -> bool {
        input >= self.property.arguments.len()
    }

    fn writes(&self, _: Mode) -> Writes {
        Writes::Composite
    }

    fn chooses_formats(&self) -> bool {
        true
    }

    fn declared_formats(&self, inputs: &[Format]) -> Result<Vec<Format>> {
        self.property.output_formats(inputs).map(Option::unwrap_or_default)
    }

    fn stateful(&self) -> Option<Box<dyn Operator>> {
        Some(Box::new(Self { property: self.property.clone(), kept: Some(Lock::default()) }))
    }

    fn is_state_in_use(&self) -> bool {
        self.kept.iter().any(|kept| kept.lock().iter().any(|(instance, _)| Arc::strong_count(instance) > 1))
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let (property, unknown) = (&self.property, -c_int::from(shapes.numpy));
        shapes.set_output(property.outputs.len(), &Array::holder_spec().shape)?;
        if !property.arguments.is_empty() && shapes.input(0).rank().is_none() {
            return Ok(());
        }
        let known = heap::collect(property.slots().map(|place| match place {
            Place::Input(input) => shapes.input(input),
            Place::Output(output) => shapes.output(output),
        }))?;
        let encode = |shape: &PartialShape| {
            heap::try_collect(
                shape.dims().unwrap_or_default().iter().map(|dim| dim.map_or(Ok(unknown), narrow)),
            )
        };
        let mut dims = heap::try_collect(known.iter().map(encode))?;
        let mut ranks = heap::collect(dims.iter().map(|dims| dims.len() as c_int))?;
        let mut pointers = heap::collect(dims.iter_mut().map(|dims| dims.as_mut_ptr()))?;
        // SAFETY: the API gives the callback this type and these arrays.
        let outcome = unsafe {
            property.callbacks.call(
                kCustomOpPropInferShape as usize,
                |infer: CustomOpInferShapeFunc, state| {
                    infer(known.len() as c_int, ranks.as_mut_ptr(), pointers.as_mut_ptr(), state)
                },
            )
        };
        property.check(outcome, "infer_shape")?;
        for (((place, rank), shape), known) in property.slots().zip(ranks).zip(pointers).zip(known) {
            let shape = PartialShape::decode(list!(shape, rank).iter().map(|&dim| dim.into()), shapes.numpy)?;
            match place {
                // The callback can't tell an input of unknown rank from a scalar.
                Place::Input(_) if rank == 0 && known.rank().is_none() => {}
                Place::Input(input) => shapes.set_input(input, shape)?,
                Place::Output(output) => shapes.set_output(output, shape)?,
            }
        }
        Ok(())
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        let property = &self.property;
        types.set_output(property.outputs.len(), Array::holder_spec().dtype)?;
        if !property.callbacks.has(kCustomOpPropInferType as usize) {
            return types.same(0..types.input_count(), 0..property.outputs.len()).map(drop);
        }
        if !property.arguments.is_empty() && types.input(0).is_none() {
            return Ok(());
        }
        let mut codes = heap::collect(property.slots().map(|place| match place {
            Place::Input(input) => types.input(input).map_or(-1, DType::code),
            Place::Output(output) => types.output(output).map_or(-1, DType::code),
        }))?;
        // SAFETY: the API gives the callback this type and this array.
        let outcome = unsafe {
            property.callbacks.call(kCustomOpPropInferType as usize, |infer: CustomOpInferTypeFunc, state| {
                infer(codes.len() as c_int, codes.as_mut_ptr(), state)
            })
        };
        property.check(outcome, "infer_type")?;
        property.slots().zip(codes).try_for_each(|(place, code)| match place {
            Place::Input(input) => types.set_input(input, DType::from_optional_code(code)?),
            Place::Output(output) => types.set_output(output, DType::from_optional_code(code)?),
        })
    }

    fn compose(&self, kernel: &OpKernel, inputs: &[Array], device: Device) -> Result<Arrays> {
        let property = self.property.clone();
        let (arguments, states) = inputs.split_at(property.arguments.len());
        let formats = property.output_formats(&heap::collect(inputs.iter().map(Array::format))?)?;
        let copies = formats.is_none().then(|| dense(arguments)).transpose()?;
        let arguments = copies.as_deref().unwrap_or(arguments);
        let (instance, states) =
            (self.instance(arguments, device)?, Arc::new(heap::collect(states.iter().cloned())?));
        let (own_instance, own_states) = (instance.clone(), states.clone());
        let mut outputs = compute_by_callback(
            &heap::collect(arguments.iter().chain(&*states).cloned())?,
            &kernel.outputs[..property.outputs.len()],
            formats.as_deref().unwrap_or_default(),
            device,
            kernel.mode.train,
            move |inputs, outputs| {
                let arguments = tagged(0, &inputs[..property.arguments.len()]);
                let arrays =
                    heap::collect(arguments.chain(tagged(1, outputs)).chain(tagged(4, &own_states)))?;
                property.run(&own_instance, kCustomOpForward, arrays, outputs.len(), device)
            },
        )?;
        let is_sparse = arguments.iter().chain(&outputs).any(Array::is_sparse);
        let state: State = (instance, states, is_sparse);
        heap::push_small(&mut outputs, Array::holding(state, device))?;
        Ok(outputs)
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let (inputs, outputs) = (self.property.arguments.len(), self.property.outputs.len());
        let dependencies = self.property.dependencies()?;
        let value = |&position: &usize| match position.checked_sub(outputs) {
            None => g.head(position),
            Some(input) if input < inputs => g.input(input),
            Some(output) => g.output(output - inputs),
        };
        let values: Vec<Value> = heap::collect(dependencies.iter().map(value).chain([g.output(outputs)]))?;
        let specs: Vec<Spec> = heap::collect((0..inputs).map(|input| g.spec(g.input(input))))?;
        let gradients = g.custom(
            "_backward_Custom",
            Backward { property: self.property.clone(), dependencies },
            &values,
            &specs,
        )?;
        gradients.into_iter().enumerate().try_for_each(|(input, gradient)| g.set(input, gradient))
    }
}

/// Its inputs are the declared dependencies, then the state.
struct Backward {
    property: Arc<Property>,
    dependencies: Vec<usize>,
}

impl Operator for Backward {
    fn writes(&self, _: Mode) -> Writes {
        Writes::Composite
    }

    fn chooses_formats(&self) -> bool {
        true
    }

    fn compose(&self, kernel: &OpKernel, inputs: &[Array], device: Device) -> Result<Arrays> {
        let (instance, states, is_sparse) = inputs
            .last()
            .and_then(Array::held::<State>)
            .ok_or_else(|| Error::internal("the state was lost"))?;
        let (arguments, outputs) = (self.property.arguments.len(), self.property.outputs.len());
        let tags = [(3, outputs), (0, arguments), (1, outputs)]
            .into_iter()
            .flat_map(|(tag, count)| std::iter::repeat_n(tag, count));
        let mut arrays = heap::collect(tags.map(|tag| (tag, None)))?;
        let needed = &inputs[..self.dependencies.len()];
        let formats = if is_sparse {
            let unmade = std::iter::repeat_n(None, arguments);
            let slots = needed.iter().map(Some).chain(unmade).chain(states.iter().map(Some));
            let slots = heap::collect(slots.map(|array| array.map(Array::format)))?;
            let tags = self.dependencies.iter().map(|&position| arrays[position].0);
            let tags = tags.chain(std::iter::repeat_n(2, arguments)).chain(states.iter().map(|_| 4));
            self.property.formats(&slots, Some(heap::collect(tags)?))?
        } else {
            None
        };
        let copies = formats.is_none().then(|| dense(needed)).transpose()?;
        let (needed, formats) = (copies.as_deref().unwrap_or(needed), formats.unwrap_or_default());
        let (property, dependencies) =
            (self.property.clone(), heap::collect(self.dependencies.iter().copied())?);
        compute_by_callback(
            needed,
            &kernel.outputs,
            &formats,
            device,
            Mode::current().train,
            move |needed, gradients| {
                dependencies
                    .iter()
                    .zip(needed)
                    .for_each(|(&position, input)| arrays[position].1 = Some(input.clone()));
                let arrays =
                    heap::collect(arrays.into_iter().chain(tagged(2, gradients)).chain(tagged(4, &states)))?;
                property.run(&instance, kCustomOpBackward, arrays, gradients.len(), device)
            },
        )
    }
}
