//! Copies between GPUs that go on beside their compute.

use super::{Access, Array};
use crate::cuda;
use crate::device::Device;
use crate::error::Result;
use crate::memory::heap;
use crate::storage::Intent;

/// Dropping it orders all later work after the copies.
#[derive(Default)]
pub struct Transfers {
    /// Snapshots, so that no write can overtake a copy.
    sources: Vec<Array>,
    /// Each GPU that takes part, with the GPU that it sends to or is.
    ends: Vec<[u32; 2]>,
}

impl Transfers {
    /// Copies a dense array that has not failed. Nothing may use `target` before [`Transfers::complete`].
    pub fn start(&mut self, target: &Array, source: &Array) -> Result<()> {
        let (to, from) = (target.device().id, source.device().id);
        for ends in [[to, to], [from, to]] {
            if !self.ends.contains(&ends) {
                heap::push(&mut self.ends, ends)?;
            }
        }
        heap::push(&mut self.sources, source.snapshot()?)?;
        let source = &self.sources[self.sources.len() - 1..];
        let mut access = Access::lock(source, [target])?;
        let (provenance, address) = (access.provenance(source)?, access.read(&source[0]).address());
        cuda::copy_beside(to, access.write(target)?.address(), from, address, target.spec().bytes())?;
        access.note(target, &provenance, Intent::Replace)
    }

    /// Orders the later work of a device after the copies to it.
    pub fn complete(&self, device: Device) -> Result<()> {
        let receives = device.is_gpu() && self.ends.contains(&[device.id; 2]);
        if receives { cuda::follow_copies(device.id, device.id) } else { Ok(()) }
    }
}

impl Drop for Transfers {
    fn drop(&mut self) {
        // It fails only if the GPUs are lost.
        self.ends.iter().for_each(|&[gpu, receiver]| _ = cuda::follow_copies(gpu, receiver));
    }
}
