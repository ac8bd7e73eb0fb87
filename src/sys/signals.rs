//! Signal masks, and keeping a failed write from killing the process.

/// The signals that a thread blocks.
pub struct Mask(libc::sigset_t);

impl Mask {
    pub fn all() -> Self {
        // SAFETY: a zeroed set is a valid one.
        unsafe {
            let mut all = std::mem::zeroed();
            libc::sigfillset(&mut all);
            Self(all)
        }
    }

    /// The calling thread's.
    pub fn current() -> Self {
        Self::swap(None)
    }

    /// Gives the calling thread this mask while `work` runs.
    pub fn during<T>(&self, work: impl FnOnce() -> T) -> T {
        let old = Self::swap(Some(self));
        let result = work();
        Self::swap(Some(&old));
        result
    }

    fn swap(new: Option<&Self>) -> Self {
        // SAFETY: a zeroed set is a valid one, and the pointers are null or to live sets.
        unsafe {
            let mut old = std::mem::zeroed();
            libc::pthread_sigmask(libc::SIG_SETMASK, new.map_or(std::ptr::null(), |new| &new.0), &mut old);
            Self(old)
        }
    }
}

const SIGNALS: [libc::c_int; 2] = [libc::SIGPIPE, libc::SIGXFSZ];

/// Runs `write` with SIGPIPE and SIGXFSZ blocked on this thread, and consumes any that it raises, so
/// that a closed pipe or a file-size limit shows only as the write's error.
pub fn with_write_signals_blocked<T>(write: impl FnOnce() -> T) -> T {
    let _blocked = Blocked::new();
    write()
}

struct Blocked {
    old_mask: libc::sigset_t,
    /// The signals that were not pending already. One that was belongs to the program.
    ours: libc::sigset_t,
}

impl Blocked {
    fn new() -> Self {
        // SAFETY: a zeroed `sigset_t` is a valid empty set, and each call gets pointers to live ones.
        unsafe {
            let [mut both, mut old_mask, mut pending, mut ours]: [libc::sigset_t; 4] = std::mem::zeroed();
            libc::sigpending(&mut pending);
            for signal in SIGNALS {
                libc::sigaddset(&mut both, signal);
                if libc::sigismember(&pending, signal) == 0 {
                    libc::sigaddset(&mut ours, signal);
                }
            }
            libc::pthread_sigmask(libc::SIG_BLOCK, &both, &mut old_mask);
            Self { old_mask, ours }
        }
    }
}

impl Drop for Blocked {
    fn drop(&mut self) {
        let no_wait = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: both sets were initialised in `new`.
        unsafe {
            while libc::sigtimedwait(&self.ours, std::ptr::null_mut(), &no_wait) > 0 {}
            libc::pthread_sigmask(libc::SIG_SETMASK, &self.old_mask, std::ptr::null_mut());
        }
    }
}
