"""Data-parallel training over MPI, behind the names that programs for MXNet already use.

Importing this starts no MPI. That happens when a program makes a store, or initializes Horovod.
"""

from __future__ import annotations

import functools
from typing import Any

from . import setbacks

_KINDS = "dist dist_sync dist_async dist_device dist_device_sync dist_sync_device"
_KINDS += " dist_device_async dist_async_device"


def _create(kind: str) -> Any:
    from .store import DistributedStore

    return DistributedStore(kind)


def adapt(mx: Any) -> None:
    setbacks.watch(mx)
    for kind in _KINDS.split():
        mx.kv.KVStoreBase.kv_registry[kind] = functools.partial(_create, kind)
