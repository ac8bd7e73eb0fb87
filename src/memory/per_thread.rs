//! Thread-local values that own memory.
//!
//! The standard library's kind won't do. Registering its destructor aborts the process if `malloc` fails, and
//! it is gone, or leaks, when a program calls in from a thread's own clean-up or from `atexit`. A POSIX key has
//! none of these faults.

use std::cell::RefCell;
use std::ffi::c_void;
use std::marker::PhantomData;

use crate::sync::Once;
use crate::sys::thread::LocalKey;
use crate::{fault, fork};

pub struct PerThread<T> {
    key: Once<Option<LocalKey>>,
    value: PhantomData<fn() -> T>,
}

impl<T: Default> PerThread<T> {
    pub const fn new() -> Self {
        Self { key: Once::new(), value: PhantomData }
    }

    /// Lends the calling thread's value to `work`, which must not come back here. Gives nothing if the system
    /// has no room for another value.
    #[inline]
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> Option<R> {
        let key = self.key.get().copied().unwrap_or_else(|| self.create_key())?;
        // SAFETY: the key is ours, and holds null or a box that only this thread uses and that lives until it ends.
        unsafe {
            let mut value = key.get().cast::<RefCell<T>>();
            if value.is_null() {
                value = Box::into_raw(Box::default());
                if !key.set(value.cast()) {
                    drop(Box::from_raw(value));
                    return None;
                }
            }
            Some(work(&mut (*value).borrow_mut()))
        }
    }

    #[cold]
    fn create_key(&self) -> Option<LocalKey> {
        unsafe extern "C" fn destroy<T>(value: *mut c_void) {
            // SAFETY: the system passes what `with` stored, once.
            let value = unsafe { Box::from_raw(value.cast::<RefCell<T>>()) };
            _ = fork::inside(|| {
                fault::catch(|| {
                    drop(value);
                    Ok(())
                })
            });
        }
        fork::inside(|| *self.key.get_or_init(|| LocalKey::new(destroy::<T>)))
    }
}
