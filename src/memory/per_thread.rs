//! Thread-local values that own memory.
//!
//! The standard library's kind won't do. Registering its destructor aborts the process if `malloc` fails, and
//! it is gone, or leaks, when a program calls in from a thread's own clean-up or from `atexit`. A POSIX key has
//! none of these faults.

use std::cell::RefCell;
use std::ffi::c_void;
use std::marker::PhantomData;

use crate::sync::Once;
use crate::{fault, fork};

pub struct PerThread<T> {
    key: Once<Option<libc::pthread_key_t>>,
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
            let mut value = libc::pthread_getspecific(key).cast::<RefCell<T>>();
            if value.is_null() {
                value = Box::into_raw(Box::default());
                if libc::pthread_setspecific(key, value.cast()) != 0 {
                    drop(Box::from_raw(value));
                    return None;
                }
            }
            Some(work(&mut (*value).borrow_mut()))
        }
    }

    #[cold]
    fn create_key(&self) -> Option<libc::pthread_key_t> {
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
        let create = || {
            let mut key = 0;
            // SAFETY: the library is never unloaded, so the destructor outlives every thread.
            (unsafe { libc::pthread_key_create(&mut key, Some(destroy::<T>)) } == 0).then_some(key)
        };
        fork::inside(|| *self.key.get_or_init(create))
    }
}
