"""What the bindings of other languages do through the C API, and Python's frontend never does."""

import ctypes
import itertools
from ctypes import POINTER, byref, c_char_p, c_int, c_int64, c_size_t, c_uint, c_void_p

import mxnet as mx
import numpy as np
import pytest
from mxnet.base import c_array, c_handle_array, c_str_array
from mxnet.ndarray.ndarray import _new_empty_handle

from harness import library, models
from harness.library import call
from harness.oracle import assert_agrees
from harness.predictor import Predictor

nd, sym = mx.nd, mx.sym


def network():
    x = sym.FullyConnected(sym.var("data"), num_hidden=2, name="fc")
    return sym.SoftmaxOutput(sym.BatchNorm(x, name="bn"), name="out")


def placeholder():
    return nd.NDArray(_new_empty_handle())


def on_the_default_cpu(number):
    context, handle = mx.cpu(number), c_void_p()
    call("MXNDArrayCreateEx", c_array(c_uint, [2]), 1, 1, number, 0, 0, byref(handle))
    mx.random.seed(1, context)
    arrays = [nd.NDArray(handle), nd.ones(2, context), nd.sparse.zeros("csr", (2, 2), context)]
    arrays += sym.relu(sym.var("x")).simple_bind(context, x=(2,)).forward()
    return [str(array.context) for array in arrays]


@pytest.mark.parametrize("number", [-1, -7])
def test_a_negative_device_number_is_the_default_device(number):
    assert assert_agrees(on_the_default_cpu, number) == ["cpu(0)"] * 4


def numbered_keys():
    store, seen = mx.kv.create(), []
    updater = ctypes.CFUNCTYPE(None, c_int, *[c_void_p] * 3)(lambda key, *_: seen.append(key))
    store.init(["z", "a", "m"], [nd.ones(1)] * 3)
    store.init("b", nd.ones(1))
    call("MXKVStoreSetUpdater", store.handle, updater, None)
    for key in "abmz":
        store.push(key, nd.ones(1))
    return seen


def test_an_integer_updater_gets_string_keys_by_their_order():
    assert assert_agrees(numbered_keys) == [1, 3, 2, 0]


def trained_with_placeholders():
    symbol = sym.LinearRegressionOutput(sym.var("x") * sym.var("w"), sym.var("y"))
    values = [models.array((2, 3), seed) for seed in range(3)]
    gradients, executor = [placeholder(), nd.zeros((2, 3)), placeholder()], c_void_p()
    arrays = 3, c_handle_array(values), c_handle_array(gradients), c_array(c_uint, [0, 1, 0])
    call("MXExecutorBind", symbol.handle, 1, 0, *arrays, 0, None, byref(executor))
    call("MXExecutorForward", executor, 1)
    head = placeholder()
    call("MXExecutorBackward", executor, 1, c_handle_array([head]))
    nd.waitall()
    call("MXExecutorFree", executor)
    return gradients[1]


def test_placeholders_stand_for_gradients_that_nothing_uses():
    assert assert_agrees(trained_with_placeholders).all()


def test_a_placeholder_cannot_take_a_gradient():
    with pytest.raises(mx.MXNetError, match="placeholder"):
        sym.relu(sym.var("x")).bind(mx.cpu(), [nd.ones(2)], [placeholder()])


def test_autograd_takes_placeholders_too():
    x, w, gradient = nd.array([1, 2]), nd.array([3, 4]), nd.zeros(2)
    mx.autograd.mark_variables([x, w], [placeholder(), gradient], ["null", "write"])
    with mx.autograd.record():
        y = x * w
    y.backward(placeholder())
    assert gradient.asnumpy().tolist() == [1, 2]


def loaded_with(ending):
    handle = c_void_p()
    call("MXSymbolCreateFromJSON", network().tojson().encode() + ending, byref(handle))
    return sym.Symbol(handle).get_internals().list_outputs()[:4]


@pytest.mark.parametrize("ending", [b"\xff\x01", b"}", b'{"nodes": ['])
def test_bytes_after_the_json_are_not_read(ending):
    assert_agrees(loaded_with, ending)


def predicted_with_a_label_that_is_gone():
    symbol = sym.FullyConnected(sym.var("data"), num_hidden=2, name="fc")
    weights = {"fc_weight": models.array((2, 3)), "fc_bias": models.array(2)}
    first = Predictor.create(symbol, weights, data=(2, 3), label=(2,))
    before = first(data=np.ones((2, 3)))
    return before, first.reshaped(data=(1, 3), label=(1,))(data=[[1, 2, 3]])


def test_a_predictor_passes_over_a_shape_for_an_input_that_it_lacks():
    assert_agrees(predicted_with_a_label_that_is_gone)
    with pytest.raises(mx.MXNetError, match=r"shape of 'data'.*give it"):
        Predictor.create(sym.relu(sym.var("data")), {}, dtaa=(2, 3))


def test_a_handle_survives_a_double():
    objects = [nd.ones(1) for _ in range(3)] + [mx.sym.var("x"), mx.kv.create()]
    handles = [each.handle.value for each in objects]
    assert [int(float(handle)) for handle in handles] == handles


