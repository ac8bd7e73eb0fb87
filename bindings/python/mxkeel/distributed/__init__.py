"""Data-parallel training over MPI, behind the names that programs for MXNet already use.

Importing this starts no MPI. That happens when a program makes a store, or initializes Horovod.
"""

from __future__ import annotations

import functools
from typing import Any

from . import setbacks

_KINDS = ("", "_sync", "_async", "_device", "_device_sync", "_sync_device")
_KINDS += ("_device_async", "_async_device")


def _create(kind: str) -> Any:
    from .store import DistributedStore

    return DistributedStore(kind)


def adapt(mx: Any) -> None:
    setbacks.watch(mx)
    for kind in _KINDS:
        mx.kv.KVStoreBase.kv_registry[f"dist{kind}"] = functools.partial(_create, f"dist{kind}")
