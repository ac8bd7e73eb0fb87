//! An output that several tasks write at once, each to its own scattered part.

use std::marker::PhantomData;

pub(super) struct Disjoint<'a, T> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: the elements are reached only through `part`, whose callers keep their threads apart.
unsafe impl<T: Send> Sync for Disjoint<'_, T> {}

impl<'a, T> Disjoint<'a, T> {
    pub fn new(whole: &'a mut [T]) -> Self {
        Self { start: whole.as_mut_ptr(), len: whole.len(), borrow: PhantomData }
    }

    /// The address of element `start`, checked to have `len` elements after it.
    #[inline(always)]
    pub fn pointer(&self, start: usize, len: usize) -> *mut T {
        assert!(start <= self.len && len <= self.len - start);
        self.start.wrapping_add(start)
    }

    /// # Safety
    /// Nothing else may use these elements while the result lives.
    #[inline(always)]
    #[allow(clippy::mut_from_ref)]
    pub unsafe fn part(&self, start: usize, len: usize) -> &mut [T] {
        // SAFETY: `pointer` checks the bounds, and the caller promises sole use.
        unsafe { std::slice::from_raw_parts_mut(self.pointer(start, len), len) }
    }
}
