"""Makes a step of `Trainer` or `Module` take its memory before it changes the first weight.

The frontend makes an optimizer's state when it comes to each device or key, and pushes to a store
one key at a time. Running out of memory there would leave some layers updated and others not, and
a store could neither overlap its copies nor send the gradients to other ranks in buckets.
"""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

from .distributed import setbacks


def adapt(mx: Any) -> None:
    _wrap(mx.autograd._RecordingStateScope, "__exit__", _leave_scope)
    _wrap(mx.gluon.Trainer, "__init__", _begin_training)
    _wrap(mx.gluon.Trainer, "_init_params", _initialize_store)
    _wrap(mx.kv.KVStore, "set_gradient_compression", _set_compression)
    _wrap(mx.module.Module, "init_optimizer", _begin_training)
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


def call(function: str, *arguments: Any) -> None:
    """Calls a C function, and raises as the frontend does."""
    base = _mx().base
    base.check_call(getattr(base._LIB, function)(*arguments))


def _is_stock(updater: Any) -> bool:
    return type(updater) is _mx().optimizer.Updater


def arrays_in(state: Any) -> Iterator[Any]:
    if isinstance(state, (tuple, list)):
        for part in state:
            yield from arrays_in(part)
    elif isinstance(state, _mx().nd.NDArray):
        yield state


def _make_state(updater: Any, key: Any, weight: Any) -> None:
    key, weight = key.decode() if isinstance(key, bytes) else key, weight.as_nd_ndarray()
    if key in updater.states:
        state = updater.sync_state_context(updater.states[key], weight.context)
    else:
        state = updater.optimizer.create_state_multi_precision(key, weight)
    nd = _mx().nd
    for array in arrays_in([weight, state]):
        if array.stype == "row_sparse":
            # Its first update makes it store all its rows, and this one changes none of them.
            nothing = nd.zeros(array.shape, array.context, array.dtype, "row_sparse")
            nd.sgd_update(array, nothing, lr=0, lazy_update=True, out=array)
    updater.states[key] = state
    updater.states_synced[key] = True


def _leave_scope(original: Callable[..., None], scope: Any, *exception: Any) -> None:
    """An exception that leaves `record` ends the step, also on the devices that are ahead."""
    original(scope, *exception)
    if scope._enter_is_record and exception[1] is not None:
        _mx().base._LIB.MXKeelCancelPending()
        setbacks.note(exception[1])


def _begin_training(original: Callable[..., None], *arguments: Any, **named: Any) -> None:
    setbacks.forget()
    original(*arguments, **named)


def _initialize_store(original: Callable[..., None], trainer: Any) -> None:
    with setbacks.in_step():
        original(trainer)


def _set_compression(_original: Any, store: Any, compression_params: dict[str, Any]) -> None:
    """The frontend refuses it for a store that is called `local`."""
    keys, values = sys.modules["mxnet.kvstore.base"]._ctype_dict(compression_params)
    call("MXKVStoreSetGradientCompression", store.handle, len(keys), keys, values)
    store._compression = dict(compression_params)


@contextlib.contextmanager
def with_updater(store: Any, updater: Any) -> Iterator[None]:
    """Gives a store another updater, or none, and no compression, for a while."""
    names = "_updater", "_updater_func", "_str_updater_func"
    old, compression = [getattr(store, name) for name in names], vars(store).get("_compression")
    try:
        if compression:
            store.set_gradient_compression({"type": "none"})
        if updater is None:
            call("MXKVStoreSetUpdaterEx", store.handle, None, None, None)
        else:
            store._set_updater(updater)
        yield
    finally:
        vars(store).update(zip(names, old))
        call("MXKVStoreSetUpdaterEx", store.handle, *old[1:], None)
        if compression:
            store.set_gradient_compression(compression)


def stored_values(store: Any, gradients: dict[Any, Any]) -> dict[Any, Any]:
    """Only an updater gets to see the stored arrays themselves, once they are on their devices."""
    found = {}

    def look(key: Any, _sum: Any, stored: Any) -> None:
        found[key.decode() if isinstance(key, bytes) else key] = stored

    with with_updater(store, look):
        _mx().kv.KVStore.push(store, list(gradients), list(gradients.values()))
    return found


def make_store_states(store: Any, gradients: dict[Any, Any]) -> None:
    updater = store._updater
    if _is_stock(updater):
        lacking = {key: own for key, own in gradients.items() if not updater.states_synced.get(key)}
        for key, stored in stored_values(store, lacking).items() if lacking else ():
            _make_state(updater, key, stored)


def _takes_lists(store: Any) -> bool:
    return type(store) is _mx().kv.KVStore or hasattr(store, "_around_update")


