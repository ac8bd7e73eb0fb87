//! A GPU's context and stream, and what a failed call does to them.

use std::ffi::c_int;
use std::ptr::null_mut;

use cudarc::driver::sys::{CUcontext, CUevent, CUevent_flags, CUstream, CUstream_flags};

use super::blas::Blas;
use super::codes;
use super::driver::{self, Driver, Started};
use super::launch::Loaded;
use super::library::Status;
use crate::error::{Error, Kind, Result};
use crate::fork;
use crate::sync::{Lock, Once};

struct Cuda {
    started: Started,
    gpus: Vec<Once<Gpu>>,
    /// The driver works only in the process that started it.
    generation: u32,
}

static CUDA: Once<Cuda> = Once::new();
static RECLAIM: Once<fn(u32)> = Once::new();

/// One of the driver's opaque pointers.
#[derive(Clone, Copy)]
pub struct Handle<T>(pub T);
// SAFETY: only the driver looks behind these pointers, and it lets any thread use them.
unsafe impl<T> Send for Handle<*mut T> {}
// SAFETY: as for `Send`.
unsafe impl<T> Sync for Handle<*mut T> {}

/// A value that is made on first use. Unlike `get_or_init`, this keeps no failure: the next call tries again.
pub fn get_or_create<T>(cell: &Once<T>, create: impl FnOnce() -> Result<T>) -> Result<&T> {
    static CREATING: Lock<()> = Lock::new(());
    if let Some(value) = cell.get() {
        return Ok(value);
    }
    let _alone = CREATING.lock();
    match cell.get() {
        Some(value) => Ok(value),
        None => create().map(|value| cell.get_or_init(|| value)),
    }
}

fn cuda() -> Result<&'static Cuda> {
    get_or_create(&CUDA, || {
        let started = driver::start()?;
        let gpus = (0..started.devices).map(|_| Once::new()).collect();
        Ok(Cuda { started, gpus, generation: fork::generation() })
    })
}

/// The number of GPUs, which is 0 without a driver that works.
pub fn device_count() -> usize {
    cuda().map_or(0, |cuda| cuda.gpus.len())
}

/// Fails, with the cause, unless `gpu` exists and is not lost.
pub fn check(gpu: u32) -> Result<()> {
    Gpu::get(gpu).map(drop)
}

/// Waits for all the work that has been queued on `gpu`.
pub fn synchronize(gpu: u32) -> Result<()> {
    Gpu::get(gpu)?.synchronize()
}

/// Waits for every GPU in use. One that was already lost has no work, and is no reason to fail.
pub fn synchronize_all() -> Result<()> {
    let mut outcome = Ok(());
    for gpu in Gpu::in_use() {
        outcome = outcome.and(gpu.synchronize());
    }
    outcome
}

/// Whether this process has work for a GPU. Asking doesn't start the driver.
pub fn any_in_use() -> bool {
    Gpu::in_use().next().is_some()
}

/// Names the function that gives a GPU's cached memory back when the driver itself runs short.
pub fn on_shortage(reclaim: fn(u32)) {
    RECLAIM.get_or_init(|| reclaim);
}

/// The context, stream and loaded kernels last until the process ends, so nothing runs at exit.
pub struct Gpu {
    pub id: u32,
    pub driver: &'static Driver,
    pub driver_version: c_int,
    context: Once<Handle<CUcontext>>,
    stream: Once<Handle<CUstream>>,
    /// The event through which other GPUs wait for this one's stream.
    marker: Lock<Handle<CUevent>>,
    pub loaded: Lock<Loaded>,
    pub blas: Lock<Blas>,
    lost: Once<Error>,
}

