//! The values that the tape keeps, and how a write gets them out of its way.

use std::ops::Range;
use std::sync::Arc;

use super::{Array, Buffer, Tensor, marked};
use crate::device::Device;
use crate::dtype::DType;
use crate::error::{Error, Kind, Result};
use crate::memory::Block;
use crate::shape::{Shape, Spec};
use crate::storage::{Contents, Found, Hold, Lease, Provenance, Status};

/// An array's present value, for as long as something else keeps it.
#[derive(Clone)]
pub struct Watched {
    pub lease: Option<Arc<Lease>>,
    pub spec: Spec,
    pub device: Device,
}

impl Watched {
    /// It has no lease if the array is sparse, pending or an object, or may change unseen.
    pub fn new(array: &Array) -> Result<Self> {
        let contents = array.storage.read();
        let can_lease =
            !(array.is_sparse() || array.is_pending() || contents.is_exposed) && contents.block().is_plain();
        let lease = can_lease.then(|| contents.lease(array.range())).transpose()?;
        Ok(Self { lease: lease.inspect(|lease| lease.touch()), ..Self::unknown(array) })
    }

    pub fn unknown(array: &Array) -> Self {
        Self { lease: None, spec: array.spec.clone(), device: array.device() }
    }

    pub fn find(&self) -> Found {
        self.lease.as_ref().map_or(Found::Gone, |lease| lease.find())
    }

    /// If the value is in its device's memory.
    pub fn array(&self) -> Option<Array> {
        self.array_with(|_| Status::new(&Provenance::default(), 0..0))
    }

    fn array_with(&self, status: impl FnOnce(Range<usize>) -> Status) -> Option<Array> {
        let Found::Here(block, offset) = self.find() else { return None };
        let status = status(marked(offset..offset + self.spec.bytes(), block.len()));
        self.lease.iter().for_each(|lease| lease.touch());
        Some(Array::sharing(block, offset, self.spec.clone(), self.device, status))
    }

    /// Makes `result` the place of the value, if that is absent and wanted.
    pub fn put_back(&self, result: &Array) -> bool {
        let block = result.storage.read().block().clone();
        self.lease
            .as_ref()
            .inspect(|lease| lease.touch())
            .is_some_and(|lease| lease.put_back(block, result.offset))
    }

    /// Frees the value's memory on a GPU, if the host has room for it.
    pub fn move_to_host(&self) -> Result<bool> {
        let (Some(lease), Some(array)) = (&self.lease, self.array()) else { return Ok(false) };
        let Some(mut copy) = Block::if_room(Device::CPU, self.spec.bytes())? else { return Ok(false) };
        array.read(|tensor| tensor.copy_to_host(copy.bytes_mut()))?;
        Ok(lease.move_to_host(copy))
    }

    /// Undoes [`Watched::move_to_host`].
    pub fn upload(&self, copy: &Block) -> Result<Arc<Block>> {
        let mut buffer = Buffer::new(self.spec.clone(), self.device)?;
        buffer.view_mut().copy_from_host(copy.bytes())?;
        let block = Arc::new(buffer.block);
        self.lease.iter().for_each(|lease| _ = lease.put_back(block.clone(), 0));
        Ok(block)
    }
}

/// A value for a backward pass.
pub struct Saved(Form);

enum Form {
    Array(Array),
    Leased(Box<Leased>),
}

struct Leased {
    value: Watched,
    hold: Hold,
    /// All that it says is of byte 0.
    status: Status,
}

impl Saved {
    /// Whatever elements the array has when it is restored.
    pub fn reference(array: &Array) -> Self {
        Self(Form::Array(array.clone()))
    }

    /// The present elements. As with a snapshot, they cost no memory until the array is written to. But that write
    /// never fails for their sake: they are given up, and restoring them fails.
    pub fn value(array: &Array) -> Result<Self> {
        let contents = array.storage.read();
        if array.is_sparse() || array.is_pending() || contents.is_exposed {
            drop(contents);
            return array.snapshot().map(Form::Array).map(Self);
        }
        let (lease, status) = (contents.lease(array.range())?, contents.status.of_copy(array.marked(), 0..1));
        let hold = lease.hold(None).ok_or_else(|| Error::internal("an array's lease has no value"))?;
        lease.add_reader();
        let value = Watched { lease: Some(lease), ..Watched::unknown(array) };
        Ok(Self(Form::Leased(Box::new(Leased { value, hold, status }))))
    }

    pub fn bytes(&self) -> usize {
        match &self.0 {
            Form::Array(array) => array.values().spec.bytes(),
            Form::Leased(leased) => leased.value.spec.bytes(),
        }
    }

    pub fn lease(&self) -> Option<&Lease> {
        if let Form::Leased(leased) = &self.0 { Some(leased.hold.lease()) } else { None }
    }

    /// The array, or else the value that must first be brought back.
    pub fn restore(&self) -> Result<Array, &Watched> {
        let Leased { value, hold, status } = match &self.0 {
            Form::Array(array) => return Ok(array.clone()),
            Form::Leased(leased) => &**leased,
        };
        let array = value.array_with(|range| status.of_copy(0..1, range)).ok_or(value)?;
        hold.lease().note_read();
        Ok(array)
    }
}

impl Array {
    /// Whether the tape knows nothing of its memory.
    pub fn is_unwatched(&self) -> bool {
        !self.storage.read().is_watched()
    }

    /// Lets the next write go ahead without a copy for a tape that only keeps it to compute other values again.
    pub fn excuse_from_recomputation(&self) {
        self.storage.read().make_leases_expendable();
    }
}

fn copy_of(block: &Arc<Block>, range: &Range<usize>, device: Device) -> Result<Arc<Block>> {
    let bytes = Spec::new(Shape::new([range.len()])?, DType::Uint8);
    // SAFETY: the range lies within the block, which is shared, so that nobody writes to it.
    let shared = unsafe { Tensor::new(&bytes, device, block.address() + range.start) };
    Ok(Arc::new(Buffer::copy_of(shared, device)?.block))
}

/// Makes the storage the only owner of its block, by copying as little as it can.
#[cold]
pub(super) fn unshare(contents: &mut Contents, device: Device) -> Result<()> {
    let whole = 0..contents.block().len();
    if let Some(mut leases) = contents.only_leases()? {
        for lease in leases.extract_if(.., |lease| lease.is_expendable() && !lease.is_read()) {
            let text = "an argument has changed since the last backward pass, and the values that were given up \
                        need the old one; call forward again";
            lease.revoke(Error::invalid(text));
        }
        let mut refusal = None;
        if !leases.is_empty()
            && leases.iter().fold(0usize, |sum, lease| sum.saturating_add(lease.range.len())) >= whole.len()
        {
            match copy_of(contents.block(), &whole, device) {
                Err(error) if error.kind() == Kind::OutOfMemory => refusal = Some(error),
                copy => return copy.map(|copy| contents.set_block(copy)),
            }
        }
        for lease in leases {
            let moved = refusal.clone().map_or_else(|| copy_of(contents.block(), &lease.range, device), Err);
            lease.move_aside(moved.map_err(|error| {
                error.during("an earlier write to an array, to keep its old value for this gradient,")
            }));
        }
        contents.forget_leases();
    }
    // A snapshot shares it, or a backward pass that is running.
    if contents.own_block().is_none() {
        let copy = copy_of(contents.block(), &whole, device)
            .map_err(|error| error.during("keeping the old value of an array that is in use"))?;
        contents.set_block(copy);
    }
    Ok(())
}
