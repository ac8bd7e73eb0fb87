//! Recording, and the backward pass.

use std::sync::atomic::Ordering::Relaxed;

use super::prelude::*;
use crate::array::Array;
use crate::autograd::{self, Backward, Head, Request, Traced};
use crate::dtype::DType;
use crate::shape::{Shape, Spec};
use crate::sync::Lock;

/// Turns recording on or off for this thread, and gives the previous setting.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXAutogradSetIsRecording(is_recording: c_int, prev: *mut c_int) -> c_int {
    super::boundary::guard(|| out!(prev).set(Mode::set_recording(is_recording != 0).into()))
}

/// Turns training mode on or off for this thread, and gives the previous setting.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXAutogradSetIsTraining(is_training: c_int, prev: *mut c_int) -> c_int {
    super::boundary::guard(|| out!(prev).set(Mode::set_train(is_training != 0).into()))
}

/// Says whether this thread is recording.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXAutogradIsRecording(curr: *mut bool) -> c_int {
    boundary(|| out!(curr).set(Mode::current().recording))
}

/// Says whether this thread is in training mode.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXAutogradIsTraining(curr: *mut bool) -> c_int {
    boundary(|| out!(curr).set(Mode::current().train))
}

/// Makes arrays variables, whose gradients go to `grad_handles`. A request is 0 (null), 1 (write) or 3 (add).
/// With 0 the gradient may be a placeholder.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXAutogradMarkVariables(
    num_var: u32,
    var_handles: *mut NDArrayHandle,
    reqs_array: *mut u32,
    grad_handles: *mut NDArrayHandle,
) -> c_int {
    boundary(|| {
        let (variables, gradients) = (objects!(var_handles, num_var), objects!(grad_handles, num_var));
        for ((variable, gradient), &request) in
            variables.iter().zip(gradients).zip(list!(reqs_array, num_var))
        {
            let request = Request::from_code(request)?;
            let gradient = match request {
                Request::Null if gradient.is_placeholder() => {
                    Array::empty(Spec::new(Shape::empty(), DType::Float32), Device::CPU)
                }
                _ => gradient.array(),
            };
            variable.mark_variable(gradient?, request)?;
        }
        Ok(())
    })
}

/// Gives a new handle for a variable's gradient, or null if the array is not a variable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayGetGrad(handle: NDArrayHandle, out: *mut NDArrayHandle) -> c_int {
    boundary(|| {
        let (out, gradient) =
            (out!(out), handle.get()?.variable().and_then(|variable| variable.shown_gradient()));
        out.set(gradient.map_or(Ok(NDArrayHandle::null()), NDArrayHandle::new)?)
    })
}

/// Sets the flag of a variable that each backward pass turns on.
#[unsafe(no_mangle)]
pub extern "C" fn MXNDArraySetGradState(handle: NDArrayHandle, state: c_int) -> c_int {
    boundary(|| {
        let Some(variable) = handle.get()?.variable() else {
            bail!("the array is not a variable, so it has no gradient")
        };
        variable.is_fresh.store(state != 0, Relaxed);
        Ok(())
    })
}

/// Gives the flag of a variable that each backward pass turns on, or 0 for any other array.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayGetGradState(handle: NDArrayHandle, out: *mut c_int) -> c_int {
    boundary(|| {
        out!(out).set(handle.get()?.variable().is_some_and(|variable| variable.is_fresh.load(Relaxed)).into())
    })
}

/// As `MXAutogradBackward`, with head gradients of ones and without retaining the graph.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXAutogradComputeGradient(
    num_output: u32,
    output_handles: *mut NDArrayHandle,
) -> c_int {
    // SAFETY: the same promise.
    unsafe { MXAutogradBackward(num_output, output_handles, std::ptr::null_mut(), 0) }
}

/// As `MXAutogradBackwardEx`, for all variables and in training mode.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXAutogradBackward(
    num_output: u32,
    output_handles: *mut NDArrayHandle,
    ograd_handles: *mut NDArrayHandle,
    retain_graph: c_int,
) -> c_int {
    use std::ptr::null_mut;
    // SAFETY: the same promise.
    unsafe {
        MXAutogradBackwardEx(
            num_output,
            output_handles,
            ograd_handles,
            0,
            null_mut(),
            retain_graph,
            0,
            1,
            null_mut(),
            null_mut(),
        )
    }
}

/// The arrays behind handles that may be null or placeholders.
pub fn optional_arrays(handles: &[NDArrayHandle]) -> Result<Vec<Option<Traced>>> {
    heap::try_collect(handles.iter().map(|handle| {
        let array = handle.get_optional()?.filter(|array| !array.is_placeholder());
        array.map(|array| array.traced()).transpose()
    }))
}

/// Differentiates recorded outputs. A head gradient is ones if it is null or a placeholder, or `ograd_handles` is null.
/// With no `var_handles`, every variable gets its gradient as it requested. Otherwise `grad_handles` gets new arrays
/// with the gradients of those variables. Unless `retain_graph` is set, the pass frees the tape, even if it fails.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXAutogradBackwardEx(
    num_output: u32,
    output_handles: *mut NDArrayHandle,
    ograd_handles: *mut NDArrayHandle,
    num_variables: u32,
    var_handles: *mut NDArrayHandle,
    retain_graph: c_int,
    create_graph: c_int,
    is_train: c_int,
    grad_handles: *mut *mut NDArrayHandle,
    grad_stypes: *mut *mut c_int,
) -> c_int {
    boundary(|| {
        let mut gradients =
            optional_arrays(list!(ograd_handles, if ograd_handles.is_null() { 0 } else { num_output }))?
                .into_iter();
        let outputs = objects!(output_handles, num_output);
        let heads: Vec<Head> = heap::try_collect(
            outputs.iter().map(|output| Ok((output.traced()?, gradients.next().flatten()))),
        )?;
        let backward = Backward {
            retain_graph: retain_graph != 0,
            create_graph: create_graph != 0,
            train: is_train != 0,
        };
        if num_variables == 0 {
            return backward.run(heads);
        }
        let (grad_handles, grad_stypes) = (out!(grad_handles), out!(grad_stypes));
        let variables =
            heap::try_collect(objects!(var_handles, num_variables).iter().map(|variable| variable.traced()))?;
        let (gradients, mut returned) =
            (backward.gradients(heads, &variables)?, Returned::new(Slot::Outputs));
        grad_stypes.set(
            returned.list(heap::collect(gradients.iter().map(|gradient| gradient.array.format() as c_int))?),
        )?;
        grad_handles.set(
            returned
                .list(NDArrayHandle::new_all(gradients.into_iter().map(|gradient| Some(gradient.into())))?),
        )
    })
}

/// Makes a symbol of the recorded operators that an array was computed by.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXAutogradGetSymbol(handle: NDArrayHandle, out: *mut SymbolHandle) -> c_int {
    boundary(|| {
        out!(out).set(SymbolHandle::new(Lock::new(autograd::to_symbol(&handle.get()?.traced()?.origin)?))?)
    })
}
