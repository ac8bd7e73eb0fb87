"""What the tables can't say about the heavy layers: partial inference, and their use of memory."""

import ctypes
import itertools

import mxnet as mx
import numpy as np
import pytest

from harness import library
from harness.process import run_snippet


def layer(operator, **parameters):
    return lambda data, other: getattr(mx.sym, operator)(data, other, **parameters)


FILTERS = {"kernel": (3, 3), "num_filter": 4, "num_group": 2, "no_bias": True}

# The operator, what is given of its two inputs, its output, and the inputs that follow.
INFERENCE = [
    (layer("dot"), [(0, 3), (0, 0)], (2, 4), [(2, 3), (3, 4)]),
    (
        layer("batch_dot", transpose_b=True),
        [(0, 0, 0), (0, 0, 3)],
        (5, 2, 4),
        [(5, 2, 3), (5, 4, 3)],
    ),
    (
        layer("FullyConnected", num_hidden=4, no_bias=True),
        [(0, 0), (0, 3)],
        (2, 4),
        [(2, 3), (4, 3)],
    ),
    (
        layer("Convolution", pad=(1, 0), **FILTERS),
        [(0, 0, 0, 0), (0, 3, 0, 0)],
        (2, 4, 5, 5),
        [(2, 6, 5, 7), (4, 3, 3, 3)],
    ),
    (
        layer("Deconvolution", **FILTERS),
        [(0, 0, 3, 3), (6, 0, 0, 0)],
        (2, 4, 5, 5),
        [(2, 6, 3, 3), (6, 2, 3, 3)],
    ),
    (
        layer("RNN", mode="gru", state_size=2, num_layers=1),
        [(0, 0, 3), (0,)],
        (5, 4, 2),
        [(5, 4, 3), (42,)],
    ),
]


@pytest.mark.parametrize(("make", "given", "output", "inputs"), INFERENCE)
def test_inputs_follow_from_the_output(make, given, output, inputs):
    symbol = mx.sym.elemwise_add(make(mx.sym.var("data"), mx.sym.var("other")), mx.sym.var("like"))
    shapes, _, _ = symbol.infer_shape(data=given[0], other=given[1], like=output)
    assert shapes[:2] == inputs


def fail_allocation(nth):
    library.call("MXKeelInjectFault", b"pool_allocation", ctypes.c_uint64(nth), True, None)


CONVOLUTION = {"kernel": (3, 3), "num_filter": 16, "no_bias": True}
# It runs in two rounds of different sizes.
STAGED = {"dilate": (2, 2), "num_filter": 32}

WRITERS = [
    ("dot", [(20, 130), (90, 130)], {"transpose_b": True}),
    ("Convolution", [(2, 16, 90, 90), (16, 16, 3, 3)], CONVOLUTION),
    ("Convolution", [(2, 6, 6, 3), (16, 3, 3, 3)], {"layout": "NHWC", **CONVOLUTION}),
    ("Convolution", [(5, 32, 60, 64), (32, 32, 3, 3)], CONVOLUTION | STAGED),
    ("Deconvolution", [(3, 2, 60, 60), (2, 16, 3, 3)], {"stride": (2, 2), **CONVOLUTION}),
    ("Pooling", [(2, 3, 8, 8)], {"kernel": (2, 2), "pool_type": "avg"}),
]


@pytest.mark.parametrize(("operator", "shapes", "parameters"), WRITERS)
def test_running_out_of_scratch_leaves_the_target_alone(operator, shapes, parameters):
    function = getattr(mx.nd, operator)
    inputs = [mx.nd.random.uniform(shape=shape) for shape in shapes]
    expected = function(*inputs, **parameters).asnumpy()
    target = mx.nd.full(expected.shape, 7)
    for nth in itertools.count(1):
        fail_allocation(nth)
        try:
            function(*inputs, **parameters, out=target)
            break
        except mx.MXNetError as error:
            message = str(error)
        finally:
            fail_allocation(0)
        assert "out of memory" in message
        assert np.all(target.asnumpy() == 7)
    assert nth > 1, "no allocation failed"
    np.testing.assert_array_equal(target.asnumpy(), expected)


def test_a_recurrent_network_keeps_activations_only_when_recorded():
    """They take 110 MB here, and one layer's take 12 MB."""
    printed = run_snippet(
        """
        network = mx.gluon.rnn.LSTM(16, num_layers=8, input_size=16)
        network.initialize()
        data = mx.nd.ones((1000, 32, 16))
        print(network(data).asnumpy().shape)
        try:
            with mx.autograd.record():
                network(data)
        except mx.MXNetError as error:
            print(error)
        """,
        environment={"MXKEEL_CPU_MEMORY_LIMIT": "64MiB", "OMP_NUM_THREADS": "2"},
    )
    assert printed.startswith("(1000, 32, 16)\n")
    assert "out of memory on cpu(0): RNN" in printed
