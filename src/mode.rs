//! The switches that change what an operator does: training, recording and numpy shapes.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mode {
    /// Dropout drops, and BatchNorm uses and updates the batch's statistics.
    pub train: bool,
    /// The call goes on the tape, so hidden outputs that only a gradient reads must be computed.
    pub recording: bool,
    /// Shapes may have rank 0 and dimensions of 0. Otherwise both mean "unknown".
    pub numpy: bool,
}

/// The discriminants are MXNet's codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NumpyScope {
    Off = 0,
    Thread = 1,
    Process = 2,
}

thread_local! {
    static CURRENT: Cell<Mode> = const { Cell::new(Mode { train: false, recording: false, numpy: false }) };
}

static NUMPY_EVERYWHERE: AtomicBool = AtomicBool::new(false);

impl Mode {
    /// The calling thread's mode.
    pub fn current() -> Self {
        let mode = CURRENT.get();
        Self { numpy: mode.numpy || NUMPY_EVERYWHERE.load(Relaxed), ..mode }
    }

    /// Returns the previous setting.
    pub fn set_train(train: bool) -> bool {
        CURRENT.replace(Self { train, ..CURRENT.get() }).train
    }

    /// Returns the previous setting.
    pub fn set_recording(recording: bool) -> bool {
        CURRENT.replace(Self { recording, ..CURRENT.get() }).recording
    }

    /// Runs `work` with this as the calling thread's mode.
    pub fn during<T>(self, work: impl FnOnce() -> T) -> T {
        struct Restore(Mode);
        impl Drop for Restore {
            fn drop(&mut self) {
                CURRENT.set(self.0);
            }
        }
        let _restore = Restore(CURRENT.replace(self));
        work()
    }
}

impl NumpyScope {
    pub fn current() -> Self {
        match (NUMPY_EVERYWHERE.load(Relaxed), CURRENT.get().numpy) {
            (true, _) => Self::Process,
            (false, true) => Self::Thread,
            (false, false) => Self::Off,
        }
    }

    /// Returns the previous setting.
    pub fn set(self) -> Self {
        let previous = Self::current();
        CURRENT.set(Mode { numpy: self != Self::Off, ..CURRENT.get() });
        if self != Self::Thread {
            NUMPY_EVERYWHERE.store(self == Self::Process, Relaxed);
        }
        previous
    }
}
