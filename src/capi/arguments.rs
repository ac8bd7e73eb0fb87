//! Turns an entry point's pointers into checked Rust values. Each macro names its argument in the error;
//! code that several entry points share gives their name for it after `as`.
//!
//! They are for entry points only, and rest on the one promise that the C API asks of its callers: a pointer
//! that is not null is valid, for as many elements as the call says, until the call returns.

use std::ffi::{CStr, c_char};
use std::fmt::Display;
use std::marker::PhantomData;

use smallvec::SmallVec;

use crate::error::{Error, Result};
use crate::memory::heap;

/// Where a result goes. Taking it before the work starts means that nothing is made and then lost.
macro_rules! out {
    ($pointer:ident) => {
        out!($pointer as stringify!($pointer))
    };
    ($pointer:ident as $name:expr) => {
        // SAFETY: the C API's promise.
        unsafe { $crate::capi::arguments::Out::new($name, $pointer) }?
    };
}

/// Likewise, for a result that the caller may decline with null.
macro_rules! optional_out {
    ($pointer:ident) => {
        // SAFETY: the C API's promise.
        unsafe { $crate::capi::arguments::Out::optional($pointer) }
    };
}

/// A slice of `$count` elements. The pointer may be null if there are none.
macro_rules! list {
    ($pointer:ident, $count:expr) => {
        list!($pointer as stringify!($pointer), $count)
    };
    ($pointer:ident as $name:expr, $count:expr) => {{
        let count = $count;
        // SAFETY: the C API's promise.
        unsafe { $crate::capi::arguments::list($name, $pointer, count) }?
    }};
}

/// The bytes of a C string.
macro_rules! c_string {
    ($pointer:ident) => {
        // SAFETY: the C API's promise.
        unsafe { $crate::capi::arguments::c_string(stringify!($pointer), $pointer) }?
    };
}

/// A C string in UTF-8.
macro_rules! text {
    ($pointer:ident) => {
        $crate::capi::arguments::utf8(stringify!($pointer), c_string!($pointer))?
    };
}

/// A list of C strings in UTF-8.
macro_rules! texts {
    ($pointer:ident, $count:expr) => {{
        let pointers = list!($pointer, $count);
        // SAFETY: the C API's promise.
        unsafe { $crate::capi::arguments::texts(stringify!($pointer), pointers) }?
    }};
}

/// Two lists of C strings, as pairs.
macro_rules! pairs {
    ($keys:ident, $values:ident, $count:expr) => {{
        let (keys, values) = (list!($keys, $count), list!($values, $count));
        // SAFETY: the C API's promise.
        unsafe { $crate::capi::arguments::pairs([(stringify!($keys), keys), (stringify!($values), values)]) }?
    }};
}

/// The objects behind a list of handles.
macro_rules! objects {
    ($pointer:ident, $count:expr) => {
        $crate::capi::handles::get_all(stringify!($pointer), list!($pointer, $count))?
    };
}

#[cold]
fn null(name: &str) -> Error {
    Error::invalid(format!("the argument {name} is null"))
}

pub struct Out<'a, T>(*mut T, PhantomData<&'a mut T>);

impl<T: Copy> Out<'_, T> {
    pub unsafe fn new(name: &str, pointer: *mut T) -> Result<Self> {
        if pointer.is_null() { Err(null(name)) } else { Ok(Self(pointer, PhantomData)) }
    }

    pub unsafe fn optional(pointer: *mut T) -> Self {
        Self(pointer, PhantomData)
    }

    /// It returns a result so that it can end an entry point.
    pub fn set(&self, value: T) -> Result<()> {
        if !self.0.is_null() {
            // SAFETY: the constructor's caller vouched for the pointer.
            unsafe { self.0.write_unaligned(value) };
        }
        Ok(())
    }

    /// Sets a count or a size, or fails if the caller's type can't hold it.
    pub fn set_count(&self, count: usize) -> Result<()>
    where
        T: TryFrom<usize>,
    {
        self.set(narrow(count)?)
    }
}

