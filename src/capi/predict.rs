//! Inference with a saved model: `c_predict_api.h`.

use std::ffi::CString;
use std::ptr::{null, null_mut};

use super::arguments::{bytes_mut, narrow};
use super::boundary::guard;
use super::callback::{c_text, named_monitor};
use super::ndarray::checked_bytes;
use super::prelude::*;
use super::symbol_inference::read_named_shapes;
use crate::array::Array;
use crate::array::format::ArrayList;
use crate::dtype::DType;
use crate::graph::Symbol;
use crate::runners::Predictor;
use crate::shape::{PartialShape, Shape};
use crate::sync::Lock;

pub struct PredictorObject {
    predictor: Predictor,
    /// The outputs' shapes, which callers may keep until they change.
    shapes: Lock<Vec<Vec<u32>>>,
}

fn dims(shape: &Shape) -> Result<Vec<u32>> {
    heap::try_collect(shape.iter().map(|&dim| narrow(dim)))
}

impl PredictorObject {
    fn new(predictor: Predictor) -> Result<Self> {
        let shapes = Lock::new(heap::filled(Vec::new(), predictor.outputs().iter().len())?);
        Ok(Self { predictor, shapes })
    }
}

/// The JSON, the .params data with its size, and the device.
type Model = (*const c_char, *const c_void, c_int, c_int, c_int);
/// A count, and as many names with their shapes.
type InputShapes = (u32, *mut *const c_char, *const u32, *const u32);

unsafe fn input_shapes<'a>(
    (count, input_keys, offsets, data): InputShapes,
) -> Result<Vec<(&'a str, PartialShape)>> {
    // SAFETY: the caller's promise.
    unsafe {
        read_named_shapes(count, input_keys, offsets, data, ["input_keys", "shape_indptr", "shape_data"])
    }
}

unsafe fn create(
    model: Model,
    shapes: InputShapes,
    types: &[(&str, Option<DType>)],
    outputs: &[&str],
) -> Result<Predictor> {
    let (symbol_json_str, param_bytes, param_size, dev_type, dev_id) = model;
    let (symbol, param_bytes) =
        (Symbol::from_json(c_string!(symbol_json_str), Mode::current().numpy)?, param_bytes.cast::<u8>());
    let weights = match param_size {
        0 => (!param_bytes.is_null()).then(|| ArrayList { arrays: Vec::new(), names: Vec::new() }),
        _ => Some(ArrayList::from_bytes(list!(param_bytes, param_size))?),
    };
    // SAFETY: the caller's promise.
    Predictor::new(
        &symbol,
        outputs,
        weights,
        Device::from_codes(dev_type, dev_id)?,
        &unsafe { input_shapes(shapes) }?,
        types,
    )
}

/// Loads a model from the text of its symbol and the bytes of its .params file. Input `i` is named `input_keys[i]`,
/// and its shape is `shape_data[shape_indptr[i]]` up to `shape_indptr[i + 1]`. Device types: 1 cpu, 2 gpu.
/// A name that the symbol lacks is passed over.
/// If `param_bytes` is null, all weights are zeros. Otherwise a forward pass needs each to be in the file, or set.
#[unsafe(no_mangle)]
#[rustfmt::skip]
pub unsafe extern "C" fn MXPredCreate(
    symbol_json_str: *const c_char, param_bytes: *const c_void, param_size: c_int, dev_type: c_int, dev_id: c_int,
    num_inputs: u32, input_keys: *mut *const c_char, shape_indptr: *const u32, shape_data: *const u32,
    out: *mut PredictorHandle,
) -> c_int {
    // SAFETY: the same promise.
    unsafe {
        MXPredCreateEx(
            symbol_json_str, param_bytes, param_size, dev_type, dev_id,
            num_inputs, input_keys, shape_indptr, shape_data, 0, null_mut(), null(), out,
        )
    }
}

/// As `MXPredCreate`, with the element types of some inputs.
#[unsafe(no_mangle)]
#[rustfmt::skip]
pub unsafe extern "C" fn MXPredCreateEx(
    symbol_json_str: *const c_char, param_bytes: *const c_void, param_size: c_int, dev_type: c_int, dev_id: c_int,
    num_inputs: u32, input_keys: *mut *const c_char, shape_indptr: *const u32, shape_data: *const u32,
    num_dtypes: u32, dtype_names: *mut *const c_char, dtypes: *const c_int, out: *mut PredictorHandle,
) -> c_int {
    let model = (symbol_json_str, param_bytes, param_size, dev_type, dev_id);
    boundary(|| {
        let num_dtypes = if dtypes.is_null() { 0 } else { num_dtypes };
        let types = texts!(dtype_names, num_dtypes).into_iter().zip(list!(dtypes, num_dtypes));
        let types = heap::try_collect(types.map(|(name, &code)| Ok((name, DType::from_optional_code(code)?))))?;
        // SAFETY: the C API's promise.
        let predictor = unsafe { create(model, (num_inputs, input_keys, shape_indptr, shape_data), &types, &[]) }?;
        out!(out).set(PredictorHandle::new(PredictorObject::new(predictor)?)?)
    })
}

