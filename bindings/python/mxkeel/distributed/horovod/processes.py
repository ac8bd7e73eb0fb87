"""Starting Horovod, and who takes part.

Packages import `horovod.mxnet` just to see whether it is there, so only `init` starts MPI.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

__all__ = [
    "ProcessSet",
    "add_process_set",
    "ccl_built",
    "cross_rank",
    "cross_size",
    "cuda_built",
    "ddl_built",
    "global_process_set",
    "gloo_built",
    "gloo_enabled",
    "init",
    "is_homogeneous",
    "is_initialized",
    "local_rank",
    "local_size",
    "mpi_built",
    "mpi_enabled",
    "mpi_threads_supported",
    "nccl_built",
    "rank",
    "remove_process_set",
    "rocm_built",
    "shutdown",
    "size",
    "start_timeline",
    "stop_timeline",
]
_NOT_STARTED = "Horovod has not been initialized; use hvd.init()."


class ProcessSet:
    """Some of the ranks, given by their numbers or by a communicator of mpi4py."""

    def __init__(self, ranks_or_comm: Any) -> None:
        is_comm = hasattr(ranks_or_comm, "Get_group")
        self.mpi_comm = ranks_or_comm if is_comm else None
        self.ranks: list[int] | None = None if is_comm else sorted(ranks_or_comm)
        self.process_set_id: int | None = None
        self._members: Any = None
        self._buckets: Any = None

    def size(self) -> int | None:
        return None if self.process_set_id is None else len(self.ranks or ())

    def included(self) -> bool | None:
        return None if self.process_set_id is None else self._members is not None

    def rank(self) -> int | None:
        if self.process_set_id is None:
            return None
        return -1 if self._members is None else self._members.rank

    def _join(self, members: Any) -> None:
        from ..buckets import Buckets

        self.process_set_id, self._members = next(_NUMBERS), members
        self._buckets = members and Buckets(members)

    def _parts(self) -> tuple[Any, Any]:
        """Its ranks and their buffers, for an exchange."""
        _layout()
        if self._members is None:
            raise ValueError("this rank is not in the process set, or the set was never added")
        return self._members, self._buckets


class _Layout(NamedTuple):
    local_rank: int
    local_size: int
    cross_rank: int
    cross_size: int
    is_homogeneous: bool


global_process_set = ProcessSet([])
_NUMBERS = itertools.count()
_STARTED: list[_Layout] = []


def _layout() -> _Layout:
    if not _STARTED:
        raise ValueError(_NOT_STARTED)
    return _STARTED[0]


def _subset(communicator: Any, numbers: Sequence[int]) -> Any:
    """Every rank of `communicator` calls it. Those that are left out get nothing."""
    from ..launch import mpi
    from ..ranks import Ranks

    if not numbers or not set(numbers) <= set(range(communicator.size)):
        raise ValueError(f"{list(numbers)} are not among the {communicator.size} ranks")
    own = communicator.Split(0 if communicator.rank in numbers else mpi.UNDEFINED)
    return Ranks(own) if own else None


def init(comm: Any = None, process_sets: Any = None) -> None:
    """`comm` is a communicator or a list of ranks, and by default all of them."""
    from ..launch import mpi
    from ..ranks import WORLD, Ranks

    if _STARTED:
        return
    members = Ranks(comm) if hasattr(comm, "Get_group") else WORLD
    if isinstance(comm, (list, tuple)) and comm:
        if hasattr(comm[0], "Get_group"):
            members, process_sets = Ranks(comm[0]), [ProcessSet(other) for other in comm[1:]]
        else:
            members = _subset(WORLD.communicator, comm) or Ranks(mpi.COMM_SELF)
    communicator = members.communicator
    machine = communicator.Split_type(mpi.COMM_TYPE_SHARED, members.rank)
    across = communicator.Split(machine.rank, members.rank)
    is_even = len(set(communicator.allgather(machine.size))) == 1
    _STARTED.append(_Layout(machine.rank, machine.size, across.rank, across.size, is_even))
    global_process_set.ranks = list(range(members.size))
    global_process_set._join(members)
    for process_set in () if process_sets in (None, "dynamic") else process_sets:
        add_process_set(process_set)


def shutdown() -> None:
    """MPI itself ends with the program."""
    _STARTED.clear()


def is_initialized() -> bool:
    return bool(_STARTED)


def add_process_set(process_set: Any) -> ProcessSet:
    from ..ranks import Kind, Place, Ranks

    added = process_set if isinstance(process_set, ProcessSet) else ProcessSet(process_set)
    everyone, _ = global_process_set._parts()
    everyone.vote(Place("a new process set", Kind.OTHER, added.ranks))
    if added.ranks is None:
        # Each rank may have given another communicator.
        own = added.mpi_comm
        added.ranks = own.allgather(everyone.rank) if own else []
        added._join(Ranks(own) if own else None)
    else:
        added._join(_subset(everyone.communicator, added.ranks))
    return added


def remove_process_set(process_set: ProcessSet) -> bool:
    if process_set is global_process_set or process_set.process_set_id is None:
        return False
    process_set.process_set_id = process_set._members = process_set._buckets = None
    return True


def size() -> int:
    return int(global_process_set._parts()[0].size)


def rank() -> int:
    return int(global_process_set._parts()[0].rank)


def local_size() -> int:
    return _layout().local_size


def local_rank() -> int:
    return _layout().local_rank


def cross_size() -> int:
    return _layout().cross_size


def cross_rank() -> int:
    return _layout().cross_rank


def is_homogeneous() -> bool:
    return _layout().is_homogeneous


def _yes() -> bool:
    return True


def _no() -> bool:
    return False


# Exchanges run on the calling thread, so the program may use mpi4py between them.
mpi_built = mpi_enabled = mpi_threads_supported = _yes
gloo_built = gloo_enabled = nccl_built = ddl_built = ccl_built = cuda_built = rocm_built = _no


def start_timeline(file_path: str, mark_cycles: bool = False) -> None:
    raise NotImplementedError("Horovod's timeline is not supported; use mx.profiler")


def stop_timeline() -> None:
    """There is none to stop."""
