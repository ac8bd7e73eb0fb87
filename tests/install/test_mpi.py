"""Several ranks on this machine."""

import json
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


def test_horovods_functions(tmp_path):
    assert launch(3, Path(__file__).with_name("horovod_calls.py"), tmp_path).count("done") == 3


BESIDE_HOROVOD = """
import importlib.util, sys
import horovod
from horovod.common import util
from horovod.common.exceptions import HorovodInternalError

assert horovod.__version__ == "0.28.1" and issubclass(HorovodInternalError, RuntimeError)
assert util.extension_available("mxnet") and not importlib.util.find_spec("horovod.torch")
assert util.mpi_built() and not util.nccl_built() and "mxnet" not in sys.modules

from horovod.common.process_sets import global_process_set
from horovod.mxnet.functions import broadcast_object
from horovod.mxnet.mpi_ops import allreduce_
import horovod.mxnet as hvd

assert global_process_set is hvd.global_process_set
assert (broadcast_object, allreduce_) == (hvd.broadcast_object, hvd.allreduce_)
assert "mpi4py" not in sys.modules
"""


def test_the_modules_beside_horovods(tmp_path):
    (tmp_path / "program.py").write_text(BESIDE_HOROVOD)
    native.run(*RUN, tmp_path / "program.py", environment=SETTINGS)


# Horovod has to start MPI, as in Sockeye, and the last process takes no part in it.
SOME_RANKS = """
import os, pathlib, sys
import mpi4py

os.chdir(sys.argv[1])
if os.environ["OMPI_COMM_WORLD_RANK"] == "2":
    from mpi4py import MPI
    sys.exit()
mpi4py.rc.initialize = mpi4py.rc.finalize = False
import horovod.mxnet as hvd
import mxnet as mx
from harness import library

library.assert_loaded(ours=True)
os.environ["HOROVOD_TIMELINE"] = "whole.json"
hvd.init([0, 1])
assert hvd.allreduce(mx.nd.ones(1), op=hvd.Sum, name='a "loss"') == 2
hvd.start_timeline("absent/folder.json")
hvd.allgather_object(0)
hvd.start_timeline(f"part{hvd.rank()}.json", mark_cycles=True)
hvd.broadcast(mx.nd.ones(1), 0)
hvd.stop_timeline()
hvd.allgather_object(0)
hvd.start_timeline("open.json")
hvd.allgather(mx.nd.ones(1))
if hvd.rank() == 0:
    pathlib.Path("so_far.json").write_text(pathlib.Path("open.json").read_text())
"""


def test_horovod_on_some_ranks_with_a_timeline(tmp_path):
    (tmp_path / "program.py").write_text(SOME_RANKS)
    job = "mpiexec", "-n", "3", *RUN, tmp_path / "program.py", tmp_path
    _, messages = native.run(*job, environment=SETTINGS)
    assert messages.count("the timeline can't be written to absent/folder.json") == 1
    assert not (tmp_path / "part1.json").exists()
    for name, row, operation, cycles in (
        ("whole", 'allreduce.a "loss"', "ALLREDUCE", 0),
        ("part0", "broadcast", "BROADCAST", 1),
        ("so_far", "allgather", "ALLGATHER", 0),
    ):
        events = json.loads((tmp_path / f"{name}.json").read_text())
        rows = {own["tid"]: own["args"]["name"] for own in events if own["name"] == "thread_name"}
        spans = [(rows[own["tid"]], own["name"], own["ph"]) for own in events if own["ph"] in "BE"]
        parts = f"NEGOTIATE_{operation}", operation
        assert spans == [(row, part, edge) for part in parts for edge in "BE"]
        assert [own["name"] for own in events].count("CYCLE_START") == cycles
        assert [own["ts"] for own in events] == sorted(own["ts"] for own in events)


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
        ("sys.exit(True)", "rank 1 ends the job with status 1"),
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
