//! Binding a symbol to arrays that the library makes or reuses.

use std::collections::BTreeMap;

use super::executor::placement;
use super::prelude::*;
use super::symbol_inference::read_named_shapes;
use crate::array::Array;
use crate::array::sparse::Format;
use crate::autograd::Request;
use crate::dtype::DType;
use crate::graph::{Graph, Inputs};
use crate::runners::{Executor, Sharing};
use crate::shape::PartialShape;

type Names = *mut *const c_char;
type Handles = *mut NDArrayHandle;

/// A count, and as many names with their shapes.
type NamedShapes<D> = (u32, Names, *const D, *const u32);

/// Where the results go: the arguments, their gradients, the auxiliary states and the executor.
type Results = (*mut u32, *mut Handles, *mut Handles, *mut u32, *mut Handles, *mut ExecutorHandle);

unsafe fn named_shapes<'a, D: Into<i64> + Copy>(
    (count, shape_names, data, offsets): NamedShapes<D>,
) -> Result<Vec<(&'a str, PartialShape)>> {
    // SAFETY: the caller's promise.
    unsafe {
        read_named_shapes(count, shape_names, offsets, data, ["shape_names", "shape_idx", "shape_data"])
    }
}

/// A request for each argument, from one for all, a list, or some by name.
unsafe fn requests(
    graph: &Graph,
    (count, grad_req_names, grad_reqs): (u32, Names, Names),
) -> Result<Vec<Request>> {
    let arguments = graph.inputs(Inputs::Arguments);
    let words =
        texts!(grad_reqs, if grad_reqs.is_null() { 0 } else { count.max(grad_req_names.is_null().into()) });
    let given = heap::try_collect(words.into_iter().map(Request::parse))?;
    if count == 0 {
        return heap::filled(given.first().copied().unwrap_or(Request::Null), arguments.count());
    }
    if grad_req_names.is_null() {
        ensure!(
            given.len() == arguments.count(),
            "grad_req must have one entry for each argument, but has {}",
            given.len()
        );
        return Ok(given);
    }
    let named = heap::collect_map(texts!(grad_req_names, count).into_iter().zip(given))?;
    heap::collect(
        arguments.map(|(_, vertex)| named.get(vertex.node.name.as_str()).copied().unwrap_or(Request::Null)),
    )
}

/// Gives the caller an executor and its arrays. Returns the handles of the `more` arrays.
unsafe fn deliver<'a>(
    executor: Executor,
    more: impl Iterator<Item = &'a Array>,
    results: Results,
    returned: &mut Returned,
) -> Result<Handles> {
    let (num_in_args, in_args, arg_grads, num_aux_states, aux_states, out) = results;
    let (in_args, arg_grads, out) = (out!(in_args), out!(arg_grads), out!(out));
    let (count, states) =
        (executor.bindings_of(Inputs::Arguments).count(), executor.bindings_of(Inputs::Auxiliary).count());
    out!(num_in_args).set_count(count)?;
    let (num_aux_states, aux_states) = match states {
        0 => (optional_out!(num_aux_states), optional_out!(aux_states)),
        _ => (out!(num_aux_states), out!(aux_states)),
    };
    num_aux_states.set_count(states)?;
    let values = |which| executor.bindings_of(which).map(|binding| Some(binding.value.clone()));
    let gradients = executor
        .bindings_of(Inputs::Arguments)
        .map(|binding| binding.gradient.clone().map(|(gradient, _)| gradient));
    let arrays = heap::collect(
        values(Inputs::Arguments)
            .chain(gradients)
            .chain(values(Inputs::Auxiliary))
            .chain(more.cloned().map(Some)),
    )?;
    let executor = ExecutorHandle::new(executor)?;
    let handles = NDArrayHandle::new_all(arrays.into_iter().map(|array| array.map(NDArray::from)))
        .inspect_err(|_| _ = executor.free())?;
    let first = returned.list(handles);
    in_args.set(first)?;
    arg_grads.set(first.wrapping_add(count))?;
    aux_states.set(first.wrapping_add(2 * count))?;
    out.set(executor)?;
    Ok(first.wrapping_add(2 * count + states))
}

/// The arguments of the `MXExecutorSimpleBind` functions.
struct SimpleBind<D> {
    symbol: SymbolHandle,
    devices: (c_int, c_int, u32, Names, *const c_int, *const c_int),
    requests: (u32, Names, Names),
    shapes: NamedShapes<D>,
    types: (u32, Names, *const c_int),
    storage_types: (u32, Names, *const c_int),
    shared: (ExecutorHandle, u32, Names),
    buffers: (*mut c_int, Names, Handles, *mut Names, *mut Handles),
    results: Results,
}

