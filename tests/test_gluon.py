"""Every block, loss and initializer of Gluon. A test fails if one has no entry here."""

import inspect

import mxnet as mx
import numpy as np
import pytest
from mxnet import autograd, gluon, nd
from mxnet.gluon import loss, nn, rnn

from harness import models
from harness.oracle import assert_agrees, oracle

SHAPES = {1: (2, 4, 7), 2: (2, 4, 7, 6), 3: (2, 4, 5, 6, 5)}


def stacked(container, *blocks):
    stack = container()
    for block in blocks:
        stack.add(block)
    return stack


def symbol_block():
    data = mx.sym.var("data")
    return gluon.SymbolBlock(mx.sym.FullyConnected(data, num_hidden=3, name="fc"), data)


# How to make each block, and its input's shape.
BLOCKS = {
    "Activation": (lambda: nn.Activation("softrelu"), (3, 4)),
    "BatchNorm": (nn.BatchNorm, SHAPES[2]),
    "BatchNormReLU": (nn.BatchNormReLU, SHAPES[2]),
    "Dense": (lambda: nn.Dense(3, "tanh", flatten=False), SHAPES[1]),
    "Dropout": (lambda: nn.Dropout(1e-9), (3, 4)),
    "Embedding": (lambda: nn.Embedding(3, 4), (2, 5)),
    "GroupNorm": (lambda: nn.GroupNorm(2), SHAPES[2]),
    "HybridLambda": (lambda: nn.HybridLambda("tanh"), (3, 4)),
    "HybridSequential": (models.mlp, (3, 4)),
    "InstanceNorm": (lambda: nn.InstanceNorm(axis=2, scale=True), SHAPES[2]),
    "Lambda": (lambda: nn.Lambda(lambda x: x.sin()), (3, 4)),
    "LeakyReLU": (lambda: nn.LeakyReLU(0.2), (3, 4)),
    "ReflectionPad2D": (lambda: nn.ReflectionPad2D(2), SHAPES[2]),
    "Sequential": (lambda: stacked(nn.Sequential, nn.Dense(2), nn.Swish()), (3, 4)),
    "SymbolBlock": (symbol_block, (3, 4)),
}
for name in "ELU", "Flatten", "GELU", "LayerNorm", "PReLU", "SELU", "Swish":
    BLOCKS[name] = getattr(nn, name), SHAPES[1]
for rank, shape in SHAPES.items():
    for pattern, arguments in {
        "Conv{}D": (6, 3, 2, 1),
        "Conv{}DTranspose": (3, 2, 2),
        "MaxPool{}D": (),
        "AvgPool{}D": (3, 2, 1),
        "GlobalMaxPool{}D": (),
        "GlobalAvgPool{}D": (),
    }.items():
        name = pattern.format(rank)
        BLOCKS[name] = lambda n=name, a=arguments: getattr(nn, n)(*a), shape

LAYERS = {
    "RNN": lambda: rnn.RNN(3, 2, bidirectional=True),
    "LSTM": lambda: rnn.LSTM(3, 2, layout="NTC"),
    "GRU": lambda: rnn.GRU(3, bidirectional=True),
}
CELLS = {
    "RNNCell": lambda: rnn.RNNCell(4),
    "LSTMCell": lambda: rnn.LSTMCell(4),
    "GRUCell": lambda: rnn.GRUCell(4),
    "DropoutCell": lambda: rnn.DropoutCell(1e-9),
    "ResidualCell": lambda: rnn.ResidualCell(rnn.GRUCell(4)),
    "ZoneoutCell": lambda: rnn.ZoneoutCell(rnn.RNNCell(4), 1e-9, 1e-9),
    "BidirectionalCell": lambda: rnn.BidirectionalCell(rnn.LSTMCell(2), rnn.LSTMCell(2)),
    "SequentialRNNCell": lambda: stacked(rnn.SequentialRNNCell, rnn.GRUCell(2), rnn.RNNCell(3)),
    "HybridSequentialRNNCell": lambda: stacked(rnn.HybridSequentialRNNCell, rnn.LSTMCell(2)),
}

REAL, OTHER = models.random((4, 5), 1), models.random((4, 5), 2)
SIGNS, CLASSES = np.sign(REAL), np.array([0, 4, 2, 1])
# What follows the prediction among each loss's arguments.
LOSSES = {
    "L1Loss": [REAL],
    "L2Loss": [REAL, np.abs(OTHER[:, :1])],
    "HuberLoss": [REAL],
    "HingeLoss": [SIGNS],
    "SquaredHingeLoss": [SIGNS],
    "LogisticLoss": [SIGNS],
    "SigmoidBinaryCrossEntropyLoss": [SIGNS > 0],
    "SigmoidBCELoss": [SIGNS > 0, np.ones((4, 1)), np.abs(OTHER[:1])],
    "SoftmaxCrossEntropyLoss": [CLASSES],
    "SoftmaxCELoss": [CLASSES, np.abs(OTHER[:, :1])],
    "KLDivLoss": [np.abs(REAL)],
    "TripletLoss": [REAL, OTHER],
    "PoissonNLLLoss": [np.abs(REAL)],
    "CosineEmbeddingLoss": [REAL, SIGNS[:, 0]],
    "CTCLoss": [[[0, 1], [2, -1], [1, 1], [3, 0]]],
    "SDMLLoss": [REAL],
}


