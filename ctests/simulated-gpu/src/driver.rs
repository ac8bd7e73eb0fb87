//! The functions of `cuda.h` that mxkeel uses.

use std::ffi::{CStr, c_char, c_int, c_uchar, c_uint, c_ushort, c_void};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use crate::machine::{
    CURRENT, Device, FORKS, IS_COMPILING, Machine, OWNER, Object, Pinned, STALLS_COMPILER, Stream, Work,
    call, in_context, require,
};
use crate::ptx::{Launch, Module, Program};
use crate::{Code, Fault, code};

pub type CUcontext = *mut c_void;
pub type CUstream = *mut c_void;
pub type CUevent = *mut c_void;
pub type CUmodule = *mut c_void;
pub type CUfunction = *mut c_void;
pub type CUdevice = c_int;
pub type CUdeviceptr = u64;
#[allow(non_camel_case_types)]
pub type CUpointer_attribute = c_uint;
#[allow(non_camel_case_types)]
pub type CUdevice_attribute = c_uint;

/// A module can't be loaded on a device with less than this free.
const MODULE_ROOM: usize = 1 << 20;
/// A larger copy from pageable memory waits for its stream, as it does when a real staging buffer fills.
const STAGING_BYTES: usize = 4 << 20;

/// Where a function stores a result: null, or a place that the caller keeps valid for the call.
pub type Out<'a, T> = Option<&'a mut T>;

pub(crate) fn store<T>(place: Out<T>, value: T) -> Result<(), Code> {
    place.map(|place| *place = value).ok_or(code::INVALID_VALUE)
}

#[unsafe(no_mangle)]
pub extern "C" fn cuDriverGetVersion(version: Out<c_int>) -> c_int {
    call("cuDriverGetVersion", |machine| store(version, machine.version))
}

#[unsafe(no_mangle)]
pub extern "C" fn cuInit(flags: c_uint) -> c_int {
    call("cuInit", |machine| {
        require(flags == 0, code::INVALID_VALUE)?;
        require(!machine.devices.is_empty(), code::NO_DEVICE)?;
        extern "C" fn count_fork() {
            FORKS.fetch_add(1, SeqCst);
        }
        if OWNER.swap(std::process::id(), SeqCst) == 0 {
            // SAFETY: this library is never unloaded.
            unsafe { libc::pthread_atfork(None, Some(count_fork), None) };
        }
        Ok(())
    })
}

/// It is not counted, and never fails on purpose.
#[unsafe(no_mangle)]
pub extern "C" fn cuGetErrorString(error: c_uint, text: Out<*const c_char>) -> c_int {
    let meaning = match error as Code {
        code::INVALID_VALUE => c"invalid argument",
        code::OUT_OF_MEMORY => c"out of memory",
        code::NOT_INITIALIZED => c"initialization error",
        code::DEINITIALIZED => c"driver shutting down",
        code::INVALID_CONTEXT => c"invalid context",
        code::INVALID_PTX => c"invalid PTX",
        code::INVALID_HANDLE => c"invalid handle",
        code::ILLEGAL_ADDRESS => c"illegal address",
        code::MISALIGNED_ADDRESS => c"misaligned address",
        code::LAUNCH_FAILED => c"launch failure",
        _ => return store(text, std::ptr::null()).err().unwrap_or(code::INVALID_VALUE),
    };
    store(text, meaning.as_ptr()).err().unwrap_or(0)
}

#[unsafe(no_mangle)]
pub extern "C" fn cuDeviceGetCount(count: Out<c_int>) -> c_int {
    call("cuDeviceGetCount", |machine| store(count, machine.devices.len() as c_int))
}

