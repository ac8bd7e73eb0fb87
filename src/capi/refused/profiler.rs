//! The profiler.

use super::*;

const PROFILER: &str = "the profiler is not implemented";

/// Always fails: the profiler is not implemented.
#[unsafe(no_mangle)]
pub extern "C" fn MXSetProcessProfilerConfig(
    num_params: c_int,
    keys: *const *const c_char,
    vals: *const *const c_char,
    kvstore_handle: KVStoreHandle,
) -> c_int {
    refuse("MXSetProcessProfilerConfig", PROFILER)
}

/// Always fails: the profiler is not implemented.
#[unsafe(no_mangle)]
pub extern "C" fn MXSetProfilerConfig(
    num_params: c_int,
    keys: *const *const c_char,
    vals: *const *const c_char,
) -> c_int {
    refuse("MXSetProfilerConfig", PROFILER)
}

/// Always fails: the profiler is not implemented.
#[unsafe(no_mangle)]
pub extern "C" fn MXSetProcessProfilerState(
    state: c_int,
    profile_process: c_int,
    kv_store_handle: KVStoreHandle,
) -> c_int {
    refuse("MXSetProcessProfilerState", PROFILER)
}

/// Always fails: the profiler is not implemented.
#[unsafe(no_mangle)]
pub extern "C" fn MXSetProfilerState(state: c_int) -> c_int {
    refuse("MXSetProfilerState", PROFILER)
}

/// Always fails: the profiler is not implemented.
#[unsafe(no_mangle)]
pub extern "C" fn MXDumpProcessProfile(
    finished: c_int,
    profile_process: c_int,
    kv_store_handle: KVStoreHandle,
) -> c_int {
    refuse("MXDumpProcessProfile", PROFILER)
}

/// Always fails: the profiler is not implemented.
#[unsafe(no_mangle)]
pub extern "C" fn MXDumpProfile(finished: c_int) -> c_int {
    refuse("MXDumpProfile", PROFILER)
}

/// Always fails: the profiler is not implemented.
#[unsafe(no_mangle)]
pub extern "C" fn MXAggregateProfileStatsPrint(out_str: *mut *const c_char, reset: c_int) -> c_int {
    refuse("MXAggregateProfileStatsPrint", PROFILER)
}

/// Always fails: the profiler is not implemented.
#[unsafe(no_mangle)]
pub extern "C" fn MXAggregateProfileStatsPrintEx(
    out_str: *mut *const c_char,
    reset: c_int,
    format: c_int,
    sort_by: c_int,
    ascending: c_int,
) -> c_int {
    refuse("MXAggregateProfileStatsPrintEx", PROFILER)
}

/// Always fails: the profiler is not implemented.
#[unsafe(no_mangle)]
pub extern "C" fn MXProcessProfilePause(
    paused: c_int,
    profile_process: c_int,
    kv_store_handle: KVStoreHandle,
) -> c_int {
    refuse("MXProcessProfilePause", PROFILER)
}

/// Always fails: the profiler is not implemented.
#[unsafe(no_mangle)]
pub extern "C" fn MXProfilePause(paused: c_int) -> c_int {
    refuse("MXProfilePause", PROFILER)
}

/// Always fails: the profiler is not implemented.
#[unsafe(no_mangle)]
pub extern "C" fn MXProfileCreateDomain(domain: *const c_char, out: *mut ProfileHandle) -> c_int {
    refuse("MXProfileCreateDomain", PROFILER)
}

/// Always fails: the profiler is not implemented.
#[unsafe(no_mangle)]
pub extern "C" fn MXProfileCreateTask(
    domain: ProfileHandle,
    task_name: *const c_char,
    out: *mut ProfileHandle,
) -> c_int {
    refuse("MXProfileCreateTask", PROFILER)
}

/// Always fails: the profiler is not implemented.
#[unsafe(no_mangle)]
pub extern "C" fn MXProfileCreateFrame(
    domain: ProfileHandle,
    frame_name: *const c_char,
    out: *mut ProfileHandle,
) -> c_int {
    refuse("MXProfileCreateFrame", PROFILER)
}

/// Always fails: the profiler is not implemented.
#[unsafe(no_mangle)]
pub extern "C" fn MXProfileCreateEvent(event_name: *const c_char, out: *mut ProfileHandle) -> c_int {
    refuse("MXProfileCreateEvent", PROFILER)
}

/// Always fails: the profiler is not implemented.
#[unsafe(no_mangle)]
pub extern "C" fn MXProfileCreateCounter(
    domain: ProfileHandle,
    counter_name: *const c_char,
    out: *mut ProfileHandle,
) -> c_int {
    refuse("MXProfileCreateCounter", PROFILER)
}

/// Always fails: the profiler is not implemented.
#[unsafe(no_mangle)]
pub extern "C" fn MXProfileDestroyHandle(frame_handle: ProfileHandle) -> c_int {
    refuse("MXProfileDestroyHandle", PROFILER)
}

/// Always fails: the profiler is not implemented.
#[unsafe(no_mangle)]
pub extern "C" fn MXProfileDurationStart(duration_handle: ProfileHandle) -> c_int {
    refuse("MXProfileDurationStart", PROFILER)
}

/// Always fails: the profiler is not implemented.
#[unsafe(no_mangle)]
pub extern "C" fn MXProfileDurationStop(duration_handle: ProfileHandle) -> c_int {
    refuse("MXProfileDurationStop", PROFILER)
}

/// Always fails: the profiler is not implemented.
#[unsafe(no_mangle)]
pub extern "C" fn MXProfileSetCounter(counter_handle: ProfileHandle, value: u64) -> c_int {
    refuse("MXProfileSetCounter", PROFILER)
}

/// Always fails: the profiler is not implemented.
#[unsafe(no_mangle)]
pub extern "C" fn MXProfileAdjustCounter(counter_handle: ProfileHandle, value: i64) -> c_int {
    refuse("MXProfileAdjustCounter", PROFILER)
}

/// Always fails: the profiler is not implemented.
#[unsafe(no_mangle)]
pub extern "C" fn MXProfileSetMarker(
    domain: ProfileHandle,
    instant_marker_name: *const c_char,
    scope: *const c_char,
) -> c_int {
    refuse("MXProfileSetMarker", PROFILER)
}
