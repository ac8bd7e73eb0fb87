"""benches/gpu.py notices wrong values, and outlasts a library that crashes or hangs."""

import importlib

import numpy as np
import pytest

from harness import library

EXACT = np.linspace(1, 2, 50)


@pytest.fixture
def benchmark(monkeypatch):
    monkeypatch.syspath_prepend(library.ROOT / "benches")
    return importlib.import_module("gpu")


def result(error, losses=(2, 1)):
    values = {"scores": EXACT, "gradients": EXACT * (1 + error)}
    return {"values": values, "losses": losses, "reference": dict.fromkeys(values, EXACT)}


@pytest.mark.parametrize(
    ("ours", "theirs", "complaints"),
    [
        (result(3e-3), result(0), []),
        (result(3e-2), result(0), ["gradients differ"]),
        (result(3e-2), result(2e-2), []),
        (result(0), result(np.nan), ["PyTorch's values are not finite"]),
        (result(np.nan), {}, ["mxkeel's values are not finite"]),
        (result(0, (2, 2)), {}, ["the loss went from 2 to 2"]),
    ],
)
def test_verdicts(benchmark, ours, theirs, complaints):
    assert benchmark.complaints(ours, theirs) == complaints


def test_a_worker_is_started_again_after_a_crash_or_a_hang(benchmark, tmp_path, monkeypatch):
    script = tmp_path / "worker.py"
    script.write_text("import gpu_workloads; gpu_workloads.serve('1', lambda code, _: eval(code))")
    monkeypatch.setenv("PYTHONPATH", str(library.ROOT / "benches"))
    worker = benchmark.Worker(script, 60)
    try:
        assert worker.run("exit(3)", None) == {"failure": "ended with status 3"}
        assert worker.run("{'seconds': 1}", None) == {"seconds": 1}
        worker.seconds = 1
        hang = "__import__('time').sleep(600)"
        assert worker.run(hang, None) == {"failure": "gave no answer in 1 s"}
        worker.seconds = 60
        assert worker.run("{'seconds': 2}", None) == {"seconds": 2}
    finally:
        worker.stop()
