"""The functions that include/ declares, and valid arguments for each, made from types and names."""

import contextlib
import ctypes
import os
import re
from typing import NamedTuple

import mxnet as mx
from mxnet.ndarray.ndarray import DLManagedTensor

from harness import images, library, native

INTEGERS = {
    "bool": ctypes.c_bool,
    "int": ctypes.c_int,
    "int64_t": ctypes.c_int64,
    "dim_t": ctypes.c_int64,
    "size_t": ctypes.c_uint64,
    "uint64_t": ctypes.c_uint64,
    **dict.fromkeys(["uint32_t", "mx_uint", "nn_uint", "unsigned int"], ctypes.c_uint32),
}


class Parameter(NamedTuple):
    name: str
    base: str
    """The type, less its stars and qualifiers."""
    stars: int


def _parse():
    text = "".join(path.read_text() for path in sorted(native.INCLUDE.rglob("*.h")))
    text = re.sub(r"/\*.*?\*/|//[^\n]*|DEFAULT\(\w+\)", "", text, flags=re.S)
    functions = {}
    for name, parameters in re.findall(r"\bint\s+((?:MX|NN)\w+)\(([^)]*)\);", text):
        functions[name] = []
        for declaration in parameters.split(",") if parameters != "void" else []:
            words = re.findall(r"\w+", re.sub(r"\b(const|struct|union)\b", "", declaration))
            functions[name].append(
                Parameter(words[-1], " ".join(words[:-1]), declaration.count("*"))
            )
    return functions, set(re.findall(r"typedef [^;(]*\(\*(\w+)\)", text))


FUNCTIONS, CALLBACK_TYPES = _parse()
_CALLERS_STRUCTURES = (
    "DLManagedTensorHandle",
    "ContextHandle",
    "EngineFnPropertyHandle",
    "EngineVarHandle",
)


def is_handle(parameter):
    is_callers = parameter.base in CALLBACK_TYPES or parameter.base in _CALLERS_STRUCTURES
    return parameter.base.endswith(("Handle", "Creator")) and not is_callers


def is_length(parameter):
    """Whether the caller promises that another argument has this many elements."""
    return bool(re.search(r"num|len$|size$|ndim", parameter.name))


def reaches_outside(parameter):
    """A path or a descriptor, which must stay one that the sweep made itself."""
    return parameter.name in ("fname", "uri", "path", "shared_id", "shared_pid")


