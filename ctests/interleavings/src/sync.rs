//! What the library's `sync` module has, with a point in each operation where another thread may go first.
//!
//! Shuttle's own atomics and mutexes remember the run that they were used in, so they can't be statics.

use std::cell::Cell;
use std::sync::atomic::{self, Ordering};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

pub use shuttle::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard};
pub use shuttle::thread::yield_now as spin_loop;
pub use std::sync::OnceLock as Once;

/// Lets the scheduler switch threads.
pub fn step() {
    shuttle::thread::sleep(Duration::ZERO);
}

/// An atomic that takes a [`step`] before each use.
pub struct Stepping<A>(A);

impl<A> std::ops::Deref for Stepping<A> {
    type Target = A;
    fn deref(&self) -> &A {
        step();
        &self.0
    }
}

macro_rules! atomics {
    ($($name:ident $(<$generic:ident>)?: $value:ty),+) => {$(
        pub type $name$(<$generic>)? = Stepping<atomic::$name$(<$generic>)?>;

        impl$(<$generic>)? $name$(<$generic>)? {
            pub const fn new(value: $value) -> Self {
                Self(atomic::$name::new(value))
            }
        }
    )+};
}

atomics!(AtomicBool: bool, AtomicU32: u32, AtomicUsize: usize, AtomicPtr<T>: *mut T);

pub struct Lock<T>(Mutex<T>);

impl<T> Lock<T> {
    pub const fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        step();
        loop {
            match self.0.try_lock() {
                Ok(guard) => return guard,
                Err(_) => spin_loop(),
            }
        }
    }

    pub fn replace(&self, value: T) -> T {
        std::mem::replace(&mut self.lock(), value)
    }
}

pub struct Local<T: 'static>(pub &'static shuttle::thread::LocalKey<Cell<T>>);

impl<T: Copy> Local<T> {
    pub fn get(&self) -> T {
        self.0.with(Cell::get)
    }

    pub fn set(&self, value: T) {
        self.replace(value);
    }

    pub fn replace(&self, value: T) -> T {
        self.0.with(|cell| cell.replace(value))
    }
}

/// Any time has always passed, so a spin gives up after its first round.
pub struct Instant;

impl Instant {
    pub fn now() -> Self {
        Self
    }

    pub fn elapsed(&self) -> Duration {
        Duration::MAX
    }
}

pub mod thread {
    pub use shuttle::thread::{Thread, yield_now};

    use super::*;

    pub fn sleep(_: Duration) {
        yield_now();
    }

    /// Workers never return, so this is where [`crate::spawn::stop_all`] ends them.
    pub fn park() {
        shuttle::thread::park();
        if crate::spawn::STOPPING.load(Ordering::Relaxed) {
            std::panic::resume_unwind(Box::new(crate::spawn::Stopped));
        }
    }
}
