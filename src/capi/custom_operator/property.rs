//! The calls into the program that describe a custom operator, make its instances and run them.

use std::ffi::CString;
use std::ptr::null_mut;

use super::CustomOpCallbacks::*;
use super::CustomOpPropCallbacks::*;
use super::*;
use crate::activity::{self, Name};
use crate::array::Array;
use crate::array::sparse::Format;
use crate::capi::arguments::{c_string, narrow, utf8};
use crate::capi::callback::{Callbacks, call_with_status, callback_failed};
use crate::error::quoted;
use crate::profiler::{Watch, within_custom_pass};

/// A type of custom operator.
pub struct Registered {
    pub name: String,
    /// The name as the creator gets it. Its callbacks may keep the pointer.
    pub c_name: CString,
    pub creator: CustomOpPropCreator,
    /// The storage types that it has refused. Python prints each refusal, so it is asked only once.
    pub refused: Lock<Vec<Vec<c_int>>>,
}

/// A custom operator with its parameters.
pub struct Property {
    pub callbacks: Callbacks,
    pub arguments: Vec<String>,
    pub outputs: Vec<String>,
    pub auxiliary: Vec<String>,
    /// The parameters as the creator got them. Its callbacks may keep pointers to these.
    _texts: Vec<(CString, CString)>,
    registered: Arc<Registered>,
}

fn failed(name: &str, callback: &str, cause: Option<Error>) -> Error {
    callback_failed(format_args!("the {callback} of custom operator {}", quoted(name)), cause)
}

// Each `unsafe` block below calls a function of the program with the type and the arrays that the API gives it.
impl Property {
    pub fn new(registered: Arc<Registered>, pairs: Pairs) -> Result<Self> {
        let Registered { name, c_name: op_type, creator, .. } = &*registered;
        let texts = heap::try_collect(pairs.iter().map(|(key, value)| Ok((c_text(key)?, c_text(value)?))))?;
        let mut keys = heap::collect(texts.iter().map(|(key, _)| key.as_ptr()))?;
        let mut values = heap::collect(texts.iter().map(|(_, value)| value.as_ptr()))?;
        let count = narrow(pairs.len())?;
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
                heap::try_collect(names.map(|name| heap::string(utf8(callback, c_string(callback, name)?)?)))
            }
        };
        let arguments = list(kCustomOpPropListArguments, "list_arguments")?;
        let outputs = list(kCustomOpPropListOutputs, "list_outputs")?;
        let auxiliary = list(kCustomOpPropListAuxiliaryStates, "list_auxiliary_states")?;
        Ok(Self { callbacks, arguments, outputs, auxiliary, _texts: texts, registered })
    }

    pub fn check(&self, outcome: Result<(), Option<Error>>, callback: &str) -> Result<()> {
        outcome.map_err(|cause| failed(&self.registered.name, callback, cause))
    }

    /// The order in which the program lists facts: arguments, outputs, auxiliary states.
    pub fn slots(&self) -> impl Iterator<Item = Place> + Clone {
        let count = self.arguments.len();
        let states = (count..count + self.auxiliary.len()).map(Place::Input);
        (0..count).map(Place::Input).chain((0..self.outputs.len()).map(Place::Output)).chain(states)
    }

    /// Positions in the list of head gradients, arguments and outputs.
    pub fn dependencies(&self) -> Result<Vec<usize>> {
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

    /// The storage types of the outputs, from those of the arguments and states. See [`Self::formats`].
    pub fn output_formats(&self, inputs: &[Format]) -> Result<Option<Vec<Format>>> {
        let (arguments, states) = inputs.split_at(self.arguments.len());
        let [arguments, states] = [arguments, states].map(|formats| formats.iter().copied().map(Some));
        let unmade = std::iter::repeat_n(None, self.outputs.len());
        self.formats(&heap::collect(arguments.chain(unmade).chain(states))?, None)
    }

    /// Lets the program complete the storage types of `arrays`, of which those that are nothing are yet to be made,
    /// and returns theirs. `tags` is given for a backward pass. Gives nothing if the program wants dense arrays.
    pub fn formats(
        &self,
        arrays: &[Option<Format>],
        mut tags: Option<Vec<c_int>>,
    ) -> Result<Option<Vec<Format>>> {
        let index = if tags.is_some() {
            kCustomOpPropBackwardInferStorageType
        } else {
            kCustomOpPropInferStorageType
        } as usize;
        let given = heap::collect(arrays.iter().map(|array| array.map_or(-1, |format| format as c_int)))?;
        if !self.callbacks.has(index) || self.registered.refused.lock().contains(&given) {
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
            return heap::push(&mut self.registered.refused.lock(), given).map(|()| None);
        }
        self.check(outcome, "infer_storage_type")?;
        let made = arrays.iter().zip(codes).filter(|(array, _)| array.is_none());
        heap::try_collect(made.map(|(_, code)| Format::from_code(code.max(0)))).map(Some)
    }

    pub fn create(&self, inputs: &[Array], device: Device) -> Result<Arc<Callbacks>> {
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
    pub fn run(
        &self,
        instance: &Callbacks,
        pass: CustomOpCallbacks,
        arrays: Vec<(c_int, Option<Array>)>,
        written: usize,
        device: Device,
    ) -> Result<()> {
        let callback = if matches!(pass, kCustomOpForward) { "forward" } else { "backward" };
        let prefix = if matches!(pass, kCustomOpForward) { "" } else { "_backward_" };
        let label = activity::is_watched().then(|| Name::new(&format!("{prefix}{}", self.registered.name)));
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
pub enum Place {
    Input(usize),
    Output(usize),
}
