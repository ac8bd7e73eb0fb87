//! Operators that the program supplies as callbacks. They run within the call that needs them, with no lock held, so
//! they may call the library, other custom operators included, and can't deadlock it.

use std::ptr::null_mut;
use std::sync::Arc;

use super::arguments::narrow;
use super::callback::{Callbacks, MXCallbackList, c_text, call_with_status, callback_failed};
use super::custom_function::compute_by_callback;
use super::prelude::*;
use crate::activity::{self, Name};
use crate::array::sparse::Format;
use crate::array::{Array, Arrays};
use crate::dtype::DType;
use crate::error::quoted;
use crate::ops::{self, Gradient, Kernel, Operator, Outputs, Pairs, Shapes, Types, Value, Writes};
use crate::profiler::{Watch, within_custom_pass};
use crate::shape::{PartialShape, Spec};
use crate::sync::Lock;

/// The order of the callbacks that describe a custom operator.
#[repr(C)]
#[allow(non_camel_case_types, dead_code, clippy::enum_variant_names)]
pub enum CustomOpPropCallbacks {
    kCustomOpPropDelete,
    kCustomOpPropListArguments,
    kCustomOpPropListOutputs,
    kCustomOpPropListAuxiliaryStates,
    kCustomOpPropInferShape,
    kCustomOpPropDeclareBackwardDependency,
    kCustomOpPropCreateOperator,
    kCustomOpPropInferType,
    kCustomOpPropInferStorageType,
    kCustomOpPropBackwardInferStorageType,
}

/// The order of the callbacks that run a custom operator.
#[repr(C)]
#[allow(non_camel_case_types, clippy::enum_variant_names)]
pub enum CustomOpCallbacks {
    kCustomOpDelete,
    kCustomOpForward,
    kCustomOpBackward,
}

use CustomOpCallbacks::*;
use CustomOpPropCallbacks::*;

/// Fills in the callbacks of `CustomOpPropCallbacks` for an operator with these parameters.
pub type CustomOpPropCreator = Option<
    unsafe extern "C" fn(
        op_type: *const c_char,
        num_kwargs: c_int,
        keys: *mut *const c_char,
        values: *mut *const c_char,
        ret: *mut MXCallbackList,
    ) -> c_int,
>;
/// Gives a list of names that ends with null.
pub type CustomOpListFunc = unsafe extern "C" fn(args: *mut *mut *mut c_char, state: *mut c_void) -> c_int;
/// Completes the shapes of the arguments, the outputs and the auxiliary states.
pub type CustomOpInferShapeFunc = unsafe extern "C" fn(
    num_input: c_int,
    ndims: *mut c_int,
    shapes: *mut *mut c_int,
    state: *mut c_void,
) -> c_int;
/// Completes their element types.
pub type CustomOpInferTypeFunc =
    unsafe extern "C" fn(num_input: c_int, types: *mut c_int, state: *mut c_void) -> c_int;
/// Completes their storage types.
pub type CustomOpInferStorageTypeFunc =
    unsafe extern "C" fn(num_input: c_int, stypes: *mut c_int, state: *mut c_void) -> c_int;
/// Completes the storage types of the backward pass's arrays, which have the tags of `CustomOpFBFunc`.
pub type CustomOpBackwardInferStorageTypeFunc =
    unsafe extern "C" fn(num_input: c_int, stypes: *mut c_int, tags: *mut c_int, state: *mut c_void) -> c_int;
/// Gives those of the numbers in its first three lists whose arrays the backward pass needs.
pub type CustomOpBwdDepFunc = unsafe extern "C" fn(
    out_grad: *const c_int,
    in_data: *const c_int,
    out_data: *const c_int,
    num_deps: *mut c_int,
    rdeps: *mut *mut c_int,
    state: *mut c_void,
) -> c_int;
/// Fills in the callbacks of `CustomOpCallbacks` for these inputs.
pub type CustomOpCreateFunc = unsafe extern "C" fn(
    ctx: *const c_char,
    num_inputs: c_int,
    shapes: *mut *mut std::ffi::c_uint,
    ndims: *const c_int,
    dtypes: *const c_int,
    ret: *mut MXCallbackList,
    state: *mut c_void,
) -> c_int;
/// Runs a pass. It must free the handles. A tag is 0 for an input, 1 an output, 2 an input's gradient, 3 an
/// output's gradient, 4 an auxiliary state.
pub type CustomOpFBFunc = unsafe extern "C" fn(
    size: c_int,
    ptrs: *mut *mut c_void,
    tags: *mut c_int,
    reqs: *const c_int,
    is_train: c_int,
    state: *mut c_void,
) -> c_int;

