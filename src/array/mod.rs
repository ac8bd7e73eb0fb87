//! Arrays: a shape and a type over a contiguous part of a shared [`Storage`], or else sparse.

mod access;
pub mod format;
pub mod sparse;
mod tensor;

use std::any::Any;
use std::ops::{Deref, Range};
use std::os::fd::RawFd;
use std::sync::Arc;

pub use access::{Access, Tensors, TensorsMut};
use smallvec::SmallVec;
pub use tensor::{Buffer, Tensor, TensorMut};

use crate::cuda;
use crate::device::{Device, DeviceKind};
use crate::dtype::DType;
use crate::engine::{Contents, Failure, Mark, Storage};
use crate::error::{Error, Result};
use crate::memory::Block;
use crate::shape::{Shape, Spec};

/// A clone is another view of the same elements.
#[derive(Clone)]
pub struct Array(Arc<View>);

/// It is shared so that an array is one word, which every call moves about many times.
pub struct View {
    storage: Arc<Storage>,
    /// In bytes.
    offset: usize,
    spec: Spec,
    /// A sparse array's storage is empty, and can't be locked.
    sparse: Option<Box<sparse::Sparse>>,
}

impl Deref for Array {
    type Target = View;
    fn deref(&self) -> &View {
        &self.0
    }
}

pub type Arrays = SmallVec<[Array; 3]>;

impl From<Buffer> for Array {
    #[inline]
    fn from(buffer: Buffer) -> Self {
        Self::over(buffer.block, buffer.spec, buffer.device)
    }
}

impl Array {
    fn new(storage: Arc<Storage>, offset: usize, spec: Spec) -> Self {
        Self(Arc::new(View { storage, offset, spec, sparse: None }))
    }

    #[inline]
    fn over(block: Block, spec: Spec, device: Device) -> Self {
        let pinned = matches!(device.kind, DeviceKind::CpuShared | DeviceKind::CpuPinned);
        let contents = Contents { block: Arc::new(block), mark: None, pinned };
        Self::new(Storage::new(device, contents), 0, spec)
    }

    /// The elements are arbitrary.
    pub fn empty(spec: Spec, device: Device) -> Result<Self> {
        Buffer::new(spec, device).map(Self::from)
    }

    pub fn filled(spec: Spec, device: Device, value: f64) -> Result<Self> {
        let mut buffer = Buffer::new(spec, device)?;
        buffer.view_mut().fill(value)?;
        Ok(buffer.into())
    }

    /// What stands in for a result that `failure` kept from being computed.
    pub fn failed(mut buffer: Buffer, failure: &Arc<Failure>) -> Result<Self> {
        buffer.view_mut().blank()?;
        let array = Self::from(buffer);
        array.storage.write().mark = Some(Mark::lost(failure));
        Ok(array)
    }

    /// Maps another process's shared memory, and takes the descriptor over.
    pub fn from_shared(descriptor: RawFd, spec: Spec) -> Result<Self> {
        let device = Device { kind: DeviceKind::CpuShared, id: 0 };
        Ok(Self::over(Block::from_shared(descriptor, spec.bytes())?, spec, device))
    }

    /// The spec of an array made by [`Array::holding`].
    pub fn holder_spec() -> Spec {
        Spec::new(Shape::empty(), DType::Uint8)
    }

    /// An array with no elements that keeps `object` alive: state that an operator saves for its gradient.
    pub fn holding(object: impl Any + Send + Sync, device: Device) -> Self {
        Self::over(Block::holding(object), Self::holder_spec(), device)
    }

    pub fn held<T: Any + Clone>(&self) -> Option<T> {
        self.storage.read().block.object().cloned()
    }

    pub fn spec(&self) -> &Spec {
        &self.spec
    }

    pub fn shape(&self) -> &Shape {
        &self.spec.shape
    }

    pub fn dtype(&self) -> DType {
        self.spec.dtype
    }

    pub fn device(&self) -> Device {
        self.storage.device
    }

    fn range(&self) -> Range<usize> {
        self.offset..self.offset + self.spec.bytes()
    }

    /// Whether the array covers all of its storage.
    pub fn is_whole(&self) -> bool {
        self.spec.bytes() == self.storage.len || self.is_sparse()
    }

