"""The packed copy of a convolution's weights is never stale, and never in the way."""

import ctypes

import mxnet as mx
import numpy as np
import pytest

from harness import library, models
from harness.process import run_snippet

# General, Winograd and depthwise.
KINDS = "1x1", "3x3", "depthwise"


class Network:
    """Two convolutions that share a weight."""

    def __init__(self, kind="3x3", channels=64):
        side, groups = 1 if kind == "1x1" else 3, channels if kind == "depthwise" else 1
        self.parameters = {"kernel": (side,) * 2, "pad": (side // 2,) * 2, "num_group": groups}
        self.data = models.array((1, channels, 8, 8))
        self.weight = models.array((channels, channels // groups, side, side), seed=1) / 50
        self.op = mx.nd.CachedOp(self.apply(mx.sym, mx.sym.var("data"), mx.sym.var("weight")))

    def apply(self, F, x, weight):
        filters = len(self.weight)
        for _ in range(2):
            x = F.Convolution(x, weight, num_filter=filters, no_bias=True, **self.parameters)
        return x

    def run(self):
        return self.op(self.data, self.weight)

    def check(self):
        """A weight that has just been made has no packed copy that could be stale."""
        expected = self.apply(mx.nd, self.data, mx.nd.array(self.weight.asnumpy()))
        for actual in self.run(), self.apply(mx.nd, self.data, self.weight):
            models.assert_close(actual.asnumpy(), expected.asnumpy(), 1e-4)


def while_on_the_tape(weight):
    weight.attach_grad()
    with mx.autograd.record():
        square = weight * weight
    weight *= 2
    square.backward()


WRITES = {
    "in place": lambda weight: weight.__imul__(2),
    "a view": lambda weight: weight[3].__iadd__(1),
    "from numpy": lambda weight: weight.__setitem__(slice(None), models.random(weight.shape, 2)),
    "out": lambda weight: mx.nd.flip(weight, 0, out=weight),
    "a copy": lambda weight: (weight + 1).copyto(weight),
    "an optimizer": lambda weight: mx.nd.sgd_update(weight, weight + 1, lr=1, out=weight),
    "on the tape": while_on_the_tape,
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("write", WRITES)
def test_a_write_is_seen(write, kind):
    network = Network(kind)
    network.check()
    WRITES[write](network.weight)
    network.check()


@pytest.mark.parametrize("kind", KINDS)
def test_a_write_through_a_raw_pointer_is_seen(kind):
    network, pointer = Network(kind), ctypes.POINTER(ctypes.c_float)()
    network.check()
    library.call("MXNDArrayGetData", network.weight.handle, ctypes.byref(pointer))
    for _ in range(2):
        np.ctypeslib.as_array(pointer, (network.weight.size,))[:] *= -2
        network.check()


def test_views_of_one_array_have_a_copy_each():
    network = Network("1x1")
    both = mx.nd.stack(network.weight, network.weight + 1)
    for network.weight in both[0], both[1], both[0]:
        network.check()


CACHED = """
        from harness import keel
        from test_packed_weights import Network

        def reserved():
            return keel.live_bytes() + keel.statistic("cached_bytes")

        # Its weight is far larger than its scratch.
        library.call("MXSetNumOMPThreads", 2)
        network = Network(channels=1024)
        size = network.weight.size * 4
        mx.cpu().empty_cache()
"""


def test_the_copy_counts_as_cached_and_goes_with_the_cache():
    run_snippet(f"""{CACHED}
        live, before = keel.live_bytes(), reserved()
        network.run()
        assert keel.live_bytes() == live and reserved() >= before + size
        mx.cpu().empty_cache()
        assert reserved() <= before
        network.check()
    """)


def test_the_copies_are_bounded():
    code = f"""{CACHED}
        before = reserved()
        network.run()
        network.apply(mx.nd, network.data, network.weight)
        assert reserved() < before + size / 2
        network.check()
    """
    run_snippet(code, environment={"MXKEEL_WEIGHT_CACHE_LIMIT": "32MiB"})


def test_a_limit_of_zero_keeps_no_copy():
    code = f"""{CACHED}
        before = reserved()
        network.run().wait_to_read()
        assert reserved() < before + size / 2
        network.check()
    """
    run_snippet(code, environment={"MXKEEL_WEIGHT_CACHE_LIMIT": "0"})


def test_the_copy_makes_way_for_an_array_and_is_then_done_without():
    run_snippet(f"""{CACHED}
        expected = network.run().asnumpy()
        with keel.headroom(3 * size):
            network.run()
            filler = mx.nd.ones(int(2.2 * size) // 4)
            assert (network.run().asnumpy() == expected).all()
        assert keel.statistic("failed_allocations") == 0
    """)


def test_a_bad_limit_is_named():
    code = """
        try:
            mx.nd.ones(1)
        except mx.MXNetError as error:
            print(error)
    """
    output = run_snippet(code, environment={"MXKEEL_WEIGHT_CACHE_LIMIT": "lots"})
    assert "MXKEEL_WEIGHT_CACHE_LIMIT" in output
