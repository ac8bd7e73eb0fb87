//! The calling thread: its `errno`, its values under POSIX keys, and its end.

use std::ffi::{c_int, c_void};

pub fn is_main() -> bool {
    // SAFETY: neither call has preconditions.
    unsafe { libc::syscall(libc::SYS_gettid) == libc::c_long::from(libc::getpid()) }
}

#[inline(always)]
pub fn keeping_errno<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: it has no preconditions.
    let errno = unsafe { libc::__errno_location() };
    // SAFETY: that is the address of this thread's errno.
    let before = unsafe { errno.read() };
    let result = work();
    // SAFETY: as above.
    unsafe { errno.write(before) };
    result
}

/// Names a pointer of each thread, which starts as null. It is never deleted.
#[derive(Clone, Copy)]
pub struct LocalKey(libc::pthread_key_t);

impl LocalKey {
    /// A thread that ends passes its pointer to `destroy`, unless it is null.
    pub fn new(destroy: unsafe extern "C" fn(*mut c_void)) -> Option<Self> {
        let mut key = 0;
        // SAFETY: the library is never unloaded, so the destructor outlives every thread.
        (unsafe { libc::pthread_key_create(&mut key, Some(destroy)) } == 0).then_some(Self(key))
    }

    #[inline]
    pub fn get(self) -> *mut c_void {
        // SAFETY: the key exists.
        unsafe { libc::pthread_getspecific(self.0) }
    }

    /// Returns false if the system has no room for it.
    ///
    /// # Safety
    /// The key's destructor must be able to take `value`.
    pub unsafe fn set(self, value: *mut c_void) -> bool {
        // SAFETY: the key exists.
        unsafe { libc::pthread_setspecific(self.0, value) == 0 }
    }
}

/// When Python ends, it calls `pthread_exit` on any daemon thread that is in a callback. That would unwind into the
/// library's guard, which aborts. So such a thread sleeps instead, holding no lock, until the process has ended.
///
/// The handler runs as this frame is left, so it must be a frame of its own with nothing to drop.
#[inline(never)]
pub fn park_on_exit(callback: &mut dyn FnMut()) {
    type Cleanup = std::mem::MaybeUninit<[usize; 4]>;
    unsafe extern "C" {
        fn _pthread_cleanup_push(
            buffer: *mut Cleanup,
            routine: extern "C" fn(*mut c_void),
            argument: *mut c_void,
        );
        fn _pthread_cleanup_pop(buffer: *mut Cleanup, execute: c_int);
    }
    extern "C" fn park(_: *mut c_void) {
        loop {
            // SAFETY: it has no preconditions.
            unsafe { libc::pause() };
        }
    }
    let mut cleanup = Cleanup::uninit();
    // SAFETY: the buffer has the size of a `_pthread_cleanup_buffer`, and stays here until it is popped.
    unsafe { _pthread_cleanup_push(&raw mut cleanup, park, std::ptr::null_mut()) };
    callback();
    // SAFETY: as above.
    unsafe { _pthread_cleanup_pop(&raw mut cleanup, 0) };
}
