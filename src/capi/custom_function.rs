//! Gradients that the program supplies for results that it has already computed: `autograd.Function`.

use std::sync::Arc;

use super::callback::{Callbacks, MXCallbackList, callback_failed};
use super::prelude::*;
use crate::array::sparse::Format;
use crate::array::{Array, Arrays, Buffer, pending};
use crate::autograd::{self, Keep};
use crate::engine::{Gradient, Op, OpKernel, Operator, Outputs, Writes};
use crate::error::Kind;
use crate::shape::Spec;

/// The order of the callbacks of a custom gradient.
#[repr(C)]
#[allow(non_camel_case_types)]
pub enum CustomFunctionCallbacks {
    kCustomFunctionBackward,
    kCustomFunctionDelete,
}

/// Gets the gradients of the outputs, then arrays for those of the inputs. It must free the handles.
pub type CustomFunctionBwdFunc = unsafe extern "C" fn(
    num_ograds: c_int,
    num_igrads: c_int,
    ptrs: *mut *mut c_void,
    reqs: *const c_int,
    is_train: c_int,
    state: *mut c_void,
) -> c_int;

/// Tells the program that the library is done with a custom gradient.
#[allow(dead_code)]
pub type CustomFunctionDelFunc = unsafe extern "C" fn(state: *mut c_void) -> c_int;

/// Puts `outputs` on the tape as computed from `inputs`, with a gradient that `callbacks` computes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXCustomFunctionRecord(
    num_inputs: c_int,
    inputs: *mut NDArrayHandle,
    num_outputs: c_int,
    outputs: *mut NDArrayHandle,
    callbacks: *mut MXCallbackList,
) -> c_int {
    boundary(|| {
        let (mode, outputs) = (Mode::current(), objects!(outputs, num_outputs));
        ensure!(mode.recording, "a custom function can be recorded only while recording");
        let inputs =
            heap::try_collect_small(objects!(inputs, num_inputs).iter().map(|input| input.traced()))?;
        let arrays: Arrays = heap::try_collect_small(
            outputs.iter().map(|output| output.check_recordable().and_then(|()| output.array())),
        )?;
        let Some(device) = arrays.first().map(|array| array.device().for_results()) else {
            bail!("num_outputs is 0")
        };
        let list = &list!(callbacks, 1)[0];
        // SAFETY: the C API's promise.
        let callbacks =
            unsafe { Callbacks::new(list, CustomFunctionCallbacks::kCustomFunctionDelete as usize) }?;
        let op = Op::unregistered(
            "_CustomFunction",
            Function { callbacks: Arc::new(callbacks), outputs: arrays.len() },
        );
        let kernel =
            OpKernel::new(op, heap::collect_small(arrays.iter().map(|array| array.spec().clone()))?, mode);
        let results = autograd::record(&kernel, inputs, device, Some(Keep::Value), |_| Ok(arrays))?;
        outputs.iter().zip(results).for_each(|(output, result)| output.set(result));
        Ok(())
    })
}

/// Gives `callback` the inputs, and new arrays of zeros to write to, unrecorded. If an input has failed, it is not
/// called, and if one is pending, it is called later. Its own errors are deferred, as in 1.9.1, except for running out
/// of memory. Results beyond `formats` are dense.
pub fn compute_by_callback(
    inputs: &[Array],
    specs: &[Spec],
    formats: &[Format],
    device: Device,
    train: bool,
    callback: impl FnOnce(&[Array], &[Array]) -> Result<()> + Send + 'static,
) -> Result<Arrays> {
    let mode = Mode { train, recording: false, ..Mode::current() };
    let is_dense =
        !inputs.iter().any(Array::is_sparse) && formats.iter().all(|&format| format == Format::Dense);
    if !(is_dense && pending::is_blocked(inputs, [])) {
        return call_back(inputs, specs, formats, device, mode, callback);
    }
    let results: Arrays =
        heap::try_collect_small(specs.iter().map(|spec| pending::reserve(spec.clone(), device)))?;
    pending::later(inputs, &results, move |inputs, results| {
        let inputs = heap::try_collect(inputs.iter().map(Array::snapshot))?;
        let specs = heap::collect(results.iter().map(|result| result.spec().clone()))?;
        let values = pending::out_of_turn(|| call_back(&inputs, &specs, &[], device, mode, callback))?;
        results.iter().zip(values).try_for_each(|(result, value)| result.assign(value))
    })?;
    Ok(results)
}

fn call_back(
    inputs: &[Array],
    specs: &[Spec],
    formats: &[Format],
    device: Device,
    mode: Mode,
    callback: impl FnOnce(&[Array], &[Array]) -> Result<()>,
) -> Result<Arrays> {
    let mut provenance = Array::provenance(inputs)?;
    if !provenance.is_failed() {
        let formats = formats.iter().copied().chain(std::iter::repeat(Format::Dense));
        let zeros =
            specs.iter().zip(formats).map(|(spec, format)| Array::zeros(spec.clone(), format, device));
        let results: Arrays = heap::try_collect_small(zeros)?;
        match mode.during(|| callback(inputs, &results)) {
            Err(error) if error.kind() == Kind::OutOfMemory => return Err(error),
            Err(error) => provenance.fail(error, inputs.iter().map(Array::id))?,
            // A write that was skipped has left zeros, which are no result.
            Ok(()) => {
                provenance = Array::provenance(&heap::collect(inputs.iter().chain(&results).cloned())?)?
            }
        }
        if !provenance.is_failed() {
            results.iter().for_each(|result| result.inherit(&provenance));
            return Ok(results);
        }
    }
    heap::try_collect_small(
        specs.iter().map(|spec| Array::result(Buffer::new(spec.clone(), device)?, &provenance)),
    )
}

struct Function {
    callbacks: Arc<Callbacks>,
    outputs: usize,
}

impl Operator for Function {
    fn outputs(&self) -> Outputs {
        Outputs::visible(self.outputs)
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let heads = heap::collect((0..self.outputs).map(|output| g.head(output)))?;
        let specs = heap::collect((0..g.input_count()).map(|input| g.spec(g.input(input))))?;
        let gradients =
            g.custom("_backward_CustomFunction", Backward(self.callbacks.clone()), &heads, &specs)?;
        gradients.into_iter().enumerate().try_for_each(|(input, gradient)| g.set(input, gradient))
    }
}

struct Backward(Arc<Callbacks>);

impl Operator for Backward {
    fn writes(&self, _: Mode) -> Writes {
        Writes::Composite
    }

    fn compose(&self, kernel: &OpKernel, heads: &[Array], device: Device) -> Result<Arrays> {
        let (train, callbacks) = (Mode::current().train, self.0.clone());
        compute_by_callback(heads, &kernel.outputs, &[], device, train, move |heads, gradients| {
            let requests = heap::filled(1, gradients.len())?;
            let mut handles = NDArrayHandle::new_all(
                heads.iter().chain(gradients).map(|array| Some(array.clone().into())),
            )?;
            // SAFETY: the API gives the callback this type and these arrays.
            let outcome = unsafe {
                callbacks.call_pass(
                    CustomFunctionCallbacks::kCustomFunctionBackward as usize,
                    |backward: CustomFunctionBwdFunc, state| {
                        backward(
                            heads.len() as c_int,
                            gradients.len() as c_int,
                            handles.as_mut_ptr().cast(),
                            requests.as_ptr(),
                            train.into(),
                            state,
                        )
                    },
                )
            };
            outcome
                .map_err(|cause| callback_failed(format_args!("the backward of an autograd.Function"), cause))
        })
    }
}
