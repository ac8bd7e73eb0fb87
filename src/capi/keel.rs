//! What mxkeel adds to MXNet's API: `mxkeel.h`.

use std::sync::atomic::Ordering::Relaxed;

use super::boundary::{guard, last_kind};
use super::handles;
use super::prelude::*;
use super::symbol_inference::read_named_shapes;
use crate::cpu::{simd, threads};
use crate::cuda;
use crate::device::DeviceKind;
use crate::engine::{Derivative, HOST_ROUND_TRIPS, registry};
use crate::error::{Kind, quoted};
use crate::fault;
use crate::memory::shortage::Effort;
use crate::memory::{self, Limit, history};
use crate::ops::check_cudnn;
use crate::runners::{describe_plan, estimate};

/// The values of every `dev_type`.
#[repr(C)]
#[allow(dead_code, clippy::enum_variant_names)]
pub enum MXKeelDeviceType {
    MXKeelCPU = 1,
    MXKeelGPU = 2,
    /// Host memory that a GPU can copy to and from directly.
    MXKeelCPUPinned = 3,
    /// Host memory that other processes can map.
    MXKeelCPUShared = 5,
}

/// The values of every `dtype`.
#[repr(C)]
#[allow(dead_code, clippy::enum_variant_names)]
pub enum MXKeelDType {
    MXKeelFloat32 = 0,
    MXKeelFloat64 = 1,
    MXKeelFloat16 = 2,
    MXKeelUint8 = 3,
    MXKeelInt32 = 4,
    MXKeelInt8 = 5,
    MXKeelInt64 = 6,
    MXKeelBool = 7,
}

/// Why a call failed.
#[repr(C)]
#[allow(clippy::enum_variant_names)]
pub enum MXKeelErrorKind {
    /// No call has failed on this thread.
    MXKeelNoError = 0,
    /// The call changed nothing, and may work once memory has been freed or with smaller arrays.
    MXKeelOutOfMemory = 1,
    MXKeelInvalidArgument = 2,
    /// A handle was null, freed, foreign or of another kind.
    MXKeelInvalidHandle = 3,
    /// There is no such GPU, or no usable driver.
    MXKeelDeviceUnavailable = 4,
    /// No GPU can be used again in this process. The CPU still works.
    MXKeelDeviceLost = 5,
    MXKeelIoError = 6,
    /// A file or a buffer is not in the format that it should have.
    MXKeelBadFile = 7,
    MXKeelNotImplemented = 8,
    /// A bug in the library.
    MXKeelInternalError = 9,
}

/// The kind of the failure that `MXGetLastError` describes.
#[unsafe(no_mangle)]
pub extern "C" fn MXKeelGetLastErrorKind() -> MXKeelErrorKind {
    use MXKeelErrorKind::*;
    last_kind().map_or(MXKeelNoError, |kind| match kind {
        Kind::OutOfMemory => MXKeelOutOfMemory,
        Kind::InvalidArgument => MXKeelInvalidArgument,
        Kind::InvalidHandle => MXKeelInvalidHandle,
        Kind::DeviceUnavailable => MXKeelDeviceUnavailable,
        Kind::DeviceLost => MXKeelDeviceLost,
        Kind::Io => MXKeelIoError,
        Kind::BadFile => MXKeelBadFile,
        Kind::NotImplemented => MXKeelNotImplemented,
        Kind::Internal => MXKeelInternalError,
    })
}

/// As `MXNDArrayWaitToRead`, but an array that has failed raises its error every time. Call it before sending an
/// array's elements elsewhere.
#[unsafe(no_mangle)]
pub extern "C" fn MXKeelCheckArray(handle: NDArrayHandle) -> c_int {
    boundary(|| handle.get()?.contents()?.map_or(Ok(()), |array| array.require_sound()))
}

/// Limits the memory of a device's arrays and scratch. `limit` reads like `512MiB`, `8G` or `80%`; the empty
/// string removes the limit. Arrays that exist stay valid under a lower one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKeelSetMemoryLimit(dev_type: c_int, dev_id: c_int, limit: *const c_char) -> c_int {
    guard(|| memory::pool(Device::from_codes(dev_type, dev_id)?)?.set_limit(Limit::parse(text!(limit))?))
}

