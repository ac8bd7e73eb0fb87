"""A driver that is missing or unfit, and one whose calls fail."""

import mxnet as mx
import pytest

from harness import gpu, keel
from harness.process import run_snippet


@pytest.mark.simulator
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--no-driver"], "no NVIDIA driver could be loaded"),
        (["--driver-version", "11080"], "too old: it supports CUDA 11.8"),
        (["--devices", "0"], "finds no GPU"),
        (["--hide", "cuLaunchKernel"], "no function cuLaunchKernel"),
    ],
)
def test_an_unusable_driver_names_the_cause(options, cause):
    code = """
        from harness import keel
        assert mx.context.num_gpus() == 0
        for make in (mx.nd.ones, lambda shape, context: mx.nd.ones(shape).copyto(context)):
            try:
                make(3, mx.gpu())
            except mx.MXNetError as error:
                print(keel.last_kind(), error)
        assert mx.nd.ones(3).sum().asscalar() == 3
    """
    printed = run_snippet(code, launcher=gpu.simulator(*options))
    assert printed.count("device unavailable") == printed.count(cause) == 2, printed


def test_a_device_number_out_of_range():
    count = mx.context.num_gpus()
    with pytest.raises(mx.MXNetError, match=rf"gpu\({count}\) is unavailable.*out of range"):
        mx.nd.ones(3, mx.gpu(count))
    assert keel.last_kind() == "device unavailable"
    assert mx.nd.ones(3, mx.gpu(count - 1)).sum().asscalar() == 3


@pytest.mark.simulator
def test_a_v100_works_and_an_older_gpu_is_named():
    code = """
        try:
            x = mx.nd.ones((2, 2), mx.gpu())
            print(mx.nd.dot(x, x).sum().asscalar())
        except mx.MXNetError as error:
            print(error)
    """
    old, volta = (
        run_snippet(code, launcher=gpu.simulator("--capability", each)) for each in ("6.1", "7.0")
    )
    assert "its compute capability is 6.1, and mxkeel needs 7.0" in old
    assert volta == "8.0\n"


with_and_without_cudnn = pytest.mark.parametrize("options", [[], ["--cudnn"]], ids=["own", "cudnn"])


def sweep(call, options):
    code = f"from harness import sweeps; print(sweeps.{call})"
    calls = int(run_snippet(code, launcher=gpu.simulator(*options)))
    print(calls, "calls")
    assert calls > 50


@pytest.mark.simulator
@with_and_without_cudnn
def test_each_driver_call_of_a_step_runs_short_in_turn(options):
    sweep("shortage_in_a_later_step()", options)


@pytest.mark.simulator
@with_and_without_cudnn
def test_calls_of_the_first_step_run_short_in_turn(thorough, options):
    sweep(f"shortage_in_the_first_step(stride={1 if thorough else 11})", options)


@pytest.mark.simulator
@with_and_without_cudnn
def test_each_driver_call_of_a_step_loses_the_device_in_turn(thorough, options):
    sweep(f"loss(stride={7 if options and not thorough else 1})", options)


def test_a_child_forked_after_cuda_started_has_lost_only_the_gpu():
    code = """
        from harness import sweeps
        kept = mx.nd.ones(1000, mx.gpu()) * 2
        assert sweeps.in_child(lambda: sweeps.assert_lost(kept)) == 0
        assert kept.sum().asscalar() == 2000
    """
    run_snippet(code, environment={"PYTHONWARNINGS": "ignore::DeprecationWarning"})


def test_a_child_forked_before_cuda_started_can_use_the_gpu():
    code = """
        from harness import sweeps
        mx.nd.ones(3).wait_to_read()
        assert sweeps.in_child(lambda: int(mx.nd.ones(3, mx.gpu()).sum().asscalar())) == 3
    """
    run_snippet(code, environment={"PYTHONWARNINGS": "ignore::DeprecationWarning"})


def test_exit_with_work_in_flight_keeps_its_status():
    run_snippet("x = mx.nd.ones(10000, mx.gpu()).exp().sum(); raise SystemExit(7)", status=7)
