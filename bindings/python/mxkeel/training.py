"""Makes a step of `Trainer` or `Module` take its memory before it changes the first weight.

The frontend makes an optimizer's state when it comes to each device or key, and pushes to a store
one key at a time. Running out of memory there would leave some layers updated and others not.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any


def adapt(mx: Any) -> None:
    _wrap(mx.gluon.Trainer, "_update", _update_trainer)
    _wrap(mx.gluon.Trainer, "_allreduce_grads", _reduce_trainer)
    _wrap(mx.module.Module, "update", _update_module)
    _wrap(mx.gluon.Trainer, "save_states", _checking(lambda trainer: trainer._updaters[0]))
    _wrap(mx.module.Module, "save_optimizer_states", _checking(lambda module: module._updater))
    _wrap(mx.kv.KVStore, "save_optimizer_states", _checking(lambda store: store._updater))


def _wrap(owner: type, name: str, wrapper: Callable[..., Any]) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def method(*arguments: Any, **keywords: Any) -> Any:
        return wrapper(original, *arguments, **keywords)

    setattr(owner, name, method)


def _mx() -> Any:
    return sys.modules["mxnet"]


def _is_stock(updater: Any) -> bool:
    return type(updater) is _mx().optimizer.Updater


def _arrays(state: Any) -> Iterator[Any]:
    if isinstance(state, tuple | list):
        for part in state:
            yield from _arrays(part)
    elif isinstance(state, _mx().nd.NDArray):
        yield state


def _make_state(updater: Any, key: Any, weight: Any) -> None:
    key, weight = key.decode() if isinstance(key, bytes) else key, weight.as_nd_ndarray()
    if key in updater.states:
        state = updater.sync_state_context(updater.states[key], weight.context)
    else:
        state = updater.optimizer.create_state_multi_precision(key, weight)
    nd = _mx().nd
    for array in _arrays([weight, state]):
        if array.stype == "row_sparse":
            # Its first update makes it store all its rows, and this one changes none of them.
            nothing = nd.zeros(array.shape, array.context, array.dtype, "row_sparse")
            nd.sgd_update(array, nothing, lr=0, lazy_update=True, out=array)
    updater.states[key] = state
    updater.states_synced[key] = True


def make_trainer_states(trainer: Any) -> None:
    """For the parameters that have a new gradient."""
    for device, updater in enumerate(trainer._updaters):
        for index, parameter in enumerate(trainer._params if _is_stock(updater) else []):
            if not updater.states_synced.get(index) and parameter.grad_req != "null":
                weights = parameter._data
                if weights is not None and weights[device]._fresh_grad:
                    _make_state(updater, index, weights[device])


def _update_trainer(original: Callable[..., None], trainer: Any, *rest: Any, **named: Any) -> None:
    if not trainer._update_on_kvstore:
        make_trainer_states(trainer)
    original(trainer, *rest, **named)


def _can_push_at_once(store: Any) -> bool:
    return type(store) is _mx().kv.KVStore and _is_stock(store._updater)


def _push_at_once(store: Any, gradients: dict[Any, list[Any]]) -> None:
    """In one call, the store takes the memory for all its sums before it updates anything."""
    updater, keys, values = store._updater, list(gradients), list(gradients.values())
    if not all(updater.states_synced.get(key) for key in keys):

        def make_state(key: Any, _sum: Any, stored: Any) -> None:
            if not updater.states_synced.get(key.decode() if isinstance(key, bytes) else key):
                _make_state(updater, key, stored)

        # Only an updater gets to see the stored arrays, whose devices the states must share.
        try:
            store._set_updater(make_state)
            store.push(keys, values)
        finally:
            store._set_updater(updater)
    store.push(keys, values)


def _reduce_trainer(original: Callable[..., None], trainer: Any) -> None:
    store = trainer._kvstore
    learnt = trainer._update_on_kvstore and {
        index: parameter
        for index, parameter in enumerate(trainer._params)
        if parameter.grad_req != "null"
    }
    if not (learnt and _can_push_at_once(store)):
        return original(trainer)
    _push_at_once(store, {index: parameter.list_grad() for index, parameter in learnt.items()})
    dense = [index for index, parameter in learnt.items() if parameter._stype == "default"]
    if dense:
        store.pull(dense, [learnt[index].list_data() for index in dense])


def _update_module(original: Callable[..., None], module: Any) -> None:
    if not (module.binded and module.params_initialized and module.optimizer_initialized):
        return original(module)
    group, updater = module._exec_group, module._updater
    learnt = [index for index, arrays in enumerate(group.grad_arrays) if arrays[0] is not None]
    if learnt and module._update_on_kvstore and _can_push_at_once(module._kvstore):
        module._params_dirty = True
        names = [group.param_names[index] for index in learnt]
        gradients = [group.grad_arrays[index] for index in learnt]
        _push_at_once(module._kvstore, dict(zip(names, gradients, strict=True)))
        return module._kvstore.pull(names, [group.param_arrays[index] for index in learnt])
    for index in learnt if _is_stock(updater) else []:
        for device, weight in enumerate(group.param_arrays[index]):
            key = index * len(module._context) + device
            if not updater.states_synced.get(key):
                _make_state(updater, key, weight)
    original(module)


def _checking(updater_of: Callable[[Any], Any]) -> Callable[..., None]:
    """The frontend empties the old file before it reads the states, which may raise a failure."""

    def save(original: Callable[..., None], owner: Any, *rest: Any, **named: Any) -> None:
        base, states = _mx().base, getattr(updater_of(owner), "states", {})
        for array in _arrays(list(states.values())):
            base.check_call(base._LIB.MXKeelCheckArray(array.handle))
        original(owner, *rest, **named)

    return save
