//! The profiler.

use super::boundary::guard;
use super::prelude::*;
use crate::profiler::{self, Label, Order, Probe, Style};
use crate::sync::Lock;

/// 0 is the worker, which is this process. Only a server needs the store, whose handle must not even be checked:
/// the Python frontend passes that of the last store that it made, which may have been freed.
fn own_process(profile_process: c_int) -> Result<()> {
    if profile_process == 0 {
        Ok(())
    } else {
        Err(Error::not_implemented("there is no parameter server to profile"))
    }
}

/// Sets all the profiler's options; one that is left out gets its default. `profile_symbolic`, `profile_imperative`,
/// `profile_memory`, `profile_api` and `profile_all` choose the events. They go to `filename`, every `dump_period`
/// seconds if `continuous_dump` is set. `aggregate_stats` keeps totals.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSetProfilerConfig(
    num_params: c_int,
    keys: *const *const c_char,
    vals: *const *const c_char,
) -> c_int {
    boundary(|| profiler::configure(&pairs!(keys, vals, num_params)))
}

/// The same as `MXSetProfilerConfig`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSetProcessProfilerConfig(
    num_params: c_int,
    keys: *const *const c_char,
    vals: *const *const c_char,
    _kvstore_handle: KVStoreHandle,
) -> c_int {
    // SAFETY: the same promise.
    unsafe { MXSetProfilerConfig(num_params, keys, vals) }
}

/// Starts the profiler if `state` is 1, and stops it if 0. While it runs, each operator waits for its GPU.
#[unsafe(no_mangle)]
pub extern "C" fn MXSetProfilerState(state: c_int) -> c_int {
    MXSetProcessProfilerState(state, 0, KVStoreHandle::null())
}

/// As `MXSetProfilerState`. `profile_process` must be 0.
#[unsafe(no_mangle)]
pub extern "C" fn MXSetProcessProfilerState(
    state: c_int,
    profile_process: c_int,
    _kv_store_handle: KVStoreHandle,
) -> c_int {
    boundary(|| {
        ensure!(matches!(state, 0 | 1), "state is {state}, but must be 0 (stop) or 1 (run)");
        own_process(profile_process).map(|()| profiler::set_running(state == 1))
    })
}

/// Adds the events so far to the trace file. If `finished`, it also stops the profiler and closes the file.
#[unsafe(no_mangle)]
pub extern "C" fn MXDumpProfile(finished: c_int) -> c_int {
    MXDumpProcessProfile(finished, 0, KVStoreHandle::null())
}

/// As `MXDumpProfile`. `profile_process` must be 0.
#[unsafe(no_mangle)]
pub extern "C" fn MXDumpProcessProfile(
    finished: c_int,
    profile_process: c_int,
    _kv_store_handle: KVStoreHandle,
) -> c_int {
    boundary(|| own_process(profile_process).and_then(|()| profiler::dump(finished != 0)))
}

/// Pauses or resumes a running profiler.
#[unsafe(no_mangle)]
pub extern "C" fn MXProfilePause(paused: c_int) -> c_int {
    MXProcessProfilePause(paused, 0, KVStoreHandle::null())
}

/// As `MXProfilePause`. `profile_process` must be 0.
#[unsafe(no_mangle)]
pub extern "C" fn MXProcessProfilePause(
    paused: c_int,
    profile_process: c_int,
    _kv_store_handle: KVStoreHandle,
) -> c_int {
    boundary(|| own_process(profile_process).map(|()| profiler::set_paused(paused != 0)))
}

/// As `MXAggregateProfileStatsPrintEx`, as a table with the greatest total first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXAggregateProfileStatsPrint(out_str: *mut *const c_char, reset: c_int) -> c_int {
    // SAFETY: the same promise.
    unsafe { MXAggregateProfileStatsPrintEx(out_str, reset, 0, 0, 0) }
}

