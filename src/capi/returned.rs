//! Keeps the strings and lists that a call returns alive for the calling thread.

use std::any::Any;
use std::ffi::c_char;
use std::mem::ManuallyDrop;

use smallvec::SmallVec;

use crate::error::Result;
use crate::memory::{PerThread, heap};
use crate::shape::MAX_RANK;

/// What a call returns stays until the thread's next call that uses the same slot. The API promises less,
/// but programs do ask for a text while they walk a list of loaded arrays, because 1.9.1 lets them.
#[derive(Clone, Copy)]
pub enum Slot {
    Outputs,
    Arrays,
    Names,
    Text,
    Binding,
    Record,
    SharedMemory,
}

const SLOTS: usize = Slot::SharedMemory as usize + 1;

type Kept = SmallVec<[Box<dyn Any>; 2]>;

static KEPT: PerThread<[Kept; SLOTS]> = PerThread::new();

/// Memory that each call of some function writes over, as 1.9.1's does. Bindings ask twice, and read the first answer.
#[derive(Clone, Copy)]
pub enum Buffer {
    UnsignedShape,
    Shape,
    Shape64,
    /// These four are for one of the three lists that inference gives.
    Ranks(usize),
    Dims(usize),
    Starts(usize),
    Types(usize),
}

static BUFFERS: PerThread<[Vec<u64>; 15]> = PerThread::new();

impl Buffer {
    /// Copies `items` to the thread's buffer, which moves only if it must grow. It never must for one array's shape.
    pub fn fill<T: Copy>(self, items: &[T]) -> Result<*mut T> {
        const { assert!(align_of::<T>() <= align_of::<u64>()) };
        let index = match self {
            Self::UnsignedShape => 0,
            Self::Shape => 1,
            Self::Shape64 => 2,
            Self::Ranks(list) => 3 + list,
            Self::Dims(list) => 6 + list,
            Self::Starts(list) => 9 + list,
            Self::Types(list) => 12 + list,
        };
        let words = size_of_val(items).div_ceil(size_of::<u64>()).max(MAX_RANK);
        let reserve = |buffer: &mut Vec<u64>| heap::reserve(buffer, words).map(|()| buffer.as_mut_ptr());
        let start = match BUFFERS.with(|buffers| reserve(&mut buffers[index])) {
            Some(start) => start,
            // For a thread that can have no buffers, leaking is the only way to keep the pointer valid.
            None => reserve(&mut ManuallyDrop::new(Vec::new())),
        };
        let start = start?.cast::<T>();
        // SAFETY: the buffer has room for the items, is aligned for them, and is no slice's memory.
        unsafe { start.copy_from_nonoverlapping(items.as_ptr(), items.len()) };
        Ok(start)
    }
}

/// The results of one call. They take the place of the slot's old ones when this is dropped, so the call's
/// own arguments may point into those.
pub struct Returned {
    slot: Slot,
    kept: Kept,
}

impl Returned {
    pub fn new(slot: Slot) -> Self {
        Self { slot, kept: Kept::new() }
    }

    pub fn list<T: 'static>(&mut self, mut items: Vec<T>) -> *mut T {
        let pointer = items.as_mut_ptr();
        self.kept.push(Box::new(items));
        pointer
    }

    pub fn text(&mut self, text: impl Into<Vec<u8>>) -> Result<*const c_char> {
        let mut bytes = text.into();
        heap::attempt(bytes.len(), || bytes.try_reserve_exact(1))?;
        bytes.push(0);
        Ok(self.list(bytes).cast_const().cast())
    }

    pub fn texts(&mut self, texts: &[impl AsRef<str>]) -> Result<*mut *const c_char> {
        let terminated = texts.iter().map(|text| heap::collect(text.as_ref().bytes().chain([0])));
        let terminated = heap::try_collect(terminated)?;
        let pointers = heap::collect(terminated.iter().map(|text| text.as_ptr().cast()))?;
        self.list(terminated);
        Ok(self.list(pointers))
    }
}

impl Drop for Returned {
    fn drop(&mut self) {
        // For a thread that can have no slots, leaking is the only way to keep the pointers valid.
        if KEPT.with(|slots| std::mem::swap(&mut slots[self.slot as usize], &mut self.kept)).is_none() {
            std::mem::forget(std::mem::take(&mut self.kept));
        }
    }
}
