//! Owned memory: the blocks that arrays keep their elements in, and an operator's scratch.

use std::any::Any;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::os::fd::RawFd;

use bytemuck::Pod;

use super::derived::CacheKey;
use super::pool::{ALIGNMENT, Pool};
use super::shared::Mapping;
use super::{history, pinned};
use crate::activity::Watcher;
use crate::cuda;
use crate::device::{Device, DeviceKind};
use crate::error::{Error, Result};

/// A run of bytes on one device. A new block's contents are arbitrary, but never uninitialised.
pub struct Block {
    address: usize,
    len: usize,
    owner: Owner,
    /// Whoever writes to a block that has been read through this replaces it first.
    pub cache_key: CacheKey,
}

enum Owner {
    Nobody,
    Pool(&'static Pool),
    Shared(Box<Mapping>),
    Object(Box<dyn Any + Send + Sync>),
}

impl Block {
    fn at(address: usize, len: usize, owner: Owner) -> Self {
        Self { address, len, owner, cache_key: CacheKey::default() }
    }

    pub fn empty() -> Self {
        Self::at(ALIGNMENT, 0, Owner::Nobody)
    }

    pub fn new(device: Device, len: usize) -> Result<Self> {
        let pool = super::pool(device)?;
        if device.kind == DeviceKind::CpuShared {
            Ok(Self::mapped(Mapping::create(pool, len)?, len))
        } else if len == 0 {
            Ok(Self::empty())
        } else if device.kind == DeviceKind::CpuPinned && cuda::any_in_use() {
            // Pinned memory is only faster, so ordinary memory will do when there is none.
            Self::pooled(pinned::pool()?, len).or_else(|_| Self::new(Device::CPU, len))
        } else {
            Self::pooled(pool, len).or_else(|error| {
                if !device.is_gpu() && pinned::empty_cache() { Self::pooled(pool, len) } else { Err(error) }
            })
        }
    }

    /// For memory that only makes work faster. It gives nothing, rather than fail or empty the cache.
    pub fn if_room(device: Device, len: usize) -> Result<Option<Self>> {
        if len == 0 {
            return Self::new(device, len).map(Some);
        }
        let pool = super::pool(device)?;
        Ok(pool.allocate_if_room(len)?.map(|address| Self::from_pool(pool, address, len)))
    }

    fn pooled(pool: &'static Pool, len: usize) -> Result<Self> {
        pool.allocate(len).map(|address| Self::from_pool(pool, address, len))
    }

    fn from_pool(pool: &'static Pool, address: usize, len: usize) -> Self {
        if Watcher::History.is_on() {
            history::allocated(pool.device(), address, len, pool.statistics().live);
        }
        Self::at(address, len, Owner::Pool(pool))
    }

    pub fn is_pooled(&self) -> bool {
        matches!(self.owner, Owner::Pool(_))
    }

    /// Whether dropping it only frees memory.
    pub fn is_plain(&self) -> bool {
        matches!(self.owner, Owner::Pool(_) | Owner::Nobody)
    }

    pub(super) fn pool_device(&self) -> Option<Device> {
        if let Owner::Pool(pool) = self.owner { Some(pool.device()) } else { None }
    }

    /// Maps the shared memory behind `descriptor`, and takes the descriptor over.
    pub fn from_shared(descriptor: RawFd, len: usize) -> Result<Self> {
        Ok(Self::mapped(Mapping::adopt(super::pool(Device::CPU)?, descriptor, len)?, len))
    }

    /// An empty block that keeps `object` alive: state that an operator saves for its gradient.
    pub fn holding(object: impl Any + Send + Sync) -> Self {
        Self::at(ALIGNMENT, 0, Owner::Object(Box::new(object)))
    }

    /// Another library's memory.
    ///
    /// # Safety
    /// `len` bytes at `address` must stay valid until `loan` is dropped.
    pub unsafe fn borrowed(address: usize, len: usize, loan: impl Any + Send + Sync) -> Self {
        Self::at(if len == 0 { ALIGNMENT } else { address }, len, Owner::Object(Box::new(loan)))
    }

