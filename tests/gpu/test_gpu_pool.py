"""How often the pool calls the driver. The kernels are not run, so the sizes can be real ones."""

import pytest

from harness import gpu
from harness.process import run_snippet

pytestmark = pytest.mark.simulator

PRELUDE = """
        from harness import gpu
        def driver_calls():
            return sum(map(gpu.calls, ["cuMemAlloc_v2", "cuMemFree_v2", "cuMemGetInfo_v2"]))
"""


def counts(code):
    launcher = gpu.simulator("--dry-run", "--memory", "80GiB")
    return [*map(int, run_snippet(PRELUDE + code, launcher=launcher).split())]


@pytest.mark.parametrize(
    ("name", "batch", "trains", "hybridizes"),
    [
        ("resnet50_v1", 64, False, True),
        ("mobilenetv2_1.0", 64, False, False),
        ("resnet18_v1", 32, True, True),
    ],
)
def test_a_steady_loop_makes_no_call(name, batch, trains, hybridizes):
    code = f"""
        net = mx.gluon.model_zoo.vision.get_model({name!r})
        net.initialize(mx.init.Zero(), mx.gpu())
        net.hybridize({hybridizes})
        data = mx.nd.zeros(({batch}, 3, 224, 224), mx.gpu())
        for step in range(7):
            before = driver_calls()
            with mx.autograd.record() if {trains} else mx.autograd.pause():
                scores = net(data)
            if {trains}:
                scores.backward()
            print(driver_calls() - before)
    """
    calls = counts(code)
    assert calls[0] > 0
    assert calls[3:] == [0] * 4, calls


@pytest.mark.parametrize("lengths", ["range(100, 500)", "np.random.randint(100, 500, 400)"])
def test_changing_shapes_make_few_calls_and_hold_little(lengths):
    code = f"""
        from harness import keel
        np.random.seed(0)
        for length in {lengths}:
            x = mx.nd.empty((int(length), 64, 768), mx.gpu())
            y = mx.nd.concat(x.exp(), x.sin(), x, x, dim=2).sum(axis=2) + x.sum(axis=2)
        print(gpu.calls("cuMemAlloc_v2"), gpu.allocated_bytes(), 7 * 500 * 64 * 768 * 4)
    """
    allocations, held, needed = counts(code)
    assert allocations < 60
    assert held < 4 * needed