/// As `MXPredCreate`, with the outputs of the named nodes in place of the model's own.
#[unsafe(no_mangle)]
#[rustfmt::skip]
pub unsafe extern "C" fn MXPredCreatePartialOut(
    symbol_json_str: *const c_char, param_bytes: *const c_void, param_size: c_int, dev_type: c_int, dev_id: c_int,
    num_inputs: u32, input_keys: *mut *const c_char, shape_indptr: *const u32, shape_data: *const u32,
    num_outputs: u32, output_keys: *mut *const c_char, out: *mut PredictorHandle,
) -> c_int {
    let model = (symbol_json_str, param_bytes, param_size, dev_type, dev_id);
    boundary(|| {
        let outputs = texts!(output_keys, num_outputs);
        // SAFETY: the C API's promise.
        let predictor = unsafe { create(model, (num_inputs, input_keys, shape_indptr, shape_data), &[], &outputs) }?;
        out!(out).set(PredictorHandle::new(PredictorObject::new(predictor)?)?)
    })
}

/// As `MXPredCreate`, but fills `out` with `num_threads` predictors that share their weights, one for each thread.
/// Each has its own inputs, but uses what another last set for an input that it has never set itself.
#[unsafe(no_mangle)]
#[rustfmt::skip]
pub unsafe extern "C" fn MXPredCreateMultiThread(
    symbol_json_str: *const c_char, param_bytes: *const c_void, param_size: c_int, dev_type: c_int, dev_id: c_int,
    num_inputs: u32, input_keys: *mut *const c_char, shape_indptr: *const u32, shape_data: *const u32,
    num_threads: c_int, out: *mut PredictorHandle,
) -> c_int {
    let model = (symbol_json_str, param_bytes, param_size, dev_type, dev_id);
    boundary(|| {
        ensure!(num_threads > 0, "num_threads is {num_threads}, but must be positive");
        ensure!(!out.is_null(), "the argument out is null");
        // SAFETY: the C API's promise.
        let first = unsafe { create(model, (num_inputs, input_keys, shape_indptr, shape_data), &[], &[]) }?;
        let all = heap::try_collect(first.for_threads(num_threads as usize)?.into_iter().map(PredictorObject::new))?;
        PredictorHandle::new_all(all.into_iter().map(Some))?.into_iter().enumerate().try_for_each(|(thread, handle)| {
            let out = out.wrapping_add(thread);
            out!(out).set(handle)
        })
    })
}

/// Makes a predictor with the same weights for other input shapes. The old one stays valid. The inputs that are named
/// are the new one's own, and keep their values unless they grow. The two share any other whose shape stays the same.
/// A large output that has been read may give its memory to the other's passes. With no names, they share only the
/// weights.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXPredReshape(
    num_inputs: u32,
    input_keys: *mut *const c_char,
    shape_indptr: *const u32,
    shape_data: *const u32,
    handle: PredictorHandle,
    out: *mut PredictorHandle,
) -> c_int {
    boundary(|| {
        // SAFETY: the C API's promise.
        let shapes = unsafe { input_shapes((num_inputs, input_keys, shape_indptr, shape_data)) }?;
        out!(out)
            .set(PredictorHandle::new(PredictorObject::new(handle.get()?.predictor.reshaped(&shapes)?)?)?)
    })
}

/// Gives an output's shape, which stays valid as long as the predictor. If it depends on values, ask after each
/// forward pass; it is then valid until the next.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXPredGetOutputShape(
    handle: PredictorHandle,
    index: u32,
    shape_data: *mut *mut u32,
    shape_ndim: *mut u32,
) -> c_int {
    boundary(|| {
        let object = handle.get()?;
        let present = dims(&object.predictor.outputs().get(index as usize)?.spec.shape)?;
        let kept = &mut object.shapes.lock()[index as usize];
        if *kept != present {
            *kept = present;
        }
        out!(shape_ndim).set_count(kept.len())?;
        out!(shape_data).set(kept.as_mut_ptr())
    })
}

/// Gives the code of an output's element type.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXPredGetOutputType(
    handle: PredictorHandle,
    out_index: u32,
    out_dtype: *mut c_int,
) -> c_int {
    boundary(|| {
        out!(out_dtype).set(handle.get()?.predictor.outputs().get(out_index as usize)?.spec.dtype.code())
    })
}