def test_a_call_that_succeeds_leaves_errno_alone(tmp_path):
    """Saving looks for a file that isn't there, and a large array for limits that may not be."""
    api, array, large = ctypes.CDLL(library.loaded_path(), use_errno=True), nd.ones(2), c_void_p()
    calls = [
        (api.MXNDArraySave, bytes(tmp_path / "new"), 1, c_handle_array([array]), None),
        (api.MXNDArrayCreate, c_array(c_uint, [16 << 20]), 1, 1, 0, 0, byref(large)),
        (api.MXNDArrayFree, large),
    ]
    for before, (function, *arguments) in zip([0, 77, 0], calls, strict=True):
        ctypes.set_errno(before)
        assert (function(*arguments), ctypes.get_errno()) == (0, before)


def shapes_asked_in_turn(function, kind):
    arrays, rank, found = [nd.ones((2, 3)), nd.ones((4, 5)), nd.ones((6, 7))], c_int(), []
    for array in arrays:
        found.append(POINTER(kind)())
        call(function, array.handle, byref(rank), byref(found[-1]))
    return [dims[:2] for dims in found]


@pytest.mark.parametrize(
    ("form", "kind"), [("", c_uint), ("Ex", c_int), ("Ex64", c_int64)], ids=["", "Ex", "Ex64"]
)
def test_an_arrays_shape_is_written_over_the_last_one(form, kind):
    assert assert_agrees(shapes_asked_in_turn, f"MXNDArrayGetShape{form}", kind) == [[6, 7]] * 3


def inferred_twice(function, size, dim):
    """Reads each list of the first answer after the second, from its first pointer alone."""
    symbol, answers = network(), []
    for batch in 4, 5:
        lists = [(size(), POINTER(c_int)(), POINTER(POINTER(dim))()) for _ in range(3)]
        given = 1, c_str_array(["data"]), c_array(dim, [0, 2]), c_array(dim, [batch, 3])
        call(function, symbol.handle, *given, *map(byref, itertools.chain(*lists)), byref(c_int()))
        answers.append(lists)
    return [starts[0][: sum(ranks[: count.value])] for count, ranks, starts in answers[0]]


@pytest.mark.parametrize("partial", ["", "Partial"])
@pytest.mark.parametrize(
    ("form", "size", "dim"),
    [("", c_uint, c_uint), ("Ex", c_uint, c_int), ("Ex64", c_size_t, c_int64)],
    ids=["", "Ex", "Ex64"],
)
def test_inferred_shapes_lie_in_one_buffer_that_is_reused(partial, form, size, dim):
    found = assert_agrees(inferred_twice, f"MXSymbolInferShape{partial}{form}", size, dim)
    assert found == [[5, 3, 2, 3, 2, 2, 2, 5], [5, 2], [2, 2]]


class CallbackList(ctypes.Structure):
    _fields_ = (("count", c_int), ("functions", c_void_p), ("states", c_void_p))


def test_the_texts_that_a_custom_operator_is_made_from_live_as_long_as_it_does():
    given, at_the_end = [], []
    lists = [c_array(c_char_p, names) for names in ([b"x", None], [b"y", None], [None])]

    @ctypes.CFUNCTYPE(c_int, POINTER(c_void_p), c_void_p)
    def give_names(out, names):
        out[0] = names
        return 1

    @ctypes.CFUNCTYPE(c_int, c_void_p)
    def delete(_):
        at_the_end.append([ctypes.string_at(text) for text in given.pop()])
        return 1

    functions = c_array(c_void_p, [ctypes.cast(f, c_void_p) for f in [delete] + [give_names] * 3])
    states = c_array(c_void_p, [None, *map(ctypes.addressof, lists)])

    @ctypes.CFUNCTYPE(c_int, c_void_p, c_int, *[POINTER(c_void_p)] * 2, POINTER(CallbackList))
    def create(op_type, count, keys, values, out):
        given.append([op_type, *keys[:count], *values[:count]])
        out[0] = CallbackList(4, ctypes.addressof(functions), ctypes.addressof(states))
        return 1

    call("MXCustomOpRegister", b"keeps_its_texts", create)
    symbol = sym.Custom(sym.var("x"), op_type="keeps_its_texts", factor="three")
    assert symbol.list_arguments() == ["x"]
    del symbol
    assert at_the_end
    assert all(texts == [b"keeps_its_texts", b"factor", b"three"] for texts in at_the_end)


def optimized(way, backend):
    net = mx.gluon.nn.HybridSequential(prefix="net_")
    with net.name_scope():
        net.add(mx.gluon.nn.Conv2D(4, 3), mx.gluon.nn.BatchNorm(), mx.gluon.nn.Activation("relu"))
    net.initialize(mx.init.Constant(0.1))
    x = models.array((2, 3, 5, 5))
    net(x)
    if way == "hybridize":
        net.hybridize(backend=backend)
    elif way == "optimize_for":
        net.optimize_for(x, backend=backend)
    else:
        symbol = net(sym.var("data")).get_backend_symbol(backend)
        net = mx.gluon.SymbolBlock(symbol, sym.var("data"), net.collect_params())
    return net(x)


@pytest.mark.parametrize("way", ["hybridize", "optimize_for", "get_backend_symbol"])
def test_a_back_end_computes_the_same(way):
    expected = assert_agrees(optimized, way, "MKLDNN", onednn=True)
    np.testing.assert_array_equal(optimized(way, "TensorRT").asnumpy(), expected)


def test_the_symbol_for_a_back_end_is_a_copy():
    symbol = network()
    for copy in symbol.get_backend_symbol("MKLDNN"), symbol.optimize_for("MKLDNN"):
        assert copy.tojson() == symbol.tojson()
        copy._set_attr(__mood__="calm")
        assert symbol.attr("__mood__") is None
