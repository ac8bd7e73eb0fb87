//! Arrays: a shape and a type over a contiguous part of a shared [`Storage`], or else sparse.

mod access;
pub mod format;
mod npz;
mod overlap;
pub mod pending;
mod saved;
pub mod sparse;
mod tensor;
mod transfer;

use std::any::Any;
use std::ops::{Deref, Range};
use std::os::fd::RawFd;
use std::sync::Arc;

pub use access::{Access, Tensors, TensorsMut};
pub use overlap::Disjoint;
pub use saved::{Saved, Watched};
use smallvec::SmallVec;
pub use tensor::{Buffer, Tensor, TensorMut};
pub use transfer::Transfers;

use crate::activity::Watcher;
use crate::cuda;
use crate::device::{Device, DeviceKind};
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::memory::{Block, heap, history};
use crate::shape::{Shape, Spec};
use crate::storage::{Contents, Id, Intent, Provenance, Role, Status, Storage};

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

/// The range by which failures know some bytes of a storage of `len`. An empty storage can fail too, so it has one byte.
#[inline]
fn marked(range: Range<usize>, len: usize) -> Range<usize> {
    if len == 0 { 0..1 } else { range }
}

impl From<Buffer> for Array {
    #[inline]
    fn from(buffer: Buffer) -> Self {
        Self::holding_value(buffer, &Provenance::default())
    }
}

impl Array {
    fn new(storage: Arc<Storage>, offset: usize, spec: Spec) -> Self {
        Self(Arc::new(View { storage, offset, spec, sparse: None }))
    }

    /// An array over a block that nothing else has.
    #[inline(always)]
    fn over(block: Block, spec: Spec, device: Device, status: Status) -> Self {
        let is_exposed = matches!(device.kind, DeviceKind::CpuShared | DeviceKind::CpuPinned);
        Self::new(
            Storage::new(device, block.len(), Contents::new(Arc::new(block), status, is_exposed)),
            0,
            spec,
        )
    }

    /// An array with a storage of its own, over a part of a block that others may have too.
    fn sharing(block: Arc<Block>, offset: usize, spec: Spec, device: Device, status: Status) -> Self {
        Self::new(Storage::new(device, block.len(), Contents::new(block, status, false)), offset, spec)
    }

    #[inline(always)]
    fn holding_value(Buffer { block, spec, device }: Buffer, provenance: &Provenance) -> Self {
        let status = Status::new(provenance, marked(0..block.len(), block.len()));
        Self::over(block, spec, device, status)
    }

