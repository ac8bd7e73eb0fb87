"""Horovod's optimizer and trainer, which sum all of a step's gradients in buckets."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any, ClassVar

import mxnet as mx

from ...training import arrays_in, exchange_of, learnt_by
from .. import setbacks
from .collectives import broadcast_into, broadcast_object, reduce_into
from .processes import ProcessSet, global_process_set

__all__ = ["Compression", "DistributedOptimizer", "DistributedTrainer", "broadcast_parameters"]


class _Uncompressed:
    @staticmethod
    def compress(tensor: Any) -> tuple[Any, Any]:
        return tensor, None

    @staticmethod
    def decompress(tensor: Any, ctx: Any) -> Any:
        return tensor


class _HalfPrecision:
    @staticmethod
    def compress(tensor: Any) -> tuple[Any, Any]:
        is_float = "float" in str(tensor.dtype)
        return tensor.astype("float16", copy=False) if is_float else tensor, tensor.dtype

    @staticmethod
    def decompress(tensor: Any, ctx: Any) -> Any:
        return tensor.astype(ctx, copy=False)


class Compression:
    none, fp16 = _Uncompressed, _HalfPrecision


class _Partner:
    _process_set: ProcessSet
    _predivisor: float

    def _sum(self, gradients: list[list[Any]]) -> None:
        """In place."""
        factors = 1 / self._predivisor, 1
        reduce_into(gradients, gradients, self._process_set, factors=factors, is_step=True)

    def _scale_of_sums(self) -> float:
        global_process_set._parts()
        return self._predivisor / (self._process_set.size() or 1)

    def _around_update(
        self, make_states: Any, *rest: Any
    ) -> contextlib.AbstractContextManager[None]:
        from ..updates import agreed_update

        if self._process_set.included():
            return agreed_update(self._process_set._parts()[0], make_states, *rest)
        make_states()
        return contextlib.nullcontext()


class DistributedOptimizer(_Partner, mx.optimizer.Optimizer):
    """An optimizer that first averages its gradients. Its attributes are those of the other."""

    _OWN: ClassVar = {"_optimizer", "_predivisor", "_process_set", "_has_sums"}

    def __init__(
        self,
        optimizer: Any,
        gradient_predivide_factor: float = 1.0,
        num_groups: int = 0,
        process_set: ProcessSet = global_process_set,
    ) -> None:
        self._optimizer, self._predivisor = optimizer, gradient_predivide_factor
        self._process_set, self._has_sums = process_set, False
        optimizer.rescale_grad *= self._scale_of_sums()

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_optimizer"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._OWN:
            self.__dict__[name] = value
        else:
            setattr(self._optimizer, name, value)

    def __getstate__(self) -> dict[str, Any]:
        """Saved states name no ranks, so they are loaded for all."""
        return {"_optimizer": self._optimizer, "_predivisor": self._predivisor}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _process_set=global_process_set, _has_sums=False)

    def _do_allreduce(self, index: Any, grad: Any) -> None:
        if self._process_set.included() and not self._has_sums:
            self._sum([[gradient] for gradient in arrays_in(grad)])

    @contextlib.contextmanager
    def _summed(self, gradients: list[Any]) -> Iterator[None]:
        """Sums a whole step's gradients, for the updates within the block."""
        with setbacks.in_step():
            self._do_allreduce(None, gradients)
        self._has_sums = True
        try:
            yield
        finally:
            self._has_sums = False

    def create_state(self, index: Any, weight: Any) -> Any:
        return self._optimizer.create_state(index, weight)

    def create_state_multi_precision(self, index: Any, weight: Any) -> Any:
        return self._optimizer.create_state_multi_precision(index, weight)

    def update(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        self._do_allreduce(index, grad)
        self._optimizer.update(index, weight, grad, state)

    def update_multi_precision(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        self._do_allreduce(index, grad)
        self._optimizer.update_multi_precision(index, weight, grad, state)


class DistributedTrainer(_Partner, mx.gluon.Trainer):
    """`step` takes the size of this rank's batch, and averages over the ranks."""

    def __init__(
        self,
        params: Any,
        optimizer: Any,
        optimizer_params: Any = None,
        compression: Any = Compression.none,
        gradient_predivide_factor: float = 1.0,
        prefix: str | None = None,
        num_groups: int = 0,
        process_set: ProcessSet = global_process_set,
    ) -> None:
        self._compression, self._predivisor = compression, gradient_predivide_factor
        self._process_set = process_set
        if isinstance(optimizer, DistributedOptimizer):
            optimizer = optimizer._optimizer
        super().__init__(params, optimizer, optimizer_params, kvstore=None)
        self._scale *= self._scale_of_sums()

    def _allreduce_grads(self) -> None:
        if not self._process_set.included():
            return
        gradients = [parameter.list_grad() for parameter in learnt_by(self).values()]
        with exchange_of(self):
            if self._compression is Compression.none:
                return self._sum(gradients)
            compressed = [[self._compression.compress(each) for each in own] for own in gradients]
            self._sum([[tensor for tensor, _ in own] for own in compressed])
        for own, results in zip(gradients, compressed):
            for gradient, result in zip(own, results):
                gradient[:] = self._compression.decompress(*result)


def broadcast_parameters(params: Any, root_rank: int = 0, prefix: str | None = None) -> None:
    """Gives every rank the root's values. A parameter whose shape is not known yet gets them when
    it is initialized.
    """
    if not isinstance(params, (dict, mx.gluon.ParameterDict)):
        raise ValueError(f"params is a {type(params).__name__}, but must be a dictionary")
    items, values = sorted(params.items(), key=lambda item: item[0]), []
    # A root that has loaded a checkpoint knows shapes that the others have yet to learn.
    known = [None if getattr(each, "_deferred_init", None) else each.shape for _, each in items]
    shapes = broadcast_object(known, root_rank)
    for (_, value), shape in zip(items, shapes + [None] * len(items)):
        if not isinstance(value, mx.gluon.Parameter):
            values.append([value])
        elif value._deferred_init and shape is None:
            value._init_impl = functools.partial(_initialize, value, value._init_impl, root_rank)
        else:
            if value._deferred_init:
                value.shape = shape
                value._finish_deferred_init()
            values.append(value.list_data())
    broadcast_into(values, root_rank)


def _initialize(parameter: Any, original: Any, root: int, *arguments: Any) -> None:
    original(*arguments)
    with setbacks.set_aside():
        broadcast_into([parameter.list_data()], root)
    vars(parameter).pop("_init_impl", None)
