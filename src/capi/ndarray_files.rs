//! Arrays in MXNet's `.params` format.

use super::prelude::*;
use crate::array::format::{ArrayList, array_from_bytes, array_to_bytes};
use crate::files::local_path;

/// Saves arrays, with a name for each unless `keys` is null. If it fails, a file that was there is unchanged.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArraySave(
    fname: *const c_char,
    num_args: u32,
    args: *mut NDArrayHandle,
    keys: *mut *const c_char,
) -> c_int {
    boundary(|| {
        let arrays = heap::try_collect(objects!(args, num_args).iter().map(|array| array.contents()))?;
        let names = heap::try_collect(
            texts!(keys, if keys.is_null() { 0 } else { num_args }).into_iter().map(heap::string),
        )?;
        ArrayList { arrays, names }.save(local_path(c_string!(fname))?, Mode::current().numpy)
    })
}

unsafe fn load(
    read: impl FnOnce() -> Result<ArrayList>,
    out_size: *mut u32,
    out_arr: *mut *mut NDArrayHandle,
    out_name_size: *mut u32,
    out_names: *mut *mut *const c_char,
) -> Result<()> {
    let (out_size, out_arr, out_name_size, out_names) =
        (out!(out_size), out!(out_arr), out!(out_name_size), out!(out_names));
    let (list, mut returned) = (read()?, Returned::new(Slot::Arrays));
    out_size.set_count(list.arrays.len())?;
    out_name_size.set_count(list.names.len())?;
    out_names.set(returned.texts(&list.names)?)?;
    out_arr
        .set(returned.list(NDArrayHandle::new_all(list.arrays.into_iter().map(|array| Some(array.into())))?))
}

/// Loads a file of any format version. There is a name for each array, or none at all. An array that was saved
/// on a GPU that this machine lacks goes to the CPU.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayLoad(
    fname: *const c_char,
    out_size: *mut u32,
    out_arr: *mut *mut NDArrayHandle,
    out_name_size: *mut u32,
    out_names: *mut *mut *const c_char,
) -> c_int {
    let read = || ArrayList::load(local_path(c_string!(fname))?);
    // SAFETY: the C API's promise.
    boundary(|| unsafe { load(read, out_size, out_arr, out_name_size, out_names) })
}

/// As `MXNDArrayLoad`, from `size` bytes of memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayLoadFromBuffer(
    ndarray_buffer: *const c_void,
    size: usize,
    out_size: *mut u32,
    out_arr: *mut *mut NDArrayHandle,
    out_name_size: *mut u32,
    out_names: *mut *mut *const c_char,
) -> c_int {
    let ndarray_buffer = ndarray_buffer.cast::<u8>();
    let read = || ArrayList::from_bytes(list!(ndarray_buffer, size));
    // SAFETY: the C API's promise.
    boundary(|| unsafe { load(read, out_size, out_arr, out_name_size, out_names) })
}

/// Gives one array as it stands in a file.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArraySaveRawBytes(
    handle: NDArrayHandle,
    out_size: *mut usize,
    out_buf: *mut *const c_char,
) -> c_int {
    boundary(|| {
        let bytes = array_to_bytes(handle.get()?.contents()?.as_ref(), Mode::current().numpy)?;
        out!(out_size).set(bytes.len())?;
        out!(out_buf).set(Returned::new(Slot::Text).list(bytes).cast())
    })
}

/// Reads what `MXNDArraySaveRawBytes` gave.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayLoadFromRawBytes(
    buf: *const c_void,
    size: usize,
    out: *mut NDArrayHandle,
) -> c_int {
    let buf = buf.cast::<u8>();
    boundary(|| out!(out).set(NDArrayHandle::new(array_from_bytes(list!(buf, size))?)?))
}