unsafe fn simple_bind<D: Into<i64> + Copy>(call: SimpleBind<D>) -> Result<()> {
    let ((type_count, dtype_names, dtypes), (stype_count, stype_names, stypes)) =
        (call.types, call.storage_types);
    let (shared_exec, shared_count, shared_arg_names) = call.shared;
    let (buffer_len, buffer_names, buffers, updated_names, updated_buffers) = call.buffers;
    // As in 1.9.1, a list that is null is empty whatever its count says.
    let type_count = if dtypes.is_null() { 0 } else { type_count };
    let stype_count = if stypes.is_null() { 0 } else { stype_count };
    let symbol = call.symbol.symbol()?;
    let graph = Graph::new(&symbol)?;
    // SAFETY: the caller's promise.
    let (placement, requests, shapes) =
        unsafe { (placement(call.devices)?, requests(&graph, call.requests)?, named_shapes(call.shapes)?) };
    // Frontends describe all of a batch, of which the symbol may use a part.
    let shapes = heap::collect_map(shapes)?;
    let types =
        heap::collect_map(texts!(dtype_names, type_count).into_iter().zip(list!(dtypes, type_count)))?;
    let names = graph.input_names(Inputs::All)?;
    let shapes = heap::collect(names.iter().map(|name| shapes.get(name).cloned().unwrap_or_default()))?;
    let types = heap::try_collect(
        names.iter().map(|name| types.get(name).map_or(Ok(None), |&&code| DType::from_optional_code(code))),
    )?;
    let formats =
        heap::collect_map(texts!(stype_names, stype_count).into_iter().zip(list!(stypes, stype_count)))?;
    let formats = heap::try_collect(names.iter().map(|name| {
        formats.get(name).filter(|code| ***code != -1).map(|&&code| Format::from_code(code)).transpose()
    }))?;

    let (mut reused, buffer_count) = (BTreeMap::new(), list!(buffer_len, 1)[0]);
    let updated = if buffer_count < 0 { None } else { Some((out!(updated_names), out!(updated_buffers))) };
    for (name, array) in
        texts!(buffer_names, buffer_count.max(0)).into_iter().zip(objects!(buffers, buffer_count.max(0)))
    {
        reused.insert(heap::string(name)?, array.array()?);
    }
    let (donor, parameters) = (shared_exec.get_optional()?, texts!(shared_arg_names, shared_count));
    let sharing = Sharing {
        executor: donor.as_deref(),
        parameters: &parameters,
        buffers: updated.is_some().then_some(&mut reused),
    };
    let executor =
        Executor::allocate((symbol, graph), &placement, shapes, types, formats, requests, sharing)?;

    let mut returned = Returned::new(Slot::Binding);
    let names = returned.texts(&heap::collect(reused.keys())?)?;
    // SAFETY: the caller's promise.
    let handles = unsafe { deliver(executor, reused.values(), call.results, &mut returned) }?;
    let Some((updated_names, updated_buffers)) = updated else { return Ok(()) };
    updated_names.set(names)?;
    updated_buffers.set(handles)?;
    out!(buffer_len).set_count(reused.len())
}