    fn mapped(mapping: Mapping, len: usize) -> Self {
        Self::at(mapping.address, len, Owner::Shared(Box::new(mapping)))
    }

    pub fn object<T: Any>(&self) -> Option<&T> {
        if let Owner::Object(object) = &self.owner { object.downcast_ref() } else { None }
    }

    pub fn shared_descriptor(&self) -> Option<RawFd> {
        if let Owner::Shared(mapping) = &self.owner { Some(mapping.descriptor()) } else { None }
    }

    pub fn address(&self) -> usize {
        self.address
    }

    pub fn len(&self) -> usize {
        self.len
    }

    fn host_pointer(&self) -> *mut u8 {
        assert!(
            !matches!(self.owner, Owner::Pool(pool) if pool.device().is_gpu()),
            "GPU memory used on the host"
        );
        std::ptr::with_exposed_provenance_mut(self.address)
    }

    /// The contents of a block in host memory.
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the block owns `len` bytes of mapped memory, which the system zeroed at first.
        unsafe { std::slice::from_raw_parts(self.host_pointer(), self.len) }
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `bytes`, and `&mut self` excludes every other borrow.
        unsafe { std::slice::from_raw_parts_mut(self.host_pointer(), self.len) }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if let Owner::Pool(pool) = self.owner {
            // First, because another thread may get the address as soon as it is free.
            if Watcher::History.is_on() {
                let live = pool.statistics().live - pool.block_size(self.len);
                history::freed(pool.device(), self.address, self.len, live);
            }
            pool.free(self.address, self.len);
        }
    }
}

/// Working memory from the host pool, aligned to 64 bytes. Use it for anything sized by a tensor.
pub struct Scratch<T: Pod> {
    block: Block,
    element: PhantomData<T>,
}

impl<T: Pod> Scratch<T> {
    /// `len` elements with arbitrary values.
    pub fn new(len: usize) -> Result<Self> {
        let block = match len.checked_mul(size_of::<T>()) {
            Some(bytes) => Block::new(Device::CPU, bytes),
            None => Err(Error::out_of_memory(
                Device::CPU,
                len as u128 * size_of::<T>() as u128,
                "No machine has that.",
            )),
        };
        Ok(Self { block: block.map_err(|error| error.wanted_for("scratch"))?, element: PhantomData })
    }

    /// It goes through the items twice, unless they know their number.
    pub fn collect(items: impl Iterator<Item = T> + Clone) -> Result<Self> {
        let (least, most) = items.size_hint();
        let mut scratch = Self::new(if most == Some(least) { least } else { items.clone().count() })?;
        scratch.iter_mut().zip(items).for_each(|(slot, item)| *slot = item);
        Ok(scratch)
    }

    pub fn zeroed(len: usize) -> Result<Self> {
        let mut scratch = Self::new(len)?;
        scratch.block.bytes_mut().fill(0);
        Ok(scratch)
    }
}

impl Scratch<usize> {
    /// The positions at which `marks` is true. It has no branch for them to mispredict.
    pub fn positions(marks: impl Iterator<Item = bool> + Clone) -> Result<Self> {
        let (mut positions, mut found) = (Self::new(marks.clone().map(usize::from).sum())?, 0);
        let slots = &mut positions[..];
        for (position, is_marked) in marks.enumerate() {
            let Some(slot) = slots.get_mut(found) else { break };
            *slot = position;
            found += usize::from(is_marked);
        }
        Ok(positions)
    }
}

impl<T: Pod> Deref for Scratch<T> {
    type Target = [T];
    fn deref(&self) -> &[T] {
        bytemuck::cast_slice(self.block.bytes())
    }
}

impl<T: Pod> DerefMut for Scratch<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        bytemuck::cast_slice_mut(self.block.bytes_mut())
    }
}
