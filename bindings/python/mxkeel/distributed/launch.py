"""Starting MPI, and ending the job when a rank can't go on."""

from __future__ import annotations

import atexit
import contextlib
import os
import shlex
import sys
import threading
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from ..errors import MXNetError
from ..library import call, get_json

_SIZES = "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"
"""The variables in which launchers give the number of ranks."""
PROCESS = os.getpid()


def _command() -> str:
    ranks = os.environ.get("DMLC_NUM_WORKER", "N")
    return shlex.join(["mpiexec", "-n", ranks, "mxkeel", "run", *sys.argv])


def _finalize() -> None:
    if not mpi.Is_finalized() and os.getpid() == PROCESS:
        mpi.Finalize()


def _start() -> Any:
    """Refuses any start with which each process would silently train alone."""
    launched = next((int(os.environ[name]) for name in _SIZES if name in os.environ), None)
    workers = os.environ.get("DMLC_NUM_WORKER")
    no_server = f"there is no parameter server; start the workers with `{_command()}`"
    if "DMLC_ROLE" in os.environ and launched is None and "PMIX_RANK" not in os.environ:
        raise NotImplementedError(no_server)
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise NotImplementedError(
            "distributed training needs an MPI and `pip install mxkeel[mpi]`. "
            f"Then start it with `{_command()}`. Importing mpi4py failed: {error}"
        ) from None
    if not MPI.Is_initialized():
        # The program has told mpi4py to leave that to Horovod.
        MPI.Init_thread()
        atexit.register(_finalize)
    size = MPI.COMM_WORLD.size
    if size == 1 and launched not in (None, 1):
        raise MXNetError(
            f"{launched} ranks were started, but this one is alone: the launcher belongs to "
            f"another MPI than mpi4py's, which is {MPI.get_vendor()[0]}"
        )
    if "DMLC_ROLE" in os.environ and workers not in (None, str(size)):
        raise NotImplementedError(no_server)
    return MPI


mpi = _start()


_THREADS = get_json("MXKeelDescribe")["threads"]


def share_cores(machine: Any) -> None:
    """Ranks that may run on the same cores divide them, since their idle threads spin."""
    own = os.sched_getaffinity(0)
    sharing = sum(bool(own & cores) for cores in machine.allgather(own))
    if "OMP_NUM_THREADS" not in os.environ:
        call("MXSetNumOMPThreads", _THREADS // sharing)


def abort(status: int) -> None:
    """Ends all the ranks, wherever the others are waiting."""
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        if not mpi.Is_finalized() and mpi.COMM_WORLD.size > 1 and os.getpid() == PROCESS:
            mpi.COMM_WORLD.Abort(status)


def _end_job(*exception: Any, report: Any = sys.excepthook) -> None:
    try:
        report(*exception)
    finally:
        abort(1)


EXIT = SimpleNamespace(status=None)
"""What `sys.exit` was given, which Python doesn't tell the functions that it calls at exit."""


def _exit(status: Any = None, leave: Any = sys.exit) -> Any:
    if threading.current_thread() is threading.main_thread():
        EXIT.status = status
    leave(status)


sys.exit = _exit
sys.excepthook = _end_job


@contextlib.contextmanager
def in_lockstep() -> Iterator[None]:
    """Around collectives that the other ranks count on. Leaving early would make them hang."""
    try:
        yield
    except BaseException:
        if mpi.COMM_WORLD.size > 1:
            _end_job(*sys.exc_info())
        raise
