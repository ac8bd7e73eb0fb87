//! The program's own functions, run in order with the work on its arrays. There is no queue, so each runs inside
//! the call that pushes it, as with MXNet's `NaiveEngine`.

use std::ffi::CStr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use super::boundary::guard;
use super::callback::call_out;
use super::prelude::*;
use crate::error::quoted;
use crate::fork;
use crate::sync::{Lock, thread};

/// MXNet's `RunContext`.
#[repr(C)]
struct RunContext {
    context: [c_int; 2],
    streams: [usize; 2],
    is_bulk: bool,
}

/// MXNet's `CallbackOnComplete`, which the program may copy.
#[repr(C)]
struct OnComplete {
    callback: unsafe extern "C" fn(engine: usize, ticket: usize, error: *const Exception),
    engine: usize,
    ticket: usize,
}

/// A C++ `std::exception`: a pointer to its two destructors and `what`.
#[repr(C)]
struct Exception(*const [unsafe extern "C" fn(*const Exception) -> *const c_char; 3]);

/// The tickets of the asynchronous functions that calls are waiting for, and the outcomes of those that are done.
static PENDING: Lock<Vec<(usize, Option<Result<()>>)>> = Lock::new(Vec::new());

unsafe extern "C" fn complete(_: usize, ticket: usize, error: *const Exception) {
    // SAFETY: the program passes null or an exception, whose `what` gives a C string.
    let message = unsafe { error.as_ref().map(|exception| CStr::from_ptr((*exception.0)[2](error))) };
    guard(|| {
        let start =
            message.map(|text| String::from_utf8_lossy(&text.to_bytes()[..text.count_bytes().min(1000)]));
        let failure =
            start.map(|text| Error::invalid(format!("the pushed function failed: {}", quoted(&text))));
        if let Some((_, outcome)) = PENDING.lock().iter_mut().find(|entry| entry.0 == ticket) {
            outcome.get_or_insert(failure.map_or(Ok(()), Err));
        }
        Ok(())
    });
}

/// Gives `start` the means to report completion, and waits until it has.
fn run_to_completion(mut start: impl FnMut(*mut c_void)) -> Result<()> {
    static TICKETS: AtomicUsize = AtomicUsize::new(0);
    let (ticket, generation) = (TICKETS.fetch_add(1, Relaxed), fork::generation());
    heap::push(&mut PENDING.lock(), (ticket, None))?;
    let mut on_complete = OnComplete { callback: complete, engine: 0, ticket };
    // It has its own way to report an error.
    _ = call_out(|| start((&raw mut on_complete).cast()));
    let mut pause = Duration::from_micros(10);
    loop {
        // A child has none of the threads that would report.
        let is_over = |entry: &mut (usize, Option<_>)| {
            entry.0 == ticket && (entry.1.is_some() || fork::generation() != generation)
        };
        if let Some((_, outcome)) = PENDING.lock().extract_if(.., is_over).next() {
            return outcome.unwrap_or_else(|| {
                Err(Error::invalid("the process forked before the pushed function completed"))
            });
        }
        fork::outside(|| thread::sleep(pause));
        pause = (pause * 2).min(Duration::from_micros(500));
    }
}

enum Function {
    Sync(EngineSyncFunc),
    Async(EngineAsyncFunc),
}

/// Runs a function once `prepare` has succeeded, and its parameter's deleter in any case.
unsafe fn push(
    function: Function,
    (parameter, deleter): (*mut c_void, EngineFuncParamDeleter),
    ctx_handle: ContextHandle,
    prepare: impl FnOnce() -> Result<()>,
) -> c_int {
    let status = boundary(|| {
        let codes = ctx_handle.cast::<[c_int; 2]>();
        let context @ [kind, id] = list!(codes as "ctx_handle", 1)[0];
        if Device::from_codes(kind, id)?.is_gpu() {
            return Err(Error::not_implemented(
                "a function can't be pushed to a GPU, since it would get MXNet's C++ stream; push it to the CPU",
            ));
        }
        prepare()?;
        let mut context = RunContext { context, streams: [0; 2], is_bulk: false };
        let context = (&raw mut context).cast();
        match function {
            // SAFETY: the caller promises a function of this type.
            Function::Sync(Some(function)) => call_out(|| unsafe { function(context, parameter) })?,
            Function::Async(Some(function)) => {
                // SAFETY: likewise.
                run_to_completion(|done| unsafe { function(context, done, parameter) })?
            }
            Function::Sync(None) => bail!("the argument sync_func is null"),
            Function::Async(None) => bail!("the argument async_func is null"),
        }
        Ok(())
    });
    if let Some(deleter) = deleter {
        // SAFETY: the caller promises a deleter for this parameter, which is not used again.
        _ = call_out(|| unsafe { deleter(parameter) });
    }
    status
}

