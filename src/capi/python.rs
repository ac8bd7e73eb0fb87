//! Keeps Python from dropping a Ctrl-C, or any other exception, that it meets in a callback.
//!
//! Python runs signal handlers on its main thread, in whatever code is running there. An exception that escapes from a
//! ctypes callback only goes to `sys.unraisablehook`, and the callback seems to have returned. So while a callback runs,
//! that hook is ours. Python's functions are looked up at run time, and none of this happens in other programs.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering::Relaxed};

use crate::error::Error;
use crate::sync::Once;

type Object = *mut c_void;

macro_rules! python_api {
    ($($name:ident: $type:ty;)+) => {
        #[allow(non_snake_case)]
        pub struct Python {
            $($name: $type,)+
        }

        impl Python {
            fn find() -> Option<Self> {
                Some(Self {$(
                    // SAFETY: the symbol has this type in every Python 3.
                    $name: unsafe {
                        let address = crate::sys::loader::global_symbol(concat!(stringify!($name), "\0"))?;
                        std::mem::transmute::<std::ptr::NonNull<c_void>, $type>(address)
                    },
                )+})
            }
        }
    };
}

python_api! {
    Py_IsInitialized: unsafe extern "C" fn() -> c_int;
    PyGILState_GetThisThreadState: unsafe extern "C" fn() -> *mut c_void;
    PyGILState_Check: unsafe extern "C" fn() -> c_int;
    PyGILState_Ensure: unsafe extern "C" fn() -> c_int;
    PyGILState_Release: unsafe extern "C" fn(c_int);
    Py_AddPendingCall: unsafe extern "C" fn(unsafe extern "C" fn(Object) -> c_int, Object) -> c_int;
    Py_DecRef: unsafe extern "C" fn(Object);
    Py_BuildValue: unsafe extern "C" fn(*const c_char, ...) -> Object;
    PySys_GetObject: unsafe extern "C" fn(*const c_char) -> Object;
    PySys_SetObject: unsafe extern "C" fn(*const c_char, Object) -> c_int;
    PyCFunction_NewEx: unsafe extern "C" fn(*const Method, Object, Object) -> Object;
    PyCFunction_GetSelf: unsafe extern "C" fn(Object) -> Object;
    PyObject_CallFunctionObjArgs: unsafe extern "C" fn(Object, ...) -> Object;
    PyObject_GetAttrString: unsafe extern "C" fn(Object, *const c_char) -> Object;
    PyObject_Repr: unsafe extern "C" fn(Object) -> Object;
    PyObject_Type: unsafe extern "C" fn(Object) -> Object;
    PyUnicode_AsUTF8: unsafe extern "C" fn(Object) -> *const c_char;
    PyErr_GivenExceptionMatches: unsafe extern "C" fn(Object, Object) -> c_int;
    PyErr_SetObject: unsafe extern "C" fn(Object, Object);
    PyErr_Clear: unsafe extern "C" fn();
    PyExc_BaseException: &'static AtomicPtr<c_void>;
    PyExc_Exception: &'static AtomicPtr<c_void>;
}

static PYTHON: Once<Option<Python>> = Once::new();

/// A `PyMethodDef`.
#[repr(C)]
struct Method {
    name: &'static u8,
    function: unsafe extern "C" fn(Object, Object) -> Object,
    flags: c_int,
    documentation: usize,
}

const ONE_ARGUMENT: c_int = 8;
static HOOK: Method = Method { name: &b"mxkeel\0"[0], function: hook, flags: ONE_ARGUMENT, documentation: 0 };
const HOOK_NAME: &CStr = c"unraisablehook";

/// How many callbacks are being watched, and the hook that serves them. Python's lock guards both.
static WATCHED: AtomicUsize = AtomicUsize::new(0);
static INSTALLED: AtomicPtr<c_void> = AtomicPtr::new(null_mut());

/// What has escaped from a callback.
#[derive(Default)]
pub struct Escaped {
    pub error: Option<Error>,
    /// An exception that ends a program, such as `KeyboardInterrupt` or `SystemExit`, to which this has a reference.
    exit: Option<Object>,
}

thread_local! {
    /// That of the callback which this thread is in, or null.
    static ESCAPED: Cell<*mut Escaped> = const { Cell::new(null_mut()) };
}

