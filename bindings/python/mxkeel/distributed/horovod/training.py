"""Horovod's optimizer and trainer, which sum all of a step's gradients in buckets."""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections.abc import Iterator
from typing import Any

import mxnet as mx

from ...training import arrays_in, exchange_of, learnt_by
from .. import setbacks
from .collectives import broadcast_into
from .compression import Compression
from .functions import allgather_object
from .processes import ProcessSet, global_process_set, size
from .reductions import reduce_into

__all__ = ["DistributedOptimizer", "DistributedTrainer", "broadcast_parameters"]


class _Partner:
    _process_set: ProcessSet
    _predivisor: float
    _prefix = ""

    def _sum(self, gradients: list[list[Any]]) -> None:
        """In place."""
        name, before = f"{self._prefix}gradients", 1 / self._predivisor
        reduce_into(gradients, gradients, self._process_set, name, before=before, is_step=True)

    def _scale_of_sums(self) -> float:
        if not self._predivisor:
            raise ValueError("gradient_predivide_factor must not be 0")
        return self._predivisor / len(self._process_set._added_ranks())

    def _around_update(
        self, make_states: Any, *rest: Any
    ) -> contextlib.AbstractContextManager[None]:
        from ..updates import agreed_update

        if self._process_set.included():
            return agreed_update(self._process_set._parts()[0], make_states, *rest)
        make_states()
        return contextlib.nullcontext()


class DistributedOptimizer(_Partner, mx.optimizer.Optimizer):
    """An optimizer that first averages its gradients.

    The other's attributes can be read through it, but not set. Horovod's programs count on that:
    they put the batch size into `rescale_grad`, and also give it to `Trainer.step`.
    """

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

    def __getstate__(self) -> dict[str, Any]:
        """`Trainer` gives it the parameters, which are not a part of the saved states."""
        return {name: value for name, value in vars(self).items() if name != "param_dict"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)

    def set_learning_rate(self, lr: float) -> None:
        self._optimizer.set_learning_rate(lr)

    def set_lr_mult(self, args_lr_mult: Any) -> None:
        self._optimizer.set_lr_mult(args_lr_mult)

    def set_wd_mult(self, args_wd_mult: Any) -> None:
        self._optimizer.set_wd_mult(args_wd_mult)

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
        if isinstance(compression, (int, float)):
            # Horovod 0.21 has the factor in this position.
            compression, gradient_predivide_factor = Compression.none, compression
        self._compression, self._predivisor = compression, gradient_predivide_factor
        self._process_set, self._prefix = process_set, prefix or ""
        if isinstance(optimizer, DistributedOptimizer):
            optimizer = optimizer._optimizer
            warnings.warn(
                "DistributedTrainer uses the optimizer within the DistributedOptimizer, whose "
                "rescale_grad is now divided by the number of ranks twice",
                stacklevel=2,
            )
        super().__init__(params, optimizer, optimizer_params, kvstore=None)
        self._scale *= self._scale_of_sums()

    def _allreduce_grads(self) -> None:
        if not self._process_set.included():
            return
        gradients = [parameter.list_grad() for parameter in learnt_by(self).values()]
        with exchange_of(self):
            if self._compression is Compression.none or self._process_set.size() == 1:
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
    if size() == 1:
        return
    if not isinstance(params, (dict, mx.gluon.ParameterDict)):
        raise ValueError(f"params is a {type(params).__name__}, but must be a dictionary")
    named, values = {f"{prefix or ''}{key}": params[key] for key in sorted(params.keys())}, []
    # A rank that has loaded a checkpoint knows shapes that the others have yet to learn.
    own = {name: None if _is_deferred(value) else value.shape for name, value in named.items()}
    everyone = allgather_object(own, "shapes")
    if odd := set().union(*everyone) - set(own).intersection(*everyone):
        raise mx.MXNetError(f"only some of the ranks have the parameter {min(odd)!r}")
    for name, value in named.items():
        shape = next((shapes[name] for shapes in everyone if shapes[name] is not None), None)
        if shape is None:
            original = value._init_impl
            value._init_impl = functools.partial(_initialize, value, original, root_rank, name)
            continue
        if _is_deferred(value):
            value.shape = shape
            value._finish_deferred_init()
        values.append(value.list_data() if isinstance(value, mx.gluon.Parameter) else [value])
    broadcast_into(values, root_rank, "parameters")


def _is_deferred(value: Any) -> bool:
    return bool(getattr(value, "_deferred_init", None))


def _initialize(parameter: Any, original: Any, root: int, name: str, *arguments: Any) -> None:
    original(*arguments)
    with setbacks.set_aside():
        broadcast_into([parameter.list_data()], root, name)
    vars(parameter).pop("_init_impl", None)
