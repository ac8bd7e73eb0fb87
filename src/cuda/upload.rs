//! Copies from the host: in order with a GPU's work, or beside it on a stream of their own.

use cudarc::driver::sys::{CUstream, CUstream_flags};

use super::event::Event;
use super::gpu::{Gpu, Handle, get_or_create};
use super::pinned;
use crate::error::Result;
use crate::sync::{Lock, Once};

/// The driver may wait for the stream's queued work before it takes more pageable memory than this.
const STAGED_BY_DRIVER: usize = 1 << 20;

/// A GPU's second stream, which carries nothing but uploads.
#[derive(Default)]
pub struct UploadStream {
    stream: Once<Handle<CUstream>>,
    mark: Lock<Event>,
}

/// Queues a copy from the host. `source` is not needed after the call.
pub fn upload(gpu: u32, target: usize, source: &[u8]) -> Result<()> {
    let gpu = Gpu::get(gpu)?;
    if source.is_empty() {
        return Ok(());
    }
    gpu.with_stream(|stream| {
        pinned::renew(gpu)?;
        // The driver stages pageable memory before it returns, but reads pinned memory later.
        transfer(gpu, stream, target, source, pinned::is_pinned(gpu, source)?)
    })
}

/// Whether [`upload`] may wait for the GPU's queued work.
pub fn upload_waits(gpu: u32, source: &[u8]) -> Result<bool> {
    Ok(source.len() > STAGED_BY_DRIVER || !source.is_empty() && pinned::is_pinned(Gpu::get(gpu)?, source)?)
}

/// Copies from the host while the GPU's queued work goes on, and waits for the copy alone. No work after
/// the last mark that was followed may use `target`.
pub fn upload_beside(gpu: u32, target: usize, source: &[u8]) -> Result<()> {
    let gpu = Gpu::get(gpu)?;
    gpu.with_stream(|_| pinned::renew(gpu).and_then(|()| transfer(gpu, stream(gpu)?, target, source, true)))
}

/// Marks the end of the work that has been queued so far.
pub fn mark_for_uploads(gpu: u32) -> Result<()> {
    let gpu = Gpu::get(gpu)?;
    gpu.uploads.mark.lock().record(gpu)
}

/// Makes each later [`upload_beside`] wait for the work before the last mark.
pub fn follow_mark(gpu: u32) -> Result<()> {
    let gpu = Gpu::get(gpu)?;
    gpu.with_stream(|_| gpu.uploads.mark.lock().delay(gpu, stream(gpu)?))
}

/// The context must be current.
fn stream(gpu: &Gpu) -> Result<CUstream> {
    Ok(get_or_create(&gpu.uploads.stream, || gpu.create_stream(CUstream_flags::CU_STREAM_NON_BLOCKING))?.0)
}

/// It must wait if `source` is pinned.
fn transfer(gpu: &Gpu, stream: CUstream, target: usize, source: &[u8], waits: bool) -> Result<()> {
    // SAFETY: `source` is readable until the driver is done with it, one way or the other.
    gpu.check(unsafe {
        gpu.driver.cuMemcpyHtoDAsync_v2(target as u64, source.as_ptr().cast(), source.len(), stream)
    })?;
    if waits { gpu.finish(stream) } else { Ok(()) }
}
