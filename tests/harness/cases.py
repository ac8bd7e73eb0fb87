"""Runs a `rows.Case` on whichever library this process has loaded. Results are numpy arrays."""

import functools

import mxnet as mx
import numpy as np
from mxnet.ndarray.register import _make_ndarray_function
from mxnet.symbol.register import _make_symbol_function

from harness import calls, library
from harness.compare import to_numpy


def noise(likes, seed):
    """Repeatable arrays with the shapes and types of `likes`, and no zeros."""
    random = np.random.default_rng(seed)
    made = []
    for like in likes:
        signs = random.choice([-1, 1], like.shape) if like.dtype.kind == "f" else 7
        made.append(np.array(random.uniform(0.25, 1, like.shape) * signs, like.dtype))
    return made


def _in_shape_mode(function):
    @functools.wraps(function)
    def wrapper(case, *arguments, **keywords):
        with mx.np_shape(case.numpy_shapes):
            return to_numpy(function(case, *arguments, **keywords))

    return wrapper


def _upload(case, sources):
    """Copies numpy arrays to the device without the help of any operator."""
    arrays = [mx.nd.empty(each.shape, mx.Context(case.device), each.dtype) for each in sources]
    for array, source in zip(arrays, sources, strict=True):
        array._sync_copyfrom(source)
    return [each.as_np_ndarray() for each in arrays] if _is_numpy(case) else arrays


def _is_numpy(case):
    return case.operator.startswith("_np")


@functools.cache
def _frontend(make, operator):
    """The function that the frontend generates for an operator, and whether it takes a `ctx`."""
    takes_context = "ctx" in dict(library.signature(operator).arguments)
    return make(library.operator_handle(operator), operator, operator), takes_context


def _has_unlisted_inputs(case):
    """The frontend's functions can't pass the auxiliary states that old operators leave out."""
    return case.operator in ("BatchNorm_v1", "IdentityAttachKLSparseReg")


def _invoke(case, inputs, **keywords):
    function, takes_context = _frontend(_make_ndarray_function, case.operator)
    if takes_context:
        keywords["ctx"] = mx.Context(case.device)
    if case.out_like and "out" not in keywords:
        keywords["out"] = _upload(case, [case.inputs[position] for position in case.out_like])
    if _has_unlisted_inputs(case):
        return list(calls.invoke(case.operator, inputs, case.parameters, keywords.get("out")))
    outputs = function(*inputs, **case.parameters, **keywords)
    return list(outputs) if isinstance(outputs, list | tuple) else [outputs]


def _mode(case):
    return mx.autograd.train_mode() if case.train else mx.autograd.predict_mode()


@_in_shape_mode
def forward(case):
    mx.random.seed(1)
    inputs = _upload(case, case.inputs)
    with _mode(case):
        return {"outputs": _invoke(case, inputs), "inputs": inputs}


@_in_shape_mode
def forward_into(case, likes, in_place=False):
    """What arrays passed as `out=` hold afterwards. `in_place` makes the first input the first."""
    mx.random.seed(1)
    inputs, targets = _upload(case, case.inputs), _upload(case, noise(likes, 1))
    if in_place:
        targets[0] = inputs[0]
    with _mode(case):
        _invoke(case, inputs, out=targets[0] if len(targets) == 1 else targets or None)
    return targets


def head_gradients(outputs):
    return noise(outputs, 2)


