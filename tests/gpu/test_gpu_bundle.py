"""The bundle is complete, and its `run` outlasts tests that crash, hang or lose the GPU.

`make test-gpu-bundle` runs all of it.
"""

import os
import subprocess
import sys
import textwrap
import venv
from pathlib import Path

import numpy as np
import pytest

from harness import library

pytestmark = pytest.mark.simulator


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    """It has a Python beside it that has nothing but numpy."""
    folder = tmp_path_factory.mktemp("bundle")
    command = [
        sys.executable,
        library.ROOT / "tools/gpu_bundle.py",
        library.PATH,
        folder / "bundle",
    ]
    subprocess.run(command, check=True)
    venv.create(folder / "python", symlinks=True)
    (packages,) = folder.glob("python/lib/*/site-packages")
    for part in Path(np.__file__).parents[1].glob("numpy*"):
        (packages / part.name).symlink_to(part)
    return folder / "bundle"


def run(bundle, out, *arguments, status=0, **settings):
    """The summary's rows of stages, by name, and all its text."""
    kept = {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH")}
    finished = subprocess.run(
        [bundle / "run", "--workers=1", *arguments],
        env=kept | settings | {"PYTHON": bundle.parent / "python/bin/python", "OUT": out},
        cwd=out,
        capture_output=True,
        text=True,
    )
    assert finished.returncode == status, finished.stdout + finished.stderr
    summary = (out / "summary.md").read_text()
    assert finished.stdout.endswith(summary)
    rows = [line[2:].split(" | ") for line in summary.splitlines() if line.startswith("| ")]
    return {row[0]: row[1:] for row in rows}, summary


def test_every_stage_starts_with_only_python_and_numpy(bundle, tmp_path):
    """A test file that can't be imported fails its stage, whether or not `-k` selects from it."""
    names = "compiles and fill", "midway and 5", "threads_share", "forward and -dot-1-float32"
    selection = " or ".join(f"({name})" for name in names)
    rows, summary = run(bundle, tmp_path, "--minutes=30", "-k", selection)
    assert "The GPU is simulated" in summary
    for stage in "contract", "full-gpu", "selftest", "benchmark", "tests", "rows", "own-kernels":
        assert rows[stage][0] == "passed", summary
    assert rows["memcheck"][0] == "not run"
    assert rows["ResNet-50 training, AMP"][-1] == "not compared |"


@pytest.fixture
def plant(bundle):
    path = bundle / "tests/gpu/test_planted.py"
    yield lambda code: path.write_text(textwrap.dedent(code))
    path.unlink()


def test_a_crash_or_a_lost_gpu_costs_one_test(bundle, plant, tmp_path):
    plant("""
        import os
        import mxnet as mx
        from harness import gpu
        def test_crash():
            os.kill(os.getpid(), 9)
        def test_loss():
            array = mx.nd.ones(3, mx.gpu())
            gpu.fail_call(1, gpu.ILLEGAL_ADDRESS)
            array.asnumpy()
        def test_sound():
            assert mx.nd.ones(3, mx.gpu()).sum().asscalar() == 3
    """)
    rows, summary = run(bundle, tmp_path, "tests", "-k", "planted", status=1)
    assert (rows["tests"][0], rows["tests"][2]) == ("failed", "2 failed, 1 passed")
    assert "test_crash" in summary and "test_loss" in summary
    assert "device lost" in (tmp_path / "tests.log").read_text()


def test_a_stage_that_hangs_is_ended_and_the_next_one_starts(bundle, plant, tmp_path):
    plant("import time; time.sleep(600)")
    rows, _ = run(bundle, tmp_path, "tests", "memcheck", "--minutes=0.1", status=1)
    assert (rows["tests"][0], rows["memcheck"][0]) == ("out of time", "not run")


def test_without_a_gpu_it_says_why(bundle, tmp_path):
    _, summary = run(bundle, tmp_path, status=1, SIMULATED_GPU_DEVICES="0")
    assert "finds no GPU" in summary
