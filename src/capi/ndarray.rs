//! Making, describing, copying and freeing arrays.

use std::fmt::Display;

use super::arguments::{bytes_mut, narrow};
use super::boundary::guard;
use super::prelude::*;
use super::returned::Buffer;
use crate::array::Array;
use crate::device::DeviceKind;
use crate::dtype::DType;
use crate::engine::cast;
use crate::shape::{Shape, Spec};

/// Makes a placeholder, which takes its shape from the first result that is written to it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayCreateNone(out: *mut NDArrayHandle) -> c_int {
    boundary(|| out!(out).set(NDArrayHandle::new(NDArray::default())?))
}

pub fn spec<D: Into<i64> + Copy>(dims: &[D], dtype: c_int) -> Result<Spec> {
    Ok(Spec::new(Shape::from_signed(dims.iter().map(|&dim| dim.into()))?, DType::from_code(dtype)?))
}

fn create(spec: Spec, dev_type: c_int, dev_id: c_int) -> Result<NDArrayHandle> {
    NDArrayHandle::new(
        Array::empty(spec, Device::from_codes(dev_type, dev_id)?).map_err(Error::changed_nothing)?,
    )
}

/// As `MXNDArrayCreateEx64`, for float32.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayCreate(
    shape: *const u32,
    ndim: u32,
    dev_type: c_int,
    dev_id: c_int,
    _delay_alloc: c_int,
    out: *mut NDArrayHandle,
) -> c_int {
    boundary(|| out!(out).set(create(spec(list!(shape, ndim), DType::Float32.code())?, dev_type, dev_id)?))
}

/// As `MXNDArrayCreateEx64`, with 32-bit dimensions.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayCreateEx(
    shape: *const u32,
    ndim: u32,
    dev_type: c_int,
    dev_id: c_int,
    _delay_alloc: c_int,
    dtype: c_int,
    out: *mut NDArrayHandle,
) -> c_int {
    boundary(|| out!(out).set(create(spec(list!(shape, ndim), dtype)?, dev_type, dev_id)?))
}

/// Makes an array with arbitrary elements. Its memory is taken now, whatever `delay_alloc` says, so that running
/// out is reported by the call that asked. Device types: 1 cpu, 2 gpu, 3 cpu_pinned, 5 cpu_shared.
/// Element types: 0 float32, 1 float64, 2 float16, 3 uint8, 4 int32, 5 int8, 6 int64, 7 bool.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayCreateEx64(
    shape: *const i64,
    ndim: c_int,
    dev_type: c_int,
    dev_id: c_int,
    _delay_alloc: c_int,
    dtype: c_int,
    out: *mut NDArrayHandle,
) -> c_int {
    boundary(|| out!(out).set(create(spec(list!(shape, ndim), dtype)?, dev_type, dev_id)?))
}

/// Frees the handle. The elements live on while a view, a graph or the tape uses them.
#[unsafe(no_mangle)]
pub extern "C" fn MXNDArrayFree(handle: NDArrayHandle) -> c_int {
    guard(|| handle.free())
}

/// Makes another handle for the same elements, at the same place on the tape.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXShallowCopyNDArray(src: NDArrayHandle, out: *mut NDArrayHandle) -> c_int {
    boundary(|| out!(out).set(NDArrayHandle::new(NDArray::clone(&*src.get()?))?))
}

/// The array's size in bytes, if it has `size` elements.
pub fn checked_bytes(array: &Array, size: usize) -> Result<usize> {
    let shape = array.shape();
    ensure!(
        size == shape.size(),
        "size is {size}, but an array of shape {shape} has {} elements",
        shape.size()
    );
    Ok(array.spec().bytes())
}

/// Copies `size` elements, which must be all, from `data` to the array.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArraySyncCopyFromCPU(
    handle: NDArrayHandle,
    data: *const c_void,
    size: usize,
) -> c_int {
    boundary(|| {
        let (array, data) = (handle.get()?.array()?, data.cast::<u8>());
        let source = list!(data, checked_bytes(&array, size)?);
        array.overwrite(|mut tensor| tensor.copy_from_host(source))?;
        super::callback::note_outcome(None);
        Ok(())
    })
}