/// Registers a type of operator for `Custom`'s parameter `op_type`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXCustomOpRegister(op_type: *const c_char, creator: CustomOpPropCreator) -> c_int {
    boundary(|| {
        let name = heap::string(text!(op_type))?;
        ensure!(creator.is_some(), "the argument creator is null");
        let refused = Arc::<Refused>::default();
        let factory = move |pairs: Pairs| -> Result<Box<dyn Operator>> {
            let property = Property::new(&name, creator, pairs, refused.clone())?;
            Ok(Box::new(Custom { property: Arc::new(property), kept: None }))
        };
        ops::custom::register(text!(op_type), Arc::new(factory))
    })
}

/// The storage types that a type of operator has refused. Python prints each refusal, so it is asked only once.
type Refused = Lock<Vec<Vec<c_int>>>;

/// A custom operator with its parameters.
struct Property {
    name: String,
    callbacks: Callbacks,
    arguments: Vec<String>,
    outputs: Vec<String>,
    auxiliary: Vec<String>,
    refused: Arc<Refused>,
}

fn failed(name: &str, callback: &str, cause: Option<Error>) -> Error {
    callback_failed(format_args!("the {callback} of custom operator {}", quoted(name)), cause)
}

// Each `unsafe` block below calls a function of the program with the type and the arrays that the API gives it.
impl Property {
    fn new(name: &str, creator: CustomOpPropCreator, pairs: Pairs, refused: Arc<Refused>) -> Result<Self> {
        let texts = heap::try_collect(pairs.iter().map(|(key, value)| Ok((c_text(key)?, c_text(value)?))))?;
        let mut keys = heap::collect(texts.iter().map(|(key, _)| key.as_ptr()))?;
        let mut values = heap::collect(texts.iter().map(|(_, value)| value.as_ptr()))?;
        let (op_type, count) = (c_text(name)?, narrow(pairs.len())?);
        // SAFETY: see above.
        let callbacks = unsafe {
            Callbacks::created(kCustomOpPropDelete as usize, |list| {
                let (op_type, keys, values) = (op_type.as_ptr(), keys.as_mut_ptr(), values.as_mut_ptr());
                call_with_status(|| creator.map_or(0, |creator| creator(op_type, count, keys, values, list)))
                    .map_err(|cause| failed(name, "constructor", cause))
            })
        }?;
        let list = |index: CustomOpPropCallbacks, callback: &str| {
            let mut names = null_mut();
            // SAFETY: see above. The list that comes back ends with null.
            unsafe {
                let outcome =
                    callbacks.call(index as usize, |list: CustomOpListFunc, state| list(&mut names, state));
                if outcome.is_err() || names.is_null() {
                    return Err(failed(name, callback, outcome.err().flatten()));
                }
                let names = (0..).map(|position| *names.add(position)).take_while(|name| !name.is_null());
                heap::try_collect(names.map(|name| {
                    heap::string(super::arguments::utf8(
                        callback,
                        super::arguments::c_string(callback, name)?,
                    )?)
                }))
            }
        };
        let arguments = list(kCustomOpPropListArguments, "list_arguments")?;
        let outputs = list(kCustomOpPropListOutputs, "list_outputs")?;
        let auxiliary = list(kCustomOpPropListAuxiliaryStates, "list_auxiliary_states")?;
        Ok(Self { name: heap::string(name)?, callbacks, arguments, outputs, auxiliary, refused })
    }

    fn check(&self, outcome: Result<(), Option<Error>>, callback: &str) -> Result<()> {
        outcome.map_err(|cause| failed(&self.name, callback, cause))
    }

    /// The order in which the program lists facts: arguments, outputs, auxiliary states.
    fn slots(&self) -> impl Iterator<Item = Place> + Clone {
        let count = self.arguments.len();
        let states = (count..count + self.auxiliary.len()).map(Place::Input);
        (0..count).map(Place::Input).chain((0..self.outputs.len()).map(Place::Output)).chain(states)
    }

