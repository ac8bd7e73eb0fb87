//! A GPU's context and stream, and what a failed call does to them.

use std::ffi::c_int;
use std::ptr::null_mut;

use cudarc::driver::sys::{CUcontext, CUdevice, CUdevice_attribute, CUstream, CUstream_flags};

use super::blas::CublasSession;
use super::codes;
use super::cudnn::CudnnSession;
use super::driver::{self, Driver, Started};
use super::event::Event;
use super::launch::Loaded;
use super::library::Status;
use super::optional::Optional;
use super::peer::PeerStream;
use super::upload::UploadStream;
use crate::error::{Error, Kind, Result};
use crate::fork;
use crate::sync::{Lock, Once};

/// That of the embedded PTX.
const OLDEST_CAPABILITY: (c_int, c_int) = (7, 0);

struct Cuda {
    started: Started,
    gpus: Vec<Once<Gpu>>,
    /// The driver works only in the process that started it.
    generation: u32,
}

static CUDA: Once<Cuda> = Once::new();
/// NVIDIA promises nothing after a fatal error, on any GPU of the process.
static LOST: Once<Error> = Once::new();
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

/// Waits for every GPU in use. Those that were already lost have no work, and are no reason to fail.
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
    capability: Once<(c_int, c_int)>,
    context: Once<Handle<CUcontext>>,
    stream: Once<Handle<CUstream>>,
    pub uploads: UploadStream,
    pub incoming: PeerStream,
    /// Through this, other GPUs wait for the stream.
    pub event: Lock<Event>,
    /// The GPUs to which access has been asked for.
    pub peers: Lock<Vec<u32>>,
    pub loaded: Loaded,
    pub cublas: Optional<CublasSession>,
    pub cudnn: Optional<CudnnSession>,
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
            capability: Once::new(),
            context: Once::new(),
            stream: Once::new(),
            uploads: UploadStream::default(),
            incoming: PeerStream::default(),
            event: Lock::default(),
            peers: Lock::default(),
            loaded: Loaded::new(),
            cublas: Optional::new(),
            cudnn: Optional::new(),
        });
        LOST.get().map_or(Ok(gpu), |error| Err(error.clone()))
    }

    /// The GPUs that have a stream and are not lost.
    pub fn in_use() -> impl Iterator<Item = &'static Self> {
        let cuda = CUDA.get().filter(|cuda| cuda.generation == fork::generation());
        let gpus = cuda.into_iter().flat_map(|cuda| &cuda.gpus).filter_map(Once::get);
        gpus.filter(|gpu| gpu.stream.get().is_some() && LOST.get().is_none())
    }

    /// Turns a status into a result. A fatal one loses every GPU.
    #[inline]
    pub fn check(&self, status: Status) -> Result<()> {
        if status.code == codes::SUCCESS { Ok(()) } else { Err(self.failure(status)) }
    }

    #[cold]
    fn failure(&self, status: Status) -> Error {
        let (id, cause) = (self.id, self.driver.describe(status));
        if codes::is_fatal(status.code) {
            let text = format!(
                "device lost: gpu({id}) failed, and no GPU can be used until the process restarts. {cause} \
                 The CPU still works."
            );
            LOST.get_or_init(|| Error::new(Kind::DeviceLost, text)).clone()
        } else if status.code == codes::OUT_OF_MEMORY {
            let text = format!("out of memory on gpu({id}): {cause} Free some arrays, or use smaller ones.");
            Error::new(Kind::OutOfMemory, text)
        } else {
            Error::new(Kind::DeviceUnavailable, format!("gpu({id}) failed: {cause}"))
        }
    }

    pub fn device(&self) -> Result<CUdevice> {
        let mut device = 0;
        // SAFETY: the pointer is to a local.
        self.check(unsafe { self.driver.cuDeviceGet(&mut device, self.id as c_int) }).map(|()| device)
    }

    /// The major and minor compute capability.
    pub fn capability(&self) -> Result<(c_int, c_int)> {
        use CUdevice_attribute::*;
        let ask = || {
            let (device, mut major, mut minor) = (self.device()?, 0, 0);
            // SAFETY: the pointer is to a local.
            let read =
                |value, name| self.check(unsafe { self.driver.cuDeviceGetAttribute(value, name, device) });
            read(&raw mut major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
            read(&raw mut minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
            Ok((major, minor))
        };
        get_or_create(&self.capability, ask).copied()
    }

    /// The newest major version of NVIDIA's libraries that can run here. CUDA 13 dropped the V100.
    pub fn newest_cuda(&self) -> Result<c_int> {
        Ok(if self.capability()? < (7, 5) { 12 } else { self.driver_version / 1000 })
    }

    /// The primary context, which is shared with any other CUDA library in the process.
    pub fn context(&self) -> Result<CUcontext> {
        let (id, (major, minor)) = (self.id, self.capability()?);
        if (major, minor) < OLDEST_CAPABILITY {
            let text = format!(
                "gpu({id}) is unavailable: its compute capability is {major}.{minor}, and mxkeel needs 7.0."
            );
            return Err(Error::new(Kind::DeviceUnavailable, text));
        }
        let retain = || {
            let mut context = null_mut();
            // SAFETY: the pointer is to a local.
            self.check(unsafe { self.driver.cuDevicePrimaryCtxRetain(&mut context, self.device()?) })?;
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
        // Another library on this thread takes its device from the current context, or from there being none.
        if previous != context {
            // SAFETY: `previous` is null, or was current a moment ago. The work is done, whatever this returns.
            let _ = self.check(unsafe { self.driver.cuCtxSetCurrent(previous) });
        }
        Ok(outcome)
    }

    /// The context must be current.
    fn stream(&self) -> Result<CUstream> {
        // A blocking stream is ordered with stream 0, on which PyTorch works with the arrays that we share.
        Ok(get_or_create(&self.stream, || self.create_stream(CUstream_flags::CU_STREAM_DEFAULT))?.0)
    }

    /// The context must be current.
    pub fn create_stream(&self, flags: CUstream_flags) -> Result<Handle<CUstream>> {
        let mut stream = null_mut();
        // SAFETY: the pointer is to a local.
        self.check(unsafe { self.driver.cuStreamCreate(&mut stream, flags as u32) }).map(|()| Handle(stream))
    }

    /// For calls that have nothing left to do once the driver has shut down.
    pub fn check_unless_exiting(&self, status: Status) -> Result<()> {
        if status.code == codes::DEINITIALIZED { Ok(()) } else { self.check(status) }
    }

    pub fn synchronize(&self) -> Result<()> {
        self.with_stream(|stream| self.wait_for(stream))
    }

    fn wait_for(&self, stream: CUstream) -> Result<()> {
        // SAFETY: streams are never destroyed.
        self.check_unless_exiting(unsafe { self.driver.cuStreamSynchronize(stream) })
    }

    /// Waits for work that must not outlive the call. A wait that fails and leaves the device alive has
    /// left the work queued too, so it is repeated. The context must be current.
    pub fn finish(&self, stream: CUstream) -> Result<()> {
        self.wait_for(stream).or_else(|error| {
            if error.kind() == Kind::DeviceLost { Err(error) } else { self.wait_for(stream) }
        })
    }

    /// Has the pool give its cache back to the driver. The pool itself must not call this.
    pub fn reclaim(&self) -> Result<()> {
        RECLAIM.get().into_iter().for_each(|reclaim| reclaim(self.id));
        check(self.id)
    }

    /// Runs `attempt`, and once more with the pool's cache emptied if the driver is short of memory.
    pub fn reclaiming<T>(&self, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        match attempt() {
            Err(error) if error.kind() == Kind::OutOfMemory => self.reclaim().and_then(|()| attempt()),
            outcome => outcome,
        }
    }
}