def test_every_block_has_an_entry():
    def names(module):
        members = inspect.getmembers(module, inspect.isclass)
        return {name for name, kind in members if issubclass(kind, gluon.Block) and name[0] != "_"}

    abstract = {
        "Block",
        "HybridBlock",
        "Loss",
        "RecurrentCell",
        "HybridRecurrentCell",
        "ModifierCell",
    }
    covered = {*BLOCKS, *LAYERS, *CELLS, *LOSSES, *abstract}
    assert (names(nn) | names(rnn) | names(loss)) - covered == set()


def differentiate(net, call, x):
    x.attach_grad("null" if isinstance(net, nn.Embedding) else "write")
    with autograd.record():
        y = call(x)
    y.backward(models.array(y.shape, 7))
    parameters = net.collect_params().values()
    # 1.9.1's gradient of SELU is wrong below zero; finite differences check ours.
    gradient = None if isinstance(net, nn.SELU | nn.Embedding) else x.grad
    return y, gradient, [p.data() if p.grad_req == "null" else p.grad() for p in parameters]


def run_block(name, hybridize):
    make, shape = BLOCKS[name] if name in BLOCKS else (LAYERS[name], (3, 5, 4))
    x = models.array(shape)
    x = x.abs().clip(0, 2).floor() if name == "Embedding" else x
    net = models.initialize(make(), x)
    net.hybridize(hybridize)
    return differentiate(net, net, x)


def run_cell(name, hybridize):
    cell, x, lengths = CELLS[name](), models.array((3, 5, 4)), nd.array([5, 2, 4])

    def unroll(x):
        return cell.unroll(5, x, merge_outputs=True, valid_length=lengths)[0]

    cell.initialize(mx.init.Zero())
    unroll(x)
    for seed, parameter in enumerate(cell.collect_params().values()):
        parameter.set_data(models.array(parameter.shape, seed) / 2)
    cell.hybridize(hybridize)
    return differentiate(cell, unroll, x)


def run_loss(name, hybridize):
    block, arguments = getattr(loss, name)(), [nd.array(each) for each in LOSSES[name]]
    # This one asks its inputs for their shapes, which a symbol doesn't know.
    block.hybridize(hybridize and name != "SDMLLoss")
    x = models.array((4, 6, 5) if name == "CTCLoss" else (4, 5))
    return differentiate(block, lambda x: block(x, *arguments), x)


CASES = [
    *((run_block, name) for name in [*BLOCKS, *LAYERS]),
    *((run_cell, name) for name in CELLS),
    *((run_loss, name) for name in LOSSES),
]


@pytest.mark.filterwarnings("ignore:All children of this Sequential")
@pytest.mark.parametrize("hybridize", [False, True])
@pytest.mark.parametrize(("run", "name"), CASES)
def test_block(run, name, hybridize):
    assert_agrees(
        run, name, hybridize, onednn=name in {*LAYERS, "BatchNormReLU", "Conv3DTranspose"}
    )


def initialized(name):
    arguments = {"constant": [3], "fusedrnn": [mx.init.Uniform(), 10, 1, "lstm"]}.get(name, [])
    shape = {"lstmbias": (40,), "fusedrnn": (4 * 10 * (490 + 10 + 2),)}.get(name, (50, 20, 4, 4))
    initializer = mx.registry.get_registry(mx.init.Initializer)[name](*arguments)
    weight = nd.zeros(shape)
    initializer._init_weight(mx.init.InitDesc("a_weight"), weight)
    values = weight.asnumpy()
    return values.mean(), values.std()


@pytest.mark.parametrize("name", sorted(mx.registry.get_registry(mx.init.Initializer)))
def test_initializer(name):
    (mean, deviation), (expected_mean, expected_deviation) = (
        initialized(name),
        oracle(initialized, name),
    )
    assert abs(mean - expected_mean) <= 0.1 * expected_deviation
    assert deviation == pytest.approx(expected_deviation, rel=0.05)


# One of each family, with the smallest image that it takes.
ZOO = {
    "alexnet": 96,
    "densenet121": 224,
    "inceptionv3": 299,
    "mobilenet0.5": 96,
    "mobilenetv2_0.5": 96,
    "resnet18_v1": 96,
    "resnet50_v1": 64,
    "resnet34_v2": 64,
    "squeezenet1.0": 224,
    "squeezenet1.1": 224,
    "vgg11": 32,
    "vgg13_bn": 32,
}


def classify(name):
    x = models.array((1, 3, ZOO[name], ZOO[name]))
    net = models.initialize(gluon.model_zoo.vision.get_model(name), x)
    plain = net(x).asnumpy()
    net.hybridize(static_alloc=True)
    return plain, net(x).asnumpy()


@pytest.mark.parametrize("name", ZOO)
def test_model_zoo(name):
    for actual, expected in zip(classify(name), oracle(classify, name), strict=True):
        models.assert_close(actual, expected, 1e-3)
