//! One operator's hold on its arrays: their locks, their elements and their failure marks.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;

use super::{Array, Buffer, Disjoint, Tensor, TensorMut, saved};
use crate::cpu::indexed::Selection;
use crate::error::Result;
use crate::memory::derived::CacheKey;
use crate::memory::heap;
use crate::storage::{Intent, Locks, Provenance, Status};

pub type Tensors<'a> = SmallVec<[Tensor<'a>; 5]>;
pub type TensorsMut<'a> = SmallVec<[TensorMut<'a>; 3]>;

#[derive(Default)]
pub struct Access<'a>(Locks<'a>);

impl<'a> Access<'a> {
    pub fn lock(
        reads: impl IntoIterator<Item = &'a Array>,
        writes: impl IntoIterator<Item = &'a Array>,
    ) -> Result<Self> {
        let mut access = Self::default();
        access.take(reads, writes).map(|()| access)
    }

    /// As [`Access::lock`], in place, for the calls on which every small operator depends. It must hold nothing yet.
    #[inline]
    pub fn take(
        &mut self,
        reads: impl IntoIterator<Item = &'a Array>,
        writes: impl IntoIterator<Item = &'a Array>,
    ) -> Result<()> {
        let requests = reads
            .into_iter()
            .map(|array| (array, false))
            .chain(writes.into_iter().map(|array| (array, true)));
        let (mut sparse, mut waited) = (None, Ok(()));
        self.0.take(requests.map(|(array, writes)| {
            sparse = sparse.or(array.is_sparse().then_some(array));
            if waited.is_ok() {
                waited = array.await_turn(writes);
            }
            (&*array.storage, writes)
        }))?;
        waited?;
        sparse.map_or(Ok(()), Array::require_dense)
    }

    fn address(&self, array: &Array) -> usize {
        self.0.contents(&array.storage).block().address() + array.offset
    }

    #[inline]
    pub fn read<'b>(&'b self, array: &'b Array) -> Tensor<'b> {
        let contents = self.0.contents(&array.storage);
        let block = contents.block();
        // SAFETY: an array lies within its storage, whose lock is held; writing needs `&mut self`.
        let mut tensor = unsafe { Tensor::new(&array.spec, array.device(), block.address() + array.offset) };
        // Whoever has the address may write at any time.
        tensor.cache_key = (!contents.is_exposed).then_some(&block.cache_key);
        tensor
    }

    pub fn write<'b>(&'b mut self, array: &'b Array) -> Result<TensorMut<'b>> {
        self.make_writable(array)?;
        // SAFETY: the storage is locked for writing, owns its block alone, and `self` stays borrowed.
        Ok(unsafe { TensorMut::new(&array.spec, array.device(), self.address(array)) })
    }

    /// Borrows several arrays at once. None of `reads` may overlap any of `writes`.
    pub fn split<'b>(
        &'b mut self,
        reads: &[&'b Array],
        writes: &'b Disjoint,
    ) -> Result<(Tensors<'b>, TensorsMut<'b>)> {
        assert!(!reads.iter().any(|read| writes.overlaps(read)), "an input overlaps an output");
        let writes = writes.arrays();
        writes.iter().try_for_each(|written| self.make_writable(written))?;
        let this = &*self;
        // SAFETY: as in `write`, and no other tensor that is made here overlaps this one.
        let write =
            |array: &'b &Array| unsafe { TensorMut::new(&array.spec, array.device(), this.address(array)) };
        let reads = heap::collect_small(reads.iter().map(|array| this.read(array)))?;
        Ok((reads, heap::collect_small(writes.iter().map(write))?))
    }

    /// Gives the array a block that nothing shares, and drops what was derived from it.
    #[inline]
    fn make_writable(&mut self, array: &Array) -> Result<()> {
        let contents = self.0.contents_mut(&array.storage);
        loop {
            if let Some(own) = contents.own_block() {
                own.cache_key = CacheKey::default();
                return Ok(());
            }
            saved::unshare(contents, array.device())?;
        }
    }

    /// Whether the array can take over another block instead of a copy of its elements.
    fn can_swap(&self, array: &Array) -> bool {
        array.is_whole() && !self.0.contents(&array.storage).is_exposed
    }

    /// Does all that could make [`Access::replace`] run out of memory.
    pub fn prepare_to_replace(&mut self, array: &Array) -> Result<()> {
        if self.can_swap(array) { Ok(()) } else { self.make_writable(array) }
    }