/// Infers all shapes and types from those given by name, makes arrays of zeros, and binds the symbol to them.
/// The caller must free the handles that it gets; a gradient's is null if its request is.
///
/// Requests are one word for all arguments (`grad_req_len` 0), one for each (`grad_req_names` null), or by name.
/// `shared_exec` is as for `MXExecutorBindEX`. If `*buffer_len` is -1, no array is shared. Otherwise the auxiliary
/// states and the arguments in `shared_arg_names` come from `shared_exec`, or are new without it; the other
/// arguments reuse the named buffers, and the updated list comes back.
#[unsafe(no_mangle)]
#[rustfmt::skip]
pub unsafe extern "C" fn MXExecutorSimpleBindEx64(
    symbol: SymbolHandle, dev_type: c_int, dev_id: c_int,
    num_groups: u32, groups: *mut *const c_char, group_types: *const c_int, group_ids: *const c_int,
    grad_req_len: u32, grad_req_names: *mut *const c_char, grad_reqs: *mut *const c_char,
    num_shapes: u32, shape_names: *mut *const c_char, shape_data: *const i64, shape_idx: *const u32,
    num_dtypes: u32, dtype_names: *mut *const c_char, dtypes: *const c_int,
    num_stypes: u32, stype_names: *mut *const c_char, stypes: *const c_int,
    num_shared_args: u32, shared_arg_names: *mut *const c_char,
    buffer_len: *mut c_int, buffer_names: *mut *const c_char, buffers: *mut NDArrayHandle,
    updated_names: *mut *mut *const c_char, updated_buffers: *mut *mut NDArrayHandle,
    num_in_args: *mut u32, in_args: *mut *mut NDArrayHandle, arg_grads: *mut *mut NDArrayHandle,
    num_aux_states: *mut u32, aux_states: *mut *mut NDArrayHandle,
    shared_exec: ExecutorHandle, out: *mut ExecutorHandle,
) -> c_int {
    let call = SimpleBind {
        symbol,
        devices: (dev_type, dev_id, num_groups, groups, group_types, group_ids),
        requests: (grad_req_len, grad_req_names, grad_reqs),
        shapes: (num_shapes, shape_names, shape_data, shape_idx),
        types: (num_dtypes, dtype_names, dtypes),
        storage_types: (num_stypes, stype_names, stypes),
        shared: (shared_exec, num_shared_args, shared_arg_names),
        buffers: (buffer_len, buffer_names, buffers, updated_names, updated_buffers),
        results: (num_in_args, in_args, arg_grads, num_aux_states, aux_states, out),
    };
    // SAFETY: the C API's promise.
    boundary(|| unsafe { simple_bind(call) })
}

/// As `MXExecutorSimpleBindEx64`, with 32-bit dimensions.
#[unsafe(no_mangle)]
#[rustfmt::skip]
pub unsafe extern "C" fn MXExecutorSimpleBindEx(
    symbol: SymbolHandle, dev_type: c_int, dev_id: c_int,
    num_groups: u32, groups: *mut *const c_char, group_types: *const c_int, group_ids: *const c_int,
    grad_req_len: u32, grad_req_names: *mut *const c_char, grad_reqs: *mut *const c_char,
    num_shapes: u32, shape_names: *mut *const c_char, shape_data: *const c_int, shape_idx: *const u32,
    num_dtypes: u32, dtype_names: *mut *const c_char, dtypes: *const c_int,
    num_stypes: u32, stype_names: *mut *const c_char, stypes: *const c_int,
    num_shared_args: u32, shared_arg_names: *mut *const c_char,
    buffer_len: *mut c_int, buffer_names: *mut *const c_char, buffers: *mut NDArrayHandle,
    updated_names: *mut *mut *const c_char, updated_buffers: *mut *mut NDArrayHandle,
    num_in_args: *mut u32, in_args: *mut *mut NDArrayHandle, arg_grads: *mut *mut NDArrayHandle,
    num_aux_states: *mut u32, aux_states: *mut *mut NDArrayHandle,
    shared_exec: ExecutorHandle, out: *mut ExecutorHandle,
) -> c_int {
    let call = SimpleBind {
        symbol,
        devices: (dev_type, dev_id, num_groups, groups, group_types, group_ids),
        requests: (grad_req_len, grad_req_names, grad_reqs),
        shapes: (num_shapes, shape_names, shape_data, shape_idx),
        types: (num_dtypes, dtype_names, dtypes),
        storage_types: (num_stypes, stype_names, stypes),
        shared: (shared_exec, num_shared_args, shared_arg_names),
        buffers: (buffer_len, buffer_names, buffers, updated_names, updated_buffers),
        results: (num_in_args, in_args, arg_grads, num_aux_states, aux_states, out),
    };
    // SAFETY: the C API's promise.
    boundary(|| unsafe { simple_bind(call) })
}