    /// Positions in the list of head gradients, arguments and outputs.
    fn dependencies(&self) -> Result<Vec<usize>> {
        let (inputs, outputs) = (self.arguments.len(), self.outputs.len());
        let numbers = heap::collect(0..narrow::<c_int>(inputs + 2 * outputs)?)?;
        let [heads, arguments, results] =
            [0, outputs, outputs + inputs].map(|start| numbers[start..].as_ptr());
        let (mut count, mut chosen) = (0, null_mut());
        // SAFETY: see above.
        let outcome = unsafe {
            self.callbacks.call(
                kCustomOpPropDeclareBackwardDependency as usize,
                |declare: CustomOpBwdDepFunc, state| {
                    declare(heads, arguments, results, &mut count, &mut chosen, state)
                },
            )
        };
        self.check(outcome, "declare_backward_dependency")?;
        let chosen = list!(chosen, count);
        heap::collect((0..numbers.len()).filter(|&position| chosen.contains(&numbers[position])))
    }

    /// Lets the program complete the storage types of `arrays`, of which those that are nothing are yet to be made,
    /// and returns theirs. `tags` is given for a backward pass. Gives nothing if the program wants dense arrays.
    fn formats(
        &self,
        arrays: &[Option<&Array>],
        mut tags: Option<Vec<c_int>>,
    ) -> Result<Option<Vec<Format>>> {
        let index = if tags.is_some() {
            kCustomOpPropBackwardInferStorageType
        } else {
            kCustomOpPropInferStorageType
        } as usize;
        let given =
            heap::collect(arrays.iter().map(|array| array.map_or(-1, |array| array.format() as c_int)))?;
        if !self.callbacks.has(index) || self.refused.lock().contains(&given) {
            return Ok(None);
        }
        let mut codes = heap::collect(given.iter().copied())?;
        let (count, list) = (narrow(codes.len())?, codes.as_mut_ptr());
        // SAFETY: see above.
        let outcome = unsafe {
            match tags.as_mut().map(Vec::as_mut_ptr) {
                None => self
                    .callbacks
                    .call(index, |infer: CustomOpInferStorageTypeFunc, state| infer(count, list, state)),
                Some(tags) => {
                    self.callbacks.call(index, |infer: CustomOpBackwardInferStorageTypeFunc, state| {
                        infer(count, list, tags, state)
                    })
                }
            }
        };
        // Python's default refuses whatever is sparse.
        if matches!(outcome, Err(None)) && given.iter().any(|&code| code > 0) {
            return heap::push(&mut self.refused.lock(), given).map(|()| None);
        }
        self.check(outcome, "infer_storage_type")?;
        let made = arrays.iter().zip(codes).filter(|(array, _)| array.is_none());
        heap::try_collect(made.map(|(_, code)| Format::from_code(code.max(0)))).map(Some)
    }

    fn create(&self, inputs: &[Array], device: Device) -> Result<Arc<Callbacks>> {
        let dims =
            inputs.iter().map(|input| heap::try_collect(input.shape().iter().map(|&dim| narrow::<u32>(dim))));
        let mut dims = heap::try_collect(dims)?;
        let ranks = heap::collect(dims.iter().map(|dims| dims.len() as c_int))?;
        let mut shapes = heap::collect(dims.iter_mut().map(|dims| dims.as_mut_ptr()))?;
        let (types, context) =
            (heap::collect(inputs.iter().map(|input| input.dtype().code()))?, c_text(&device.to_string())?);
        // SAFETY: see above.
        let created = unsafe {
            Callbacks::created(kCustomOpDelete as usize, |list| {
                let create = |create: CustomOpCreateFunc, state| {
                    create(
                        context.as_ptr(),
                        ranks.len() as c_int,
                        shapes.as_mut_ptr(),
                        ranks.as_ptr(),
                        types.as_ptr(),
                        list,
                        state,
                    )
                };
                self.check(
                    self.callbacks.call(kCustomOpPropCreateOperator as usize, create),
                    "create_operator",
                )
            })
        }?;
        Ok(Arc::new(created))
    }

