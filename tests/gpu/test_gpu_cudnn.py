"""Convolutions by the stand-in for cuDNN. Each function here runs in a process that has it."""

import subprocess
import sys

import mxnet as mx
import numpy as np
import pytest

from harness import gpu, keel, library, models
from harness.compare import assert_same
from harness.process import run_snippet

pytestmark = pytest.mark.simulator

ROUTINES = [f"cudnnConvolution{each}" for each in ("Forward", "BackwardData", "BackwardFilter")]


def with_cudnn(**environment):
    def wrap(function):
        def test():
            code = f"from gpu import test_gpu_cudnn as m; m.{function.__name__}.function()"
            run_snippet(code, launcher=gpu.simulator("--cudnn"), environment=environment)

        test.function = function
        return test

    return wrap


def passes(context, shape=(2, 4, 6, 5), weight=(6, 4, 3, 3), dtype="float32", **parameters):
    """The output and the gradients of a layer."""
    layer = getattr(mx.nd, parameters.pop("layer", "Convolution"))
    parameters = {"kernel": (3, 3), "num_filter": 6, "no_bias": False} | parameters
    shapes = shape, weight, (parameters["num_filter"],)
    arrays = [mx.nd.array(models.random(each), context, dtype) for each in shapes]
    for array in arrays:
        array.attach_grad()
    with mx.autograd.record():
        maps = layer(*arrays, **parameters)
    maps.backward(mx.nd.array(models.random(maps.shape), context, dtype))
    return [maps.asnumpy(), *(array.grad.asnumpy() for array in arrays)]


def assert_right(routines=3, **options):
    """The first run includes the comparison with our kernels."""
    assert_same(passes(mx.gpu(), **options), passes(mx.cpu(), **options))
    before = sum(map(gpu.calls, ROUTINES))
    assert_same(passes(mx.gpu(), **options), passes(mx.cpu(), **options))
    assert sum(map(gpu.calls, ROUTINES)) - before == routines, options


def test_the_operator_rows():
    selection = "--context", "gpu", "--operator", "Convolution,Deconvolution,Convolution_v1"
    command = sys.executable, "-m", "pytest", "-q", "-s", "tests/test_operators.py", *selection
    command = *gpu.simulator("--cudnn"), "env", "MXNET_GPU_MEM_POOL_TYPE=Unpooled", *command
    done = subprocess.run(command, cwd=library.ROOT, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stdout
    assert "simulated cuDNN" not in done.stderr


@with_cudnn()
def test_cudnn_does_each_pass():
    for dtype in "float16", "float32", "float64":
        assert_right(dtype=dtype, pad=(1, 0), stride=(2, 1), dilate=(1, 2))
    assert_right(weight=(6, 2, 3, 3), num_group=2)
    assert_right(shape=(2, 6, 5, 4), weight=(6, 3, 3, 4), layout="NHWC")
    assert_right(shape=(2, 4, 9), weight=(6, 4, 3), kernel=(3,))
    assert_right(shape=(1, 4, 3, 4, 5), weight=(6, 4, 2, 3, 1), kernel=(2, 3, 1))
    assert_right(layer="Deconvolution", weight=(4, 6, 3, 3), stride=(2, 2), adj=(1, 0))


@with_cudnn()
def test_what_is_left_to_our_kernels():
    assert_right(0, cudnn_off=True)
    assert_right(0, weight=(4, 1, 3, 3), num_filter=4, num_group=4)
    unaligned = mx.nd.ones((2, 1, 3, 3), mx.gpu())[1:]
    maps = mx.nd.Convolution(unaligned, unaligned, kernel=(3, 3), num_filter=1, no_bias=True)
    assert maps.asscalar() == 9
    assert gpu.calls("cudnnCreate") == 0


@with_cudnn()
def test_zeros_stay_exact():
    assert not np.any(passes(mx.gpu(), stride=(3, 3))[1][:, :, :, 3:])


@with_cudnn(MXNET_ENFORCE_DETERMINISM="1")
def test_determinism_rules_out_atomic_algorithms():
    assert_right()
    assert_same(passes(mx.gpu()), passes(mx.gpu()), 0)


@with_cudnn()
def test_a_shortage_picks_a_leaner_algorithm():
    data, weight = mx.nd.ones((1, 8, 256, 256), mx.gpu()), mx.nd.ones((1, 8, 1, 1), mx.gpu())

    def workspace(**options):
        before = gpu.calls(ROUTINES[0])
        options |= {"kernel": (1, 1), "num_filter": 1, "no_bias": True}
        with keel.peak(mx.gpu()) as risen:
            assert (mx.nd.Convolution(data, weight, **options).asnumpy() == 8).all()
        assert gpu.calls(ROUTINES[0]) > before
        return risen() >> 20

    assert (workspace(), workspace(workspace=3)) == (4, 0)
    assert workspace(workspace=3, cudnn_tune="fastest") == 4
    with keel.headroom(3 << 20, mx.gpu()):
        assert workspace() == 0
    assert keel.statistic("failed_allocations", mx.gpu()) == 0


@with_cudnn()
def test_a_routine_that_fails_is_replaced_by_ours():
    assert_right()
    for function in *ROUTINES, "cudnnAddTensor":
        gpu.break_function(function, 4004)
        assert_same(passes(mx.gpu()), passes(mx.cpu()))
        gpu.break_function(function, 0)
    assert_right()
    # What is not a shortage would happen again, so it is not tried again.
    for function in ROUTINES:
        gpu.break_function(function, 3000)
    assert_right(0)