/// As `MXExecutorSimpleBindEx64`, with unsigned 32-bit dimensions.
#[unsafe(no_mangle)]
#[rustfmt::skip]
pub unsafe extern "C" fn MXExecutorSimpleBind(
    symbol: SymbolHandle, dev_type: c_int, dev_id: c_int,
    num_groups: u32, groups: *mut *const c_char, group_types: *const c_int, group_ids: *const c_int,
    grad_req_len: u32, grad_req_names: *mut *const c_char, grad_reqs: *mut *const c_char,
    num_shapes: u32, shape_names: *mut *const c_char, shape_data: *const u32, shape_idx: *const u32,
    num_dtypes: u32, dtype_names: *mut *const c_char, dtypes: *const c_int,
    num_stypes: u32, stype_names: *mut *const c_char, stypes: *const c_int,
    num_shared_args: u32, shared_arg_names: *mut *const c_char,
    buffer_len: *mut c_int, buffer_names: *mut *const c_char, buffers: *mut NDArrayHandle,
    updated_names: *mut *mut *const c_char, updated_buffers: *mut *mut NDArrayHandle,
    num_in_args: *mut u32, in_args: *mut *mut NDArrayHandle, arg_grads: *mut *mut NDArrayHandle,
    num_aux_states: *mut u32, aux_states: *mut *mut NDArrayHandle,
    shared_exec: ExecutorHandle, out: *mut ExecutorHandle,
) -> c_int {
    let call = SimpleBind {
        symbol,
        devices: (dev_type, dev_id, num_groups, groups, group_types, group_ids),
        requests: (grad_req_len, grad_req_names, grad_reqs),
        shapes: (num_shapes, shape_names, shape_data, shape_idx),
        types: (num_dtypes, dtype_names, dtypes),
        storage_types: (num_stypes, stype_names, stypes),
        shared: (shared_exec, num_shared_args, shared_arg_names),
        buffers: (buffer_len, buffer_names, buffers, updated_names, updated_buffers),
        results: (num_in_args, in_args, arg_grads, num_aux_states, aux_states, out),
    };
    // SAFETY: the C API's promise.
    boundary(|| unsafe { simple_bind(call) })
}

unsafe fn reshape<D: Into<i64> + Copy>(
    old: ExecutorHandle,
    [partial_shaping, allow_up_sizing]: [c_int; 2],
    devices: (c_int, c_int, u32, Names, *const c_int, *const c_int),
    shapes: NamedShapes<D>,
    results: Results,
) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe {
        let executor = old.get()?.reshaped(
            &placement(devices)?,
            named_shapes(shapes)?,
            partial_shaping != 0,
            allow_up_sizing != 0,
        )?;
        deliver(executor, [].iter(), results, &mut Returned::new(Slot::Binding)).map(drop)
    }
}

/// Makes an executor like `shared_exec` for other input shapes, whose arrays and outputs are views of the old ones
/// if they fit. An array may grow, into new memory, only with `allow_up_sizing`, and one that is not named may
/// change its shape only with `partial_shaping`.
#[unsafe(no_mangle)]
#[rustfmt::skip]
pub unsafe extern "C" fn MXExecutorReshapeEx(
    partial_shaping: c_int, allow_up_sizing: c_int, dev_type: c_int, dev_id: c_int,
    num_groups: u32, groups: *mut *const c_char, group_types: *const c_int, group_ids: *const c_int,
    num_shapes: u32, shape_names: *mut *const c_char, shape_data: *const c_int, shape_idx: *const u32,
    num_in_args: *mut u32, in_args: *mut *mut NDArrayHandle, arg_grads: *mut *mut NDArrayHandle,
    num_aux_states: *mut u32, aux_states: *mut *mut NDArrayHandle,
    shared_exec: ExecutorHandle, out: *mut ExecutorHandle,
) -> c_int {
    let devices = (dev_type, dev_id, num_groups, groups, group_types, group_ids);
    let shapes = (num_shapes, shape_names, shape_data, shape_idx);
    let results = (num_in_args, in_args, arg_grads, num_aux_states, aux_states, out);
    // SAFETY: the C API's promise.
    boundary(|| unsafe { reshape(shared_exec, [partial_shaping, allow_up_sizing], devices, shapes, results) })
}

/// As `MXExecutorReshapeEx`, with unsigned dimensions.
#[unsafe(no_mangle)]
#[rustfmt::skip]
pub unsafe extern "C" fn MXExecutorReshape(
    partial_shaping: c_int, allow_up_sizing: c_int, dev_type: c_int, dev_id: c_int,
    num_groups: u32, groups: *mut *const c_char, group_types: *const c_int, group_ids: *const c_int,
    num_shapes: u32, shape_names: *mut *const c_char, shape_data: *const u32, shape_idx: *const u32,
    num_in_args: *mut u32, in_args: *mut *mut NDArrayHandle, arg_grads: *mut *mut NDArrayHandle,
    num_aux_states: *mut u32, aux_states: *mut *mut NDArrayHandle,
    shared_exec: ExecutorHandle, out: *mut ExecutorHandle,
) -> c_int {
    let devices = (dev_type, dev_id, num_groups, groups, group_types, group_ids);
    let shapes = (num_shapes, shape_names, shape_data, shape_idx);
    let results = (num_in_args, in_args, arg_grads, num_aux_states, aux_states, out);
    // SAFETY: the C API's promise.
    boundary(|| unsafe { reshape(shared_exec, [partial_shaping, allow_up_sizing], devices, shapes, results) })
}
