//! Copies between two GPUs.

use super::gpu::Gpu;
use super::settings;
use crate::error::{Kind, Result};

/// Queues a copy in order with the work of both.
pub fn copy(to: &Gpu, target: u64, from: &Gpu, source: u64, bytes: usize) -> Result<()> {
    let (to_context, from_context) = (to.context()?, from.context()?);
    connect(to, from).and_then(|()| connect(from, to))?;
    follow(to, from)?;
    to.with_stream(|stream| {
        // SAFETY: the driver checks device addresses, and the contexts are never released.
        to.check(unsafe {
            to.driver.cuMemcpyPeerAsync(target, to_context, source, from_context, bytes, stream)
        })
    })?;
    // The source may be overwritten next. If its stream can't be made to wait, this thread does.
    follow(from, to).or_else(|error| match error.kind() {
        Kind::DeviceLost => Err(error),
        _ => to.with_stream(|stream| to.finish(stream)),
    })
}

/// Lets `gpu` reach the memory of `peer`, if it can. Otherwise the driver copies by way of the host.
fn connect(gpu: &Gpu, peer: &Gpu) -> Result<()> {
    let mut tried = gpu.peers.lock();
    if tried.contains(&peer.id) || !settings::allows_peer_access()? {
        return Ok(());
    }
    let context = peer.context()?;
    // SAFETY: the context is never released.
    let status = gpu.with_stream(|_| Ok(unsafe { gpu.driver.cuCtxEnablePeerAccess(context, 0) }))?;
    tried.push(peer.id);
    // The hardware may lack the link, or another library may have enabled it.
    gpu.check(status).or_else(|error| if error.kind() == Kind::DeviceLost { Err(error) } else { Ok(()) })
}

/// Makes work that is queued on `gpu` from now on wait for what has been queued on `other`.
fn follow(gpu: &Gpu, other: &Gpu) -> Result<()> {
    let mut event = other.event.lock();
    event.record(other)?;
    gpu.with_stream(|stream| event.delay(gpu, stream))
}