/// Gives one figure by name. For the device's pool: `live_bytes`, `cached_bytes`, `peak_bytes`, `limit_bytes`
/// (0 for none), `allocations`, `failed_allocations`, and the totals of what the tape has done to save memory:
/// `evicted_bytes`, `recomputed_bytes`, and `moved_bytes` from a GPU to the host. For the process: `live_handles`, and
/// `host_round_trips`, the number of operators on a GPU that ran on the host for want of a kernel.
/// The difference between two readings of `heap_blocks` is the growth in the library's own small allocations.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKeelGetStatistic(
    dev_type: c_int,
    dev_id: c_int,
    name: *const c_char,
    out: *mut u64,
) -> c_int {
    guard(|| {
        let pool = memory::pool(Device::from_codes(dev_type, dev_id)?)?.statistics();
        out!(out).set(match text!(name) {
            "live_bytes" => pool.live as u64,
            "cached_bytes" => (pool.reserved - pool.live) as u64,
            "peak_bytes" => pool.peak as u64,
            "limit_bytes" => pool.limit.unwrap_or(0) as u64,
            "allocations" => pool.allocations,
            "failed_allocations" => pool.failures,
            "evicted_bytes" => pool.efforts[Effort::Evicted as usize],
            "recomputed_bytes" => pool.efforts[Effort::Recomputed as usize],
            "moved_bytes" => pool.efforts[Effort::Moved as usize],
            "live_handles" => handles::live() as u64,
            "heap_blocks" => heap::live_blocks() as u64,
            "host_round_trips" => HOST_ROUND_TRIPS.load(Relaxed),
            other => bail!("there is no statistic named {}", quoted(other)),
        })
    })
}

/// Makes a device's `peak_bytes` start again from its `live_bytes`.
#[unsafe(no_mangle)]
pub extern "C" fn MXKeelResetPeakMemory(dev_type: c_int, dev_id: c_int) -> c_int {
    boundary(|| memory::pool(Device::from_codes(dev_type, dev_id)?).map(|pool| pool.reset_peak()))
}

/// Starts a new memory history that holds the latest `events` allocations and frees, or ends it if that is 0. While
/// there is one, it knows which operator made each block since, and out-of-memory messages name the largest holders.
#[unsafe(no_mangle)]
pub extern "C" fn MXKeelSetMemoryHistory(events: u64) -> c_int {
    boundary(|| history::keep(events as usize))
}

/// Gives the memory history as JSON, which `mxkeel memory-report` turns into a page.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKeelGetMemorySnapshot(out: *mut *const c_char) -> c_int {
    boundary(|| out!(out).set(Returned::new(Slot::Text).text(history::snapshot()?)?))
}

/// Predicts, without running anything, the bytes that a predictor on the CPU takes for these input shapes, given as
/// for `MXPredCreate`: those of its weights and inputs, and the peak of the pool during a forward pass.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKeelEstimateMemory(
    symbol: SymbolHandle,
    num_inputs: u32,
    input_keys: *mut *const c_char,
    shape_indptr: *const u32,
    shape_data: *const i64,
    resident_bytes: *mut u64,
    peak_bytes: *mut u64,
) -> c_int {
    boundary(|| {
        let names = ["input_keys", "shape_indptr", "shape_data"];
        // SAFETY: the C API's promise.
        let shapes = unsafe { read_named_shapes(num_inputs, input_keys, shape_indptr, shape_data, names) }?;
        let (resident, peak) = estimate(&symbol.symbol()?, shapes)?;
        out!(resident_bytes).set(resident as u64)?;
        out!(peak_bytes).set(peak as u64)
    })
}

/// Gives the steps of a forward pass on the CPU as text for people, one to a line, each with the nodes whose work it
/// does. The shapes are given as to `MXKeelEstimateMemory`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKeelDescribePlan(
    symbol: SymbolHandle,
    num_inputs: u32,
    input_keys: *mut *const c_char,
    shape_indptr: *const u32,
    shape_data: *const i64,
    out: *mut *const c_char,
) -> c_int {
    boundary(|| {
        let names = ["input_keys", "shape_indptr", "shape_data"];
        // SAFETY: the C API's promise.
        let shapes = unsafe { read_named_shapes(num_inputs, input_keys, shape_indptr, shape_data, names) }?;
        out!(out).set(Returned::new(Slot::Text).text(describe_plan(&symbol.symbol()?, shapes)?)?)
    })
}