/// Copies `size` elements, which must be all, to an input. They have the input's own type, whatever `data`'s is.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXPredSetInput(
    handle: PredictorHandle,
    key: *const c_char,
    data: *const f32,
    size: u32,
) -> c_int {
    let data = data.cast::<u8>();
    boundary(|| {
        handle.get()?.predictor.set_input(text!(key), |array| {
            let source = list!(data, checked_bytes(array, size as usize)?);
            array.overwrite(|mut tensor| tensor.copy_from_host(source))
        })
    })
}

/// Computes the outputs. After a failure, the next call works.
#[unsafe(no_mangle)]
pub extern "C" fn MXPredForward(handle: PredictorHandle) -> c_int {
    boundary(|| handle.get()?.predictor.forward())
}

/// Runs one operator, and gives the number that remain. Call it with `step` 0, 1, 2 and so on until that is 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXPredPartialForward(
    handle: PredictorHandle,
    step: c_int,
    step_left: *mut c_int,
) -> c_int {
    boundary(|| out!(step_left).set_count(handle.get()?.predictor.advance(step == 0)?))
}

/// Copies `size` elements, which must be all, from an output. They have the output's own type, whatever `data`'s is.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXPredGetOutput(
    handle: PredictorHandle,
    index: u32,
    data: *mut f32,
    size: u32,
) -> c_int {
    boundary(|| {
        let object = handle.get()?;
        let output = &object.predictor.output(index as usize)?;
        // SAFETY: the caller promises room for `size` elements at `data`.
        let target = unsafe { bytes_mut("data", data.cast(), checked_bytes(output, size as usize)?) }?;
        output.read(|tensor| tensor.copy_to_host(target))
    })
}

/// Shows `callback` each operator's outputs, and with `monitor_all` its inputs too. Null removes the callback.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXPredSetMonitorCallback(
    handle: PredictorHandle,
    callback: PredMonitorCallback,
    callback_handle: *mut c_void,
    monitor_all: bool,
) -> c_int {
    boundary(|| {
        // SAFETY: the C API's promise.
        drop(
            handle
                .get()?
                .predictor
                .monitor
                .replace(unsafe { named_monitor(callback, callback_handle, monitor_all) }),
        );
        Ok(())
    })
}

/// Frees the predictor. Its weights live on while another shares them.
#[unsafe(no_mangle)]
pub extern "C" fn MXPredFree(handle: PredictorHandle) -> c_int {
    guard(|| handle.free())
}

/// For each array, its name, its shape, and its elements as float32.
pub struct FloatArrays(Vec<(CString, Vec<u32>, Array)>);

/// Reads the bytes of a .params file, such as a mean image.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDListCreate(
    nd_file_bytes: *const c_char,
    nd_file_size: c_int,
    out: *mut NDListHandle,
    out_length: *mut u32,
) -> c_int {
    let nd_file_bytes = nd_file_bytes.cast::<u8>();
    boundary(|| {
        let ArrayList { arrays, names } = ArrayList::from_bytes(list!(nd_file_bytes, nd_file_size))?;
        out!(out_length).set_count(arrays.len())?;
        let entries = heap::try_collect(arrays.into_iter().enumerate().map(|(index, array)| {
            let Some(array) = array else { bail!("array {index} has no shape") };
            let name = c_text(names.get(index).map_or("", String::as_str))?;
            Ok((
                name,
                dims(array.shape())?,
                crate::engine::cast(array.usable_on(Device::CPU)?, DType::Float32)?,
            ))
        }))?;
        out!(out).set(NDListHandle::new(FloatArrays(entries))?)
    })
}

/// Gives one array's name, elements and shape, which stay valid as long as the list.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDListGet(
    handle: NDListHandle,
    index: u32,
    out_key: *mut *const c_char,
    out_data: *mut *const f32,
    out_shape: *mut *const u32,
    out_ndim: *mut u32,
) -> c_int {
    boundary(|| {
        let FloatArrays(entries) = &*handle.get()?;
        let Some((name, dims, array)) = entries.get(index as usize) else {
            bail!("index is {index}, but the list has {} arrays", entries.len())
        };
        out!(out_key).set(name.as_ptr())?;
        out!(out_data).set(std::ptr::with_exposed_provenance(array.expose()?))?;
        out!(out_shape).set(dims.as_ptr())?;
        out!(out_ndim).set_count(dims.len())
    })
}

/// Frees the list.
#[unsafe(no_mangle)]
pub extern "C" fn MXNDListFree(handle: NDListHandle) -> c_int {
    guard(|| handle.free())
}