    /// An operator's result. If that has failed, blanks stand in for it.
    #[inline]
    pub fn result(mut buffer: Buffer, provenance: &Provenance) -> Result<Self> {
        if provenance.is_failed() {
            buffer.view_mut().blank()?;
        }
        Ok(Self::holding_value(buffer, provenance))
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

    /// Maps another process's shared memory, and takes the descriptor over.
    pub fn from_shared(descriptor: RawFd, spec: Spec) -> Result<Self> {
        let device = Device { kind: DeviceKind::CpuShared, id: 0 };
        Ok(Buffer { block: Block::from_shared(descriptor, spec.bytes())?, spec, device }.into())
    }

    /// The spec of an array made by [`Array::holding`].
    pub fn holder_spec() -> Spec {
        Spec::new(Shape::empty(), DType::Uint8)
    }

    /// An array with no elements that keeps `object` alive: state that an operator saves for its gradient.
    pub fn holding(object: impl Any + Send + Sync, device: Device) -> Self {
        Buffer { block: Block::holding(object), spec: Self::holder_spec(), device }.into()
    }

    pub fn held<T: Any + Clone>(&self) -> Option<T> {
        self.storage.read().block().object().cloned()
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

    fn bytes_of(&self, elements: Range<usize>) -> Range<usize> {
        let size = self.dtype().size();
        self.offset + elements.start * size..self.offset + elements.end * size
    }

    #[inline]
    fn marked(&self) -> Range<usize> {
        marked(self.range(), self.storage.len)
    }

    /// Whether the array covers all of its storage.
    pub fn is_whole(&self) -> bool {
        self.spec.bytes() == self.storage.len || self.is_sparse()
    }

    pub fn shares_storage(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.storage, &other.storage)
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
        self.is_only_view() && Arc::strong_count(contents.block()) == 1 && !contents.is_exposed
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
    /// until then, unless its address has been given out.
    pub fn snapshot(&self) -> Result<Self> {
        if self.is_sparse() {
            return self.copy_sparse(self.device());
        }
        let contents = self.storage.read();
        if contents.is_exposed {
            drop(contents);
            return self.copy_to(self.device().for_results());
        } else if self.is_pending() {
            drop(contents);
            return self.snapshot_later();
        }
        let status = contents.status.of_copy(self.marked(), self.marked());
        Ok(Self::sharing(contents.block().clone(), self.offset, self.spec.clone(), self.device(), status))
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

    /// Sets the elements to those of an array of the same type and size, on any device. If that has failed, so has this.
    pub fn assign(&self, source: Self) -> Result<()> {
        self.write(source, Intent::Replace)
    }

    /// As [`Array::assign`], but `intent` says whether the old elements stay if `source` has failed.
    pub fn write(&self, source: Self, intent: Intent) -> Result<()> {
        ensure!(
            source.dtype() == self.dtype() && source.shape().size() == self.shape().size(),
            "an array of {} can't be copied to one of {}",
            source.spec,
            self.spec
        );
        if source.coincides(self) {
            return Ok(());
        } else if self.is_sparse() {
            return self.write_sparse(source, intent);
        }
        let source = source.dense()?;
        if pending::is_blocked([&source], [self]) {
            let write = move |from: &[Self], to: &[Self]| to[0].write(from[0].clone(), intent);
            return pending::later(&[source], std::slice::from_ref(self), write);
        }
        let mut access = Access::lock([&source], [self])?;
        let mut provenance = access.provenance(std::slice::from_ref(&source))?;
        access.status(self).check_step(&mut provenance, intent);
        if !provenance.is_failed() {
            access.take_elements(self, &source)?;
        }
        access.note(self, &provenance, intent)
    }

    /// Does to the array what a write of a failed value would.
    pub fn write_failed(&self, provenance: &Provenance, intent: Intent) -> Result<()> {
        let values = self.values();
        Access::lock([], [&values])?.note(&values, provenance, intent)
    }

    /// What a value that is computed from these arrays, of any format, inherits.
    pub fn provenance(inputs: &[Self]) -> Result<Provenance> {
        let values: Arrays = heap::collect_small(inputs.iter().map(Self::values))?;
        Access::lock(&values, [])?.provenance(&values)
    }

    /// Gives a new array the provenance that it lacks because it was not computed by operators, unless it has failed.
    pub fn inherit(&self, provenance: &Provenance) {
        let values = self.values();
        let status = &mut values.storage.write().status;
        if !status.is_lost(&values.marked()) {
            status.note_written(values.marked(), provenance, Intent::Replace);
        }
    }

    /// Whether any of the elements are known to stand in for a result that has failed.
    pub fn is_lost(&self) -> bool {
        let values = self.values();
        !values.is_pending() && values.storage.read().status.is_lost(&values.marked())
    }

    /// What provenance knows the array by.
    pub fn id(&self) -> Id {
        self.values().storage.read().status.id()
    }

    /// The same elements, as the gradient of the array that has this id.
    pub fn into_gradient(self, variable: Id) -> Result<Self> {
        let gradient = if self.is_only_view() && !self.is_sparse() { self } else { self.snapshot()? };
        let mark = move |_: &[Self], values: &[Self]| {
            let (provenance, values) = (Self::provenance(values)?.into_gradient(variable)?, &values[0]);
            values.storage.write().status.note_written(values.marked(), &provenance, Intent::Replace);
            Ok(())
        };
        let values = [gradient.values()];
        if values[0].is_pending() { pending::later(&[], &values, mark) } else { mark(&[], &values) }?;
        drop(values);
        Ok(gradient)
    }

    /// Gives its memory a name in the history, if one is kept.
    #[inline]
    pub fn name_in_history(&self, role: &'static str, name: &str) {
        if Watcher::History.is_on() {
            history::name(self.values().storage.read().block(), role, name);
        }
    }

    /// A part of a storage has no role of its own, since the rest may hold anything.
    pub fn set_role(&self, role: Role) {
        if self.is_whole() {
            self.values().storage.write().status.role = role;
        }
    }

    /// Raises the array's failure, however often that has been done. For an array that is about to leave the process.
    pub fn require_sound(&self) -> Result<()> {
        let values = self.values();
        values.await_turn(false)?;
        values.storage.read().status.require_sound(&values.marked())?;
        self.wait()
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
        self.await_turn(false)?;
        self.storage.read().status.report(&self.marked())?;
        if device.is_gpu() { cuda::synchronize(device.id) } else { Ok(()) }
    }

    /// Lets `writer` set every element.
    pub fn overwrite(&self, writer: impl FnOnce(TensorMut) -> Result<()>) -> Result<()> {
        let mut access = Access::lock([], [self])?;
        writer(access.write(self)?)?;
        access.note(self, &Provenance::default(), Intent::Infer)
    }

    /// The address of the first element, which from now on stays the same for the life of the storage.
    pub fn expose(&self) -> Result<usize> {
        Access::lock([], [self])?.expose(self)
    }

    /// The descriptor of the shared memory that starts with this array's elements.
    pub fn shared_descriptor(&self) -> Option<RawFd> {
        self.storage.read().block().shared_descriptor().filter(|_| self.offset == 0)
    }
}
