//! A GPU's use of cuBLAS or cuDNN. Whatever such a library can't do is left to our own kernels.

use std::ffi::c_int;
use std::path::PathBuf;

use cudarc::driver::sys::CUstream;

use super::gpu::Gpu;
use super::library::Status;
use crate::error::Result;
use crate::sync::Lock;

/// With this much free, a library that doesn't start is broken, not short of memory.
const AMPLE_BYTES: usize = 512 << 20;
/// How many uses go to our kernels before a library that was short of memory is started again.
const POSTPONED_USES: u32 = 256;

/// A library that has been loaded.
pub struct Installation<Functions> {
    pub functions: Functions,
    /// Major, minor and patch.
    pub version: [c_int; 3],
    pub folder: PathBuf,
}

/// What a library keeps for one GPU.
pub trait Session: Sized {
    type Functions: 'static;

    /// The inner error says why the library is not used.
    fn load(gpu: &Gpu) -> Result<Result<&'static Installation<Self::Functions>, &'static str>>;
    /// The GPU's context is current.
    fn start(functions: &'static Self::Functions, stream: CUstream) -> Result<Self, Status>;
    /// Whether a failure may be for want of memory.
    fn is_shortage(status: Status) -> bool;
}

pub struct Optional<S>(Lock<State<S>>);

enum State<S> {
    /// It is started after this many uses.
    Waiting(u32),
    Ready(S),
    Unusable(String),
}

pub enum Outcome<T> {
    Done(T),
    /// The library is missing or short of memory.
    Unavailable,
    /// It would fail in the same way again.
    Refused(Status),
}

impl<S: Session> Optional<S> {
    pub fn new() -> Self {
        Self(Lock::new(State::Waiting(0)))
    }

    /// Runs `work` with the GPU's context current. It runs again, with the pool's cache emptied, if it is
    /// short of memory.
    pub fn run<T>(&self, gpu: &Gpu, mut work: impl FnMut(&mut S) -> Result<T, Status>) -> Result<Outcome<T>> {
        let state = &mut *self.0.lock();
        match state {
            State::Waiting(0) => *state = Self::start(gpu)?,
            State::Waiting(uses) => *uses -= 1,
            _ => {}
        }
        let State::Ready(session) = state else { return Ok(Outcome::Unavailable) };
        Ok(match Self::attempt(gpu, |_| work(session))? {
            Ok(value) => Outcome::Done(value),
            Err(status) if S::is_shortage(status) => Outcome::Unavailable,
            Err(status) => Outcome::Refused(status),
        })
    }

    /// Leaves all further work to our kernels.
    pub fn disable(&self, gpu: &Gpu, reason: String) -> Result<()> {
        let old = self.0.replace(State::Unusable(reason));
        // A library that finds no current context makes that of GPU 0 current.
        gpu.with_stream(|_| {
            drop(old);
            Ok(())
        })
    }

    /// Starts the library, and says which copy is in use or why none is.
    pub fn describe(&self, gpu: &Gpu) -> Result<String> {
        self.run(gpu, |_| Ok(()))?;
        let Installation { version: [major, minor, patch], folder, .. } = match S::load(gpu)? {
            Ok(installation) => installation,
            Err(reason) => return Ok(format!("not used: {reason}")),
        };
        let copy = format!("{major}.{minor}.{patch} in {}", folder.display());
        Ok(match &*self.0.lock() {
            State::Ready(_) => copy,
            State::Waiting(_) => format!("not used: the GPU has too little free memory to start {copy}"),
            State::Unusable(reason) => format!("not used: {reason}, with {copy}"),
        })
    }

    #[cold]
    fn start(gpu: &Gpu) -> Result<State<S>> {
        let functions = match S::load(gpu)? {
            Ok(installation) => &installation.functions,
            Err(reason) => return Ok(State::Unusable(reason.into())),
        };
        Ok(match Self::attempt(gpu, |stream| S::start(functions, stream))? {
            Ok(session) => State::Ready(session),
            Err(status) if S::is_shortage(status) && super::memory_info(gpu.id)?.0 < AMPLE_BYTES => {
                State::Waiting(POSTPONED_USES)
            }
            Err(status) => State::Unusable(status.to_string()),
        })
    }

    fn attempt<T>(
        gpu: &Gpu,
        mut work: impl FnMut(CUstream) -> Result<T, Status>,
    ) -> Result<Result<T, Status>> {
        let mut once = || {
            let outcome = gpu.with_stream(|stream| Ok(work(stream)))?;
            // A library hides the driver's code, so the driver is asked whether the device is lost.
            if outcome.is_err() {
                gpu.synchronize()?;
            }
            Ok(outcome)
        };
        match gpu.reclaiming(&mut once)? {
            Err(status) if S::is_shortage(status) => gpu.reclaim().and_then(|()| once()),
            outcome => Ok(outcome),
        }
    }
}