class World:
    """Fresh objects around the model `relu(data)`, where `data` has one element."""

    def __init__(self, folder):
        self.folder, self.kept = folder, []
        self.symbol = mx.sym.relu(mx.sym.var("data"), name="y")
        self.symbol.save(str(folder / "symbol"))
        mx.nd.save(str(folder / "arrays"), {"arg:data": mx.nd.ones(1)})
        self.json, self.weights = (folder / "symbol").read_bytes(), (folder / "arrays").read_bytes()
        self.array_bytes = bytes(mx.nd.ones(1).__getstate__()["handle"])

    def keep(self, thing):
        self.kept.append(thing)
        return thing

    def created(self, function, *before, after=()):
        handle = ctypes.c_void_p()
        library.call(function, *before, ctypes.byref(handle), *after)
        return handle.value

    def array(self, **options):
        return self.keep(mx.nd.ones(1, **options))

    def sparse(self):
        return self.keep(self.array().tostype("row_sparse")).handle.value

    def recorded(self):
        variable = self.array()
        variable.attach_grad()
        with mx.autograd.record():
            return self.keep(mx.nd.relu(variable)).handle.value

    def variable(self):
        variable = self.array()
        variable.attach_grad()
        return variable.handle.value

    def executor(self):
        executor = self.keep(self.symbol.simple_bind(mx.cpu(), data=(1,)))
        executor.forward(is_train=True, data=self.array())
        return executor.handle.value

    def store(self, key):
        store = self.keep(mx.kv.create("local"))
        if key is not None:
            store.init(key, self.array())
        return store.handle.value

    def predictor(self):
        names, shape = (ctypes.c_char_p * 1)(b"data"), (ctypes.c_uint32 * 2)(0, 1)
        model = self.json, self.weights, len(self.weights), 1, 0
        handle = self.created("MXPredCreate", *model, 1, names, shape, ctypes.byref(shape, 4))
        library.call("MXPredForward", ctypes.c_void_p(handle))
        return handle

    def probe(self, function):
        return self.created(function, ctypes.c_void_p(self.handle("ProfileHandle")), b"name")

    def profile_to_folder(self):
        mx.profiler.set_config(filename=self.folder / "written")
        return 1

    def table(self):
        (self.folder / "table").write_text("1\n2\n")
        return [bytes(self.folder / "table"), b"1", b"1"]

    def iterator(self):
        """It loads nothing ahead, which would look like a leak of whichever call came next."""
        settings = {"data_shape": 1, "batch_size": 1, "prefetch_buffer": 0}
        return self.keep(mx.io.CSVIter(data_csv=self.table()[0].decode(), **settings)).handle.value

    def records(self, role="Reader"):
        (self.folder / "records").write_bytes(images.records([b""]))
        return self.created(f"MXRecordIO{role}Create", bytes(self.folder / "records"))

    def shared(self):
        return self.array(ctx=mx.Context("cpu_shared"))

    def descriptor(self):
        """A duplicate, since the call takes it over."""
        return os.dup(self.shared()._to_shared_mem()[1])

    def entry(self, function):
        count, entries = ctypes.c_uint(), ctypes.POINTER(ctypes.c_void_p)()
        library.call(function, ctypes.byref(count), ctypes.byref(entries))
        return entries[0]

    def handle(self, kind):
        """A live handle, or None for a kind that the library never gives out."""
        count = ctypes.byref(ctypes.c_uint32())
        makers = {
            "NDArrayHandle": lambda: self.array().handle.value,
            "SymbolHandle": lambda: self.keep(self.symbol.__copy__()).handle.value,
            "CachedOpHandle": lambda: self.keep(mx.nd.CachedOp(self.symbol)).handle.value,
            "ExecutorHandle": self.executor,
            "KVStoreHandle": lambda: self.store(None),
            "DataIterHandle": self.iterator,
            "RecordIOHandle": self.records,
            "PredictorHandle": self.predictor,
            "NDListHandle": lambda: self.created(
                "MXNDListCreate", self.weights, len(self.weights), after=[count]
            ),
            "ProfileHandle": lambda: self.created("MXProfileCreateDomain", b"domain"),
            "OpHandle": lambda: library.operator_handle("relu").value,
            "AtomicSymbolCreator": lambda: library.operator_handle("relu").value,
            "DataIterCreator": lambda: self.entry("MXListDataIters"),
            "MXNetFunctionHandle": lambda: self.created("MXNetFuncGetGlobal", b"_Integer"),
        }
        return makers.get(kind, lambda: None)()

    def freed(self, kind):
        """A handle that has been freed, or None for a kind that never is."""
        renamed = {
            "RecordIO": "MXRecordIOReaderFree",
            "CachedOp": "MXFreeCachedOp",
            "Predictor": "MXPredFree",
            "Profile": "MXProfileDestroyHandle",
        }
        noun = kind.removesuffix("Handle")
        free, handle = renamed.get(noun, f"MX{noun}Free"), self.handle(kind)
        if handle is None or free not in FUNCTIONS:
            return None
        library.call(free, ctypes.c_void_p(handle))
        return handle

    def release(self):
        # A trial may have freed an object already, which its owner must then not try again.
        for thing in self.kept:
            if hasattr(thing, "handle") and hasattr(thing, "__del__"):
                with contextlib.suppress(mx.MXNetError):
                    thing.__del__()
                thing.handle = None
        self.kept.clear()
        mx.autograd.set_recording(False)

    def value(self, function, parameter):
        """A number, a handle or bytes, or a list of them for a pointer to such."""
        for pattern, hint in HINTS.items():
            if re.fullmatch(pattern, f"{function} {parameter.name}"):
                return hint(self) if callable(hint) else hint
        if reaches_outside(parameter):
            return bytes(self.folder / "written")
        if parameter.base in CALLBACK_TYPES:
            return ctypes.cast(_CALLBACK, ctypes.c_void_p).value
        if parameter.base == "char":
            return [b"data", [b"data"], [None]][parameter.stars - 1]
        if is_handle(parameter) and parameter.stars < 2:
            handle = self.handle(parameter.base)
            return [handle] if parameter.stars else handle
        if parameter.base in INTEGERS and parameter.stars < 2:
            return [1] if parameter.stars else 1
        return [0]


_CALLBACK = ctypes.CFUNCTYPE(ctypes.c_int)(lambda: 1)
_TWO_CALLBACKS = (ctypes.c_void_p * 2)(*[ctypes.cast(_CALLBACK, ctypes.c_void_p)] * 2)
_ELEMENT = ctypes.c_float()
_CPU = (ctypes.c_int * 2)(1, 0)


@ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3)
def _complete_at_once(_context, on_complete, _parameter):
    callback, *arguments = (ctypes.c_void_p * 3).from_address(on_complete)
    ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3)(callback)(*arguments, None)


# Of rank 0, with no deleter.
_DLPACK = DLManagedTensor((ctypes.addressof(_ELEMENT), (1, 0), 0, (2, 32, 1)))

