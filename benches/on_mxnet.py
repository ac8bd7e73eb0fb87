"""The workloads, on whichever libmxnet.so the frontend loads."""

from collections.abc import Callable
from functools import partial
from operator import attrgetter
from pathlib import Path

import mxnet as mx
import numpy as np
from models import encoder, sequence
from mxnet import autograd, gluon, nd
from mxnet.gluon import nn
from mxnet.gluon.model_zoo import vision
from single import SINGLE, Case, Input, Shape
from table import MODELS, NETWORKS, ZOO, Network, input_shapes
from timing import Step, Workloads, serve


def random(*shape: int) -> nd.NDArray:
    return nd.array(np.random.default_rng(0).random(shape, "float32"))


def operator(function: Callable[..., nd.NDArray], *shapes: tuple[int, ...]) -> Step:
    inputs = [random(*shape) for shape in shapes]
    return lambda: function(*inputs).wait_to_read()


def numpy_operator(function: Callable[..., nd.NDArray], *shapes: tuple[int, ...]) -> Step:
    inputs = [random(*shape).as_np_ndarray() for shape in shapes]
    return lambda: function(*inputs).wait_to_read()


def made(given: Shape | Input, chance: np.random.Generator) -> nd.NDArray:
    wanted = given if isinstance(given, Input) else Input("constant", given)
    values = chance.uniform(0.05, 0.95, wanted.shape)
    match wanted.kind:
        case "indices":
            return nd.array(chance.integers(int(wanted.bound), size=wanted.shape))
        case "definite":
            values = values @ values.T + len(values) * np.eye(len(values))
        case "csr" | "row_sparse":
            cells = wanted.shape if wanted.kind == "csr" else (len(values), 1)
            return nd.array(values * (chance.random(cells) < wanted.bound)).tostype(wanted.kind)
        case "uint8" | "int32":
            return nd.array(values * 255, dtype=wanted.kind)
    return nd.array(values)


def single(case: Case, with_gradient: bool) -> Step:
    chance = np.random.default_rng(0)
    inputs = [made(given, chance) for given in case.inputs]
    function = partial(attrgetter(case.function)(nd), *inputs, **case.parameters)
    if not with_gradient:
        return lambda: (function(), nd.waitall())
    for array, given in zip(inputs, case.inputs, strict=True):
        if not isinstance(given, Input) or given.kind == "definite":
            array.attach_grad()
    head = nd.ones_like(function())

    def step() -> None:
        with autograd.record():
            result = function()
        result.backward(head)
        nd.waitall()

    return step


def hybridized(net: gluon.HybridBlock) -> gluon.HybridBlock:
    net.initialize(mx.init.Xavier())
    net.hybridize(static_alloc=True, static_shape=True)
    return net


def inference(name: str, batch: int = 1, size: int = 0) -> Step:
    size = size or (299 if "inception" in name else 224)
    return operator(hybridized(vision.get_model(name)), (batch, 3, size, size))