/// Gives the totals, which are empty unless `aggregate_stats` is set. `format` is 0 for a table and 1 for JSON.
/// `sort_by` is 0 for the total, 1 the mean, 2 the least, 3 the greatest and 4 the count.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXAggregateProfileStatsPrintEx(
    out_str: *mut *const c_char,
    reset: c_int,
    format: c_int,
    sort_by: c_int,
    ascending: c_int,
) -> c_int {
    boundary(|| {
        let orders = [Order::Total, Order::Mean, Order::Least, Order::Greatest, Order::Count];
        let Some(&order) = orders.get(sort_by as usize) else {
            bail!("sort_by is {sort_by}, but must be from 0 to 4")
        };
        let Some(&style) = [Style::Table, Style::Json].get(format as usize) else {
            bail!("format is {format}, but must be 0 or 1")
        };
        out!(out_str).set(Returned::new(Slot::Text).text(profiler::summary(
            style,
            order,
            ascending != 0,
            reset != 0,
        )?)?)
    })
}

/// Makes a domain, which is the category of the tasks, frames, counters and markers within it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXProfileCreateDomain(domain: *const c_char, out: *mut ProfileHandle) -> c_int {
    boundary(|| out!(out).set(ProfileHandle::new(Probe::Domain(Label::new(text!(domain))?))?))
}

fn duration(domain: Label, name: &str) -> Result<ProfileHandle> {
    ProfileHandle::new(Probe::Duration { domain, name: Label::new(name)?, start: Lock::default() })
}

/// Makes a duration that can be started and stopped any number of times, on any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXProfileCreateTask(
    domain: ProfileHandle,
    task_name: *const c_char,
    out: *mut ProfileHandle,
) -> c_int {
    boundary(|| out!(out).set(duration(domain.get()?.domain()?, text!(task_name))?))
}

/// The same as `MXProfileCreateTask`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXProfileCreateFrame(
    domain: ProfileHandle,
    frame_name: *const c_char,
    out: *mut ProfileHandle,
) -> c_int {
    boundary(|| out!(out).set(duration(domain.get()?.domain()?, text!(frame_name))?))
}

/// As `MXProfileCreateTask`, in the category `event`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXProfileCreateEvent(event_name: *const c_char, out: *mut ProfileHandle) -> c_int {
    boundary(|| out!(out).set(duration(Label::Fixed("event"), text!(event_name))?))
}

/// Makes a counter that starts at 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXProfileCreateCounter(
    domain: ProfileHandle,
    counter_name: *const c_char,
    out: *mut ProfileHandle,
) -> c_int {
    boundary(|| {
        let (domain, name) = (domain.get()?.domain()?, Label::new(text!(counter_name))?);
        out!(out).set(ProfileHandle::new(Probe::Counter { domain, name, value: Lock::new(0) })?)
    })
}

/// Frees any of the profiler's objects.
#[unsafe(no_mangle)]
pub extern "C" fn MXProfileDestroyHandle(frame_handle: ProfileHandle) -> c_int {
    guard(|| frame_handle.free())
}

/// Starts a task, a frame or an event.
#[unsafe(no_mangle)]
pub extern "C" fn MXProfileDurationStart(duration_handle: ProfileHandle) -> c_int {
    boundary(|| duration_handle.get()?.set_running(true))
}

/// Stops it, and records it if the profiler is running.
#[unsafe(no_mangle)]
pub extern "C" fn MXProfileDurationStop(duration_handle: ProfileHandle) -> c_int {
    boundary(|| duration_handle.get()?.set_running(false))
}

/// Sets a counter.
#[unsafe(no_mangle)]
pub extern "C" fn MXProfileSetCounter(counter_handle: ProfileHandle, value: u64) -> c_int {
    boundary(|| counter_handle.get()?.count(|_| value as i64))
}

/// Adds to a counter.
#[unsafe(no_mangle)]
pub extern "C" fn MXProfileAdjustCounter(counter_handle: ProfileHandle, value: i64) -> c_int {
    boundary(|| counter_handle.get()?.count(|old| old.wrapping_add(value)))
}

/// Marks an instant. `scope` is `global`, `process`, `thread`, `task` or `marker`; null means `process`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXProfileSetMarker(
    domain: ProfileHandle,
    instant_marker_name: *const c_char,
    scope: *const c_char,
) -> c_int {
    boundary(|| {
        domain.get()?.mark(text!(instant_marker_name), if scope.is_null() { "process" } else { text!(scope) })
    })
}
