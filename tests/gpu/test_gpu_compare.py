"""`mxkeel compare --gpu`."""

import mxnet as mx
import pytest

from harness.process import run_snippet


def compare(folder, *options, **settings):
    x = mx.sym.Convolution(mx.sym.var("data"), kernel=(3, 3), num_filter=8, no_bias=True)
    x = mx.sym.FullyConnected(mx.sym.relu(mx.sym.BatchNorm(x)), num_hidden=16)
    x.save(str(folder / "symbol.json"))
    arguments = [str(folder / "symbol.json"), "--input=data=8,3,6,6", "--seconds=0", *options]
    code = f"from mxkeel import cli; assert cli.main(['compare', *{arguments}]) == 0"
    return run_snippet(code, environment=settings)


def test_a_gpu_agrees_with_the_cpu(tmp_path):
    report = compare(tmp_path, "--gpu", "--gradients")
    assert "on gpu(0) with" in report and "on the CPU" in report
    assert "gradients        all 6: within" in report


@pytest.mark.simulator
def test_tensor_cores_are_held_to_their_own_precision(tmp_path):
    report = compare(tmp_path, "--gpu", MXNET_CUDA_ALLOW_TENSOR_CORE="1")
    before, after = report.split("prediction with TF32")
    assert "values differ" in before and "MXNET_CUDA_ALLOW_TENSOR_CORE=0" in before
    assert "within" in after and "only with the setting above" in after
