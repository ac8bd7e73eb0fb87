"""The `dist_*` stores. Each rank has all the values in a local store, and runs its optimizer."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator
from ctypes import byref
from typing import Any

import mxnet as mx

from ..training import call, make_store_states, stored_values, with_updater
from . import setbacks
from .buckets import Buckets, Spec, place_of, specs_of
from .ranks import Kind, Place, world
from .updates import agreed_update, alike

_SETTINGS = "rescale_grad", "lr"
"""A server has one optimizer, so every rank uses rank 0's."""


def by_key(key: Any, value: Any) -> dict[Any, list[Any]]:
    """One key has an array or a list of them, and a list of keys has one of those for each."""
    if not isinstance(key, (list, tuple)):
        return {key: list(value) if isinstance(value, (list, tuple)) else [value]}
    if len(key) != len(value):
        raise ValueError(f"there are {len(key)} keys, but {len(value)} values")
    grouped: dict[Any, list[Any]] = {}
    for pair in zip(key, value):
        for name, arrays in by_key(*pair).items():
            grouped.setdefault(name, []).extend(arrays)
    return grouped


class Member:
    """What the stores over MPI have in common."""

    _ranks = world()

    @property
    def rank(self) -> int:
        return self._ranks.rank

    @property
    def num_workers(self) -> int:
        return self._ranks.size

    def together(self, trainer: Any = None) -> contextlib.AbstractContextManager[None]:
        """If the block raises on one rank, it raises on all. `trainer` is not needed."""
        return self._ranks.together()

    def _barrier(self) -> None:
        self._ranks.vote(Place("a barrier", Kind.OTHER))

    def _around_update(self, *arguments: Any) -> contextlib.AbstractContextManager[None]:
        return agreed_update(self._ranks, *arguments)

    @staticmethod
    def _kind_of_broadcast() -> Kind:
        """`Trainer` makes its broadcasts in its first step."""
        return Kind.STEP if setbacks.is_in_step() else Kind.OTHER


class DistributedStore(Member, mx.kv.KVStore):
    def __init__(self, kind: str) -> None:
        handle = mx.base.KVStoreHandle()
        call("MXKVStoreCreate", b"device" if "device" in kind else b"local", byref(handle))
        mx.kv.KVStore.__init__(self, handle)
        mx.profiler.set_kvstore_handle(handle)
        self._kind, self._threshold = kind, 0.0
        self._buckets, self._zeros = Buckets(self._ranks), Buckets(self._ranks)
        self._specs: dict[Any, Spec] = {}
        self._pushed: set[Any] = set()
        self._service = len(self._ranks.services) if "async" in kind else None
        if self._service is not None:
            self._ranks.services.append(self._push_zeros)

    @property
    def type(self) -> str:
        return self._kind

    def set_optimizer(self, optimizer: Any) -> None:
        self._set_updater(mx.optimizer.get_updater(optimizer))

    def set_gradient_compression(self, compression_params: dict[str, Any]) -> None:
        # The library checks them.
        mx.kv.create("device").set_gradient_compression(compression_params)
        mx.profiler.set_kvstore_handle(self.handle)
        is_on = compression_params["type"] != "none"
        self._threshold = float(compression_params.get("threshold", 0.5)) if is_on else 0.0

    def init(self, key: Any, value: Any) -> None:
        """Every rank gets the values of rank 0."""
        grouped = {name: arrays[:1] for name, arrays in by_key(key, value).items()}
        keys, values, kind = list(grouped), list(grouped.values()), self._kind_of_broadcast()
        with self._ranks.agreed(place_of("broadcast", kind, specs_of(grouped))):
            # A first step that has failed partway initializes its keys again.
            for name, (array,) in grouped.items():
                if name in self._pushed or self._specs.get(name) != Spec.of(array):
                    super().init(name, array)
                    self._specs[name] = Spec.of(array)
            self._buckets.pack(values)
        results = self._buckets.broadcast(0)
        with self._ranks.agreed(Place("the end of a broadcast", kind)), with_updater(self, None):
            super().push(keys, results)

    def broadcast(self, key: Any, value: Any, out: Any, priority: int = 0) -> None:
        self.init(key, value)
        self.pull(key, out)

    def pushpull(self, key: Any, value: Any, out: Any = None, priority: int = 0) -> None:
        self.push(key, value)
        self.pull(key, value if out is None else out)

    def push(self, key: Any, value: Any, priority: int = 0) -> None:
        """Gives the sum over all devices and ranks to the optimizer, or else stores it."""
        grouped = by_key(key, value)
        specs = specs_of(grouped)
        if self._service is None:
            return self._push(self._buckets, specs, lambda: self._prepare(self._buckets, grouped))
        # No other rank waits for this one's steps, so its failures are its own.
        self._prepare(self._buckets, grouped)
        setbacks.forget()
        self._push(self._buckets, specs, lambda: None)

    def _push_zeros(self, specs: dict[Any, Spec]) -> None:
        """Takes part in another rank's push to an asynchronous store."""

        def prepare() -> None:
            self._prepare(self._zeros, {name: [spec.zeros()] for name, spec in specs.items()})

        self._push(self._zeros, specs, prepare)

    def _prepare(self, buckets: Buckets, grouped: dict[Any, list[Any]]) -> None:
        for name, arrays in grouped.items():
            if name not in self._specs:
                raise mx.MXNetError(f"key {name!r} has not been initialized")
            if wrong := {array.shape for array in arrays} - {self._specs[name].shape}:
                shape = self._specs[name].shape
                raise mx.MXNetError(
                    f"key {name!r} has shape {shape}, but the array has {wrong.pop()}"
                )
        buckets.pack(list(grouped.values()))
        make_store_states(self, {name: arrays[:1] for name, arrays in grouped.items()})

    def _push(self, buckets: Buckets, specs: dict[Any, Spec], prepare: Callable[[], None]) -> None:
        keys, optimizer = list(specs), getattr(self._updater, "optimizer", None)
        place = place_of("sum", Kind.STEP, specs, self._threshold)
        if self._service is not None:
            place = place._replace(request=(self._service, specs))
        own = [getattr(optimizer, name, None) for name in _SETTINGS]
        settings = [math.nan if setting is None else setting for setting in own]
        with self._ranks.agreed(place, settings):
            prepare()
        sums = (
            buckets.compressed_sum(keys, self._threshold) if self._threshold else buckets.reduce()
        )
        self._pushed.update(keys)

        def weights() -> list[Any]:
            return list(stored_values(self, dict(zip(keys, sums))).values())

        with alike(self._ranks, weights, [self._updater]), _using(optimizer, settings):
            # Another updater than an optimizer may keep what it gets.
            is_kept = self._updater is not None and optimizer is None
            super().push(keys, [total.copy() for total in sums] if is_kept else sums)


@contextlib.contextmanager
def _using(optimizer: Any, settings: list[float]) -> Iterator[None]:
    chosen = {name: value for name, value in zip(_SETTINGS, settings) if not math.isnan(value)}
    own = {name: getattr(optimizer, name) for name in chosen}
    try:
        for name, value in chosen.items():
            setattr(optimizer, name, value)
        yield
    finally:
        for name, value in own.items():
            setattr(optimizer, name, value)
