"""The paths of the layers' kernels that only certain shapes take, held to the CPU."""

import mxnet as mx
import numpy as np
import pytest

from harness import cases, gpu, models
from harness.compare import assert_same
from harness.process import run_snippet
from harness.rows import indices, row

ROWS = {
    "a pooling team of several warps": row("Pooling", (1, 3, 30, 30), global_pool=True),
    "a long softmax": row("log_softmax", (3, 1500)),
    "a strided softmax": row("softmax", (2, 70, 37), axis=1),
    "layer gradients in parts": row("LayerNorm", (300, 40), (40,), (40,)),
    "ragged squares": row("transpose", (3, 45, 70), axes=(0, 2, 1)),
    "more axes than a walk": row("transpose", (2,) * 9),
    "more sums than a walk": row("tile", (2,) * 7, reps=(2,) * 7),
    "more states than threads": row("CTCLoss", (200, 1, 9), indices((1, 130), 9, 1)),
}


@pytest.mark.parametrize("name", ROWS)
def test_values_and_gradients(name):
    for run in cases.forward, cases.gradient:
        assert_same(*(run(ROWS[name].case("float64", at)) for at in ("gpu", "cpu")))


@pytest.mark.simulator
def test_clipped_lookups_and_their_gradients_never_wait():
    table = mx.nd.array(models.random((5, 4)), mx.gpu())
    places = mx.nd.array([0, 9, -3, 1, 1], mx.gpu())
    table.attach_grad()
    before = gpu.calls("cuStreamSynchronize")
    with mx.autograd.record():
        embedded = mx.nd.Embedding(places, table, input_dim=5, output_dim=4)
        results = [embedded, mx.nd.take(table, places), mx.nd.pick(table, places)]
    mx.autograd.backward(results)
    assert gpu.calls("cuStreamSynchronize") == before
    expected = 2 * np.array([[2], [2], [0], [0], [1]]) + np.eye(4)[[0, 3, 0, 1, 1]]
    np.testing.assert_array_equal(table.grad.asnumpy(), expected)
    assert gpu.calls("cuStreamSynchronize") > before


@pytest.mark.simulator
def test_a_failure_between_launches_leaves_the_target_alone():
    """The kernel that writes the bias is loaded, and there is no memory to load the product's."""
    code = """
        import pytest
        from harness import gpu
        data, weight, target = (mx.nd.full((2, 2), 7, mx.gpu()) for _ in range(3))
        bias = mx.nd.ones(2, mx.gpu())
        mx.nd.transpose(data).wait_to_read()
        gpu.take_memory(2**40)
        launches = gpu.calls("cuLaunchKernel")
        with pytest.raises(mx.MXNetError, match="out of memory"):
            mx.nd.FullyConnected(data, weight, bias, num_hidden=2, out=target)
        assert gpu.calls("cuLaunchKernel") == launches + 1
        assert (target.asnumpy() == 7).all()
        gpu.take_memory(0)
        mx.nd.FullyConnected(data, weight, bias, num_hidden=2, out=target)
        assert (target.asnumpy() == 99).all()
    """
    run_snippet(code)


@pytest.mark.parametrize("name", ["BatchNorm", "SyncBatchNorm"])
def test_running_statistics_move_in_the_pass_in_which_the_reference_moves_them(name):
    data, gamma, beta, mean, variance = (
        mx.nd.array(values, ctx=mx.gpu()) for values in ([[1], [3]], [5], [1], [4], [3])
    )
    operator = getattr(mx.nd.contrib if "Sync" in name else mx.nd, name)
    parameters = {"key": "only"} if "Sync" in name else {}
    data.attach_grad()
    with mx.autograd.record():
        output = operator(data, gamma, beta, mean, variance, eps=0, momentum=0.5, **parameters)
    assert [mean.asscalar(), variance.asscalar()] == ([3, 2] if name == "BatchNorm" else [4, 3])
    output.backward()
    assert [mean.asscalar(), variance.asscalar()] == [3, 2]
