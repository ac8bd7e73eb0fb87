//! The built-in data iterators.

use super::boundary::guard;
use super::handles::{self, HandleKind};
use super::operators::Description;
use super::prelude::*;
use crate::io::CREATORS;
use crate::sync::Once;

impl DataIterCreator {
    fn position(self) -> Result<usize> {
        HandleKind::Iterator.entry(self.0.addr(), CREATORS.len())
    }
}

/// Lists the types of data iterator. The list is static.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXListDataIters(out_size: *mut u32, out_array: *mut *mut DataIterCreator) -> c_int {
    static HANDLES: Once<[usize; CREATORS.len()]> = Once::new();
    boundary(|| {
        let handles =
            HANDLES.get_or_init(|| std::array::from_fn(|position| HandleKind::Iterator.of_entry(position)));
        out!(out_size).set_count(handles.len())?;
        out!(out_array).set(handles.as_ptr().cast_mut().cast())
    })
}

/// Describes a type of data iterator and its parameters. All of it is static.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXDataIterGetIterInfo(
    creator: DataIterCreator,
    name: *mut *const c_char,
    description: *mut *const c_char,
    num_args: *mut u32,
    arg_names: *mut *mut *const c_char,
    arg_type_infos: *mut *mut *const c_char,
    arg_descriptions: *mut *mut *const c_char,
) -> c_int {
    static ALL: Once<[Description; CREATORS.len()]> = Once::new();
    boundary(|| {
        let all = ALL.get_or_init(|| {
            CREATORS.map(|each| Description::new(&[each.name, each.summary], &each.arguments()))
        });
        let described = &all[creator.position()?];
        out!(name).set(described.head.get(0))?;
        out!(description).set(described.head.get(1))?;
        out!(num_args).set_count(described.names.len())?;
        out!(arg_names).set(described.names.pointer())?;
        out!(arg_type_infos).set(described.kinds.pointer())?;
        out!(arg_descriptions).set(described.descriptions.pointer())
    })
}

/// Opens an iterator's files. A parameter that it doesn't know is an error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXDataIterCreateIter(
    handle: DataIterCreator,
    num_param: u32,
    keys: *mut *const c_char,
    vals: *mut *const c_char,
    out: *mut DataIterHandle,
) -> c_int {
    boundary(|| {
        let (out, creator) = (out!(out), &CREATORS[handle.position()?]);
        out.set(DataIterHandle::new(creator.create(&pairs!(keys, vals, num_param))?)?)
    })
}

/// Frees an iterator. The arrays that it gave out stay.
#[unsafe(no_mangle)]
pub extern "C" fn MXDataIterFree(handle: DataIterHandle) -> c_int {
    guard(|| handle.free())
}

/// Makes the next batch and gives 1, or gives 0 at the end of an epoch. After a failure the next call makes the
/// same batch, unless one of its examples is damaged.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXDataIterNext(handle: DataIterHandle, out: *mut c_int) -> c_int {
    boundary(|| {
        let (out, iterator) = (out!(out), handle.get()?);
        // The batch would be lost if its two arrays could not be handed out.
        handles::make_room(2)?;
        out.set(iterator.next()?.into())
    })
}

/// Starts the next epoch.
#[unsafe(no_mangle)]
pub extern "C" fn MXDataIterBeforeFirst(handle: DataIterHandle) -> c_int {
    boundary(|| handle.get().map(|iterator| iterator.reset()))
}

/// Gives a new handle for the data of the latest batch. Later batches don't overwrite it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXDataIterGetData(handle: DataIterHandle, out: *mut NDArrayHandle) -> c_int {
    boundary(|| out!(out).set(NDArrayHandle::new(handle.get()?.batch()?.data.clone())?))
}

/// Likewise for its labels.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXDataIterGetLabel(handle: DataIterHandle, out: *mut NDArrayHandle) -> c_int {
    boundary(|| out!(out).set(NDArrayHandle::new(handle.get()?.batch()?.labels.clone())?))
}

/// Gives the number of each example of the latest batch. The list stays until the iterator's next batch.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXDataIterGetIndex(
    handle: DataIterHandle,
    out_index: *mut *mut u64,
    out_size: *mut u64,
) -> c_int {
    boundary(|| {
        let batch = handle.get()?.batch()?;
        out!(out_size).set_count(batch.numbers.len())?;
        out!(out_index).set(batch.numbers.as_ptr().cast_mut())
    })
}

/// Gives how many of the last examples of the latest batch only fill it up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXDataIterGetPadNum(handle: DataIterHandle, pad: *mut c_int) -> c_int {
    boundary(|| out!(pad).set_count(handle.get()?.batch()?.padding))
}
