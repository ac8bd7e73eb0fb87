//! Errors, features, threads, devices and the engine.

use std::cell::Cell;
use std::ffi::CStr;

use super::boundary::last_message;
use super::prelude::*;
use crate::cpu::simd::{self, InstructionSet};
use crate::cpu::threads;
use crate::mode::NumpyScope;
use crate::sync::Once;
use crate::{cuda, memory, storage};

/// The message of the calling thread's last failure, as `Type: text`. It stays until that thread's next failure.
#[unsafe(no_mangle)]
pub extern "C" fn MXGetLastError() -> *const c_char {
    last_message()
}

/// Gives 10901, the version of MXNet whose API this is.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXGetVersion(out: *mut c_int) -> c_int {
    boundary(|| out!(out).set(crate::MXNET_VERSION))
}

/// A feature that an MXNet build may have.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct LibFeature {
    pub name: *const c_char,
    pub enabled: bool,
}

// SAFETY: the names are static strings.
unsafe impl Send for LibFeature {}
// SAFETY: as above.
unsafe impl Sync for LibFeature {}

#[rustfmt::skip]
const FEATURES: [&CStr; 33] = [
    c"CUDA", c"CUDNN", c"NCCL", c"CUDA_RTC", c"TENSORRT", c"CPU_SSE", c"CPU_SSE2", c"CPU_SSE3", c"CPU_SSE4_1",
    c"CPU_SSE4_2", c"CPU_SSE4A", c"CPU_AVX", c"CPU_AVX2", c"OPENMP", c"SSE", c"F16C", c"JEMALLOC", c"BLAS_OPEN",
    c"BLAS_ATLAS", c"BLAS_MKL", c"BLAS_APPLE", c"LAPACK", c"MKLDNN", c"OPENCV", c"CAFFE", c"PROFILER",
    c"DIST_KVSTORE", c"CXX14", c"INT64_TENSOR_SIZE", c"SIGNAL_HANDLER", c"DEBUG", c"TVM_OP", c"MXKEEL",
];

/// Lists MXNet's build features and whether each is on. The list is static. `MXKEEL` is on only in this library.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXLibInfoFeatures(lib_features: *mut *const LibFeature, size: *mut usize) -> c_int {
    static LIST: Once<[LibFeature; FEATURES.len()]> = Once::new();
    boundary(|| {
        let has_avx2 = matches!(simd::instruction_set(), InstructionSet::Avx2 | InstructionSet::Avx512);
        let is_on = |name: &CStr| match name.to_bytes() {
            b"CUDA" | b"INT64_TENSOR_SIZE" | b"MXKEEL" => true,
            b"CPU_SSE" | b"CPU_SSE2" => cfg!(target_arch = "x86_64"),
            b"CPU_SSE3" | b"CPU_SSE4_1" | b"CPU_SSE4_2" | b"CPU_AVX" | b"CPU_AVX2" | b"F16C" => has_avx2,
            _ => false,
        };
        let list = LIST
            .get_or_init(|| FEATURES.map(|name| LibFeature { name: name.as_ptr(), enabled: is_on(name) }));
        out!(size).set(list.len())?;
        out!(lib_features).set(list.as_ptr())
    })
}

/// Says that the program is about to exit, so that the deleters of its custom operators are no longer called,
/// and the profiler writes the events that it still holds, as does the memory history if it has a file. Exit is safe without it, and every call still works after it.
#[unsafe(no_mangle)]
pub extern "C" fn MXNotifyShutdown() -> c_int {
    super::callback::IS_SHUTTING_DOWN.store(true, std::sync::atomic::Ordering::Relaxed);
    super::boundary::guard(|| {
        memory::shortage::withdraw(Device::CPU);
        crate::profiler::flush().and(super::snapshot::save_if_environment_says(true))
    })
}

/// Sets how many threads the operators that the calling thread starts may use. A number below 1 means 1.
#[unsafe(no_mangle)]
pub extern "C" fn MXSetNumOMPThreads(thread_num: c_int) -> c_int {
    boundary(|| {
        threads::set_count(thread_num.max(1) as usize);
        Ok(())
    })
}

/// Stores a hint for batching queued operators, and gives the last one. Nothing is queued, so it has no effect.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXEngineSetBulkSize(bulk_size: c_int, prev_bulk_size: *mut c_int) -> c_int {
    thread_local!(static BULK_SIZE: Cell<c_int> = const { Cell::new(0) });
    boundary(|| out!(prev_bulk_size).set(BULK_SIZE.replace(bulk_size)))
}

/// Waits for all GPUs. Fails if this thread's work caused a deferred failure that has not been reported, and
/// some array still has it.
#[unsafe(no_mangle)]
pub extern "C" fn MXNDArrayWaitAll() -> c_int {
    boundary(|| {
        crate::array::pending::wait_for_partners()?;
        cuda::synchronize_all().and_then(|()| storage::wait_all())
    })
}

/// Gives the number of GPUs, which is 0 if there is no usable driver.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXGetGPUCount(out: *mut c_int) -> c_int {
    boundary(|| out!(out).set_count(cuda::device_count()))
}

fn gpu_memory(dev: c_int) -> Result<(usize, usize)> {
    cuda::memory_info(Device::from_codes(crate::device::DeviceKind::Gpu as c_int, dev)?.id)
}

/// Gives a GPU's free and total memory in MiB.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXGetGPUMemoryInformation(
    dev: c_int,
    free_mem: *mut c_int,
    total_mem: *mut c_int,
) -> c_int {
    boundary(|| {
        let (free, total) = gpu_memory(dev)?;
        out!(free_mem).set_count(free >> 20)?;
        out!(total_mem).set_count(total >> 20)
    })
}

/// Gives a GPU's free and total memory in bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXGetGPUMemoryInformation64(
    dev: c_int,
    free_mem: *mut u64,
    total_mem: *mut u64,
) -> c_int {
    boundary(|| {
        let (free, total) = gpu_memory(dev)?;
        out!(free_mem).set_count(free)?;
        out!(total_mem).set_count(total)
    })
}

/// Returns the memory that a device's pool has cached to the system.
#[unsafe(no_mangle)]
pub extern "C" fn MXStorageEmptyCache(dev_type: c_int, dev_id: c_int) -> c_int {
    super::boundary::guard(|| {
        crate::engine::recent::forget();
        memory::empty_cache(Device::from_codes(dev_type, dev_id)?)
    })
}

/// Gives 0 if shapes follow the legacy rules, 1 if they follow numpy's on this thread, and 2 if on all threads.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXIsNumpyShape(curr: *mut c_int) -> c_int {
    boundary(|| out!(curr).set(NumpyScope::current() as c_int))
}

/// Sets the shape rules, with the codes of `MXIsNumpyShape`, and gives the previous code.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSetIsNumpyShape(is_np_shape: c_int, prev: *mut c_int) -> c_int {
    boundary(|| {
        let scopes = [NumpyScope::Off, NumpyScope::Thread, NumpyScope::Process];
        let Some(scope) = scopes.into_iter().find(|&scope| scope as c_int == is_np_shape) else {
            bail!("is_np_shape is {is_np_shape}, but must be 0, 1 or 2");
        };
        out!(prev).set(scope.set() as c_int)
    })
}
