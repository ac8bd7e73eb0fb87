//! Binding a symbol to the caller's arrays, and running it.

use std::ptr::{null, null_mut};

use super::autograd::optional_arrays;
use super::boundary::guard;
use super::callback::named_monitor;
use super::prelude::*;
use crate::autograd::Request;
use crate::graph::{Graph, Inputs};
use crate::runners::{Binding, Executor, Placement};

/// From a default device, and a count of groups with their names and devices.
pub unsafe fn placement<'a>(
    (dev_type, dev_id, count, groups, group_types, group_ids): (
        c_int,
        c_int,
        u32,
        *mut *const c_char,
        *const c_int,
        *const c_int,
    ),
) -> Result<Placement<'a>> {
    let count = if groups.is_null() { 0 } else { count };
    let devices = list!(group_types, count).iter().zip(list!(group_ids, count));
    let groups = texts!(groups, count)
        .into_iter()
        .zip(devices)
        .map(|(name, (&kind, &id))| Ok((name, Device::from_codes(kind, id)?)));
    Ok(Placement { default: Device::from_codes(dev_type, dev_id)?, groups: heap::try_collect(groups)? })
}

/// As `MXExecutorBindEX`, on one device.
#[unsafe(no_mangle)]
#[rustfmt::skip]
pub unsafe extern "C" fn MXExecutorBind(
    symbol: SymbolHandle, dev_type: c_int, dev_id: c_int,
    len: u32, in_args: *mut NDArrayHandle, arg_grads: *mut NDArrayHandle, grad_reqs: *mut u32,
    aux_len: u32, aux_states: *mut NDArrayHandle, out: *mut ExecutorHandle,
) -> c_int {
    // SAFETY: the same promise.
    unsafe {
        MXExecutorBindX(
            symbol, dev_type, dev_id, 0, null_mut(), null(), null(),
            len, in_args, arg_grads, grad_reqs, aux_len, aux_states, out,
        )
    }
}

/// The same as `MXExecutorBindEX`.
#[unsafe(no_mangle)]
#[rustfmt::skip]
pub unsafe extern "C" fn MXExecutorBindX(
    symbol: SymbolHandle, dev_type: c_int, dev_id: c_int,
    num_groups: u32, groups: *mut *const c_char, group_types: *const c_int, group_ids: *const c_int,
    len: u32, in_args: *mut NDArrayHandle, arg_grads: *mut NDArrayHandle, grad_reqs: *mut u32,
    aux_len: u32, aux_states: *mut NDArrayHandle, out: *mut ExecutorHandle,
) -> c_int {
    // SAFETY: the same promise.
    unsafe {
        MXExecutorBindEX(
            symbol, dev_type, dev_id, num_groups, groups, group_types, group_ids,
            len, in_args, arg_grads, grad_reqs, aux_len, aux_states, ExecutorHandle::null(), out,
        )
    }
}

/// Binds a symbol to arrays. Each argument has a gradient, which may be null, and a request: 0 (null), 1 (write)
/// or 3 (add). A gradient may have any type, and any shape of the right size; with 0 it may be a placeholder.
/// A node whose `ctx_group` is among `groups` runs on that group's device. Unless `shared_exec` is null, the two take
/// their memory in turns: a forward pass of one may end the other's outputs and backward pass.
#[unsafe(no_mangle)]
#[rustfmt::skip]
pub unsafe extern "C" fn MXExecutorBindEX(
    symbol: SymbolHandle, dev_type: c_int, dev_id: c_int,
    num_groups: u32, groups: *mut *const c_char, group_types: *const c_int, group_ids: *const c_int,
    len: u32, in_args: *mut NDArrayHandle, arg_grads: *mut NDArrayHandle, grad_reqs: *mut u32,
    aux_len: u32, aux_states: *mut NDArrayHandle, shared_exec: ExecutorHandle, out: *mut ExecutorHandle,
) -> c_int {
    boundary(|| {
        let shared = shared_exec.get_optional()?;
        // SAFETY: the C API's promise.
        let placement = unsafe { placement((dev_type, dev_id, num_groups, groups, group_types, group_ids)) }?;
        let gradients = list!(arg_grads, len).iter().zip(list!(grad_reqs, len));
        let arguments = objects!(in_args, len).into_iter().zip(gradients).map(|(value, (gradient, &code))| {
            let gradient = gradient.get_optional()?.filter(|_| code != 0);
            let gradient = gradient.map(|array| Ok::<_, Error>((array.array()?, Request::from_code(code)?)));
            Ok(Binding { value: value.array()?, gradient: gradient.transpose()? })
        });
        let states = objects!(aux_states, aux_len).into_iter();
        let states = states.map(|value| Ok(Binding { value: value.array()?, gradient: None }));
        let (arguments, states) = (heap::try_collect(arguments)?, heap::try_collect(states)?);
        out!(out).set(ExecutorHandle::new(bind(symbol, &placement, arguments, states, shared.as_deref())?)?)
    })
}

