"""Two ranks on this machine."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from harness import library, native
from harness.compare import assert_same

SETTINGS = {
    "PYTHONPATH": os.pathsep.join([str(library.TESTS), str(library.ROOT / "bindings/python")]),
    # Open MPI refuses root, and more ranks than cores, unless it is told. It needs no network here.
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_btl": "^tcp",
}


def launch(ranks, *program):
    command = "mpiexec", "-n", str(ranks), sys.executable, "-m", "mxkeel", "run", *program
    return native.run(*command, environment=SETTINGS)[0].decode()


def test_two_ranks_equal_one_process_and_skip_steps_together(tmp_path):
    for ranks, name in (1, "alone"), (2, "pair"):
        launch(ranks, Path(__file__).with_name("ranks.py"), tmp_path, name)
    alone, first, second = (
        pickle.loads((tmp_path / name).read_bytes()) for name in ("alone-0", "pair-0", "pair-1")
    )
    assert_same(first[0], second[0], 0)
    assert_same(first[0], alone[0])
    assert len(second[1]) > 30
    assert first[1][:-1] == [f"rank 1 failed: {message}" for message in second[1][:-1]]
    assert "rank 1 is at the sum of 'uneven', float32 (2,)" in first[1][-1]


UNEVEN = """
import sys
import mxnet as mx
import mxkeel.mpi

store, gradient = mx.kv.create("mpi"), mx.nd.ones(2)
for step in range(3):
    if (store.rank, step) == (1, 1):
        {fault}
    with store.together():
        store.pushpull(0, gradient)
"""
READ_FAILURE = (
    "gradient = mx.nd.random.normal(0, -1, 2); mx.base._LIB.MXNDArrayWaitToRead(gradient.handle)"
)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raise OSError('a damaged shard')", "OSError: a damaged shard"),
        ("sys.exit(3)", "rank 1 is at the end of its program"),
        ("break", "rank 1 is at the end of its program"),
        (READ_FAILURE, "scale"),
    ],
)
def test_a_rank_that_stops_ends_the_job(tmp_path, fault, message):
    (tmp_path / "program.py").write_text(UNEVEN.format(fault=fault))
    command = "mpiexec", "-n", "2", sys.executable, "-m", "mxkeel", "run", tmp_path / "program.py"
    job = subprocess.run(
        command, env=os.environ | SETTINGS, capture_output=True, text=True, timeout=120
    )
    assert job.returncode != 0
    assert message in job.stderr


def test_the_example_learns():
    losses = [
        float(line.split()[-1])
        for line in launch(2, library.ROOT / "examples/train_mpi.py").splitlines()
    ]
    assert len(losses) == 4
    assert losses[-1] < 0.02