# Where 1, "data" or any live object would not do: a pattern for "function parameter", and a value.
HINTS = {
    r"MXDataIterGetIndex out_index": [0],
    r"\w+ (dev_id|dev|index|out_index|idx|dtype|slice_begin|step|nth|aux_len|is_np_shape)": 0,
    r"\w+ (dtypes|stypes|arg_type_data|type_codes)": [0],
    r"MXExecutorBind\w* aux_states|MXOptimizeForBackend in_aux_handle": [None],
    r"\w+ (shape_idx|shape_indptr|arg_ind_ptr|ind_ptr)": [0, 1],
    r"\w+ num_ind_ptr": 2,
    r"\w+ quantized_dtype": b"auto",
    r"\w+ quantize_mode": b"full",
    r"\w+ quantize_granularity": b"tensor-wise",
    r"\w+ target_dtype": [2],
    r"\w+ (json|symbol_json_str)": lambda world: world.json,
    r"\w+ (param_bytes|nd_file_bytes|ndarray_buffer)": lambda world: world.weights,
    r"\w+ (param_size|nd_file_size)|MXNDArrayLoadFromBuffer size": lambda world: len(world.weights),
    r"MXNDArrayGetSharedMemHandle shared_p?id": [0],
    r"MXNDArrayGetSharedMemHandle handle": lambda world: world.shared().handle.value,
    r"\w+ shared_id": World.descriptor,
    r"\w+ shared_pid": lambda _: os.getpid(),
    r"MXNDArrayLoadFromRawBytes buf": lambda world: world.array_bytes,
    r"MXNDArrayLoadFromRawBytes size": lambda world: len(world.array_bytes),
    r"MXNDArrayLoad fname": lambda world: bytes(world.folder / "arrays"),
    r"MXSymbolCreateFromFile fname": lambda world: bytes(world.folder / "symbol"),
    r"MXNDArraySyncCopyFromNDArray i": -1,
    r"MXKeelSetMemoryLimit limit": b"1GiB",
    r"MXKeelGetStatistic name": b"live_bytes",
    r"MXKeelInjectFault place": b"thread_start",
    r"MXKeelGetOperatorSupport name|NNGetOpHandle op_name": b"relu",
    r"MXCreateCachedOpE[xX] keys": [b"static_alloc"],
    r"MXCreateCachedOpE[xX] vals": [b"1"],
    r"MXExecutorSimpleBind\w* grad_reqs": [b"write"],
    r"MXPredCreatePartialOut output_keys": [b"y"],
    r"\w+SymbolCompose sym": lambda world: world.created(
        "MXSymbolCreateAtomicSymbol", library.operator_handle("relu"), 0, None, None
    ),
    r"MXAutograd\w+ (output_handles)": lambda world: [world.recorded()],
    r"MXAutogradBackwardEx var_handles": lambda world: [world.variable()],
    r"MXAutogradGetSymbol handle": World.recorded,
    r"MXNDArray(Get|Set)Grad\w* handle": World.variable,
    r"MXCustomFunctionRecord callbacks": [2, *[ctypes.addressof(_TWO_CALLBACKS)] * 2],
    r"MXCustomFunctionRecord num_inputs": lambda _: mx.autograd.set_recording(True) or 1,
    r"MXNDArrayCreateSparse\w+ aux_type": [6],
    r"MXNDArrayGetAux\w+ handle": World.sparse,
    r"MXNDArrayGetAux\w+ i": 0,
    r"MXKVStorePullRowSparse\w* vals": lambda world: [world.sparse()],
    r"MXKVStorePullRowSparse\w* row_ids": lambda world: [world.keep(mx.nd.zeros(1)).handle.value],
    r"\w+ dlpack": ctypes.addressof(_DLPACK),
    r"MXEnginePush\w+ ctx_handle": ctypes.addressof(_CPU),
    r"MXEnginePush\w+ num_\w+_vars": 0,
    r"MXEnginePush\w+ async_func": ctypes.cast(_complete_at_once, ctypes.c_void_p).value,
    r"MXKVStoreSetGradientCompression keys": [b"type"],
    r"MXKVStoreSetGradientCompression vals": [b"2bit"],
    r"MXDataIterCreateIter num_param": 3,
    r"MXDataIterCreateIter keys": [b"data_csv", b"data_shape", b"batch_size"],
    r"MXDataIterCreateIter vals": World.table,
    r"MXRecordIOWriter\w+ handle": lambda world: world.records("Writer"),
    r"MXRecordIOReaderCreate uri": lambda world: bytes(world.folder / "arrays"),
    r"MXSet\w*ProfilerConfig keys": [b"filename"],
    r"MXSet\w*ProfilerConfig vals": lambda world: [bytes(world.folder / "written")],
    r"\w+ profile_process|MXSet\w*ProfilerState state": 0,
    r"MXDump\w*Profile finished": lambda world: world.profile_to_folder(),
    r"MXProfile\w+ duration_handle": lambda world: world.probe("MXProfileCreateTask"),
    r"MXProfile\w+ counter_handle": lambda world: world.probe("MXProfileCreateCounter"),
    r"MXProfileSetMarker scope": b"process",
    r"MXKeelGetMemorySnapshot out": lambda _: library.call("MXKeelSetMemoryHistory", 9) or [0],
    r"MXKVStoreCreate kind": b"local",
    r"MXKVStore(Push|Pull)\w*Ex handle": lambda world: world.store("data"),
    r"MXKVStore(Push|Pull)\w* handle": lambda world: world.store(1),
}


def to_c(parameter, value):
    """Lists get room to spare, since the call may write to them."""
    element = INTEGERS.get(parameter.base) if parameter.stars < 2 else None
    if isinstance(value, list):
        kind = ctypes.c_char_p if bytes in map(type, value) else element or ctypes.c_void_p
        return (kind * 16)(*value)
    if isinstance(value, bytes):
        return ctypes.c_char_p(value)
    return element(value) if element and not parameter.stars else ctypes.c_void_p(value)
