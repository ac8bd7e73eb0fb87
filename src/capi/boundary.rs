//! The one guard around every entry point, and the last error that it leaves for the calling thread.

use std::cell::Cell;
use std::ffi::{CString, c_char, c_int};

use crate::array::pending;
use crate::autograd::recompute;
use crate::cpu::{simd, threads};
use crate::error::{Error, Kind, Result};
use crate::memory::{PerThread, heap, history};
use crate::profiler::{self, Watch};
use crate::sync::Once;
use crate::sys;
use crate::{fault, fork};

static MESSAGE: PerThread<CString> = PerThread::new();

thread_local! {
    static KIND: Cell<Option<Kind>> = const { Cell::new(None) };
}

/// Runs when the library is loaded, before any thread can be inside it.
#[used]
#[unsafe(link_section = ".init_array")]
static INITIALIZE: extern "C" fn() = {
    extern "C" fn initialize() {
        if !cfg!(test) {
            fault::silence_panics();
        }
        sys::process::on_fork(fork::before, fork::after_in_parent, fork::after_in_child);
    }
    initialize
};

/// Runs an entry point's body, and returns 0, or -1 with the error stored for this thread.
#[inline]
pub fn boundary(body: impl FnOnce() -> Result<()>) -> c_int {
    guard(|| {
        heap::begin_call()?;
        check_settings()?;
        let _watch = Watch::call(std::any::type_name_of_val(&body));
        if fault::ENTRY_PANIC.fires() {
            panic!("injected in an entry point");
        }
        body()
    })
}

/// A setting that is misspelt fails every call, since ignoring it would hide the mistake.
#[inline]
fn check_settings() -> Result<()> {
    static OUTCOME: Once<Result<()>> = Once::new();
    let check = || {
        threads::is_naive().and(simd::check_setting()).and(recompute::start_as_environment_says())?;
        history::keep_as_environment_says().and_then(|()| profiler::start_if_environment_says())
    };
    OUTCOME.get_or_init(check).clone()
}

/// As [`boundary`], for a call that must work when memory has run out, such as one that frees some.
#[inline]
pub fn guard(body: impl FnOnce() -> Result<()>) -> c_int {
    // Some bindings, such as those through cgo, take a change of errno for a failure.
    sys::thread::keeping_errno(|| {
        fork::inside(|| {
            let outcome = fault::catch(body);
            let deleted = fault::catch(|| {
                super::dlpack::run_pending_deleters();
                Ok(())
            });
            outcome.and(deleted).map_or_else(fail, |()| 0)
        })
    })
}

#[cold]
fn fail(error: Error) -> c_int {
    _ = fault::catch(|| {
        pending::give_up_after(&error);
        Ok(())
    });
    if error.kind() == Kind::OutOfMemory {
        // The caller must hear of the shortage, whatever becomes of the snapshot.
        _ = fault::catch(|| super::snapshot::save_if_environment_says(false));
    }
    KIND.set(Some(error.kind()));
    _ = fault::catch(|| {
        set_last_error(&error, error.to_string().into_bytes());
        Ok(())
    });
    -1
}

pub fn set_last_error(error: &Error, mut message: Vec<u8>) {
    KIND.set(Some(error.kind()));
    message.retain(|&byte| byte != 0);
    MESSAGE.with(|last| *last = CString::new(message).unwrap_or_default());
    super::callback::note_outcome(Some(error));
}

pub fn last_message() -> *const c_char {
    let lost = c"MXNetError: the message was lost, because the process has no room for it";
    MESSAGE.with(|last| last.as_ptr()).unwrap_or(lost.as_ptr())
}

pub fn last_kind() -> Option<Kind> {
    KIND.get()
}