    /// Makes `buffer`'s elements the array's.
    pub fn replace(&mut self, array: &Array, buffer: Buffer) -> Result<()> {
        if !(self.can_swap(array) && array.device().shares_memory_with(buffer.device)) {
            return self.write(array)?.copy_from(buffer.view());
        }
        let contents = self.0.contents_mut(&array.storage);
        match contents.own_block() {
            Some(own) => *own = buffer.block,
            None => contents.set_block(Arc::new(buffer.block)),
        }
        Ok(())
    }

    /// Makes the array's elements those of `source`, without a copy if nothing else can see the latter.
    pub(super) fn take_elements(&mut self, array: &Array, source: &Array) -> Result<()> {
        if self.can_swap(array)
            && source.is_private_in(self.0.contents(&source.storage))
            && source.is_whole()
            && array.device().shares_memory_with(source.device())
        {
            let block = self.0.contents(&source.storage).block().clone();
            self.0.contents_mut(&array.storage).set_block(block);
            Ok(())
        } else if source.overlaps(array) {
            let copy = Buffer::copy_of(self.read(source), source.device().for_results())?;
            self.replace(array, copy)
        } else {
            let written = Disjoint::new([array])?;
            let (reads, mut writes) = self.split(&[source], &written)?;
            writes[0].copy_from(reads[0])
        }
    }

    #[inline]
    pub fn status(&self, array: &Array) -> &Status {
        &self.0.contents(&array.storage).status
    }

    /// Makes a default `provenance` that of a value computed from these arrays.
    #[inline(always)]
    pub fn trace(&self, inputs: &[Array], provenance: &mut Provenance) -> Result<()> {
        provenance.take(inputs.iter().map(|input| (self.status(input), input.marked())))
    }

    pub fn provenance(&self, inputs: &[Array]) -> Result<Provenance> {
        let mut provenance = Provenance::default();
        self.trace(inputs, &mut provenance).map(|()| provenance)
    }

    /// The same for a value that is computed from only some rows of the input `source`.
    #[cold]
    pub fn provenance_of_rows(
        &self,
        inputs: &[Array],
        source: usize,
        rows: &Selection,
    ) -> Result<Provenance> {
        let (whole, Selection { inner, positions, .. }) = (&inputs[source], rows);
        let others = inputs.iter().enumerate().filter(|&(input, _)| input != source);
        let rows = positions.iter().map(|row| whole.bytes_of(row * inner..(row + 1) * inner));
        // The worst row decides.
        let status = self.status(whole);
        let parts =
            [rows.min_by_key(|bytes| status.soundness(bytes)).unwrap_or(0..0)].map(|bytes| (status, bytes));
        let mut provenance = Provenance::default();
        provenance.take(others.map(|(_, other)| (self.status(other), other.marked())).chain(parts))?;
        Ok(provenance)
    }

    /// Raises the array's failure, unless this thread has already been told.
    pub fn report(&self, array: &Array) -> Result<()> {
        self.status(array).report(&array.marked())
    }

    /// Ends a write. A sound value must be in place by now. A failed one blanks the array, unless it was to update it.
    #[inline]
    pub fn note(&mut self, array: &Array, value: &Provenance, intent: Intent) -> Result<()> {
        if value.is_failed() {
            if self.status(array).is_updated_by(value, intent) {
                return self.0.contents_mut(&array.storage).status.note_skipped(
                    array.marked(),
                    value,
                    intent,
                );
            }
            self.write(array)?.blank()?;
        }
        self.0.contents_mut(&array.storage).status.note_written(array.marked(), value, intent);
        Ok(())
    }

    /// Ends an assignment to a part of the array, which includes all the elements of `covered`.
    pub fn note_assigned(&mut self, array: &Array, covered: Range<usize>, value: &Provenance) -> Result<()> {
        let status = &mut self.0.contents_mut(&array.storage).status;
        if value.is_failed() {
            return status.note_unassigned(array.marked(), value);
        }
        status.note_assigned(array.marked(), array.bytes_of(covered), value);
        Ok(())
    }

    pub(super) fn expose(&mut self, array: &Array) -> Result<usize> {
        self.make_writable(array)?;
        let contents = self.0.contents_mut(&array.storage);
        contents.is_exposed = true;
        array.storage.exposed_at.store(contents.block().address(), Relaxed);
        Ok(self.address(array))
    }
}
