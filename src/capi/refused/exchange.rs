//! Sharing memory and work with other libraries.

use super::*;

const PLUGINS: &str = "libraries built against the C++ internals of MXNet can not be loaded";
const DLPACK: &str = "exporting by DLPack is not implemented";
const ENGINE: &str = "pushing work to the engine is not implemented";

/// Always fails: libraries built against the C++ internals of MXNet can not be loaded.
#[unsafe(no_mangle)]
pub extern "C" fn MXLoadLib(path: *const c_char, verbose: c_uint) -> c_int {
    refuse("MXLoadLib", PLUGINS)
}

/// Always fails: exporting by DLPack is not implemented.
#[unsafe(no_mangle)]
pub extern "C" fn MXNDArrayToDLPack(handle: NDArrayHandle, out_dlpack: *mut DLManagedTensorHandle) -> c_int {
    refuse("MXNDArrayToDLPack", DLPACK)
}

/// Always fails: exporting by DLPack is not implemented.
#[unsafe(no_mangle)]
pub extern "C" fn MXNDArrayCallDLPackDeleter(dlpack: DLManagedTensorHandle) -> c_int {
    refuse("MXNDArrayCallDLPackDeleter", DLPACK)
}

/// Always fails: pushing work to the engine is not implemented.
#[unsafe(no_mangle)]
pub extern "C" fn MXEnginePushAsync(
    async_func: EngineAsyncFunc,
    func_param: *mut c_void,
    deleter: EngineFuncParamDeleter,
    ctx_handle: ContextHandle,
    const_vars_handle: EngineVarHandle,
    num_const_vars: c_int,
    mutable_vars_handle: EngineVarHandle,
    num_mutable_vars: c_int,
    prop_handle: EngineFnPropertyHandle,
    priority: c_int,
    opr_name: *const c_char,
    wait: bool,
) -> c_int {
    refuse("MXEnginePushAsync", ENGINE)
}

/// Always fails: pushing work to the engine is not implemented.
#[unsafe(no_mangle)]
pub extern "C" fn MXEnginePushSync(
    sync_func: EngineSyncFunc,
    func_param: *mut c_void,
    deleter: EngineFuncParamDeleter,
    ctx_handle: ContextHandle,
    const_vars_handle: EngineVarHandle,
    num_const_vars: c_int,
    mutable_vars_handle: EngineVarHandle,
    num_mutable_vars: c_int,
    prop_handle: EngineFnPropertyHandle,
    priority: c_int,
    opr_name: *const c_char,
) -> c_int {
    refuse("MXEnginePushSync", ENGINE)
}

/// Always fails: pushing work to the engine is not implemented.
#[unsafe(no_mangle)]
pub extern "C" fn MXEnginePushAsyncND(
    async_func: EngineAsyncFunc,
    func_param: *mut c_void,
    deleter: EngineFuncParamDeleter,
    ctx_handle: ContextHandle,
    const_nds_handle: *mut NDArrayHandle,
    num_const_nds: c_int,
    mutable_nds_handle: *mut NDArrayHandle,
    num_mutable_nds: c_int,
    prop_handle: EngineFnPropertyHandle,
    priority: c_int,
    opr_name: *const c_char,
    wait: bool,
) -> c_int {
    refuse("MXEnginePushAsyncND", ENGINE)
}

/// Always fails: pushing work to the engine is not implemented.
#[unsafe(no_mangle)]
pub extern "C" fn MXEnginePushSyncND(
    sync_func: EngineSyncFunc,
    func_param: *mut c_void,
    deleter: EngineFuncParamDeleter,
    ctx_handle: ContextHandle,
    const_nds_handle: *mut NDArrayHandle,
    num_const_nds: c_int,
    mutable_nds_handle: *mut NDArrayHandle,
    num_mutable_nds: c_int,
    prop_handle: EngineFnPropertyHandle,
    priority: c_int,
    opr_name: *const c_char,
) -> c_int {
    refuse("MXEnginePushSyncND", ENGINE)
}

/// Always fails: libraries built against the C++ internals of MXNet can not be loaded.
#[unsafe(no_mangle)]
pub extern "C" fn MXTVMBridge(pregister: *mut c_void) -> c_int {
    refuse("MXTVMBridge", PLUGINS)
}