@_in_shape_mode
def gradient(case, request="write", start=None, order=1, squared=False):
    """The gradients of the case's variables, whose buffers first hold `start` or zeros.

    They are those of the sum of the outputs times `head_gradients`; for order 2, of the sum of the
    first gradients times theirs. Order 2 implies `squared`, which squares the outputs first, so
    that a linear operator has a second derivative too.
    """
    mx.random.seed(1)
    inputs = _upload(case, case.inputs)
    variables = [inputs[position] for position in case.variables]
    buffers = _upload(case, start or [np.zeros_like(case.inputs[i]) for i in case.variables])
    mx.autograd.mark_variables(variables, buffers, request)
    with mx.autograd.record(case.train):
        heads = _invoke(case, inputs)
        if order == 2 or squared:
            heads = [head * head for head in heads]
        if order == 2:
            weights = _upload(case, head_gradients(to_numpy(heads)))
            heads = mx.autograd.grad(
                heads, variables, weights, create_graph=True, train_mode=case.train
            )
    weights = _upload(case, head_gradients(to_numpy(heads)))
    mx.autograd.backward(heads, weights, train_mode=case.train)
    return {"gradients": buffers, "inputs": inputs}


def _symbol(case):
    """The operator applied to variables, and their names."""
    names = [f"input{position}" for position in range(len(case.inputs))]
    variables = [mx.sym.Variable(name) for name in names]
    if _is_numpy(case):
        variables = [variable.as_np_ndarray() for variable in variables]
    if _has_unlisted_inputs(case):
        return calls.compose(case.operator, variables, case.parameters), names
    symbol = _frontend(_make_symbol_function, case.operator)[0](
        *variables, name="node", **case.parameters
    )
    if _is_numpy(case):
        parts = symbol if isinstance(symbol, list) else [symbol]
        symbol = mx.sym.Group([part.as_nd_ndarray() for part in parts])
    return symbol, names


@_in_shape_mode
def interface(case):
    symbol, _ = _symbol(case)
    return {
        "arguments": symbol.list_arguments(),
        "auxiliary": symbol.list_auxiliary_states(),
        "outputs": symbol.list_outputs(),
    }


@_in_shape_mode
def infer(case, known):
    """The shapes and type names of the inputs, then the outputs, given the first `known` inputs."""
    symbol, names = _symbol(case)
    given = dict(zip(names[:known], case.inputs, strict=False))
    listed = symbol.list_arguments() + symbol.list_auxiliary_states()

    def in_order(arguments, outputs, auxiliary):
        by_name = dict(zip(listed, arguments + auxiliary, strict=True))
        return [by_name[name] for name in names] + outputs

    shapes = in_order(*symbol.infer_shape_partial(**{k: v.shape for k, v in given.items()}))
    types = in_order(*symbol.infer_type_partial(**{k: v.dtype for k, v in given.items()}))
    return {"shapes": shapes, "types": [each and np.dtype(each).name for each in types]}


@_in_shape_mode
def execute(case, backward):
    """Binds the symbol after a trip through JSON, and runs it."""
    mx.random.seed(1)
    symbol, names = _symbol(case)
    symbol = mx.sym.load_json(symbol.tojson(remove_amp_cast=False))
    arrays = dict(zip(names, _upload(case, case.inputs), strict=True))
    variables = case.variables if backward else []
    buffers = _upload(case, noise([case.inputs[position] for position in variables], 3))
    executor = symbol.bind(
        mx.Context(case.device),
        args={name: arrays[name] for name in symbol.list_arguments()},
        args_grad={names[i]: buffer for i, buffer in zip(variables, buffers, strict=True)} or None,
        aux_states={name: arrays[name] for name in symbol.list_auxiliary_states()},
    )
    outputs = to_numpy(executor.forward(is_train=case.train))
    if backward:
        executor.backward(_upload(case, head_gradients(outputs)), is_train=case.train)
    return {"outputs": outputs, "gradients": buffers}


@_in_shape_mode
def monitored_inputs(case):
    """What an executor's monitor calls the operator's inputs."""
    symbol, names = _symbol(case)
    arrays, seen = dict(zip(names, _upload(case, case.inputs), strict=True)), []
    executor = symbol.bind(mx.Context(case.device), arrays)
    executor.set_monitor_callback(lambda name, _: seen.append(name.decode()), monitor_all=True)
    executor.forward(is_train=case.train)
    mx.nd.waitall()
    return [name for name in seen if name not in names][: len(names)]