impl Gpu {
    pub fn get(id: u32) -> Result<&'static Self> {
        let cuda = cuda().map_err(|error| error.during(format_args!("gpu({id}) is unavailable")))?;
        let Some(slot) = cuda.gpus.get(id as usize) else {
            let present = match cuda.gpus.len() {
                1 => "the only GPU is gpu(0)".to_owned(),
                count => format!("the GPUs are gpu(0) to gpu({})", count - 1),
            };
            let text = format!("gpu({id}) is unavailable: the number is out of range; {present}.");
            return Err(Error::new(Kind::DeviceUnavailable, text));
        };
        if cuda.generation != fork::generation() {
            let text = format!(
                "device lost: gpu({id}) can't be used in a process that was forked after CUDA started. \
                 Fork earlier, or spawn the process. The CPU still works."
            );
            return Err(Error::new(Kind::DeviceLost, text));
        }
        let gpu = slot.get_or_init(|| Self {
            id,
            driver: &cuda.started.driver,
            driver_version: cuda.started.version,
            context: Once::new(),
            stream: Once::new(),
            marker: Lock::new(Handle(null_mut())),
            loaded: Lock::default(),
            blas: Lock::default(),
            lost: Once::new(),
        });
        gpu.lost.get().map_or(Ok(gpu), |error| Err(error.clone()))
    }

    /// The GPUs that have a stream and are not lost.
    pub fn in_use() -> impl Iterator<Item = &'static Self> {
        let cuda = CUDA.get().filter(|cuda| cuda.generation == fork::generation());
        let gpus = cuda.into_iter().flat_map(|cuda| &cuda.gpus).filter_map(Once::get);
        gpus.filter(|gpu| gpu.stream.get().is_some() && gpu.lost.get().is_none())
    }

    /// Turns a status into a result. A fatal one loses the device.
    #[inline]
    pub fn check(&self, status: Status) -> Result<()> {
        if status.code == codes::SUCCESS { Ok(()) } else { Err(self.failure(status)) }
    }

    #[cold]
    fn failure(&self, status: Status) -> Error {
        let (id, cause) = (self.id, self.driver.describe(status));
        if codes::is_fatal(status.code) {
            let text = format!(
                "device lost: gpu({id}) can't be used again until the process restarts. {cause} \
                 The CPU still works."
            );
            self.lost.get_or_init(|| Error::new(Kind::DeviceLost, text)).clone()
        } else if status.code == codes::OUT_OF_MEMORY {
            self.shortage(&cause)
        } else {
            Error::new(Kind::DeviceUnavailable, format!("gpu({id}) failed: {cause}"))
        }
    }

    /// The error for a request of NVIDIA's own, whose size we aren't told.
    pub fn shortage(&self, cause: &str) -> Error {
        let text =
            format!("out of memory on gpu({}): {cause} Free some arrays, or use smaller ones.", self.id);
        Error::new(Kind::OutOfMemory, text)
    }

    /// The primary context, which is shared with any other CUDA library in the process.
    pub fn context(&self) -> Result<CUcontext> {
        let retain = || {
            let (mut device, mut context) = (0, null_mut());
            // SAFETY: the pointers are to locals.
            unsafe {
                self.check(self.driver.cuDeviceGet(&mut device, self.id as c_int))?;
                self.check(self.driver.cuDevicePrimaryCtxRetain(&mut context, device))?;
            }
            Ok(Handle(context))
        };
        Ok(get_or_create(&self.context, retain)?.0)
    }

    /// Runs `work` on the stream, with the context current on this thread.
    pub fn with_stream<T>(&self, work: impl FnOnce(CUstream) -> Result<T>) -> Result<T> {
        self.with_context(|| work(self.stream()?))?
    }

    /// The outer error is a failure to make the context current.
    fn with_context<T>(&self, work: impl FnOnce() -> T) -> Result<T> {
        let (context, mut previous) = (self.context()?, null_mut());
        // SAFETY: the pointer is to a local, and the context is never released.
        unsafe {
            self.check_unless_exiting(self.driver.cuCtxGetCurrent(&mut previous))?;
            if previous != context {
                self.check_unless_exiting(self.driver.cuCtxSetCurrent(context))?;
            }
        }
        let outcome = work();
        // Another library on this thread may take its device from the current context.
        if previous != context && !previous.is_null() {
            // SAFETY: `previous` was current a moment ago. The work is done, whatever this returns.
            let _ = self.check(unsafe { self.driver.cuCtxSetCurrent(previous) });
        }
        Ok(outcome)
    }

    /// The context must be current.
    fn stream(&self) -> Result<CUstream> {
        let create = || {
            let (mut stream, flags) = (null_mut(), CUstream_flags::CU_STREAM_NON_BLOCKING as u32);
            // SAFETY: the pointer is to a local.
            self.check(unsafe { self.driver.cuStreamCreate(&mut stream, flags) })?;
            Ok(Handle(stream))
        };
        Ok(get_or_create(&self.stream, create)?.0)
    }

    /// For calls that have nothing left to do once the driver has shut down.
    pub fn check_unless_exiting(&self, status: Status) -> Result<()> {
        if status.code == codes::DEINITIALIZED { Ok(()) } else { self.check(status) }
    }

    pub fn synchronize(&self) -> Result<()> {
        self.with_stream(|stream| {
            // SAFETY: the stream is never destroyed.
            self.check_unless_exiting(unsafe { self.driver.cuStreamSynchronize(stream) })
        })
    }

    /// Makes work that is queued here from now on wait for what has been queued on `other`.
    pub fn follow(&self, other: &Self) -> Result<()> {
        let mut marker = other.marker.lock();
        // SAFETY: the event is created in its stream's context, and never destroyed. A wait refers to
        // the record before it, so the event can be recorded again at once.
        unsafe {
            other.with_stream(|stream| {
                if marker.0.is_null() {
                    let (mut event, flags) = (null_mut(), CUevent_flags::CU_EVENT_DISABLE_TIMING as u32);
                    other.check(self.driver.cuEventCreate(&mut event, flags))?;
                    marker.0 = event;
                }
                other.check(self.driver.cuEventRecord(marker.0, stream))
            })?;
            self.with_stream(|stream| self.check(self.driver.cuStreamWaitEvent(stream, marker.0, 0)))
        }
    }

    /// Runs `attempt`, and once more with the pool's cache emptied if the driver is short of memory.
    /// The pool itself must not call this.
    pub fn reclaiming<T>(&self, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        match (attempt(), RECLAIM.get()) {
            (Err(error), Some(reclaim)) if error.kind() == Kind::OutOfMemory => {
                reclaim(self.id);
                Self::get(self.id).and_then(|_| attempt())
            }
            (outcome, _) => outcome,
        }
    }
}
