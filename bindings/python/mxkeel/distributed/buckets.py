"""Moves many arrays between the ranks in a few collectives."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import mxnet as mx
import numpy as np

from ..training import call
from .launch import in_lockstep, mpi
from .ranks import Kind, Place, Ranks

BUCKET_BYTES = 32 << 20
"""The most that one collective carries, which bounds the memory that MPI takes for itself."""
_LAYOUTS = 1024


class Spec(NamedTuple):
    shape: tuple[int, ...]
    dtype: str
    is_sparse: bool

    @staticmethod
    def of(array: Any) -> Spec:
        return Spec(array.shape, np.dtype(array.dtype).name, array.stype == "row_sparse")

    def zeros(self) -> Any:
        stype = "row_sparse" if self.is_sparse else "default"
        return mx.nd.zeros(self.shape, mx.cpu(), self.dtype, stype)


def sound(array: Any) -> Any:
    """An array that has failed raises here, however often it has been read."""
    call("MXKeelCheckArray", array.handle)
    return array.as_nd_ndarray()


def deliver(result: Any, targets: Sequence[Any]) -> None:
    with mx.autograd.pause():
        for target in targets:
            mx.nd._internal._copyto(result, out=target.as_nd_ndarray())


def specs_of(grouped: dict[Any, Any]) -> dict[Any, Spec]:
    """Each key has a list of arrays."""
    return {key: Spec.of(arrays[0]) for key, arrays in grouped.items()}


def place_of(action: str, kind: Kind, specs: dict[Any, Spec], *more: Any) -> Place:
    first = next((f"{key!r}, {spec.dtype} {spec.shape}" for key, spec in specs.items()), "nothing")
    others = f" and {len(specs) - 1} more" if len(specs) > 1 else ""
    return Place(f"the {action} of {first}{others}", kind, (specs, *more))


def rows_of(array: Any) -> tuple[Any, Any]:
    return array.indices.asnumpy(), array.data.asnumpy()


def _scale(elements: Any, factor: float) -> None:
    """With Horovod's rounding: in at least float32, and integers in float64 and then toward 0."""
    if factor != 1:
        wide = "f4" if elements.dtype.name in ("float16", "float32") else "f8"
        with np.errstate(all="ignore"):
            np.multiply(elements, factor, out=elements, dtype=wide, casting="unsafe")


def from_rows(spec: Spec, parts: Sequence[tuple[Any, Any]], factor: float = 1) -> Any:
    """The sum of sparse arrays, each given by its indices and its rows."""
    indices = np.unique(np.concatenate([own for own, _ in parts]))
    if not indices.size:
        return spec.zeros()
    total = np.zeros((len(indices), *spec.shape[1:]), spec.dtype)
    for own, rows in parts:
        if own.size:
            total[np.searchsorted(indices, own)] += rows
    _scale(total, factor)
    return mx.nd.sparse.row_sparse_array((total, indices), spec.shape, mx.cpu(), spec.dtype)


class _Buffer:
    """An array on the host, whose elements MPI reads and writes in place."""

    def __init__(self, size: int, dtype: str) -> None:
        self.array, address = mx.nd.empty(max(size, 1), mx.cpu_pinned(), dtype), ctypes.c_void_p()
        call("MXNDArrayGetData", self.array.handle, ctypes.byref(address))
        memory: Any = ctypes.c_char * (size * np.dtype(dtype).itemsize)
        self.elements = np.frombuffer(memory.from_address(address.value or 0), dtype)

    def view(self, start: int, shape: tuple[int, ...]) -> Any:
        part, handle = self.array._slice(start, start + math.prod(shape)), ctypes.c_void_p()
        dims = (ctypes.c_int64 * len(shape))(*shape)
        call("MXNDArrayReshape64", part.handle, len(shape), dims, False, ctypes.byref(handle))
        return mx.nd.NDArray(handle)


