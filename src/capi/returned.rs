//! Keeps the strings and lists that a call returns alive for the calling thread.

use std::any::Any;
use std::ffi::c_char;

use smallvec::SmallVec;

use crate::error::Result;
use crate::memory::{PerThread, heap};

/// What a call returns stays until the thread's next call that uses the same slot. The API promises less,
/// but programs do ask for a shape while they walk a list of loaded arrays, because 1.9.1 lets them.
#[derive(Clone, Copy)]
pub enum Slot {
    Shape,
    Outputs,
    Arrays,
    Names,
    Text,
    Shapes,
    Types,
    Binding,
    Record,
    SharedMemory,
}

const SLOTS: usize = Slot::SharedMemory as usize + 1;

type Kept = SmallVec<[Box<dyn Any>; 2]>;

static KEPT: PerThread<[Kept; SLOTS]> = PerThread::new();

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
        Ok(self.lists(heap::try_collect(terminated)?)?.cast())
    }

    /// A list of pointers to the lists.
    pub fn lists<T: 'static>(&mut self, lists: Vec<Vec<T>>) -> Result<*mut *const T> {
        let pointers = heap::collect(lists.iter().map(|list| list.as_ptr()))?;
        self.list(lists);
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