fn bind(
    symbol: SymbolHandle,
    placement: &Placement,
    arguments: Vec<Binding>,
    states: Vec<Binding>,
    shared: Option<&Executor>,
) -> Result<Executor> {
    let symbol = symbol.symbol()?;
    let graph = Graph::new(&symbol)?;
    for (which, noun, given) in [
        (Inputs::Arguments, "arguments", arguments.len()),
        (Inputs::Auxiliary, "auxiliary states", states.len()),
    ] {
        let count = graph.inputs(which).count();
        ensure!(given == count, "the symbol has {count} {noun}, but {given} were given");
    }
    let (mut arguments, mut states) = (arguments.into_iter(), states.into_iter());
    let bindings = graph
        .inputs(Inputs::All)
        .filter_map(|(_, vertex)| if vertex.is_auxiliary { states.next() } else { arguments.next() });
    let bindings = heap::collect(bindings)?;
    Executor::bind(symbol, graph, placement, bindings, shared)
}

/// Frees the executor. Its arrays live on while they have handles.
#[unsafe(no_mangle)]
pub extern "C" fn MXExecutorFree(handle: ExecutorHandle) -> c_int {
    guard(|| handle.free())
}

/// Computes the outputs from the bound arrays. After a failure, the next call works.
#[unsafe(no_mangle)]
pub extern "C" fn MXExecutorForward(handle: ExecutorHandle, is_train: c_int) -> c_int {
    boundary(|| handle.get()?.forward(is_train != 0))
}

/// As `MXExecutorBackwardEx`, in training mode.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXExecutorBackward(
    handle: ExecutorHandle,
    len: u32,
    head_grads: *mut NDArrayHandle,
) -> c_int {
    // SAFETY: the same promise.
    unsafe { MXExecutorBackwardEx(handle, len, head_grads, 1) }
}

/// Computes the gradients of the last forward pass, or runs the first. An output whose head gradient is missing, null
/// or a placeholder gets ones. A head gradient that nothing reads, such as a loss's, may be any array.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXExecutorBackwardEx(
    handle: ExecutorHandle,
    len: u32,
    head_grads: *mut NDArrayHandle,
    is_train: c_int,
) -> c_int {
    boundary(|| handle.get()?.backward(optional_arrays(list!(head_grads, len))?, is_train != 0))
}

/// Gives new handles for the arrays that each forward pass writes. Ask again after each pass for an output whose
/// shape depends on values.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXExecutorOutputs(
    handle: ExecutorHandle,
    out_size: *mut u32,
    out: *mut *mut NDArrayHandle,
) -> c_int {
    boundary(|| {
        let executor = handle.get()?;
        let outputs = executor.outputs().iter().map(|output| Some(NDArray::lent_by(output)));
        out!(out_size).set_count(outputs.len())?;
        out!(out).set(Returned::new(Slot::Arrays).list(NDArrayHandle::new_all(outputs)?))
    })
}

/// Gives a listing of the nodes, and the memory that the values of a forward pass take.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXExecutorPrint(handle: ExecutorHandle, out_str: *mut *const c_char) -> c_int {
    boundary(|| out!(out_str).set(Returned::new(Slot::Text).text(handle.get()?.describe()?)?))
}

/// Makes a copy of the symbol that the executor runs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXExecutorGetOptimizedSymbol(
    handle: ExecutorHandle,
    out: *mut SymbolHandle,
) -> c_int {
    boundary(|| out!(out).set(SymbolHandle::of(handle.get()?.symbol.deep_copy()?)?))
}

/// As `MXExecutorSetMonitorCallbackEX`, for outputs only.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXExecutorSetMonitorCallback(
    handle: ExecutorHandle,
    callback: ExecutorMonitorCallback,
    callback_handle: *mut c_void,
) -> c_int {
    // SAFETY: the same promise.
    unsafe { MXExecutorSetMonitorCallbackEX(handle, callback, callback_handle, false) }
}

/// Shows `callback` each operator's outputs in a forward pass, and the gradients of its inputs in a backward pass. With
/// `monitor_all` it also sees the inputs, and the gradients of the outputs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXExecutorSetMonitorCallbackEX(
    handle: ExecutorHandle,
    callback: ExecutorMonitorCallback,
    callback_handle: *mut c_void,
    monitor_all: bool,
) -> c_int {
    boundary(|| {
        // SAFETY: the C API's promise.
        let monitor = unsafe { named_monitor(callback, callback_handle, monitor_all) };
        drop(handle.get()?.monitor.replace(monitor));
        Ok(())
    })
}
