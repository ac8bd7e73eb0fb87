//! One operator's hold on its arrays: their locks, their elements and their failure marks.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{Array, Buffer, Tensor, TensorMut};
use crate::dtype::DType;
use crate::engine::{Contents, Failure, Locks, Mark};
use crate::error::Result;
use crate::memory::derived::Origin;
use crate::memory::heap;
use crate::shape::{Shape, Spec};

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
        let mut sparse = None;
        self.0.take(requests.map(|(array, writes)| {
            sparse = sparse.or(array.is_sparse().then_some(array));
            (&*array.storage, writes)
        }))?;
        sparse.map_or(Ok(()), Array::require_dense)
    }

    fn address(&self, array: &Array) -> usize {
        self.0.contents(&array.storage).block.address() + array.offset
    }

    #[inline]
    pub fn read<'b>(&'b self, array: &'b Array) -> Tensor<'b> {
        let Contents { block, pinned, .. } = self.0.contents(&array.storage);
        // SAFETY: an array lies within its storage, whose lock is held; writing needs `&mut self`.
        let mut tensor = unsafe { Tensor::new(&array.spec, array.device(), block.address() + array.offset) };
        // Whoever has the address may write at any time.
        tensor.origin = (!pinned).then_some(&block.origin);
        tensor
    }

    pub fn write<'b>(&'b mut self, array: &'b Array) -> Result<TensorMut<'b>> {
        self.make_writable(array)?;
        // SAFETY: the storage is locked for writing, owns its block alone, and `self` stays borrowed.
        Ok(unsafe { TensorMut::new(&array.spec, array.device(), self.address(array)) })
    }

    /// Borrows several arrays at once. None of `writes` may overlap any other of the arrays.
    pub fn split<'b>(
        &'b mut self,
        reads: &[&'b Array],
        writes: &[&'b Array],
    ) -> Result<(Tensors<'b>, TensorsMut<'b>)> {
        for (index, written) in writes.iter().enumerate() {
            assert!(!reads.iter().any(|read| read.overlaps(written)), "an input overlaps an output");
            ensure!(
                !writes[..index].iter().any(|other| other.overlaps(written)),
                "two of the arrays to write share memory; pass separate ones"
            );
            self.make_writable(written)?;
        }
        let this = &*self;
        // SAFETY: as in `write`, and no other tensor that is made here overlaps this one.
        let write =
            |array: &&'b Array| unsafe { TensorMut::new(&array.spec, array.device(), this.address(array)) };
        let reads = heap::collect_small(reads.iter().map(|array| this.read(array)))?;
        Ok((reads, heap::collect_small(writes.iter().map(write))?))
    }

    /// Gives the array a block of its own if a snapshot shares the present one, and else drops what was derived from it.
    fn make_writable(&mut self, array: &Array) -> Result<()> {
        let block = &mut self.0.contents_mut(&array.storage).block;
        if let Some(own) = Arc::get_mut(block) {
            own.origin = Origin::default();
        } else {
            let whole = Spec::new(Shape::new([block.len()])?, DType::Uint8);
            // SAFETY: nobody writes to a shared block, and `block` keeps it alive.
            let shared = unsafe { Tensor::new(&whole, array.device(), block.address()) };
            let copy = Buffer::copy_of(shared, array.device())
                .map_err(|error| error.during("keeping the old value of an array for its gradient"))?;
            *block = Arc::new(copy.block);
        }
        Ok(())
    }

    /// Whether the array can take over another block instead of a copy of its elements.
    fn can_swap(&self, array: &Array) -> bool {
        array.is_whole() && !self.0.contents(&array.storage).pinned
    }

    /// Does all that could make [`Access::replace`] run out of memory.
    pub fn prepare_to_replace(&mut self, array: &Array) -> Result<()> {
        if self.can_swap(array) { Ok(()) } else { self.make_writable(array) }
    }

    /// Makes `buffer`'s elements the array's.
    pub fn replace(&mut self, array: &Array, buffer: Buffer) -> Result<()> {
        if self.can_swap(array) && array.device().shares_memory_with(buffer.device) {
            let block = &mut self.0.contents_mut(&array.storage).block;
            match Arc::get_mut(block) {
                Some(own) => *own = buffer.block,
                None => *block = Arc::new(buffer.block),
            }
        } else {
            self.write(array)?.copy_from(buffer.view())?;
        }
        self.note_written(array);
        Ok(())
    }

    /// Makes the array's elements those of `source`, without a copy if nothing else can see the latter.
    pub(super) fn take_elements(&mut self, array: &Array, source: &Array) -> Result<()> {
        if self.can_swap(array)
            && source.is_private_in(self.0.contents(&source.storage))
            && source.is_whole()
            && array.device().shares_memory_with(source.device())
        {
            self.0.contents_mut(&array.storage).block = self.0.contents(&source.storage).block.clone();
        } else if source.overlaps(array) {
            let copy = Buffer::copy_of(self.read(source), source.device().for_results())?;
            return self.replace(array, copy);
        } else {
            let (reads, mut writes) = self.split(&[source], &[array])?;
            writes[0].copy_from(reads[0])?;
        }
        self.note_written(array);
        Ok(())
    }

    /// The failure that anything computed from the array inherits.
    #[inline]
    pub fn failure(&self, array: &Array) -> Option<Arc<Failure>> {
        self.0.contents(&array.storage).mark.as_ref()?.failure().cloned()
    }

    /// The mark for a copy of the array.
    pub(super) fn mark(&self, array: &Array) -> Option<Box<Mark>> {
        self.0.contents(&array.storage).mark.as_ref().map(|mark| mark.duplicate())
    }

    /// Raises the array's failure, unless this thread has already been told.
    pub fn report(&self, array: &Array) -> Result<()> {
        self.0.contents(&array.storage).mark.as_ref().map_or(Ok(()), |mark| mark.report())
    }

    /// Overwriting all of a storage clears its failure.
    pub fn note_written(&mut self, array: &Array) {
        if array.is_whole() {
            self.0.contents_mut(&array.storage).mark = None;
        }
    }

    /// Records that `failure` kept a result from being written to the array. If the write would have kept
    /// or used some of the old elements, they all stay; otherwise they are blanked.
    pub fn note_failed(&mut self, array: &Array, failure: &Arc<Failure>, is_update: bool) -> Result<()> {
        if array.is_whole() && !is_update {
            self.write(array)?.blank()?;
            self.0.contents_mut(&array.storage).mark = Some(Mark::lost(failure));
            return Ok(());
        }
        let mark = &mut self.0.contents_mut(&array.storage).mark;
        if !mark.as_ref().is_some_and(|mark| mark.is_lost()) {
            *mark = Some(Mark::skipped(failure));
            failure.blame_this_thread()?;
        }
        Ok(())
    }

    pub(super) fn pin(&mut self, array: &Array) -> Result<usize> {
        self.make_writable(array)?;
        self.0.contents_mut(&array.storage).pinned = true;
        Ok(self.address(array))
    }
}
