//! A point in a GPU's stream, for which other streams can wait.

use std::ptr::null_mut;

use cudarc::driver::sys::{CUevent, CUevent_flags, CUstream};

use super::gpu::{Gpu, Handle};
use crate::error::Result;

/// It belongs to the GPU on which it is first recorded, and is never destroyed.
#[derive(Default)]
pub struct Event(Option<Handle<CUevent>>);

impl Event {
    /// Moves the point to the end of the queued work. Streams that wait already keep the old one.
    pub fn record(&mut self, gpu: &Gpu) -> Result<()> {
        gpu.with_stream(|stream| self.record_on(gpu, stream))
    }

    /// Likewise for any stream of `gpu`.
    pub fn record_on(&mut self, gpu: &Gpu, stream: CUstream) -> Result<()> {
        // SAFETY: the pointer is to a local, and the event is created in its stream's context.
        gpu.with_stream(|_| unsafe {
            let mut event = self.0.map_or(null_mut(), |handle| handle.0);
            if event.is_null() {
                gpu.check(
                    gpu.driver.cuEventCreate(&mut event, CUevent_flags::CU_EVENT_DISABLE_TIMING as u32),
                )?;
                self.0 = Some(Handle(event));
            }
            gpu.check(gpu.driver.cuEventRecord(event, stream))
        })
    }

    /// Makes later work on `stream` wait for the point. The context of the stream's `gpu` must be current.
    pub fn delay(&self, gpu: &Gpu, stream: CUstream) -> Result<()> {
        // SAFETY: neither streams nor events are ever destroyed.
        self.0.map_or(Ok(()), |event| gpu.check(unsafe { gpu.driver.cuStreamWaitEvent(stream, event.0, 0) }))
    }
}
