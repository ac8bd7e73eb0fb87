"""A graph that is only run forward fuses operators, and must give what they give one by one."""

from functools import partial

import mxnet as mx
import numpy as np
import pytest

from harness import keel, models
from harness.compare import assert_same

SHAPE = 2, 16, 9, 9
FIRST, SYNC = mx.sym.BatchNorm_v1, partial(mx.sym.contrib.SyncBatchNorm, key="norm")


def parts(F, w):
    def conv(x, kernel=3, **parameters):
        weight = w["weight"] if kernel == 3 else w["point_weight"]
        sizes = {"kernel": (kernel,) * 2, "pad": (kernel // 2,) * 2, "num_filter": 16}
        return F.Convolution(x, weight, w["bias"], **sizes, **parameters)

    def norm(x, variant=None, **parameters):
        """A variant is checked against BatchNorm, since `mx.nd` can't call BatchNorm_v1."""
        operator = variant if variant and F is mx.sym else F.BatchNorm
        statistics = {"moving_mean": w["mean"], "moving_var": w["var"]}
        return operator(data=x, gamma=w["gamma"], beta=w["beta"], **statistics, **parameters)

    return conv, norm


def twice_used(F, conv, norm, x):
    y = conv(x)
    return F.relu(y) + y


def also_an_output(F, conv, norm, x):
    y = norm(conv(x))
    return [F.relu(y), y]


def doubled(F, conv, norm, x):
    y = conv(x)
    return y + y


GRAPHS = {
    "block": lambda F, conv, norm, x: F.relu(norm(conv(x), fix_gamma=False, eps=0.1) + x),
    "fixed gamma": lambda F, conv, norm, x: F.Activation(norm(conv(x, 1)), "relu"),
    "first version": lambda F, conv, norm, x: norm(conv(x, 1), FIRST, fix_gamma=False),
    "synchronised": lambda F, conv, norm, x: F.relu(
        norm(conv(x, 1), SYNC, fix_gamma=False, eps=0.1)
    ),
    "relu6": lambda F, conv, norm, x: F.clip(F.broadcast_add(x, conv(x)), -0.5, 0.5),
    "two branches": lambda F, conv, norm, x: norm(conv(x)) + norm(conv(x, 1)),
    "norm after relu": lambda F, conv, norm, x: norm(F.relu(conv(x))),
    "norm after sum": lambda F, conv, norm, x: norm(conv(x) + x),
    "other activation": lambda F, conv, norm, x: F.Activation(conv(x), "tanh"),
    "broadcast": lambda F, conv, norm, x: F.broadcast_add(conv(x), x.mean(0, keepdims=True)),
    "statistics": lambda F, conv, norm, x: norm(conv(x), output_mean_var=True)[2],
    "twice used": twice_used,
    "also an output": also_an_output,
    "doubled": doubled,
}


def arrays():
    shapes = {"x": SHAPE, "weight": (16, 16, 3, 3), "point_weight": (16, 16, 1, 1)}
    shapes |= dict.fromkeys(["bias", "gamma", "beta", "mean", "var"], (16,))
    return {name: mx.nd.array(x) for name, x in models.named_weights(shapes).items()}


def compiled(name, values):
    variables = {key: mx.sym.var(key) for key in values}
    outputs = GRAPHS[name](mx.sym, *parts(mx.sym, variables), variables["x"])
    symbol = mx.sym.Group(outputs) if isinstance(outputs, list) else outputs
    op = mx.nd.CachedOp(symbol)
    return lambda: op(*(values[key] for key in symbol.list_inputs()))


@pytest.mark.parametrize("train", [False, True])
@pytest.mark.parametrize("name", GRAPHS)
def test_a_fused_graph_gives_what_its_operators_give(name, train):
    fused, plain = arrays(), arrays()
    run = compiled(name, fused)
    for _ in range(2):
        with mx.autograd.train_mode() if train else mx.autograd.predict_mode():
            assert_same(run(), GRAPHS[name](mx.nd, *parts(mx.nd, plain), plain["x"]))
        assert_same(fused, plain)
        for array in *fused.values(), *plain.values():
            array *= 1.5


@pytest.mark.parametrize("name", ["fixed gamma", "first version", "synchronised"])
def test_fusion_saves_the_values_in_between(name):
    values = arrays()
    values["x"] = models.array((8, 16, 128, 128))
    run = compiled(name, values)
    with keel.peak() as peak:
        run()
    assert peak() < 1.5 * values["x"].size * 4


def test_nan_survives_a_fused_relu():
    values = arrays()
    values["x"][0, 0, 0, 0] = np.nan
    assert np.isnan(compiled("fixed gamma", values)().asnumpy()).sum() == 16
