//! Work that is done ahead of a call that may never come, such as loading the next batch.
//!
//! It takes only memory that is free, has worker threads of its own, and meets no injected fault. Its failures are
//! nobody's: the call that needs the result does the work again.

use std::cell::Cell;

thread_local! {
    static IS_SPECULATIVE: Cell<bool> = const { Cell::new(false) };
}

/// Whether that is what this thread is doing.
#[inline]
pub fn is_speculative() -> bool {
    IS_SPECULATIVE.get()
}

pub fn speculatively<T>(work: impl FnOnce() -> T) -> T {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            IS_SPECULATIVE.set(self.0);
        }
    }
    let _restore = Restore(IS_SPECULATIVE.replace(true));
    work()
}