#[unsafe(no_mangle)]
pub extern "C" fn cuDeviceGet(device: Out<CUdevice>, ordinal: c_int) -> c_int {
    call("cuDeviceGet", |machine| {
        require((ordinal as usize) < machine.devices.len(), code::INVALID_DEVICE)?;
        store(device, ordinal)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuDeviceGetName(name: *mut c_char, room: c_int, device: CUdevice) -> c_int {
    const NAME: &CStr = c"Simulated GPU";
    call("cuDeviceGetName", |machine| {
        require((device as usize) < machine.devices.len(), code::INVALID_DEVICE)?;
        require(!name.is_null() && room > 0, code::INVALID_VALUE)?;
        // SAFETY: the caller has that much room.
        unsafe { name.copy_from(NAME.as_ptr(), (NAME.count_bytes() + 1).min(room as usize)) };
        Ok(())
    })
}

/// Knows only the compute capability.
#[unsafe(no_mangle)]
pub extern "C" fn cuDeviceGetAttribute(
    value: Out<c_int>,
    attribute: CUdevice_attribute,
    device: CUdevice,
) -> c_int {
    call("cuDeviceGetAttribute", |machine| {
        require((device as usize) < machine.devices.len(), code::INVALID_DEVICE)?;
        match attribute {
            75 => store(value, machine.capability / 10),
            76 => store(value, machine.capability % 10),
            _ => Err(code::NOT_SUPPORTED),
        }
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuDevicePrimaryCtxRetain(context: Out<CUcontext>, device: CUdevice) -> c_int {
    call("cuDevicePrimaryCtxRetain", |machine| {
        machine.devices.get_mut(device as usize).ok_or(code::INVALID_DEVICE)?.retained = true;
        store(context, (device as usize + 1) as CUcontext)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuCtxGetCurrent(context: Out<CUcontext>) -> c_int {
    call("cuCtxGetCurrent", |_| store(context, CURRENT.get().map_or(0, |device| device + 1) as CUcontext))
}

#[unsafe(no_mangle)]
pub extern "C" fn cuCtxSetCurrent(context: CUcontext) -> c_int {
    call("cuCtxSetCurrent", |machine| {
        CURRENT.set(if context.is_null() { None } else { Some(machine.context(context)?) });
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuCtxEnablePeerAccess(peer: CUcontext, flags: c_uint) -> c_int {
    in_context("cuCtxEnablePeerAccess", |machine, device| {
        let peer = machine.context(peer)?;
        require(flags == 0, code::INVALID_VALUE).and(require(peer != device, code::INVALID_CONTEXT))?;
        require(machine.has_peer_links, code::PEER_ACCESS_UNSUPPORTED)?;
        let peers = &mut machine.devices[device].peers;
        require(!peers.contains(&peer), code::PEER_ACCESS_ALREADY_ENABLED).map(|()| peers.push(peer))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuStreamCreate(stream: Out<CUstream>, flags: c_uint) -> c_int {
    in_context("cuStreamCreate", |machine, device| {
        require(flags <= 1, code::INVALID_VALUE)?;
        machine.streams.push(Stream { device, is_blocking: flags == 0, ..Stream::default() });
        store(stream, machine.create(device, Object::Stream(machine.streams.len() - 1)))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuStreamSynchronize(stream: CUstream) -> c_int {
    in_context("cuStreamSynchronize", |machine, device| {
        let stream = machine.stream(device, stream)?;
        machine.run_until(machine.end(stream));
        machine.alive()
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuEventCreate(event: Out<CUevent>, flags: c_uint) -> c_int {
    in_context("cuEventCreate", |machine, device| {
        require(flags < 8, code::INVALID_VALUE)?;
        store(event, machine.create(device, Object::Event(None)))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuEventRecord(event: CUevent, stream: CUstream) -> c_int {
    in_context("cuEventRecord", |machine, device| {
        let end = machine.stream(device, stream).map(|stream| machine.end(stream))?;
        let Object::Event(position) = machine.object(device, event)? else {
            return Err(code::INVALID_HANDLE);
        };
        *position = Some(end);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuStreamWaitEvent(stream: CUstream, event: CUevent, flags: c_uint) -> c_int {
    in_context("cuStreamWaitEvent", |machine, device| {
        require(flags == 0, code::INVALID_VALUE)?;
        let stream = machine.stream(device, stream)?;
        let &mut (_, Object::Event(position)) = machine.any_object(event)? else {
            return Err(code::INVALID_HANDLE);
        };
        position.into_iter().for_each(|position| machine.enqueue(stream, Work::Await(position)));
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuMemGetInfo_v2(free: Out<usize>, total: Out<usize>) -> c_int {
    in_context("cuMemGetInfo_v2", |machine, device| {
        store(free, machine.devices[device].free()).and(store(total, machine.devices[device].capacity))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuMemAlloc_v2(address: Out<CUdeviceptr>, bytes: usize) -> c_int {
    in_context("cuMemAlloc_v2", |machine, device| {
        let device = &mut machine.devices[device];
        require(bytes > 0 && address.is_some(), code::INVALID_VALUE)?;
        require(bytes <= device.free(), code::OUT_OF_MEMORY)?;
        let region = device.memory.map(bytes)?;
        device.allocated += bytes;
        store(address, region.start)
    })
}

/// It doesn't wait for queued work, which then faults if it uses the memory.
#[unsafe(no_mangle)]
pub extern "C" fn cuMemFree_v2(address: CUdeviceptr) -> c_int {
    in_context("cuMemFree_v2", |machine, device| {
        let device = &mut machine.devices[device];
        device.allocated -= device.memory.unmap(address).ok_or(code::INVALID_VALUE)?;
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuMemHostRegister_v2(start: *mut c_void, bytes: usize, flags: c_uint) -> c_int {
    in_context("cuMemHostRegister_v2", |machine, _| {
        let start = start as usize;
        require(start != 0 && bytes > 0 && flags < 16, code::INVALID_VALUE)?;
        let overlaps =
            machine.is_pinned(start) || machine.pinned.range(start..start + bytes).next().is_some();
        require(!overlaps, code::ALREADY_REGISTERED)?;
        machine.pinned.insert(start, Pinned { len: bytes, forks: FORKS.load(SeqCst) });
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuMemHostUnregister(start: *mut c_void) -> c_int {
    in_context("cuMemHostUnregister", |machine, _| {
        machine.pinned.remove(&(start as usize)).map(drop).ok_or(code::NOT_REGISTERED)
    })
}

/// Knows only the memory type.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuPointerGetAttribute(
    value: *mut c_void,
    attribute: CUpointer_attribute,
    address: CUdeviceptr,
) -> c_int {
    const MEMORY_TYPE: c_uint = 2;
    call("cuPointerGetAttribute", |machine| {
        require(attribute == MEMORY_TYPE, code::NOT_SUPPORTED)?;
        let on_device = machine.devices.iter().any(|device| device.memory.find(address, 1).is_ok());
        require(on_device || machine.is_pinned(address as usize), code::INVALID_VALUE)?;
        // SAFETY: the caller has room for this attribute, an unsigned int.
        store(unsafe { value.cast::<c_uint>().as_mut() }, if on_device { 2 } else { 1 })
    })
}

/// One end of a copy.
#[derive(Clone, Copy)]
enum End {
    Host(usize),
    Device(usize, CUdeviceptr),
}

impl End {
    fn find(self, devices: &[Device], bytes: usize) -> Result<*mut u8, Fault> {
        match self {
            Self::Host(address) => Ok(address as *mut u8),
            Self::Device(device, address) => devices[device].memory.find(address, bytes),
        }
    }
}

/// A host end must stay valid until the copy has run, unless it is a pageable source.
unsafe fn copy(
    machine: &mut Machine,
    stream: usize,
    target: End,
    source: End,
    bytes: usize,
) -> Result<(), Code> {
    if bytes == 0 {
        return Ok(());
    }
    let find = |end: End| end.find(&machine.devices, bytes).map_err(|_| code::INVALID_VALUE);
    let (to, from) = (find(target)?, find(source)?);
    require(
        !to.is_null() && !from.is_null() && to.addr().abs_diff(from.addr()) >= bytes,
        code::INVALID_VALUE,
    )?;
    for end in [target, source] {
        if let End::Host(address) = end
            && machine.pinned_at(address).is_some_and(|range| range.forks != FORKS.load(SeqCst))
        {
            eprintln!("simulated GPU: {address:#x} was pinned before a fork, and may be another page by now");
            return Err(code::INVALID_VALUE);
        }
    }
    let pageable = matches!(source, End::Host(address) if !machine.is_pinned(address));
    // SAFETY: the caller vouches for a host end, and `find` for a device end.
    unsafe {
        let staged =
            (pageable && bytes <= STAGING_BYTES).then(|| std::slice::from_raw_parts(from, bytes).to_vec());
        machine.submit(stream, move |devices| {
            let from =
                staged.as_ref().map_or(source.find(devices, bytes)?.cast_const(), |staged| staged.as_ptr());
            target.find(devices, bytes).map(|to| to.copy_from(from, bytes))
        });
    }
    if pageable && bytes > STAGING_BYTES {
        machine.run_until(machine.end(stream));
    }
    Ok(())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuMemcpyHtoDAsync_v2(
    target: CUdeviceptr,
    source: *const c_void,
    bytes: usize,
    stream: CUstream,
) -> c_int {
    in_context("cuMemcpyHtoDAsync_v2", |machine, device| {
        let stream = machine.stream(device, stream)?;
        // SAFETY: the caller's contract is that of `copy`.
        unsafe { copy(machine, stream, End::Device(device, target), End::Host(source as usize), bytes) }
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuMemcpyDtoHAsync_v2(
    target: *mut c_void,
    source: CUdeviceptr,
    bytes: usize,
    stream: CUstream,
) -> c_int {
    in_context("cuMemcpyDtoHAsync_v2", |machine, device| {
        let stream = machine.stream(device, stream)?;
        // SAFETY: the caller's contract is that of `copy`.
        unsafe { copy(machine, stream, End::Host(target as usize), End::Device(device, source), bytes) }
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuMemcpyDtoDAsync_v2(
    target: CUdeviceptr,
    source: CUdeviceptr,
    bytes: usize,
    stream: CUstream,
) -> c_int {
    in_context("cuMemcpyDtoDAsync_v2", |machine, device| {
        let stream = machine.stream(device, stream)?;
        // SAFETY: neither end is on the host.
        unsafe { copy(machine, stream, End::Device(device, target), End::Device(device, source), bytes) }
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuMemcpyPeerAsync(
    target: CUdeviceptr,
    target_context: CUcontext,
    source: CUdeviceptr,
    source_context: CUcontext,
    bytes: usize,
    stream: CUstream,
) -> c_int {
    in_context("cuMemcpyPeerAsync", |machine, device| {
        let (to, from) = (machine.context(target_context)?, machine.context(source_context)?);
        let stream = machine.stream(device, stream)?;
        // SAFETY: neither end is on the host.
        unsafe { copy(machine, stream, End::Device(to, target), End::Device(from, source), bytes) }
    })
}

fn fill<T: Copy + Send + 'static>(
    name: &'static str,
    target: CUdeviceptr,
    value: T,
    count: usize,
    stream: CUstream,
) -> c_int {
    in_context(name, |machine, device| {
        let (stream, bytes) = (machine.stream(device, stream)?, count.saturating_mul(size_of::<T>()));
        let allocated = machine.devices[device].memory.find(target, bytes).is_ok();
        require(allocated && target.is_multiple_of(size_of::<T>() as u64), code::INVALID_VALUE)?;
        machine.submit(stream, move |devices| {
            let start = devices[device].memory.find(target, bytes)?;
            // SAFETY: the range is allocated and aligned.
            unsafe { std::slice::from_raw_parts_mut(start.cast(), count) }.fill(value);
            Ok(())
        });
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuMemsetD8Async(
    target: CUdeviceptr,
    value: c_uchar,
    count: usize,
    stream: CUstream,
) -> c_int {
    fill("cuMemsetD8Async", target, value, count, stream)
}

#[unsafe(no_mangle)]
pub extern "C" fn cuMemsetD16Async(
    target: CUdeviceptr,
    value: c_ushort,
    count: usize,
    stream: CUstream,
) -> c_int {
    fill("cuMemsetD16Async", target, value, count, stream)
}

#[unsafe(no_mangle)]
pub extern "C" fn cuMemsetD32Async(
    target: CUdeviceptr,
    value: c_uint,
    count: usize,
    stream: CUstream,
) -> c_int {
    fill("cuMemsetD32Async", target, value, count, stream)
}

fn refuse(reason: String) -> Code {
    eprintln!("simulated GPU: {reason}");
    code::INVALID_PTX
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuModuleLoadData(module: Out<CUmodule>, image: *const c_void) -> c_int {
    while STALLS_COMPILER.load(SeqCst) {
        IS_COMPILING.store(true, SeqCst);
        std::thread::sleep(Duration::from_millis(1));
    }
    IS_COMPILING.store(false, SeqCst);
    in_context("cuModuleLoadData", |machine, device| {
        require(!image.is_null(), code::INVALID_VALUE)?;
        require(machine.devices[device].free() >= MODULE_ROOM, code::OUT_OF_MEMORY)?;
        // SAFETY: a PTX image is a C string. The copy is leaked, because modules are never unloaded.
        let text = unsafe { CStr::from_ptr(image.cast()) }.to_string_lossy().into_owned().leak();
        let target = text.split_once(".target sm_").and_then(|(_, rest)| rest.split_whitespace().next());
        let target = target.and_then(|digits| digits.parse::<c_int>().ok());
        require(target.is_some_and(|target| target <= machine.capability), code::INVALID_PTX)?;
        let loaded = Module::load(text, &mut machine.devices[device].memory).map_err(refuse)?;
        store(module, machine.create(device, Object::Module(Box::new(loaded))))
    })
}

/// Decodes the kernel, so this is where an unknown instruction is refused.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuModuleGetFunction(
    function: Out<CUfunction>,
    module: CUmodule,
    name: *const c_char,
) -> c_int {
    in_context("cuModuleGetFunction", |machine, device| {
        require(!name.is_null(), code::INVALID_VALUE)?;
        // SAFETY: the name is a C string.
        let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
        let Object::Module(module) = machine.object(device, module)? else {
            return Err(code::INVALID_HANDLE);
        };
        let program = Program::decode(module, module.entry(&name).ok_or(code::NOT_FOUND)?).map_err(refuse)?;
        store(function, machine.create(device, Object::Function(Arc::new(program))))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuLaunchKernel(
    function: CUfunction,
    grid_x: c_uint,
    grid_y: c_uint,
    grid_z: c_uint,
    block_x: c_uint,
    block_y: c_uint,
    block_z: c_uint,
    shared_bytes: c_uint,
    stream: CUstream,
    arguments: *mut *mut c_void,
    extra: *mut *mut c_void,
) -> c_int {
    in_context("cuLaunchKernel", |machine, device| {
        let stream = machine.stream(device, stream)?;
        let Object::Function(program) = machine.object(device, function)? else {
            return Err(code::INVALID_HANDLE);
        };
        let program = Arc::clone(program);
        require(extra.is_null(), code::NOT_SUPPORTED)?;
        require(!arguments.is_null() || program.parameters.is_empty(), code::INVALID_VALUE)?;
        let mut parameters = Vec::new();
        for (index, place) in program.parameters.iter().enumerate() {
            parameters.resize(place.start, 0);
            // SAFETY: the caller passes a pointer to a value for each parameter.
            parameters.extend(unsafe {
                std::slice::from_raw_parts((*arguments.add(index)).cast::<u8>(), place.len())
            });
        }
        let launch = Launch {
            grid: [grid_x, grid_y, grid_z],
            block: [block_x, block_y, block_z],
            shared_bytes: shared_bytes as usize,
            parameters,
        };
        require(launch.is_within_limits(&program), code::INVALID_VALUE)?;
        machine.compute(stream, move |devices| launch.run(&program, &devices[device].memory));
        Ok(())
    })
}
