"""Gradient compression, and processes that a launcher for the parameter server has started."""

import os
import subprocess
import sys

import mxnet as mx
import pytest

from harness import keel, library, models, native
from harness.compare import assert_same
from harness.oracle import oracle

PACKAGE = {"PYTHONPATH": str(library.ROOT / "bindings/python")}
RUN = "-m", "mxkeel", "run"


def compressed(devices, settings):
    store, total, seen = mx.kv.create("device"), mx.nd.zeros((3, 16)), []
    store.set_gradient_compression(settings)
    store.init("key", total)
    for step in range(4):
        values = [0.4 * models.random((3, 16), 9 * step + device) for device in range(devices)]
        store.push("key", [mx.nd.array(value, mx.cpu(at)) for at, value in enumerate(values)])
        store.pull("key", total)
        seen.append(total.asnumpy())
    return seen


@pytest.mark.parametrize("devices", [1, 3])
@pytest.mark.parametrize("settings", [{"type": "2bit"}, {"type": "2bit", "threshold": 0.3}])
def test_compression_is_the_references(devices, settings):
    assert_same(compressed(devices, settings), oracle(compressed, devices, settings))


@pytest.mark.parametrize(
    "settings", [{"type": "1bit"}, {"threshold": 1}, {"type": "2bit", "threshold": 0}], ids=str
)
def test_wrong_settings_are_named(settings):
    with pytest.raises(mx.MXNetError, match=r"gradient compression.*(type|threshold)"):
        mx.kv.create("device").set_gradient_compression(settings)


def test_a_push_that_fails_leaves_the_residuals():
    store, total, value = mx.kv.create("device"), mx.nd.zeros(1), mx.nd.array([0.3])
    store.set_gradient_compression({"type": "2bit"})
    store.init(0, total)
    store.push(0, value)
    store.push(0, mx.nd.random.normal(0, -1, 1))
    with keel.fault("pool_allocation", 3), pytest.raises(mx.MXNetError):
        store.push(0, value)
    store.pushpull(0, value, total)
    assert total.asscalar() == 0.5


def test_a_trainer_compresses_each_gradient_once_in_any_local_store():
    program = """if True:
        import mxnet as mx
        for kind in "local", "device":
            weight = mx.gluon.Parameter("weight", shape=1, init="zeros")
            weight.initialize(ctx=[mx.cpu(0), mx.cpu(1)])
            settings = {"learning_rate": 1}, kind, {"type": "2bit"}
            trainer = mx.gluon.Trainer([weight], "sgd", *settings)
            for step in range(2):
                with mx.autograd.record():
                    losses = [0.3 * own for own in weight.list_data()]
                mx.autograd.backward(losses)
                trainer.step(1)
                print(weight.list_data()[1].asscalar())
    """
    printed, _ = native.run(sys.executable, *RUN, "-c", program, environment=PACKAGE)
    assert printed.split() == [b"0.0", b"-1.0"] * 2


def started_as(role, *launcher):
    program = "import mxnet as mx; print('worker'); mx.kv.create('dist_sync')"
    settings = {"DMLC_ROLE": role, "DMLC_NUM_WORKER": "3", **PACKAGE}
    words = [sys.executable, *launcher, "-c", program]
    return subprocess.run(words, env=os.environ | settings, capture_output=True, text=True)


@pytest.mark.parametrize("launcher", [(), RUN], ids=["library", "package"])
def test_only_a_worker_runs_the_program_and_is_told_the_command(launcher):
    for role in "server", "scheduler":
        done = started_as(role, *launcher)
        assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    done = started_as("worker", *launcher)
    assert (done.returncode, done.stdout) == (1, "worker\n")
    assert "mpiexec -n 3 mxkeel run" in done.stderr
