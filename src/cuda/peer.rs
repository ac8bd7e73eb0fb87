//! Copies between two GPUs.

use cudarc::driver::sys::{CUstream, CUstream_flags};

use super::event::Event;
use super::gpu::{Gpu, Handle, get_or_create};
use super::settings;
use crate::error::{Error, Kind, Result};
use crate::sync::{Lock, Once};

/// A GPU's stream for copies from other GPUs that overlap with its work.
#[derive(Default)]
pub struct PeerStream {
    stream: Once<Handle<CUstream>>,
    end: Lock<Event>,
}

/// Queues a copy in order with the work of both.
pub fn copy(to: &Gpu, target: u64, from: &Gpu, source: u64, bytes: usize) -> Result<()> {
    let stream = to.with_stream(Ok)?;
    transfer(to, stream, target, from, source, bytes)?;
    // The source may be overwritten next.
    from.with_stream(|own| follow(from, own, to)).or_else(|error| wait_instead(error, to, stream))
}

/// Queues a copy after the work that both have queued so far. Their later work doesn't wait for it.
pub fn copy_beside(to: u32, target: usize, from: u32, source: usize, bytes: usize) -> Result<()> {
    let (to, from) = (Gpu::get(to)?, Gpu::get(from)?);
    let create = || to.create_stream(CUstream_flags::CU_STREAM_NON_BLOCKING);
    let stream = to.with_stream(|_| get_or_create(&to.incoming.stream, create))?.0;
    follow(to, stream, to)?;
    transfer(to, stream, target as u64, from, source as u64, bytes)
}

/// Makes the later work of `gpu` wait for each [`copy_beside`] to `receiver`.
pub fn follow_copies(gpu: u32, receiver: u32) -> Result<()> {
    let (gpu, receiver) = (Gpu::get(gpu)?, Gpu::get(receiver)?);
    let Some(&Handle(stream)) = receiver.incoming.stream.get() else { return Ok(()) };
    let mut end = receiver.incoming.end.lock();
    let outcome = end.record_on(receiver, stream).and_then(|()| gpu.with_stream(|own| end.delay(gpu, own)));
    outcome.or_else(|error| wait_instead(error, receiver, stream))
}

/// If a stream can't be made to wait for that of `gpu`, this thread does.
fn wait_instead(error: Error, gpu: &Gpu, stream: CUstream) -> Result<()> {
    if error.kind() == Kind::DeviceLost { Err(error) } else { gpu.with_stream(|_| gpu.finish(stream)) }
}

/// Queues a copy on a stream of `to`, after the work of `from`.
fn transfer(to: &Gpu, stream: CUstream, target: u64, from: &Gpu, source: u64, bytes: usize) -> Result<()> {
    let (to_context, from_context) = (to.context()?, from.context()?);
    connect(to, from).and_then(|()| connect(from, to))?;
    follow(to, stream, from)?;
    // SAFETY: the driver checks device addresses, and the contexts are never released.
    to.with_stream(|_| unsafe {
        to.check(to.driver.cuMemcpyPeerAsync(target, to_context, source, from_context, bytes, stream))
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

/// Makes work that is queued on a stream of `gpu` from now on wait for what has been queued on `other`.
fn follow(gpu: &Gpu, stream: CUstream, other: &Gpu) -> Result<()> {
    let mut event = other.event.lock();
    event.record(other)?;
    gpu.with_stream(|_| event.delay(gpu, stream))
}
