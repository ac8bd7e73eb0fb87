"""What programs take from `horovod` and `horovod.common`, where Horovod is not installed.

It is apart from `horovod.mxnet`, so that a look for `horovod.torch` doesn't import MXNet.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Sequence
from typing import Any

__version__ = "0.28.1"


class HorovodInternalError(RuntimeError):
    """Programs catch it, but an exchange that fails raises `MXNetError`, also in Horovod."""


class HostsUpdatedInterrupt(RuntimeError):
    """Only elastic training raises it, which Horovod doesn't have for MXNet."""


class HorovodVersionMismatchError(ImportError):
    """Only a compiled plug-in raises it."""


def extension_available(ext_base_name: str, verbose: bool = False) -> bool:
    return ext_base_name == "mxnet"


def mpi_built(verbose: bool = False) -> bool:
    return True


def gloo_built(verbose: bool = False) -> bool:
    return False


nccl_built = ddl_built = ccl_built = gloo_built


def num_rank_is_power_2(num_rank: int) -> bool:
    return num_rank > 0 and bin(num_rank).count("1") == 1


def split_list(items: Sequence[Any], n: int) -> list[Sequence[Any]]:
    """The first parts get one item more, if the items can't be shared evenly."""
    ends = [0]
    for part in range(n):
        ends.append(ends[-1] + len(range(part, len(items), n)))
    return [items[start:end] for start, end in zip(ends, ends[1:])]


@contextlib.contextmanager
def env(**kwargs: str | None) -> Iterator[None]:
    """Sets the variables that have a value, for the block."""
    chosen = {name: value for name, value in kwargs.items() if value is not None}
    old = {name: os.environ[name] for name in chosen if name in os.environ}
    os.environ.update(chosen)
    try:
        yield
    finally:
        for name in chosen:
            os.environ.pop(name, None)
        os.environ.update(old)
