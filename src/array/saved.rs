//! The values that the tape keeps, and how a write gets them out of its way.

use std::ops::Range;
use std::sync::Arc;

use super::{Array, Buffer, Tensor, marked};
use crate::device::Device;
use crate::dtype::DType;
use crate::error::{Kind, Result};
use crate::memory::Block;
use crate::shape::{Shape, Spec};
use crate::storage::{Contents, Lease, Status};

/// A value for a backward pass.
pub struct Saved(Form);

enum Form {
    Array(Array),
    Leased(Box<Leased>),
}

struct Leased {
    lease: Arc<Lease>,
    spec: Spec,
    device: Device,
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
        if array.is_sparse() || contents.is_exposed {
            drop(contents);
            return array.snapshot().map(Form::Array).map(Self);
        }
        let (lease, status) = (contents.lease(array.range())?, contents.status.of_copy(array.marked(), 0..1));
        let (spec, device) = (array.spec.clone(), array.device());
        Ok(Self(Form::Leased(Box::new(Leased { lease, spec, device, status }))))
    }

    pub fn bytes(&self) -> usize {
        match &self.0 {
            Form::Array(array) => array.values().spec.bytes(),
            Form::Leased(leased) => leased.spec.bytes(),
        }
    }

    pub fn restore(&self) -> Result<Array> {
        let Leased { lease, spec, device, status } = match &self.0 {
            Form::Array(array) => return Ok(array.clone()),
            Form::Leased(leased) => &**leased,
        };
        let (block, offset) = lease.place.lock().clone()?;
        let status = status.of_copy(0..1, marked(offset..offset + spec.bytes(), block.len()));
        Ok(Array::sharing(block, offset, spec.clone(), *device, status))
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
    if let Some(leases) = contents.only_leases()? {
        let mut refusal = None;
        if leases.iter().fold(0usize, |sum, lease| sum.saturating_add(lease.range.len())) >= whole.len() {
            match copy_of(contents.block(), &whole, device) {
                Err(error) if error.kind() == Kind::OutOfMemory => refusal = Some(error),
                copy => return copy.map(|copy| contents.set_block(copy)),
            }
        }
        for lease in leases {
            let moved = refusal.clone().map_or_else(|| copy_of(contents.block(), &lease.range, device), Err);
            let place = moved.map(|copy| (copy, 0)).map_err(|error| {
                error.during("an earlier write to an array, to keep its old value for this gradient,")
            });
            drop(lease.place.replace(place));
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