/// Copies `size` elements, which must be all, from the array to `data`, after the work that writes them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArraySyncCopyToCPU(
    handle: NDArrayHandle,
    data: *mut c_void,
    size: usize,
) -> c_int {
    boundary(|| {
        let array = handle.get()?.array()?;
        // SAFETY: the caller promises room for `size` elements at `data`.
        let target = unsafe { bytes_mut("data", data.cast(), checked_bytes(&array, size)?) }?;
        array.read(|tensor| tensor.copy_to_host(target))
    })
}

/// Copies a dense array to another of the same type and size. If one of the two is sparse, its part `i` is meant:
/// -1 for the values, and otherwise an index array. A part takes any type, and is converted. The parts are checked when the array is next used.
#[unsafe(no_mangle)]
pub extern "C" fn MXNDArraySyncCopyFromNDArray(
    handle_dst: NDArrayHandle,
    handle_src: NDArrayHandle,
    i: c_int,
) -> c_int {
    boundary(|| {
        let (target, source) = (handle_dst.get()?.array()?, handle_src.get()?.array()?);
        let part = usize::try_from(i).ok();
        source.wait()?;
        match (target.is_sparse(), source.is_sparse(), part) {
            (true, false, _) => {
                let dtype = if part.is_some() { DType::Int64 } else { target.dtype() };
                target.set_part(part, &cast(source, dtype)?)
            }
            (true, true, _) => target.set_part(part, &source),
            (_, true, Some(index)) => target.assign(source.parts()?.index(index)?.clone()),
            (_, _, None) => target.assign(source.values()),
            _ => bail!("i is {i}, but a dense array has no auxiliary data"),
        }
    })
}

/// Fails unless a sparse array's indices are in range, in order and without repeats. The check is always full.
#[unsafe(no_mangle)]
pub extern "C" fn MXNDArraySyncCheckFormat(handle: NDArrayHandle, _full_check: bool) -> c_int {
    boundary(|| handle.get()?.contents()?.map_or(Ok(()), |array| array.check_format()))
}

/// Returns once the elements have been computed. Fails if they could not be, once for each thread.
#[unsafe(no_mangle)]
pub extern "C" fn MXNDArrayWaitToRead(handle: NDArrayHandle) -> c_int {
    boundary(|| handle.peek(NDArray::contents)??.map_or(Ok(()), |array| array.wait()))
}

/// As `MXNDArrayWaitToRead`; all work that reads the array has then finished too.
#[unsafe(no_mangle)]
pub extern "C" fn MXNDArrayWaitToWrite(handle: NDArrayHandle) -> c_int {
    MXNDArrayWaitToRead(handle)
}

/// Gives 0 for a dense array, 1 for `row_sparse`, 2 for `csr`, and -1 for a placeholder.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayGetStorageType(
    handle: NDArrayHandle,
    out_storage_type: *mut c_int,
) -> c_int {
    boundary(|| {
        out!(out_storage_type).set(handle.get()?.describe(|_, format, _| format as c_int).unwrap_or(-1))
    })
}

/// Gives the element type's code, or -1 for a placeholder.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayGetDType(handle: NDArrayHandle, out_dtype: *mut c_int) -> c_int {
    boundary(|| out!(out_dtype).set(handle.get()?.describe(|spec, _, _| spec.dtype.code()).unwrap_or(-1)))
}

/// Gives the device's type and number, which are both 0 for a placeholder.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayGetContext(
    handle: NDArrayHandle,
    out_dev_type: *mut c_int,
    out_dev_id: *mut c_int,
) -> c_int {
    boundary(|| {
        let device = handle.get()?.describe(|_, _, device| device);
        out!(out_dev_type).set(device.map_or(0, |device| device.kind as c_int))?;
        out!(out_dev_id).set(device.map_or(0, |device| device.id as c_int))
    })
}

