//! Locks that survive a panic and a fork.
//!
//! They are the standard library's, which are a futex and no other state. They are safe to inherit
//! because a fork waits until none is held (see [`crate::fork`]). That rests on one rule: never hold
//! a lock, or be inside an initialiser, across [`crate::fork::outside`].

use std::sync::{Mutex, MutexGuard, PoisonError};

// The fork gate, the arrays' locks and the workers take these from here, so that `ctests/interleavings`
// can compile them with a model checker's.
pub use std::hint::spin_loop;
pub use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicUsize};
pub use std::sync::{OnceLock as Once, RwLock, RwLockReadGuard, RwLockWriteGuard};
pub use std::thread;
pub use std::time::Instant;

/// A mutex without poisoning: a caught panic fails one call, not every later one.
#[derive(Debug, Default)]
pub struct Lock<T>(Mutex<T>);

impl<T> Lock<T> {
    pub const fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn get_mut(&mut self) -> &mut T {
        self.0.get_mut().unwrap_or_else(PoisonError::into_inner)
    }

    /// Swaps in a new value. The old one is returned, so that it is dropped after the lock is released.
    pub fn replace(&self, value: T) -> T {
        std::mem::replace(&mut self.lock(), value)
    }
}