class Buckets:
    """`pack` does all that may fail, before the vote. The dense results are views of buffers that
    are kept for the next exchange.
    """

    def __init__(self, ranks: Ranks) -> None:
        self._ranks = ranks
        self._buffers: dict[str, _Buffer] = {}
        self._layouts: dict[tuple[Spec, ...], tuple[list[Any], dict[str, int]]] = {}
        self._specs: tuple[Spec, ...] = ()
        self._rows: dict[int, tuple[Any, Any]] = {}
        self._residuals: dict[Any, Any] = {}

    def _layout(self) -> tuple[list[Any], dict[str, int]]:
        """A view for each dense array, and how many elements of each type they have."""
        if self._specs not in self._layouts:
            sizes: dict[str, int] = {}
            starts = []
            for spec in self._specs:
                starts.append(sizes.get(spec.dtype, 0))
                sizes[spec.dtype] = starts[-1] + (0 if spec.is_sparse else math.prod(spec.shape))
            for dtype, size in sizes.items():
                if dtype not in self._buffers or self._buffers[dtype].elements.size < size:
                    self._layouts.clear()
                    self._buffers.pop(dtype, None)
                    self._buffers[dtype] = _Buffer(size, dtype)
            if len(self._layouts) >= _LAYOUTS:
                self._layouts.clear()
            views = [
                None if spec.is_sparse else self._buffers[spec.dtype].view(start, spec.shape)
                for spec, start in zip(self._specs, starts)
            ]
            self._layouts[self._specs] = views, sizes
        return self._layouts[self._specs]

    def pack(self, values: Sequence[Sequence[Any]]) -> None:
        """Each list has the arrays of a rank's devices, which are added up."""
        self._specs, self._rows = tuple(Spec.of(own[0]) for own in values), {}
        with mx.autograd.pause():
            for position, (view, own) in enumerate(zip(self._layout()[0], values)):
                terms = [sound(array) for array in own]
                if len(terms) > 1:
                    home = terms[position % len(terms)].context
                    terms = [mx.nd.add_n(*(term.as_in_context(home) for term in terms))]
                if view is None:
                    self._rows[position] = rows_of(terms[0].tostype("row_sparse"))
                else:
                    mx.nd._internal._copyto(terms[0], out=view)

    def _buckets(self) -> Iterator[Any]:
        for dtype, size in self._layout()[1].items():
            elements = self._buffers[dtype].elements[:size]
            step = BUCKET_BYTES // elements.itemsize
            yield from (elements[start : start + step] for start in range(0, size, step))

    def reduce(self, operation: Any = mpi.SUM, before: float = 1, after: float = 1) -> list[Any]:
        """`before` scales each rank's elements, and `after` the results."""
        with in_lockstep():
            for _, rows in self._rows.values():
                _scale(rows, before)
            for bucket in self._buckets():
                _scale(bucket, before)
                self._reduce(bucket, operation)
                _scale(bucket, after)
        return self._results(self._ranks.communicator.allgather, after)

    def _reduce(self, bucket: Any, operation: Any) -> None:
        # MPI has no arithmetic for these.
        wide = bucket.astype("f4") if bucket.dtype.name in ("float16", "bool") else bucket
        self._ranks.communicator.Allreduce(mpi.IN_PLACE, wide, operation)
        if wide is not bucket:
            bucket[:] = wide

    def compressed_sum(self, keys: Sequence[Any], threshold: float) -> list[Any]:
        """Sends two bits for each float: whether it is at least the threshold, or at most its
        negative. The rest is added to what this key sends next.
        """
        with in_lockstep():
            starts = dict.fromkeys(self._buffers, 0)
            for key, spec in zip(keys, self._specs):
                if not spec.is_sparse and spec.dtype.startswith("float"):
                    start = starts[spec.dtype]
                    starts[spec.dtype] += math.prod(spec.shape)
                    own = self._buffers[spec.dtype].elements[start : starts[spec.dtype]]
                    self._quantize(key, own, own.dtype.type(np.float32(threshold)))
            for bucket in self._buckets():
                if bucket.dtype.kind == "f":
                    self._sum_signs(bucket, bucket.dtype.type(np.float32(threshold)))
                else:
                    self._reduce(bucket, mpi.SUM)
        return self._results(self._ranks.communicator.allgather)

    def _quantize(self, key: Any, elements: Any, threshold: Any) -> None:
        if (key, elements.dtype) not in self._residuals:
            self._residuals[key, elements.dtype] = np.zeros_like(elements)
        residual = self._residuals[key, elements.dtype]
        residual += elements
        signs = (residual >= threshold).view("i1") - (residual <= -threshold).view("i1")
        np.multiply(signs, threshold, out=elements, dtype=elements.dtype)
        residual -= elements

    def _sum_signs(self, bucket: Any, threshold: Any) -> None:
        own = np.stack([np.packbits(bucket > 0), np.packbits(bucket < 0)])
        everyone = np.empty((self._ranks.size, *own.shape), np.uint8)
        self._ranks.communicator.Allgather(own, everyone)
        total = np.zeros(bucket.size, np.min_scalar_type(-1 - self._ranks.size))
        for bits in everyone:
            above, below = np.unpackbits(bits, axis=1, count=bucket.size).view("i1")
            total += above - below
        np.multiply(total, threshold, out=bucket, dtype=bucket.dtype)

    def broadcast(self, root: int) -> list[Any]:
        communicator = self._ranks.communicator
        with in_lockstep():
            for bucket in self._buckets():
                communicator.Bcast(bucket.view(np.uint8), root)
        return self._results(lambda rows: [communicator.bcast(rows, root)])

    def _results(self, gather: Any, factor: float = 1) -> list[Any]:
        """Only the rows that a sparse array has travel, so their memory needs a vote of its own."""
        results, rows, self._rows = list(self._layout()[0]), self._rows, {}
        if rows:
            with in_lockstep():
                everyone = gather(rows)
            with self._ranks.agreed(Place("the sum of sparse rows", Kind.STEP)):
                for position in rows:
                    parts = [own[position] for own in everyone]
                    results[position] = from_rows(self._specs[position], parts, factor)
        return results