unsafe fn get_shape<N, D>(
    handle: NDArrayHandle,
    out_dim: *mut N,
    out_pdata: *mut *const D,
    (no_rank, buffer): (N, Buffer),
) -> Result<()>
where
    N: TryFrom<usize> + Copy + Display,
    D: TryFrom<usize> + Copy,
{
    let (out_dim, out_pdata) = (out!(out_dim), out!(out_pdata));
    let dims = |spec: &Spec, _, _| spec.shape.iter().map(|&dim| narrow(dim)).collect::<Result<Vec<D>>>();
    let Some(dims) = handle.get()?.describe(dims).transpose()? else { return out_dim.set(no_rank) };
    out_dim.set_count(dims.len())?;
    out_pdata.set(buffer.fill(&dims)?)
}

/// As `MXNDArrayGetShapeEx64`, with unsigned 32-bit dimensions.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayGetShape(
    handle: NDArrayHandle,
    out_dim: *mut u32,
    out_pdata: *mut *const u32,
) -> c_int {
    // SAFETY: the C API's promise.
    boundary(|| unsafe { get_shape(handle, out_dim, out_pdata, (0, Buffer::UnsignedShape)) })
}

/// As `MXNDArrayGetShapeEx64`, with 32-bit dimensions.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayGetShapeEx(
    handle: NDArrayHandle,
    out_dim: *mut c_int,
    out_pdata: *mut *const c_int,
) -> c_int {
    // SAFETY: the C API's promise.
    boundary(|| unsafe {
        get_shape(handle, out_dim, out_pdata, (-c_int::from(Mode::current().numpy), Buffer::Shape))
    })
}

/// Gives the rank and the dimensions. A placeholder's rank is 0, or -1 with numpy shapes. The thread's next call
/// writes over the dimensions.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayGetShapeEx64(
    handle: NDArrayHandle,
    out_dim: *mut c_int,
    out_pdata: *mut *const i64,
) -> c_int {
    // SAFETY: the C API's promise.
    boundary(|| unsafe {
        get_shape(handle, out_dim, out_pdata, (-c_int::from(Mode::current().numpy), Buffer::Shape64))
    })
}

/// Gives the address of the first element, on the array's device, or null for a placeholder. The address stays
/// valid while the array lives.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayGetData(handle: NDArrayHandle, out_pdata: *mut *mut c_void) -> c_int {
    boundary(|| {
        let address = handle.get()?.contents()?.map_or(Ok(0), |array| array.expose())?;
        out!(out_pdata).set(std::ptr::with_exposed_provenance_mut(address))
    })
}

/// Gives this process's number and a file descriptor from which another process can map the elements. The
/// descriptor belongs to the array: duplicate it or send it. An array that is not in shared memory is copied,
/// and the copy lives until this thread's next such call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayGetSharedMemHandle(
    handle: NDArrayHandle,
    shared_pid: *mut c_int,
    shared_id: *mut c_int,
) -> c_int {
    boundary(|| {
        let mut array = handle.get()?.array()?.dense()?;
        array.require_sound()?;
        if array.shared_descriptor().is_none() {
            array = array.copy_to(Device { kind: DeviceKind::CpuShared, id: 0 })?;
            Returned::new(Slot::SharedMemory).list(vec![array.clone()]);
        }
        out!(shared_pid).set(std::process::id() as c_int)?;
        out!(shared_id)
            .set(array.shared_descriptor().ok_or_else(|| Error::internal("the copy is not shared"))?)
    })
}

/// As `MXNDArrayCreateFromSharedMemEx`, with unsigned dimensions.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayCreateFromSharedMem(
    _shared_pid: c_int,
    shared_id: c_int,
    shape: *const u32,
    ndim: u32,
    dtype: c_int,
    out: *mut NDArrayHandle,
) -> c_int {
    boundary(|| {
        out!(out).set(NDArrayHandle::new(Array::from_shared(shared_id, spec(list!(shape, ndim), dtype)?)?)?)
    })
}

/// Maps the shared memory behind the file descriptor `shared_id`, which the new array then owns and closes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayCreateFromSharedMemEx(
    _shared_pid: c_int,
    shared_id: c_int,
    shape: *const c_int,
    ndim: c_int,
    dtype: c_int,
    out: *mut NDArrayHandle,
) -> c_int {
    boundary(|| {
        out!(out).set(NDArrayHandle::new(Array::from_shared(shared_id, spec(list!(shape, ndim), dtype)?)?)?)
    })
}
