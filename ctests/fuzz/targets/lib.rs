//! What the targets share. They reach the library through its C API, as a program does.

extern crate mxnet;

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::Once;

pub type Handle = *mut c_void;
pub type Text = *const c_char;

const INTERNAL_ERROR: c_int = 9;

unsafe extern "C" {
    safe fn MXGetLastError() -> Text;
    safe fn MXKeelGetLastErrorKind() -> c_int;
    safe fn MXSetNumOMPThreads(count: c_int) -> c_int;
    safe fn MXSetIsNumpyShape(is_on: c_int, previous: &mut c_int) -> c_int;
    pub safe fn MXNDArrayFree(array: Handle) -> c_int;
    fn MXKeelSetMemoryLimit(device: c_int, id: c_int, limit: Text) -> c_int;
    fn MXKeelGetStatistic(device: c_int, id: c_int, name: Text, value: &mut u64) -> c_int;
}

/// Whether a call succeeded. It may fail, but not by a bug.
pub fn ok(status: c_int) -> bool {
    // SAFETY: the library gives a C string.
    let message = || unsafe { CStr::from_ptr(MXGetLastError()) };
    assert!(status == 0 || MXKeelGetLastErrorKind() != INTERNAL_ERROR, "{:?}", message());
    status == 0
}

/// Runs `work` under a small memory limit, with and without numpy shapes. It must leave nothing behind.
pub fn trial(work: impl Fn()) {
    static SETTINGS: Once = Once::new();
    // SAFETY: the limit is a C string.
    SETTINGS.call_once(|| assert!(ok(unsafe { MXKeelSetMemoryLimit(1, 0, c"4MiB".as_ptr()) })));
    assert!(ok(MXSetNumOMPThreads(1)));
    for numpy in [0, 1] {
        assert!(ok(MXSetIsNumpyShape(numpy, &mut 0)));
        work();
    }
    for name in [c"live_bytes", c"live_handles"] {
        let mut value = 0;
        // SAFETY: the name is a C string.
        assert!(ok(unsafe { MXKeelGetStatistic(1, 0, name.as_ptr(), &mut value) }));
        assert_eq!(value, 0, "{name:?}");
    }
}

/// # Safety
/// `list` must point to `count` handles, unless there are none.
pub unsafe fn handles(list: *const Handle, count: usize) -> Vec<Handle> {
    (0..count).map(|index| unsafe { *list.add(index) }).collect()
}