/// A size in the caller's integer type.
pub fn narrow<T: TryFrom<usize>>(size: usize) -> Result<T> {
    let too_large =
        |_| Error::invalid(format!("the size {size} is too large for this function; use its 64-bit form"));
    T::try_from(size).map_err(too_large)
}

/// A count that the caller gave.
pub fn count<N: TryInto<usize> + Display + Copy>(name: &str, count: N) -> Result<usize> {
    count.try_into().map_err(|_| Error::invalid(format!("the length of {name} is {count}")))
}

pub unsafe fn list<'a, T, N>(name: &str, pointer: *const T, length: N) -> Result<&'a [T]>
where
    N: TryInto<usize> + Display + Copy,
{
    let length = count(name, length)?;
    if length == 0 {
        return Ok(&[]);
    }
    if pointer.is_null() {
        return Err(null(name));
    }
    ensure!(pointer.is_aligned(), "the argument {name} is not aligned for its type");
    ensure!(length <= isize::MAX as usize / size_of::<T>(), "the length of {name} is {length}");
    // SAFETY: the caller's promise, and the checks above.
    Ok(unsafe { std::slice::from_raw_parts(pointer, length) })
}

/// Room for `length` bytes that the library is about to write.
pub unsafe fn bytes_mut<'a>(name: &str, pointer: *mut u8, length: usize) -> Result<&'a mut [u8]> {
    match (length, pointer.is_null()) {
        (0, _) => Ok(&mut []),
        (_, true) => Err(null(name)),
        // SAFETY: the caller's promise.
        _ => Ok(unsafe { std::slice::from_raw_parts_mut(pointer, length) }),
    }
}

pub unsafe fn c_string<'a>(name: &str, pointer: *const c_char) -> Result<&'a [u8]> {
    // SAFETY: the caller's promise.
    if pointer.is_null() { Err(null(name)) } else { Ok(unsafe { CStr::from_ptr(pointer) }.to_bytes()) }
}

pub fn utf8<'a>(name: &str, bytes: &'a [u8]) -> Result<&'a str> {
    str::from_utf8(bytes).map_err(|_| Error::invalid(format!("the argument {name} is not UTF-8 text")))
}

unsafe fn text_at<'a>(name: &str, pointers: &[*const c_char], index: usize) -> Result<&'a str> {
    ensure!(!pointers[index].is_null(), "the argument {name}[{index}] is null");
    // SAFETY: the caller's promise.
    utf8(name, unsafe { c_string(name, pointers[index]) }?)
}

pub unsafe fn texts<'a>(name: &str, pointers: &[*const c_char]) -> Result<SmallVec<[&'a str; 12]>> {
    // SAFETY: the caller's promise.
    heap::try_collect_small((0..pointers.len()).map(|index| unsafe { text_at(name, pointers, index) }))
}

/// From two named lists of the same length.
#[inline(always)]
pub unsafe fn pairs<'a>(texts: [(&str, &[*const c_char]); 2]) -> Result<SmallVec<[(&'a str, &'a str); 6]>> {
    let mut pairs = SmallVec::new();
    // SAFETY: the caller's promise.
    unsafe { add_pairs(texts, &mut pairs) }.map(|()| pairs)
}

/// As [`pairs`], without the cost of moving the list.
#[inline]
pub unsafe fn add_pairs<'a>(
    [keys, values]: [(&str, &[*const c_char]); 2],
    pairs: &mut SmallVec<[(&'a str, &'a str); 6]>,
) -> Result<()> {
    // SAFETY: the caller's promise.
    let pair = |index| unsafe { Ok((text_at(keys.0, keys.1, index)?, text_at(values.0, values.1, index)?)) };
    (0..keys.1.len()).try_for_each(|index| heap::push_small(pairs, pair(index)?))
}
