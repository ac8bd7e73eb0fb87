"""Executors, the store and the predictor, with other arrays in each of their roles."""

import mxnet as mx
import numpy as np

from acceptance.differential import Trial, described
from harness import library
from harness.predictor import Predictor
from harness.rows import ALL_TYPES
from harness.variants import other_shapes, resized

SHAPES = {"data": (4, 3), "fc_weight": (2, 3), "fc_bias": (2,), "y_label": (4,)}
DEVICES = "cpu(1)", "cpu_pinned(0)", "cpu_shared(0)"


def changes(shape):
    """Pairs of a description and the keywords of `made`."""
    for other in dict.fromkeys(other_shapes(shape)):
        if 0 < len(other) < 6 and all(other):
            yield f"of shape {other}", {"shape": other}
    yield f"of shape {(np.prod(shape),)}", {"shape": (np.prod(shape),)}
    yield f"of shape {shape[::-1]}", {"shape": shape[::-1]}
    yield from ((f"as {dtype}", {"dtype": dtype}) for dtype in ALL_TYPES)
    yield from ((f"as {storage}", {"storage": storage}) for storage in ("csr", "row_sparse"))
    yield from ((f"on {device}", {"device": device}) for device in DEVICES)


def made(usual, shape=None, dtype="float32", storage="default", device="cpu(0)"):
    values = resized(np.arange(np.prod(usual)) % 5 // 3, shape or usual)
    kind, _, number = device.rstrip(")").partition("(")
    array = mx.nd.array(values, mx.Context(kind, int(number)), dtype)
    return array if storage == "default" else array.tostype(storage)


def maker(role, change):
    """Makes the arrays of a program, each as usual but the one in `role`."""
    return lambda own, shape: made(shape, **change if own == role else {})


def model(is_loss):
    scores = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=2, name="fc")
    return mx.sym.SoftmaxOutput(scores, name="y") if is_loss else mx.sym.tanh(scores, name="y")


def run_executor(role, change, is_loss):
    symbol, make = model(is_loss), maker(role, change)
    arguments = {name: make(name, SHAPES[name]) for name in symbol.list_arguments()}
    gradients = {
        name: make(f"the gradient of {name}", SHAPES[name]) for name in ("data", "fc_weight")
    }
    executor = symbol.bind(mx.cpu(), arguments, gradients)
    outputs = described(executor.forward(is_train=True))
    executor.backward([make("the head gradient", (4, 2))])
    return outputs, gradients


def run_cached(role, change, is_loss):
    symbol, make = model(is_loss), maker(role, change)
    arguments = [make(name, SHAPES[name]) for name in symbol.list_arguments()]
    gradient = make("the gradient of fc_weight", SHAPES["fc_weight"])
    mx.autograd.mark_variables([arguments[1]], [gradient])
    with mx.autograd.record():
        output = mx.nd.CachedOp(symbol)(*arguments)
    output.backward(make("the head gradient", (4, 2)))
    return output, gradient


def run_store(role, change, kind, has_updater):
    store, make = mx.kv.create(kind), maker(role, change)
    store.init(3, make("the first value", (2, 3)))
    if has_updater:
        store._set_updater(lambda _, pushed, stored: stored.__iadd__(pushed))
    pushed = [make("one pushed value", (2, 3)), make("another pushed value", (2, 3))]
    store.push(3, make("the pushed value", (2, 3)))
    store.push(3, pushed)
    pulled = make("the target", (2, 3))
    store.pull(3, pulled, ignore_sparse=False)
    return pulled


def run_sparse_store(role, change):
    store, make = mx.kv.create("local"), maker(role, change)
    store.init(3, made((4, 3)).tostype("row_sparse"))
    pulled = made((4, 3), **{"storage": "row_sparse"} | (change if role == "the target" else {}))
    store.row_sparse_pull(3, pulled, row_ids=make("row_ids", (5,)))
    return pulled


def run_predictor(role, change):
    make = maker(role, change)
    weights = {name: make(name, SHAPES[name]) for name in ("fc_weight", "fc_bias")}
    weights |= {role: make(role, (1,))} if role == "unused" else {}
    shapes = {"data": make("the declared data", SHAPES["data"]).shape}
    predictor = Predictor.create(model(True), weights, **shapes)
    if role == "the reshaped data":
        shapes = {"data": make(role, SHAPES["data"]).shape}
        predictor = predictor.reshaped(**shapes)
    predictor.set(data=make("data", shapes["data"]).asnumpy())
    library.call("MXPredForward", predictor.handle)
    return predictor.output()


def trials_of(subject):
    gradients = {f"the gradient of {name}": SHAPES[name] for name in ("data", "fc_weight")}
    graph_roles = SHAPES | gradients | {"the head gradient": (4, 2)}
    values = "the first value", "the pushed value", "one pushed value", "another pushed value"
    store_roles = dict.fromkeys([*values, "the target"], (2, 3))
    stores = [(kind, updater) for kind in ("local", "device") for updater in (False, True)]
    declared = dict.fromkeys(["the declared data", "the reshaped data"], SHAPES["data"])
    function, roles, settings = {
        "executor": (run_executor, graph_roles, [(False,), (True,)]),
        "CachedOp": (run_cached, graph_roles, [(False,), (True,)]),
        "store": (run_store, store_roles, stores),
        "row_sparse_pull": (run_sparse_store, {"the target": (4, 3), "row_ids": (5,)}, [()]),
        "predictor": (run_predictor, SHAPES | declared | {"unused": (1,)}, [()]),
    }[subject]
    for setting in settings:
        for role, shape in roles.items():
            for description, change in changes(shape):
                arguments = role, change, *setting
                yield Trial(subject, f"{role} {description}", function, arguments, str(setting))


SUBJECTS = "executor", "CachedOp", "store", "row_sparse_pull", "predictor"
