"""Every public function of the NumPy interface, on both libraries."""

import ctypes
import importlib
import inspect

import mxnet as mx
import numpy as np
import pytest
from mxnet import autograd, gluon, npx

from harness.compare import assert_same, to_numpy
from harness.oracle import OracleError, assert_agrees, oracle
from numpy_calls import sample

# Each namespace, with the files of numpy_calls that cover it and the name of their dictionaries.
NAMESPACES = {
    "np": (mx.np, ["functions", "fallbacks"], "CALLS"),
    "np.linalg": (mx.np.linalg, ["linalg"], "CALLS"),
    "np.random": (mx.np.random, ["random"], "CALLS"),
    "np.ndarray": (mx.np.ndarray, ["methods"], "CALLS"),
    "npx": (npx, ["extension"], "CALLS"),
    "npx.random": (npx.random, ["random"], "NPX_CALLS"),
}
# Helpers of the frontend that `import *` leaves in mx.npx, and what needs a GPU.
NOT_OPERATIONS = {"check_call", "classproperty", "with_metaclass"}
NEED_A_GPU = {"get_cuda_compute_capability", "gpu_memory_info"}


def calls_of(namespace):
    _, files, attribute = NAMESPACES[namespace]
    tables = [getattr(importlib.import_module(f"numpy_calls.{file}"), attribute) for file in files]
    return {name: calls for table in tables for name, calls in table.items()}


def in_numpy_mode(function, *arguments):
    npx.set_np()
    try:
        return to_numpy(function(*arguments))
    finally:
        npx.reset_np()


def make_call(namespace, name, position):
    return calls_of(namespace)[name][position](mx.np)


# The frontend leaves these to numpy, which gave float64 for float32.
RETYPED_BY_NUMPY_2 = (
    "apply_along_axis",
    "histogram2d",
    "histogramdd",
    "nanpercentile",
    "nanquantile",
)


def in_float32(result):
    return list(map(in_float32, result)) if type(result) in (list, tuple) else np.float32(result)


def layout(result):
    return None if result is None else (result.shape, result.dtype.name)


@pytest.mark.parametrize(
    ("namespace", "name", "position"),
    [
        (namespace, name, position)
        for namespace in NAMESPACES
        for name, calls in calls_of(namespace).items()
        for position in range(len(calls))
    ],
)
def test_call_agrees(namespace, name, position):
    arguments = in_numpy_mode, make_call, namespace, name, position
    if namespace.endswith("random"):
        assert layout(in_numpy_mode(*arguments[1:])) == layout(oracle(*arguments))
    elif name in RETYPED_BY_NUMPY_2 and np.lib.NumpyVersion(np.__version__) >= "2.0.0":
        assert_same(in_float32(in_numpy_mode(*arguments[1:])), in_float32(oracle(*arguments)))
    else:
        assert_agrees(*arguments)


def public_functions(namespace):
    owner = NAMESPACES[namespace][0]
    return {
        name
        for name, value in vars(owner).items()
        if not name.startswith("_")
        and (inspect.isroutine(value) or isinstance(value, np.ufunc | property))
    }


def is_refused_by_the_frontend(namespace, name):
    """Whether it raises whatever it is given, as the methods that only classic arrays have do."""
    owner = sample(mx.np, 2) if namespace == "np.ndarray" else NAMESPACES[namespace][0]
    function = getattr(owner, name)
    for count in range(4):
        try:
            function(*[None] * count)
        except (AttributeError, NotImplementedError, RuntimeError) as error:
            return "NoneType" not in str(error) and not isinstance(error, mx.MXNetError)
        except TypeError as error:
            # `ndarray.sort` raises its result.
            if "must derive from BaseException" in str(error):
                return True
    return False


def is_refused_by_1_9_1(namespace, name):
    try:
        return oracle(in_numpy_mode, is_refused_by_the_frontend, namespace, name)
    except OracleError:
        return False


@pytest.mark.parametrize("namespace", NAMESPACES)
def test_every_function_that_works_is_compared(namespace):
    others = public_functions(namespace) - set(calls_of(namespace)) - NOT_OPERATIONS - NEED_A_GPU
    assert [name for name in sorted(others) if not is_refused_by_1_9_1(namespace, name)] == []


class Attention(gluon.HybridBlock):
    """Its weight's first dimension is inferred through `dot`."""

    def __init__(self):
        super().__init__(prefix="")
        self.weight = self.params.get("weight", shape=(-1, 4), allow_deferred_init=True)
        self.norm = gluon.nn.LayerNorm(prefix="norm_")

    def hybrid_forward(self, F, data, lengths, weight):
        keys = self.norm(F.np.dot(data, weight) + F.np.tanh(data).sum(-1, keepdims=True) ** 2)
        scores = F.np.einsum("bqd,bkd->bqk", keys, keys) / 2
        scores = F.np.where(F.np.arange(3) < lengths.reshape(-1, 1, 1), scores, F.np.full((), -1e6))
        mixed = F.np.matmul(F.npx.softmax(scores), F.np.concatenate([keys, data], axis=-1))
        return mixed[:, 1:].mean(), F.np.argmax(mixed, axis=1), F.np.any(mixed > 0)


def trained(hybridize):
    net = Attention()
    net.initialize(mx.init.One())
    if hybridize:
        net.hybridize()
    data, lengths = sample(mx.np, 2, 3, 5), mx.np.array([2, 3])
    net(data, lengths)
    net.weight.set_data(sample(mx.np, 5, 4))
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.1})
    data.attach_grad()
    with autograd.record():
        outputs = net(data, lengths)
    outputs[0].backward()
    trainer.step(1)
    return outputs, data.grad, net.weight.data()


@pytest.mark.parametrize("hybridize", [False, True])
def test_a_block_trains(hybridize):
    assert_agrees(in_numpy_mode, trained, hybridize, tolerance=1e-3)


def searched():
    def search(F, data):
        return F.np.unique(data) * 2, F.npx.nonzero(data > 1).sum(), F.np.bincount(data) + 1

    block = gluon.nn.HybridLambda(search)
    block.hybridize()
    return [block(mx.np.array(data, dtype="int64")) for data in ([3, 0, 3], [1, 0, 2])]


def test_values_decide_shapes_in_a_block():
    expected = [([0, 6], 2, [2, 1, 1, 3]), ([0, 2, 4], 2, [2, 2, 2])]
    assert_same(in_numpy_mode(searched), [tuple(map(np.array, each)) for each in expected])


def outside_numpy_mode():
    return mx.np.arange(0), sample(mx.np, 2, 3).sum(), sample(mx.np, 3) @ sample(mx.np, 3)


def test_results_may_be_empty_or_of_rank_0_outside_numpy_mode():
    assert_agrees(outside_numpy_mode)


def test_a_bad_masked_assignment_changes_nothing():
    def assign():
        data = mx.np.arange(4)
        data[data > 0] = mx.np.ones(2)
        with pytest.raises(mx.MXNetError, match="3 marks"):
            data.wait_to_read()
        return data

    assert_same(in_numpy_mode(assign), np.arange(4, dtype="float32"))


def test_an_imported_array_releases_its_source():
    source = np.arange(6).reshape(2, 3)
    references = ctypes.c_ssize_t.from_address(id(source))
    before = references.value
    assert_same(mx.nd.from_numpy(source), source)
    assert references.value == before
    with pytest.raises(mx.MXNetError, match="32 bits"):
        mx.nd.from_numpy(np.zeros(2, "uint32"))
