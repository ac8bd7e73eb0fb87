//! The types of the C API. They are written out, not made by a macro, so that cbindgen sees them.
#![allow(non_camel_case_types)]

use std::ffi::{c_char, c_int, c_void};

use super::handles::{Handle, HandleKind};

pub type mx_uint = u32;
#[allow(dead_code)]
pub type mx_float = f32;
#[allow(dead_code)]
pub type AtomicSymbolHandle = *mut c_void;
pub type nn_uint = std::ffi::c_uint;
pub type dim_t = i64;

/// An array. Free it with `MXNDArrayFree`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct NDArrayHandle(pub *mut c_void);

/// A graph with a list of outputs. Free it with `MXSymbolFree`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct SymbolHandle(pub *mut c_void);

/// A symbol bound to arrays. Free it with `MXExecutorFree`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct ExecutorHandle(pub *mut c_void);

/// A symbol that is called like an operator. Free it with `MXFreeCachedOp`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct CachedOpHandle(pub *mut c_void);

/// A model with its weights, for inference. Free it with `MXPredFree`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct PredictorHandle(pub *mut c_void);

/// The arrays of a .params file. Free it with `MXNDListFree`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct NDListHandle(pub *mut c_void);

/// A domain, task, frame, event or counter of the profiler. Free it with `MXProfileDestroyHandle`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct ProfileHandle(pub *mut c_void);

/// A key-value store of parameters. Free it with `MXKVStoreFree`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct KVStoreHandle(pub *mut c_void);

/// A data iterator. Free it with `MXDataIterFree`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct DataIterHandle(pub *mut c_void);

/// An open RecordIO file. Free it with `MXRecordIOReaderFree` or `MXRecordIOWriterFree`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct RecordIOHandle(pub *mut c_void);

/// An integer or a tuple made by a packed function. Free it with `MXNetObjectFree`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct MXNetObjectHandle(pub *mut c_void);

/// An operator. It belongs to the library, and never changes.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct AtomicSymbolCreator(pub *mut c_void);

/// An operator; the same values as `AtomicSymbolCreator`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct OpHandle(pub *mut c_void);

/// A type of data iterator. It belongs to the library.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct DataIterCreator(pub *mut c_void);

/// A packed function. It belongs to the library.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct MXNetFunctionHandle(pub *mut c_void);

macro_rules! owned_handles {
    ($($handle:ident: $kind:ident, $object:ty;)+) => {$(
        impl Handle for $handle {
            type Object = $object;
            const KIND: HandleKind = HandleKind::$kind;
            fn from_bits(bits: usize) -> Self {
                Self(std::ptr::without_provenance_mut(bits))
            }
            fn bits(self) -> usize {
                self.0.addr()
            }
        }
    )+};
}

owned_handles! {
    NDArrayHandle: Array, crate::autograd::NDArray;
    SymbolHandle: Symbol, crate::sync::Lock<crate::graph::Symbol>;
    ExecutorHandle: Executor, crate::runners::Executor;
    CachedOpHandle: CachedOp, crate::runners::CachedOp;
    PredictorHandle: Predictor, super::predict::PredictorObject;
    NDListHandle: ArrayList, super::predict::FloatArrays;
    DataIterHandle: DataIter, crate::io::DataIter;
    RecordIOHandle: RecordFile, crate::io::RecordFile;
    KVStoreHandle: KVStore, crate::kvstore::KVStore;
    ProfileHandle: Probe, crate::profiler::Probe;
    MXNetObjectHandle: Object, super::packed::Object;
}

// Pointers to structures of the caller's.
pub type ContextHandle = *const c_void;
pub type EngineFnPropertyHandle = *const c_void;
pub type DLManagedTensorHandle = *mut c_void;

// The handles of features that are not implemented. The library never gives one out.
pub type FunctionHandle = *const c_void;
pub type RtcHandle = *mut c_void;
pub type CudaModuleHandle = *mut c_void;
pub type CudaKernelHandle = *mut c_void;
pub type EngineVarHandle = *mut c_void;
pub type GraphHandle = *mut c_void;

pub type EngineAsyncFunc = Option<unsafe extern "C" fn(*mut c_void, *mut c_void, *mut c_void)>;
pub type EngineSyncFunc = Option<unsafe extern "C" fn(*mut c_void, *mut c_void)>;
pub type EngineFuncParamDeleter = Option<unsafe extern "C" fn(*mut c_void)>;

/// Gets a value's name, a new handle for it that the callback must free, and the callback's own pointer.
pub type ExecutorMonitorCallback = Option<unsafe extern "C" fn(*const c_char, NDArrayHandle, *mut c_void)>;
/// As `ExecutorMonitorCallback`.
pub type PredMonitorCallback = Option<unsafe extern "C" fn(*const c_char, NDArrayHandle, *mut c_void)>;
/// Gets a value's name, its operator's name, and a new handle for it that the callback must free.
pub type CachedOpMonitorCallback = Option<unsafe extern "C" fn(*const c_char, *const c_char, NDArrayHandle)>;

/// Updates `local` from the pushed sum `recv`. It must free both handles.
pub type MXKVStoreUpdater =
    Option<unsafe extern "C" fn(key: c_int, recv: NDArrayHandle, local: NDArrayHandle, handle: *mut c_void)>;
/// As `MXKVStoreUpdater`, for string keys.
pub type MXKVStoreStrUpdater = Option<
    unsafe extern "C" fn(key: *const c_char, recv: NDArrayHandle, local: NDArrayHandle, handle: *mut c_void),
>;
pub type MXKVStoreServerController =
    Option<unsafe extern "C" fn(head: c_int, body: *const c_char, controller_handle: *mut c_void)>;
