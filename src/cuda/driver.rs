//! NVIDIA's driver, loaded and started on first use.

use std::ffi::{CStr, c_char, c_int, c_uchar, c_uint, c_ushort, c_void};

use cudarc::driver::sys::{
    CUcontext, CUdevice, CUdevice_attribute, CUdeviceptr, CUevent, CUfunction, CUmodule, CUpointer_attribute,
    CUstream,
};

use super::codes;
use super::library::{Status, function_table};
use crate::error::{Error, Kind, Result};
use crate::sys::loader::Library;

/// CUDA 12.0, whose NVRTC makes the embedded PTX.
const OLDEST_VERSION: c_int = 12_000;

function_table!(Versioned {
    fn cuDriverGetVersion(version: *mut c_int);
});

function_table!(Driver {
    fn cuInit(flags: c_uint);
    fn cuGetErrorString(code: c_uint, text: *mut *const c_char);
    fn cuDeviceGetCount(count: *mut c_int);
    fn cuDeviceGet(device: *mut CUdevice, ordinal: c_int);
    fn cuDeviceGetName(name: *mut c_char, room: c_int, device: CUdevice);
    fn cuDeviceGetAttribute(value: *mut c_int, attribute: CUdevice_attribute, device: CUdevice);
    fn cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice);
    fn cuCtxGetCurrent(context: *mut CUcontext);
    fn cuCtxSetCurrent(context: CUcontext);
    fn cuCtxEnablePeerAccess(peer: CUcontext, flags: c_uint);
    fn cuStreamCreate(stream: *mut CUstream, flags: c_uint);
    fn cuStreamSynchronize(stream: CUstream);
    fn cuStreamWaitEvent(stream: CUstream, event: CUevent, flags: c_uint);
    fn cuEventCreate(event: *mut CUevent, flags: c_uint);
    fn cuEventRecord(event: CUevent, stream: CUstream);
    fn cuMemGetInfo_v2(free: *mut usize, total: *mut usize);
    fn cuMemAlloc_v2(address: *mut CUdeviceptr, bytes: usize);
    fn cuMemFree_v2(address: CUdeviceptr);
    fn cuMemHostRegister_v2(start: *mut c_void, bytes: usize, flags: c_uint);
    fn cuMemHostUnregister(start: *mut c_void);
    fn cuPointerGetAttribute(value: *mut c_void, attribute: CUpointer_attribute, address: CUdeviceptr);
    fn cuMemcpyHtoDAsync_v2(target: CUdeviceptr, source: *const c_void, bytes: usize, stream: CUstream);
    fn cuMemcpyDtoHAsync_v2(target: *mut c_void, source: CUdeviceptr, bytes: usize, stream: CUstream);
    fn cuMemcpyDtoDAsync_v2(target: CUdeviceptr, source: CUdeviceptr, bytes: usize, stream: CUstream);
    fn cuMemcpyPeerAsync(
        target: CUdeviceptr, target_context: CUcontext, source: CUdeviceptr, source_context: CUcontext,
        bytes: usize, stream: CUstream,
    );
    fn cuMemsetD8Async(target: CUdeviceptr, value: c_uchar, count: usize, stream: CUstream);
    fn cuMemsetD16Async(target: CUdeviceptr, value: c_ushort, count: usize, stream: CUstream);
    fn cuMemsetD32Async(target: CUdeviceptr, value: c_uint, count: usize, stream: CUstream);
    fn cuModuleLoadData(module: *mut CUmodule, image: *const c_void);
    fn cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char);
    fn cuLaunchKernel(
        function: CUfunction, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint, block_x: c_uint, block_y: c_uint,
        block_z: c_uint, shared_bytes: c_uint, stream: CUstream, arguments: *mut *mut c_void,
        extra: *mut *mut c_void,
    );
});

/// A driver that has started.
pub struct Started {
    pub driver: Driver,
    /// The newest CUDA that it supports: 12080 for 12.8.
    pub version: c_int,
    pub devices: usize,
}

/// The error says why no GPU can be used.
pub fn start() -> Result<Started> {
    let unavailable = |text| Error::new(Kind::DeviceUnavailable, text);
    let lacks =
        |name| unavailable(format!("the NVIDIA driver has no function {name}. Update or reinstall it."));
    let library = Library::open("libcuda.so.1".as_ref())
        .map_err(|reason| unavailable(format!("no NVIDIA driver could be loaded ({reason}).")))?;

    // The version comes first, because it explains why an old driver lacks functions.
    let (mut version, mut devices) = (0, 0);
    // SAFETY: the pointer is to a local.
    let asked = unsafe { Versioned::resolve(&library).map_err(lacks)?.cuDriverGetVersion(&mut version) };
    if asked.code == codes::SUCCESS && version < OLDEST_VERSION {
        let (major, minor) = (version / 1000, version % 1000 / 10);
        return Err(unavailable(format!(
            "the NVIDIA driver is too old: it supports CUDA {major}.{minor}, and mxkeel needs 12.0. \
             Install driver 525 or newer."
        )));
    }
    let driver = Driver::resolve(&library).map_err(lacks)?;
    let check = |status: Status| match status.code {
        codes::SUCCESS | codes::NO_DEVICE => Ok(status.code == codes::SUCCESS),
        codes::OUT_OF_MEMORY => {
            Err(Error::new(Kind::OutOfMemory, format!("out of memory: {}", driver.describe(status))))
        }
        _ => Err(unavailable(format!("the NVIDIA driver did not start: {}", driver.describe(status)))),
    };
    // SAFETY: the flags must be zero, and the pointer is to a local.
    let found =
        unsafe { check(asked)? && check(driver.cuInit(0))? && check(driver.cuDeviceGetCount(&mut devices))? };
    if !found || devices <= 0 {
        let text = "the NVIDIA driver finds no GPU. Check nvidia-smi and CUDA_VISIBLE_DEVICES.";
        return Err(unavailable(text.into()));
    }
    Ok(Started { driver, version, devices: devices as usize })
}

impl Driver {
    /// Whole sentences about a failed call.
    pub fn describe(&self, Status { function, code }: Status) -> String {
        let mut text = std::ptr::null();
        // SAFETY: the driver stores a static C string, or null for a code that it doesn't know.
        let meaning = unsafe {
            let known =
                self.cuGetErrorString(code as c_uint, &mut text).code == codes::SUCCESS && !text.is_null();
            if known { CStr::from_ptr(text).to_string_lossy() } else { "unknown".into() }
        };
        format!("{function} gave CUDA error {code} ({meaning}).{}", codes::advice(code))
    }
}