impl Python {
    /// The interpreter, if this thread has come from it and has released its lock, as a call through ctypes does.
    pub fn of_caller() -> Option<&'static Self> {
        // SAFETY: any thread may call these, with or without the lock.
        PYTHON.get_or_init(Self::find).as_ref().filter(|python| unsafe {
            (python.Py_IsInitialized)() != 0
                && !(python.PyGILState_GetThisThreadState)().is_null()
                && (python.PyGILState_Check)() == 0
        })
    }

    /// Runs `callback`, and notes what escapes from it. An exception that ends a program is raised again as soon as the
    /// main thread is back in Python. Python may end this thread meanwhile, so nothing here needs dropping.
    pub fn watch(&self, escaped: &mut Escaped, callback: &mut dyn FnMut()) {
        let escaped = std::ptr::from_mut(escaped);
        // SAFETY: Python's lock is held wherever its objects are used. Only `hook` uses `escaped` during the callback.
        unsafe {
            let lock = (self.PyGILState_Ensure)();
            if WATCHED.fetch_add(1, Relaxed) == 0 {
                self.install();
            }
            (self.PyGILState_Release)(lock);
            let outer = ESCAPED.replace(escaped);
            callback();
            ESCAPED.set(outer);
            let lock = (self.PyGILState_Ensure)();
            if WATCHED.fetch_sub(1, Relaxed) == 1 {
                self.uninstall();
            }
            if let Some(exit) = (*escaped).exit.take()
                && (!crate::sys::thread::is_main() || (self.Py_AddPendingCall)(raise, exit) != 0)
            {
                (self.Py_DecRef)(exit);
            }
            (self.PyGILState_Release)(lock);
        }
    }

    // Each of the rest needs Python's lock.

    unsafe fn install(&self) {
        // SAFETY: the caller's promise.
        unsafe {
            let previous = (self.PySys_GetObject)(HOOK_NAME.as_ptr());
            let ours = if previous.is_null() {
                null_mut()
            } else {
                (self.PyCFunction_NewEx)(&HOOK, previous, null_mut())
            };
            INSTALLED.store(ours, Relaxed);
            if ours.is_null() || (self.PySys_SetObject)(HOOK_NAME.as_ptr(), ours) != 0 {
                (self.PyErr_Clear)();
            }
        }
    }

    /// Leaves a hook that the program has set meanwhile.
    unsafe fn uninstall(&self) {
        let ours = INSTALLED.swap(null_mut(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe {
            if !ours.is_null()
                && (self.PySys_GetObject)(HOOK_NAME.as_ptr()) == ours
                && (self.PySys_SetObject)(HOOK_NAME.as_ptr(), (self.PyCFunction_GetSelf)(ours)) != 0
            {
                (self.PyErr_Clear)();
            }
            (self.Py_DecRef)(ours);
        }
    }

    /// The start of the `repr` of an object's attribute.
    unsafe fn describe(&self, object: Object, attribute: &CStr) -> String {
        // SAFETY: the caller's promise. `PyObject_Repr` and `Py_DecRef` take null.
        unsafe {
            let value = (self.PyObject_GetAttrString)(object, attribute.as_ptr());
            (self.PyErr_Clear)();
            let shown = (self.PyObject_Repr)(value);
            let text = if shown.is_null() { std::ptr::null() } else { (self.PyUnicode_AsUTF8)(shown) };
            (self.PyErr_Clear)();
            let text = if text.is_null() { &[] } else { CStr::from_ptr(text).to_bytes() };
            let start = String::from_utf8_lossy(&text[..text.len().min(1000)]).into_owned();
            [value, shown].into_iter().for_each(|owned| (self.Py_DecRef)(owned));
            start
        }
    }
}

/// Stands in for the `previous` hook, which still gets all but the exceptions that end a program.
unsafe extern "C" fn hook(previous: Object, report: Object) -> Object {
    let Some(Some(python)) = PYTHON.get() else { return null_mut() };
    // SAFETY: Python calls it with its lock held. `ESCAPED` is null or belongs to the `watch` that this thread is in.
    unsafe {
        let escaped = ESCAPED.get();
        if !escaped.is_null() {
            let exception = (python.PyObject_GetAttrString)(report, c"exc_value".as_ptr());
            (python.PyErr_Clear)();
            let is_a = |class: &AtomicPtr<c_void>| {
                (python.PyErr_GivenExceptionMatches)(exception, class.load(Relaxed)) != 0
            };
            let is_exit = is_a(python.PyExc_BaseException) && !is_a(python.PyExc_Exception);
            if is_exit || python.describe(report, c"err_msg").contains("ctypes callback") {
                (*escaped).error = Some(Error::invalid(python.describe(report, c"exc_value")));
            }
            if is_exit && (*escaped).exit.is_none() {
                (*escaped).exit = Some(exception);
                return (python.Py_BuildValue)(c"".as_ptr());
            }
            (python.Py_DecRef)(exception);
        }
        (python.PyObject_CallFunctionObjArgs)(previous, report, null_mut::<c_void>())
    }
}

unsafe extern "C" fn raise(exception: Object) -> c_int {
    let Some(Some(python)) = PYTHON.get() else { return 0 };
    // SAFETY: Python calls it with its lock held, once, and with the reference that `watch` gave up.
    unsafe {
        let class = (python.PyObject_Type)(exception);
        (python.PyErr_SetObject)(class, exception);
        [class, exception].into_iter().for_each(|owned| (python.Py_DecRef)(owned));
    }
    -1
}