/// Gives a JSON object with the library's `version`, its `instruction_set` and `threads`, the `capacity` of the host
/// in bytes, the bytes still `available`, and whether the `machine` or the `cgroup` is what that is `bound_by`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKeelDescribe(out: *mut *const c_char) -> c_int {
    boundary(|| {
        let (headroom, capacity) = memory::headroom();
        let facts = serde_json::json!({
            "version": env!("CARGO_PKG_VERSION"),
            "instruction_set": simd::instruction_set().name(),
            "threads": threads::count(),
            "capacity": capacity,
            "available": headroom.as_ref().map(|room| room.bytes),
            "bound_by": headroom.map(|room| room.bound_by),
        });
        out!(out).set(Returned::new(Slot::Text).text(facts.to_string())?)
    })
}

/// Gives a JSON object with a GPU's `name` and compute `capability`, the newest `cuda` that its driver supports, and
/// for `cublas` and `cudnn` the copy in use or why none is. It starts both libraries on that GPU.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKeelDescribeGPU(dev_id: c_int, out: *mut *const c_char) -> c_int {
    boundary(|| {
        let (out, device) = (out!(out), Device::from_codes(DeviceKind::Gpu as c_int, dev_id)?);
        check_cudnn(device)?;
        let gpu = cuda::describe(device.id)?;
        let facts = serde_json::json!({
            "name": gpu.name,
            "capability": gpu.capability,
            "cuda": gpu.cuda,
            "cublas": gpu.cublas,
            "cudnn": gpu.cudnn,
        });
        out.set(Returned::new(Slot::Text).text(facts.to_string())?)
    })
}

/// The operator is implemented. One that is not exists only to refuse.
pub const MXKEEL_OPERATOR_BUILT: c_int = 1;
/// The operator has a gradient that is not always zero.
pub const MXKEEL_OPERATOR_GRADIENT: c_int = 2;
/// The operator runs on a GPU without a round trip through the host.
pub const MXKEEL_OPERATOR_GPU: c_int = 4;

/// Gives the sum of the `MXKEEL_OPERATOR_` flags that hold for an operator.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKeelGetOperatorSupport(name: *const c_char, flags: *mut c_int) -> c_int {
    boundary(|| {
        let definition = registry::find(text!(name))?;
        let held = [
            (MXKEEL_OPERATOR_BUILT, definition.is_built()),
            (MXKEEL_OPERATOR_GRADIENT, definition.derivative == Derivative::Defined),
            (MXKEEL_OPERATOR_GPU, definition.has_gpu_kernel),
        ];
        out!(flags).set(held.iter().filter(|(_, holds)| *holds).map(|(flag, _)| flag).sum())
    })
}

/// Lets a program test its own recovery: makes the `nth` next pass through `place` fail, on any thread, and
/// every later one too if `persistent`. An `nth` of 0 turns it off. The places are `pool_allocation`,
/// `heap_allocation`, `thread_start`, `entry_panic` and `worker_panic`. Unless `fired` is null, it gets the
/// number of failures there since the last call for that place.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKeelInjectFault(
    place: *const c_char,
    nth: u64,
    persistent: bool,
    fired: *mut u64,
) -> c_int {
    guard(|| {
        let trigger = match text!(place) {
            "pool_allocation" => &fault::POOL_ALLOCATION,
            "heap_allocation" => &fault::HEAP_ALLOCATION,
            "thread_start" => &fault::THREAD_START,
            "entry_panic" => &fault::ENTRY_PANIC,
            "worker_panic" => &fault::WORKER_PANIC,
            other => bail!("there is no place named {} to inject a fault at", quoted(other)),
        };
        optional_out!(fired).set(trigger.arm(nth, persistent))
    })
}

/// Fails the results that wait for SyncBatchNorm's calls on other devices. Call it when the program gives a step up for
/// a reason of its own, so that the next step's calls are not matched with these. A call that fails does it itself.
#[unsafe(no_mangle)]
pub extern "C" fn MXKeelCancelPending() -> c_int {
    super::boundary::guard(|| {
        crate::array::pending::cancel(&Error::invalid("the program gave the step up"));
        Ok(())
    })
}
