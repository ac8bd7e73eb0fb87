"""`mxkeel selftest` passes on a sound GPU, and notices an unsound one."""

import mxnet as mx
import pytest

from harness import gpu
from harness.process import run_snippet


def selftest(preparation="", **options):
    """The report's lines. The frontend is hidden, since the command must need only numpy."""
    code = f"""
        import sys
        sys.modules["mxnet"] = None
        from mxkeel import cli, selftest
        {preparation}
        sys.exit(cli.main(["selftest", "--small"]))
    """
    return run_snippet(code, **options).splitlines()


def failures(report):
    return {line[:30].strip(): line[30:] for line in report if "FAILED" in line}


def test_the_report_describes_the_machine_and_covers_each_gpu(tmp_path):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho Some GPU, 9.0, 580.1")
    (tmp_path / "nvidia-smi").chmod(0o755)
    report = selftest(environment={"PATH": str(tmp_path), "MXNET_GPU_MEM_POOL_RESERVE": "7"})
    assert report[0].startswith("library")
    assert "nvidia-smi       Some GPU, 9.0, 580.1" in report
    assert "setting          MXNET_GPU_MEM_POOL_RESERVE=7" in report
    passed = [line[:30].strip() for line in report if line[30:33] == "ok "]
    assert report[-1] == f"All {len(passed)} checks passed."
    for number in range(mx.context.num_gpus()):
        for name in "convolution 3x3", "training steps", "copy to gpu(0)", "out of memory":
            assert f"gpu({number}) {name}" in passed


@pytest.mark.parametrize("wrong", ["0.03 * np.abs(values).max()", "np.nan"])
def test_one_wrong_element_fails_every_check_that_reads_it(wrong):
    preparation = f"""
        read = selftest.Array.numpy
        def misread(array):
            values = read(array)
            if array.device == selftest.gpu(0):
                values.flat[-1] += {wrong}
            return values
        selftest.Array.numpy = misread
    """
    report = selftest(preparation, status=1)
    failed = failures(report)
    assert "in gradient of weight" in failed["gpu(0) convolution 3x3"]
    assert "1 of 1024 elements differ" in failed["gpu(0) copy from cpu(0)"]
    passed = [line for line in report if line.startswith("gpu(0)") and line[30:33] == "ok "]
    assert all("copy to" in line or "cuDNN" in line for line in passed), passed
    assert report[-1].startswith(f"{len(failed)} of ")


def test_a_limit_that_does_not_hold_is_noticed():
    report = selftest("selftest.set_memory_limit = lambda *_: None", status=1)
    assert "more than the limit" in failures(report)["gpu(0) out of memory"]
    assert all(name.endswith("out of memory") for name in failures(report))


@pytest.mark.simulator
def test_a_lost_gpu_is_reported_to_the_end():
    report = selftest("from harness import gpu; gpu.fail_call(400, gpu.ILLEGAL_ADDRESS)", status=1)
    assert "gpu(0) element-wise, sums" not in failures(report)
    assert "device lost" in failures(report)["gpu(0) out of memory"]
    assert "checks failed" in report[-1]


def test_without_a_gpu_it_says_why():
    hidden = {"CUDA_VISIBLE_DEVICES": "", "SIMULATED_GPU_DEVICES": "0"}
    report = selftest(environment=hidden, status=1)
    assert any(line.startswith("GPUs") and "finds no GPU" in line for line in report)
    assert report[-1].startswith("Nothing was tested")


@pytest.mark.simulator
def test_it_passes_with_cudnn_and_tf32():
    defaults = {"MXNET_CUDA_ALLOW_TENSOR_CORE": ""}
    report = selftest(launcher=gpu.simulator("--cudnn", "--devices", "1"), environment=defaults)
    assert any(line.split()[:2] == ["cuDNN", "9.22.0"] for line in report)
    assert not failures(report)


@pytest.mark.simulator
def test_a_gpu_that_is_too_old_is_not_reported_as_a_fault():
    report = selftest(launcher=gpu.simulator("--capability", "6.1"), status=1)
    assert any("6.1" in line for line in report)
    assert report[-1].startswith("Nothing was tested")


@pytest.mark.simulator
def test_it_fails_if_cudnn_gives_a_wrong_gradient():
    wrong = {"SIMULATED_CUDNN_WRONG_ALGORITHM": "3"}
    report = selftest(
        launcher=gpu.simulator("--cudnn", "--devices", "1"), environment=wrong, status=1
    )
    assert list(failures(report)) == ["gpu(0) cuDNN"]
    assert "weight gradient differs" in failures(report)["gpu(0) cuDNN"]