    /// Runs a pass on tagged arrays, of which `written` are to be overwritten.
    fn run(
        &self,
        instance: &Callbacks,
        pass: CustomOpCallbacks,
        arrays: Vec<(c_int, Option<Array>)>,
        written: usize,
        device: Device,
    ) -> Result<()> {
        let callback = if matches!(pass, kCustomOpForward) { "forward" } else { "backward" };
        let prefix = if matches!(pass, kCustomOpForward) { "" } else { "_backward_" };
        let label = activity::is_watched().then(|| Name::new(&format!("{prefix}{}", self.name)));
        let _watch = label.map(|label| Watch::custom_pass(label, device));
        let (mut tags, requests) =
            (heap::collect(arrays.iter().map(|(tag, _)| *tag))?, heap::filled(1, written)?);
        let mut handles = NDArrayHandle::new_all(arrays.into_iter().map(|(_, array)| Some(array.into())))?;
        let (count, train) = (handles.len() as c_int, Mode::current().train.into());
        // SAFETY: see above.
        let outcome = unsafe {
            instance.call_pass(pass as usize, |run: CustomOpFBFunc, state| {
                let (handles, tags) = (handles.as_mut_ptr().cast(), tags.as_mut_ptr());
                within_custom_pass(label, || run(count, handles, tags, requests.as_ptr(), train, state))
            })
        };
        self.check(outcome, callback)
    }
}

#[derive(Clone, Copy)]
enum Place {
    Input(usize),
    Output(usize),
}

struct Custom {
    property: Arc<Property>,
    /// A stateful copy keeps one instance for all its calls. Otherwise each has its own, for its own gradient.
    kept: Option<Lock<Option<Kept>>>,
}

/// An instance, and the specs of the arguments that it was made for.
type Kept = (Arc<Callbacks>, Vec<Spec>);

impl Custom {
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

    fn compose(&self, kernel: &Kernel, inputs: &[Array], device: Device) -> Result<Arrays> {
        let property = &self.property;
        let (arguments, states) = inputs.split_at(property.arguments.len());
        let unmade = std::iter::repeat_n(None, property.outputs.len());
        let slots = heap::collect(arguments.iter().map(Some).chain(unmade).chain(states.iter().map(Some)))?;
        let formats = property.formats(&slots, None)?;
        let copies = formats.is_none().then(|| dense(arguments)).transpose()?;
        let arguments = copies.as_deref().unwrap_or(arguments);
        let instance = self.instance(arguments, device)?;
        let mut outputs = compute_by_callback(
            inputs,
            &kernel.outputs[..property.outputs.len()],
            formats.as_deref().unwrap_or_default(),
            device,
            kernel.mode.train,
            |outputs| {
                let arrays =
                    heap::collect(tagged(0, arguments).chain(tagged(1, outputs)).chain(tagged(4, states)))?;
                property.run(&instance, kCustomOpForward, arrays, outputs.len(), device)
            },
        )?;
        let is_sparse = arguments.iter().chain(&outputs).any(Array::is_sparse);
        let state: State = (instance, Arc::new(heap::collect(states.iter().cloned())?), is_sparse);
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

    fn compose(&self, kernel: &Kernel, inputs: &[Array], device: Device) -> Result<Arrays> {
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
            let slots = heap::collect(needed.iter().map(Some).chain(unmade).chain(states.iter().map(Some)))?;
            let tags = self.dependencies.iter().map(|&position| arrays[position].0);
            let tags = tags.chain(std::iter::repeat_n(2, arguments)).chain(states.iter().map(|_| 4));
            self.property.formats(&slots, Some(heap::collect(tags)?))?
        } else {
            None
        };
        let copies = formats.is_none().then(|| dense(needed)).transpose()?;
        self.dependencies
            .iter()
            .zip(copies.as_deref().unwrap_or(needed))
            .for_each(|(&position, input)| arrays[position].1 = Some(input.clone()));
        let formats = formats.unwrap_or_default();
        compute_by_callback(inputs, &kernel.outputs, &formats, device, Mode::current().train, |gradients| {
            let arrays =
                heap::collect(arrays.into_iter().chain(tagged(2, gradients)).chain(tagged(4, &states)))?;
            self.property.run(&instance, kCustomOpBackward, arrays, gradients.len(), device)
        })
    }
}