fn refuse_variables(counts: [c_int; 2]) -> Result<()> {
    match counts {
        [0, 0] => Ok(()),
        _ => Err(Error::not_implemented(
            "engine variables exist only in MXNet's C++ interface; name arrays with MXEnginePushSyncND or MXEnginePushAsyncND",
        )),
    }
}

unsafe fn wait_for_arrays(
    (const_nds_handle, reads): (*mut NDArrayHandle, c_int),
    (mutable_nds_handle, writes): (*mut NDArrayHandle, c_int),
) -> Result<()> {
    let (reads, writes) = (objects!(const_nds_handle, reads), objects!(mutable_nds_handle, writes));
    reads.iter().chain(&writes).try_for_each(|array| array.array()?.wait())
}

/// As `MXEnginePushAsyncND`, with no arrays. There are no engine variables, so both counts must be 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXEnginePushAsync(
    async_func: EngineAsyncFunc,
    func_param: *mut c_void,
    deleter: EngineFuncParamDeleter,
    ctx_handle: ContextHandle,
    _const_vars_handle: EngineVarHandle,
    num_const_vars: c_int,
    _mutable_vars_handle: EngineVarHandle,
    num_mutable_vars: c_int,
    _prop_handle: EngineFnPropertyHandle,
    _priority: c_int,
    _opr_name: *const c_char,
    _wait: bool,
) -> c_int {
    let prepare = || refuse_variables([num_const_vars, num_mutable_vars]);
    // SAFETY: the C API's promise.
    unsafe { push(Function::Async(async_func), (func_param, deleter), ctx_handle, prepare) }
}

/// As `MXEnginePushSyncND`, with no arrays. There are no engine variables, so both counts must be 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXEnginePushSync(
    sync_func: EngineSyncFunc,
    func_param: *mut c_void,
    deleter: EngineFuncParamDeleter,
    ctx_handle: ContextHandle,
    _const_vars_handle: EngineVarHandle,
    num_const_vars: c_int,
    _mutable_vars_handle: EngineVarHandle,
    num_mutable_vars: c_int,
    _prop_handle: EngineFnPropertyHandle,
    _priority: c_int,
    _opr_name: *const c_char,
) -> c_int {
    let prepare = || refuse_variables([num_const_vars, num_mutable_vars]);
    // SAFETY: the C API's promise.
    unsafe { push(Function::Sync(sync_func), (func_param, deleter), ctx_handle, prepare) }
}

/// As `MXEnginePushSyncND`, for a function that gets a `CallbackOnComplete` too. The call returns once that has
/// been called, from any thread, and fails if it was given an error. So completion must not wait for anything that
/// this thread does later.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXEnginePushAsyncND(
    async_func: EngineAsyncFunc,
    func_param: *mut c_void,
    deleter: EngineFuncParamDeleter,
    ctx_handle: ContextHandle,
    const_nds_handle: *mut NDArrayHandle,
    num_const_nds: c_int,
    mutable_nds_handle: *mut NDArrayHandle,
    num_mutable_nds: c_int,
    _prop_handle: EngineFnPropertyHandle,
    _priority: c_int,
    _opr_name: *const c_char,
    _wait: bool,
) -> c_int {
    // SAFETY: the C API's promise.
    unsafe {
        let prepare =
            || wait_for_arrays((const_nds_handle, num_const_nds), (mutable_nds_handle, num_mutable_nds));
        push(Function::Async(async_func), (func_param, deleter), ctx_handle, prepare)
    }
}

/// Waits for the arrays, raising their failures, and then runs the function with a `RunContext`.
/// `ctx_handle` points to a device type and number in host memory. The function may call the library, and must not
/// throw. `deleter`, unless it is null, is called once before this returns, even if it fails.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXEnginePushSyncND(
    sync_func: EngineSyncFunc,
    func_param: *mut c_void,
    deleter: EngineFuncParamDeleter,
    ctx_handle: ContextHandle,
    const_nds_handle: *mut NDArrayHandle,
    num_const_nds: c_int,
    mutable_nds_handle: *mut NDArrayHandle,
    num_mutable_nds: c_int,
    _prop_handle: EngineFnPropertyHandle,
    _priority: c_int,
    _opr_name: *const c_char,
) -> c_int {
    // SAFETY: the C API's promise.
    unsafe {
        let prepare =
            || wait_for_arrays((const_nds_handle, num_const_nds), (mutable_nds_handle, num_mutable_nds));
        push(Function::Sync(sync_func), (func_param, deleter), ctx_handle, prepare)
    }
}
