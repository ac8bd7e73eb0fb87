"""Steps that need more than a GPU's limit give up saved values, or move them to the host."""

import mxnet as mx
import numpy as np
import pytest

from harness import keel
from harness.process import run_snippet
from harness.recomputation import NETWORKS

MIB = 1 << 20


@pytest.mark.parametrize("name", NETWORKS)
def test_a_third_of_the_memory_gives_the_same_bits(name):
    """The pool's segments would be larger than these steps."""
    code = f"""
        from harness.recomputation import check_a_third_is_enough
        check_a_third_is_enough({name!r}, "hybridized", mx.gpu(), {8 if name == "lstm" else 1})
    """
    run_snippet(code, environment={"MXNET_GPU_MEM_POOL_TYPE": "Unpooled"})


@pytest.mark.parametrize("host_room", [64 * MIB, MIB])
def test_what_cannot_be_computed_again_moves_to_the_host_if_that_has_room(host_room):
    x = mx.nd.ones(MIB, mx.gpu())
    x.attach_grad()

    def step():
        with mx.autograd.record():
            y = x
            for index in range(10):
                y = y * mx.nd.full(MIB, 1 + index / 8, mx.gpu())
        y.backward()

    step()
    expected, moved = x.grad.asnumpy(), keel.statistic("moved_bytes", mx.gpu())
    with keel.headroom(24 * MIB, mx.gpu()), keel.headroom(host_room):
        if host_room > MIB:
            step()
        else:
            with pytest.raises(mx.MXNetError, match=r"out of memory on gpu\(0\)"):
                step()
    assert (keel.statistic("moved_bytes", mx.gpu()) > moved) == (host_room > MIB)
    np.testing.assert_array_equal(x.grad.asnumpy(), expected)