def convolution(
    channels: int, filters: int, kernel: int, stride: int, groups: int, size: int
) -> Step:
    layer = nn.Conv2D(filters, kernel, stride, kernel // 2, groups=groups)
    return operator(hybridized(layer), (1, channels, size, size))


def unhybridized(name: str) -> Step:
    net = vision.get_model(name)
    net.initialize(mx.init.Xavier())
    return operator(net, (1, 3, 224, 224))


def saved_model(path: Path) -> Step:
    """A graph with made-up weights, in an executor, where 1.9.1 fuses operators too."""
    shapes = input_shapes(path)
    executor = mx.sym.load(str(path)).simple_bind(mx.cpu(), grad_req="null", **shapes)
    for name, array in (executor.arg_dict | executor.aux_dict).items():
        if name.endswith("weight"):
            array[:] = (random(*array.shape) - 0.5) * (12 * len(array) / array.size) ** 0.5
        else:
            array[:] = random(*array.shape) + 0.5

    def step() -> None:
        for output in executor.forward():
            output.wait_to_read()

    return step


def exported(network: Network) -> Step:
    """In an executor, where 1.9.1 fuses operators too."""
    symbol, weights, states = mx.model.load_checkpoint(str(network.prefix), 0)
    inputs = weights | {"data": random(*network.shape)}
    executor = symbol.bind(mx.cpu(), inputs, grad_req="null", aux_states=states)
    return lambda: executor.forward()[0].wait_to_read()


def training(net: gluon.HybridBlock, data: nd.NDArray) -> Step:
    trainer = gluon.Trainer(hybridized(net).collect_params(), "sgd", {"learning_rate": 1e-3})
    loss, labels = gluon.loss.SoftmaxCELoss(), nd.zeros(net(data).shape[:-1])

    def step() -> None:
        with autograd.record():
            losses = loss(net(data), labels)
        losses.backward()
        trainer.step(labels.size)
        nd.waitall()

    return step


def mlp() -> Step:
    net = sequence(nn.Dense(256, "relu"), nn.Dense(128, "relu"), nn.Dense(10))
    return training(net, random(64, 784))


def grouped() -> Step:
    layers = [nn.Conv2D(128, 3, stride, 1, groups=16, activation="relu") for stride in (1, 1, 2)]
    return training(sequence(*layers, nn.GlobalAvgPool2D(), nn.Dense(10)), random(8, 128, 28, 28))


def lenet() -> Step:
    stages = [(nn.Conv2D(count, 5, activation="relu"), nn.MaxPool2D()) for count in (20, 50)]
    net = sequence(*stages[0], *stages[1], nn.Dense(500, "relu"), nn.Dense(10))
    return training(net, random(64, 1, 28, 28))


def lstm() -> Step:
    net = sequence(gluon.rnn.LSTM(256, 2), nn.Dense(10, flatten=False))
    return training(net, random(35, 32, 256))


WORKLOADS: Workloads = {
    "small add": lambda: operator(lambda a, b: a + b, (4,), (4,)),
    "large add": lambda: operator(lambda a, b: a + b, (1 << 24,), (1 << 24,)),
    "broadcast": lambda: operator(nd.broadcast_mul, (64, 256, 256), (1, 256, 1)),
    "broadcast, np": lambda: numpy_operator(mx.np.multiply, (64, 256, 256), (1, 256, 1)),
    "exp": lambda: operator(nd.exp, (1 << 22,)),
    "sum": lambda: operator(partial(nd.sum, axis=0), (2048, 2048)),
    "sum, np": lambda: numpy_operator(partial(mx.np.sum, axis=0), (2048, 2048)),
    "softmax": lambda: operator(nd.softmax, (4096, 1000)),
    "transpose": lambda: operator(nd.transpose, (2048, 2048)),
    "dot": lambda: operator(nd.dot, (1024, 1024), (1024, 1024)),
    "dot, np": lambda: numpy_operator(mx.np.matmul, (1024, 1024), (1024, 1024)),
    "mlp step": mlp,
    "lstm step": lstm,
    "resnet step": lambda: training(vision.resnet18_v1(classes=10), random(16, 3, 64, 64)),
    "mobilenetv2 step": lambda: training(
        vision.mobilenet_v2_1_0(classes=10), random(16, 3, 64, 64)
    ),
    "bert step": lambda: training(
        sequence(encoder(2), nn.Dense(10, flatten=False)), random(64, 4, 768)
    ),
    **{name: partial(exported, network) for name, network in NETWORKS.items()},
    "resnet18_v1, batch 8": partial(inference, "resnet18_v1", 8),
    "resnet18_v1, 97x97": partial(inference, "resnet18_v1", 1, 97),
    "mobilenetv2_1.0, batch 8": partial(inference, "mobilenetv2_1.0", 8),
    "3x3 convolution, stride 2": partial(convolution, 128, 256, 3, 2, 1, 56),
    "3x3 convolution, 32 groups": partial(convolution, 256, 256, 3, 1, 32, 28),
    "resnet18_v1, not hybridized": partial(unhybridized, "resnet18_v1"),
    "mobilenet1.0, not hybridized": partial(unhybridized, "mobilenet1.0"),
    "lenet step": lenet,
    "grouped step": grouped,
    "mobilenet step": lambda: training(vision.mobilenet0_5(classes=10), random(16, 3, 64, 64)),
    **{name: partial(single, *each) for name, each in SINGLE.items()},
    **{name: partial(inference, name) for name in ZOO},
    **{path.name: partial(saved_model, path) for path in MODELS},
}

if __name__ == "__main__":
    serve(mx.base._LIB._name, WORKLOADS)
