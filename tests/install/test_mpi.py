"""Several ranks on this machine."""

import os
import pickle
import shutil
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


RUN = sys.executable, "-m", "mxkeel", "run"
PROGRAMS = Path(__file__).with_name("training_programs.py")


def launch(ranks, *program):
    return native.run("mpiexec", "-n", str(ranks), *RUN, *program, environment=SETTINGS)[0].decode()


def assert_all_have_the_results_of_one_process(folder, ranks, *programs):
    native.run(*RUN, PROGRAMS, folder, "alone", str(ranks), *programs, environment=SETTINGS)
    alone = pickle.loads((folder / "alone-0").read_bytes())
    first, *others = (
        pickle.loads((folder / f"ranks-{rank}").read_bytes()) for rank in range(ranks)
    )
    assert alone
    assert_same(first, alone)
    assert_same(others, [first] * (ranks - 1), 0)


@pytest.mark.parametrize("ranks", [2, 4])
def test_unmodified_programs_end_with_the_weights_of_one_process(ranks, tmp_path):
    launch(ranks, PROGRAMS, tmp_path, "ranks")
    assert_all_have_the_results_of_one_process(tmp_path, ranks)


def test_horovods_functions():
    assert launch(3, Path(__file__).with_name("horovod_calls.py")).count("done") == 3


# Runs a job on two hosts that have nothing in common but a cable and their files. Each has its own
# network and name, and all of it ends with the command.
TWO_HOSTS = """
    set -e
    mount -t tmpfs tmpfs /run
    ip netns add far
    ip link add near type veth peer name far netns far
    ip address add 10.0.0.1/24 dev near
    ip -n far address add 10.0.0.2/24 dev far
    for link in lo near; do ip link set $link up; done
    for link in lo far; do ip -n far link set $link up; done
    hostname near
    mpiexec --host 10.0.0.1,10.0.0.2 --bind-to none --mca btl tcp,self --mca plm_rsh_agent "$@"
    grep near /proc/net/dev
"""
REMOTE_SHELL = """#!/bin/sh
shift
exec ip netns exec far unshare --uts sh -c "hostname far; $*"
"""
OWN_NETWORK = "unshare", "--map-root-user", "--net", "--mount", "--uts"


def test_ranks_in_separate_network_namespaces(tmp_path):
    if not shutil.which("ip") or subprocess.run([*OWN_NETWORK, "true"]).returncode:
        pytest.skip("it needs iproute2, and the right to make namespaces")
    (tmp_path / "agent").write_text(REMOTE_SHELL)
    (tmp_path / "agent").chmod(0o755)
    programs = "gluon_loop dist_sync", "module_fit horovod", "setbacks shortages"
    job = tmp_path / "agent", *RUN, PROGRAMS, tmp_path, "ranks", "2", *programs
    traffic = native.run(*OWN_NETWORK, "sh", "-c", TWO_HOSTS, "sh", *job, environment=SETTINGS)[0]
    assert int(traffic.split(b"near:")[1].split()[1]) > 100, "packets that crossed the cable"
    assert_all_have_the_results_of_one_process(tmp_path, 2, *programs)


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
import os, sys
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
        ("sys.exit(3)", "rank 1 ends the job with status 3"),
        ("break", "rank 1 is at the end of its program"),
        (READ_FAILURE, "scale"),
        ("os.kill(os.getpid(), 9)", "signal 9"),
    ],
)
def test_a_rank_that_stops_ends_the_job(tmp_path, fault, message):
    (tmp_path / "program.py").write_text(UNEVEN.format(fault=fault))
    command = "mpiexec", "-n", "2", *RUN, tmp_path / "program.py"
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