def _push(store: Any, gradients: dict[Any, Any], weights: dict[Any, Any]) -> None:
    """In one call, the store takes the memory for all its sums before it updates anything."""
    if type(store) is _mx().kv.KVStore:
        make_store_states(store, gradients)
    store.push(list(gradients), list(gradients.values()))
    if weights:
        store.pull(list(weights), list(weights.values()))


def _sum(store: Any, gradients: dict[Any, Any]) -> None:
    keys, values = list(gradients), list(gradients.values())
    if not isinstance(store, _mx().kv.KVStore):
        return store.pushpull(keys, values)
    store.push(keys, values)
    store.pull(keys, values, ignore_sparse=False)


@contextlib.contextmanager
def _updating(
    owner: Any, make_states: Callable[[], None], weights: Any, gradients: Any, updaters: list[Any]
) -> Iterator[None]:
    """An optimizer may sum the gradients over other ranks. Whoever does has a say in the update."""
    optimizer, parties = owner._optimizer, (owner, owner._kvstore, owner._optimizer)
    around = next(
        (each._around_update for each in parties if hasattr(each, "_around_update")), None
    )
    with contextlib.ExitStack() as stack:
        if hasattr(optimizer, "_summed"):
            stack.enter_context(optimizer._summed(list(arrays_in(gradients()))))
        if around:
            stack.enter_context(around(make_states, weights(), updaters))
        else:
            make_states()
        yield


def learnt_by(trainer: Any) -> dict[int, Any]:
    parameters = enumerate(trainer._params)
    return {index: parameter for index, parameter in parameters if parameter.grad_req != "null"}


def exchange_of(trainer: Any) -> contextlib.AbstractContextManager[None]:
    """A loop that accumulates gradients may skip a batch, and still make its step."""
    if any(parameter.grad_req == "add" for parameter in trainer._params):
        setbacks.forget()
    return setbacks.in_step()


def _reduce_trainer(original: Callable[..., None], trainer: Any) -> None:
    store = trainer._kvstore
    if not (_takes_lists(store) and (learnt := learnt_by(trainer))):
        return original(trainer)
    gradients = {index: parameter.list_grad() for index, parameter in learnt.items()}
    with exchange_of(trainer):
        if not trainer._update_on_kvstore:
            return _sum(store, gradients)
        dense = {
            index: each.list_data() for index, each in learnt.items() if each._stype == "default"
        }
        _push(store, gradients, dense)


def _update_trainer(original: Callable[..., None], trainer: Any, *rest: Any, **named: Any) -> None:
    def make_states() -> None:
        """For the parameters that have a new gradient."""
        for device, updater in enumerate(trainer._updaters):
            for index, parameter in enumerate(trainer._params if _is_stock(updater) else []):
                if not updater.states_synced.get(index) and parameter.grad_req != "null":
                    weights = parameter._data
                    if weights is not None and weights[device]._fresh_grad:
                        _make_state(updater, index, weights[device])

    def arrays(name: str) -> Callable[[], list[Any]]:
        return lambda: [getattr(parameter, name) for parameter in learnt_by(trainer).values()]

    if trainer._update_on_kvstore:
        return original(trainer, *rest, **named)
    with _updating(trainer, make_states, arrays("_data"), arrays("_grad"), trainer._updaters):
        original(trainer, *rest, **named)


def _update_module(original: Callable[..., None], module: Any) -> None:
    if not (module.binded and module.params_initialized and module.optimizer_initialized):
        return original(module)
    group, store, updater = module._exec_group, module._kvstore, module._updater
    learnt = [index for index, arrays in enumerate(group.grad_arrays) if arrays[0] is not None]
    gradients = {group.param_names[index]: group.grad_arrays[index] for index in learnt}
    weights = {group.param_names[index]: group.param_arrays[index] for index in learnt}

    def make_states() -> None:
        for index in learnt if _is_stock(updater) else []:
            for device, weight in enumerate(group.param_arrays[index]):
                key = index * len(module._context) + device
                if not updater.states_synced.get(key):
                    _make_state(updater, key, weight)

    if not learnt or (store and not _takes_lists(store)):
        make_states()
        return original(module)
    module._params_dirty = True
    with setbacks.in_step():
        if module._update_on_kvstore:
            return _push(store, gradients, weights)
        if store:
            _sum(store, gradients)
    lists = (lambda: list(weights.values())), (lambda: list(gradients.values()))
    with _updating(module, make_states, *lists, [updater]):
        _mx().model._update_params(
            group.param_arrays, group.grad_arrays, updater, len(module._context)
        )


def _checking(updater_of: Callable[[Any], Any]) -> Callable[..., None]:
    """The frontend empties the old file before it reads the states, which may raise a failure."""

    def save(original: Callable[..., None], owner: Any, *rest: Any, **named: Any) -> None:
        states = getattr(updater_of(owner), "states", {})
        for array in arrays_in(list(states.values())):
            call("MXKeelCheckArray", array.handle)
        original(owner, *rest, **named)

    return save