    pub fn shares_storage(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.storage, &other.storage)
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.shares_storage(other) && {
            let (ours, theirs) = (self.range(), other.range());
            ours.start.max(theirs.start) < ours.end.min(theirs.end)
        }
    }

    /// Whether both arrays are the same bytes.
    pub fn coincides(&self, other: &Self) -> bool {
        self.shares_storage(other) && self.range() == other.range()
    }

    fn is_only_view(&self) -> bool {
        Arc::strong_count(&self.0) == 1 && Arc::strong_count(&self.storage) == 1
    }

    /// Whether this is the only way to reach the elements, so that its owner may overwrite them unseen.
    pub fn is_private(&self) -> bool {
        self.is_only_view() && self.is_private_in(&self.storage.read())
    }

    fn is_private_in(&self, contents: &Contents) -> bool {
        self.is_only_view() && Arc::strong_count(&contents.block) == 1 && !contents.pinned
    }

    #[inline]
    fn require_dense(&self) -> Result<()> {
        ensure!(
            !self.is_sparse(),
            "the array is {}, but must be dense; use tostype('default')",
            self.format().name()
        );
        Ok(())
    }

    /// A view of the first elements, with another shape or type.
    pub fn viewed_as(&self, spec: Spec) -> Result<Self> {
        self.require_dense()?;
        ensure!(
            spec.bytes() <= self.storage.len - self.offset && self.offset.is_multiple_of(spec.dtype.size()),
            "an array of {} can't be viewed as {spec}",
            self.spec
        );
        Ok(Self::new(self.storage.clone(), self.offset, spec))
    }

    /// A view of the first elements, with another shape.
    pub fn reshaped(&self, shape: Shape) -> Result<Self> {
        ensure!(
            shape.size() <= self.shape().size(),
            "an array of shape {} can't be reshaped to the larger shape {shape}",
            self.shape()
        );
        self.viewed_as(Spec::new(shape, self.dtype()))
    }

    /// A view of a range of the first axis.
    pub fn rows(&self, begin: i64, end: i64) -> Result<Self> {
        self.require_dense()?;
        let shape = self.shape();
        let length = shape.first().map_or(-1, |&length| length as i64);
        if !(0 <= begin && begin <= end && end <= length) {
            let text = format!("the range {begin}:{end} is outside the first axis of shape {shape}");
            return Err(Error::invalid(text));
        }
        let row = shape[1..].iter().product::<usize>() * self.dtype().size();
        let shape = Shape::new([(end - begin) as usize].into_iter().chain(shape[1..].iter().copied()))?;
        let (storage, offset) = (self.storage.clone(), self.offset + begin as usize * row);
        Ok(Self::new(storage, offset, Spec::new(shape, self.dtype())))
    }

    /// An array that keeps the present elements whatever is later written to this one. It costs no memory
    /// until then, unless this one is pinned.
    pub fn snapshot(&self) -> Result<Self> {
        if self.is_sparse() {
            return self.copy_sparse(self.device());
        }
        let contents = self.storage.read();
        if contents.pinned {
            drop(contents);
            return self.copy_to(self.device().for_results());
        }
        let mark = contents.mark.as_ref().map(|mark| mark.duplicate());
        let copy = Contents { block: contents.block.clone(), mark, pinned: false };
        Ok(Self::new(Storage::new(self.device(), copy), self.offset, self.spec.clone()))
    }

    pub fn copy_to(&self, device: Device) -> Result<Self> {
        if self.is_sparse() {
            return self.copy_sparse(device);
        }
        let copy = Self::empty(self.spec.clone(), device)?;
        copy.assign(self.clone())?;
        Ok(copy)
    }

    /// The array itself if operators on `device` can use it, or else a copy there.
    pub fn usable_on(self, device: Device) -> Result<Self> {
        if self.device().shares_memory_with(device) { Ok(self) } else { self.copy_to(device) }
    }

    /// The array itself if no other is a view of it, or else a copy.
    pub fn into_distinct(self) -> Result<Self> {
        if self.is_only_view() && self.is_whole() {
            return Ok(self);
        }
        self.copy_to(self.device().for_results())
    }

    /// Sets the elements to those of an array of the same type and size, on any device.
    pub fn assign(&self, source: Self) -> Result<()> {
        self.copy_from(source, false)
    }

    /// As [`Array::assign`], but if `source` has failed, the elements stay as an optimizer would leave them.
    pub fn update(&self, source: Self) -> Result<()> {
        self.copy_from(source, true)
    }

    fn copy_from(&self, source: Self, is_update: bool) -> Result<()> {
        ensure!(
            source.dtype() == self.dtype() && source.shape().size() == self.shape().size(),
            "an array of {} can't be copied to one of {}",
            source.spec,
            self.spec
        );
        if source.coincides(self) {
            return Ok(());
        } else if self.is_sparse() {
            return self.assign_sparse(source, is_update);
        }
        let source = source.dense()?;
        let mut access = Access::lock([&source], [self])?;
        match access.failure(&source) {
            Some(failure) => access.note_failed(self, &failure, is_update || source.overlaps(self)),
            None => access.take_elements(self, &source),
        }
    }

    /// The failure that anything computed from the array inherits.
    pub fn failure(&self) -> Option<Arc<Failure>> {
        self.values().storage.read().mark.as_ref()?.failure().cloned()
    }

    /// Shows the elements to `reader`, or raises the array's failure if this thread has not been told yet.
    pub fn read<T>(&self, reader: impl FnOnce(Tensor) -> Result<T>) -> Result<T> {
        let access = Access::lock([self], [])?;
        access.report(self)?;
        reader(access.read(self))
    }

    /// Returns once the elements have been computed, raising the array's failure as a read does.
    pub fn wait(&self) -> Result<()> {
        if self.is_sparse() {
            return self.values().wait();
        }
        let device = self.device();
        self.storage.read().mark.as_ref().map_or(Ok(()), |mark| mark.report())?;
        if device.is_gpu() { cuda::synchronize(device.id) } else { Ok(()) }
    }

    /// Lets `writer` set every element.
    pub fn overwrite(&self, writer: impl FnOnce(TensorMut) -> Result<()>) -> Result<()> {
        let mut access = Access::lock([], [self])?;
        writer(access.write(self)?)?;
        access.note_written(self);
        Ok(())
    }

    /// The address of the first element, which from now on stays the same for the life of the storage.
    pub fn pin(&self) -> Result<usize> {
        Access::lock([], [self])?.pin(self)
    }

    /// The descriptor of the shared memory that starts with this array's elements.
    pub fn shared_descriptor(&self) -> Option<RawFd> {
        self.storage.read().block.shared_descriptor().filter(|_| self.offset == 0)
    }
}
