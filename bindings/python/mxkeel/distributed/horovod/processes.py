"""Starting Horovod, and who takes part.

Packages import `horovod.mxnet` just to see whether it is there, so only `init` starts MPI.
"""

from __future__ import annotations

import itertools
import operator
import os
from typing import Any, NamedTuple

from ...errors import MXNetError
from ..horovod_common import ccl_built, ddl_built, gloo_built, mpi_built, nccl_built
from . import timeline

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
        self.ranks: list[int] | None = None if is_comm else sorted(_numbers(ranks_or_comm))
        self.process_set_id: int | None = None
        self._members: Any = None
        self._buckets: Any = None

    def __repr__(self) -> str:
        return f"ProcessSet(process_set_id={self.process_set_id}, ranks={self.ranks})"

    def __reduce__(self) -> Any:
        """A copy, as in an optimizer's saved states, is the present set of the same ranks."""
        return "global_process_set" if self is global_process_set else (_set_of, (self.ranks,))

    def size(self) -> int | None:
        return None if self.process_set_id is None else len(self._added_ranks())

    def included(self) -> bool | None:
        return None if self.ranks is None else rank() in self.ranks

    def rank(self) -> int | None:
        if self.process_set_id is None:
            return None
        if not self.included():
            raise ValueError(f"rank {rank()} is not in {self}")
        return int(self._members.rank)

    def _added_ranks(self) -> list[int]:
        _layout()
        if self.process_set_id is None:
            raise ValueError(f"{self} has to be given to hvd.init or hvd.add_process_set first")
        return self.ranks or []

    def _join(self, members: Any) -> None:
        from ..buckets import Buckets

        self.process_set_id = next(number for number in itertools.count() if number not in _ADDED)
        self._members, self._buckets = members, members and Buckets(members)
        _ADDED[self.process_set_id] = self

    def _parts(self) -> tuple[Any, Any]:
        """Its ranks and their buffers, for an exchange."""
        self._added_ranks()
        if self._members is None:
            raise MXNetError(f"rank {rank()} is not in {self}")
        return self._members, self._buckets


def _numbers(ranks: Any) -> list[int]:
    try:
        return [operator.index(number) for number in ranks]
    except TypeError:
        raise ValueError(f"{ranks!r} is neither a list of ranks nor a communicator") from None


def _set_of(ranks: list[int] | None) -> ProcessSet:
    return next((own for own in _ADDED.values() if own.ranks == ranks), ProcessSet(ranks or []))


class _Layout(NamedTuple):
    local_rank: int
    local_size: int
    cross_rank: int
    cross_size: int
    is_homogeneous: bool


global_process_set = ProcessSet([])
global_process_set.process_set_id = 0
_ADDED: dict[int, ProcessSet] = {}
_STARTED: list[_Layout] = []


def _layout() -> _Layout:
    if not _STARTED:
        raise ValueError(_NOT_STARTED)
    return _STARTED[0]


def _subset(communicator: Any, numbers: list[int]) -> Any:
    """The ranks with these numbers, in this order. The others get nothing, and need not call it."""
    from ..ranks import Ranks

    if not numbers or len(set(numbers) & set(range(communicator.size))) < len(numbers):
        raise ValueError(f"{numbers} are not different ones of the {communicator.size} ranks")
    if communicator.rank not in numbers:
        return None
    return Ranks(communicator.Create_group(communicator.group.Incl(numbers)))


def init(comm: Any = None, process_sets: Any = None) -> None:
    """`comm` is a communicator or a list of ranks, and by default all of them."""
    from ..launch import mpi, share_cores
    from ..ranks import Ranks, world

    if _STARTED:
        return
    if isinstance(process_sets, str) and process_sets.lower() == "dynamic":
        process_sets = None
    if isinstance(comm, mpi.Comm):
        members, global_process_set.mpi_comm = Ranks(comm), comm
    elif numbers := _numbers(() if comm is None else comm):
        members = _subset(mpi.COMM_WORLD, numbers) or Ranks(mpi.COMM_SELF)
    else:
        members = world()
    communicator = members.communicator
    machine = communicator.Split_type(mpi.COMM_TYPE_SHARED, members.rank)
    share_cores(machine)
    across = communicator.Split(machine.rank, members.rank)
    is_even = len(set(communicator.allgather(machine.size))) == 1
    _STARTED.append(_Layout(machine.rank, machine.size, across.rank, across.size, is_even))
    global_process_set.ranks = list(range(members.size))
    global_process_set._join(members)
    if (path := os.environ.get("HOROVOD_TIMELINE")) and path != "DYNAMIC":
        start_timeline(path, os.environ.get("HOROVOD_TIMELINE_MARK_CYCLES", "0") not in ("", "0"))
    for process_set in process_sets or ():
        add_process_set(process_set)


def shutdown() -> None:
    """MPI itself ends with the program."""
    timeline.stop()
    for process_set in list(_ADDED.values()):
        remove_process_set(process_set)
    _ADDED.clear()
    _STARTED.clear()


def is_initialized() -> bool:
    return bool(_STARTED)


def add_process_set(process_set: Any) -> ProcessSet:
    from ..ranks import Kind, Place, Ranks

    added = process_set if isinstance(process_set, ProcessSet) else ProcessSet(process_set)
    everyone, _ = global_process_set._parts()
    everyone.vote(Place("a new process set", Kind.OTHER, added.mpi_comm is None and added.ranks))
    if (own := added.mpi_comm) is not None:
        # Each rank may have given another communicator.
        added.ranks = own.allgather(everyone.rank) if own else []
        added._join(Ranks(own) if own else None)
    elif (other := _set_of(added.ranks)).process_set_id is not None:
        raise ValueError(f"the process set is a duplicate of {other}")
    else:
        added._join(_subset(everyone.communicator, added.ranks or []))
    return added


def remove_process_set(process_set: ProcessSet) -> bool:
    if not process_set.process_set_id:
        return False
    del _ADDED[process_set.process_set_id]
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


# Exchanges run on the calling thread, so the program may use mpi4py between them.
mpi_enabled = mpi_threads_supported = mpi_built
gloo_enabled = cuda_built = rocm_built = gloo_built


def start_timeline(file_path: str, mark_cycles: bool = False) -> None:
    """Only rank 0 writes it."""
    if rank() == 0:
        timeline.start(file_path, mark_cycles)


def stop_timeline() -> None:
    _layout()
    timeline.stop()
