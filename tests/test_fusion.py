"""A graph that only runs forward is rewritten, and must give what its operators give one by one."""

import json
from functools import partial, reduce

import mxnet as mx
import numpy as np
import pytest

from harness import keel, models
from harness.compare import assert_same
from harness.process import run_snippet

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


def branches(F, conv, norm, x):
    """Operators that carry on with the channels last, and a value that is needed both ways."""
    y = F.LeakyReLU(conv(x))
    pooled = F.Pooling(y, kernel=(3, 3), pad=(1, 1), pool_type="avg", count_include_pad=False)
    z = F.add_n(F.Dropout(y, p=0), F.identity(conv(pooled, 1)), pooled)
    return [conv(F.relu(norm(z))), F.sum(y, axis=1), z]


def joined(F, conv, norm, x):
    y, z = conv(x), conv(x, 1)
    wide = [conv(F.concat(y, z, x, dim=axis)) for axis in (0, 2, -1)]
    return [*wide, F.Pooling(F.concat(y, x, z, dim=1), kernel=(2, 3), stride=(2, 2))]


def excited(F, conv, norm, x):
    y = conv(x)
    gate = F.sigmoid(conv(F.Pooling(y, global_pool=True, pool_type="avg"), 1))
    return conv(F.broadcast_mul(y, gate) * 2, 1)


def lower_rank(F, conv, norm, x):
    """A row must not be taken for a vector of channels."""
    return conv(F.broadcast_add(conv(x), F.arange(9)))


def positions(F, conv, norm, x):
    table = F.sin(F.arange(81) * 0.5).reshape((1, 1, 9, 9))
    return [F.broadcast_add(x, table), F.exp(F.ones_like(x) + 1), F.cos(table)]


def shared_constant(F, conv, norm, x):
    shared = F.ones(SHAPE) * 0.5
    return [x + shared, shared * 3]


def staged(F, conv, norm, x):
    """Nothing reads the odd rows of the first block, or two in three of its columns."""
    y = F.relu(norm(conv(F.relu(conv(x)), 1)) + x)
    return conv(y, 1, stride=(2, 3)) + norm(conv(y, 1, stride=(2, 3)))


def partly_strided(F, conv, norm, x):
    y = F.relu(conv(x))
    return [
        conv(y, 1, stride=(2, 2)),
        conv(y, 1, stride=(3, 3)),
        conv(F.tanh(y), 1, stride=(20, 1)),
    ]


def averaged(F, conv, norm, x):
    ways = [{}, {"pad": (1, 1)}, {"pooling_convention": "full"}, {"global_pool": True}]
    pool = partial(F.Pooling, kernel=(2, 2), stride=(2, 2), pool_type="avg")
    return [pool(conv(x, 1), **way) for way in ways]


def dense_block(F, conv, norm, x):
    y = F.slice_axis(conv(x), axis=1, begin=0, end=5)
    z = F.concat(F.concat(y, F.slice_axis(x, axis=1, begin=0, end=6), dim=1), F.tanh(y), dim=1)
    rows = F.concat(
        F.sum(y, axis=(2, 3)), F.slice_axis(F.sum(z, axis=(2, 3)), axis=1, begin=0, end=11), dim=1
    )
    return [conv(F.relu(norm(z))), norm(rows)]


GRAPHS = {
    "staged": staged,
    "partly strided": partly_strided,
    "twice strided": lambda F, conv, norm, x: conv(
        F.abs(conv(conv(x), 1, stride=(2, 1))), 1, stride=(2, 2)
    ),
    "averaged": averaged,
    "dense block": dense_block,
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
    "two blocks": lambda F, conv, norm, x: F.relu(norm(conv(F.relu(norm(conv(x, 1))))) + x),
    "strided": lambda F, conv, norm, x: conv(conv(x, stride=(2, 1)), dilate=(1, 2)),
    "learned slopes": lambda F, conv, norm, x: conv(
        F.LeakyReLU(conv(x), x.mean((0, 2, 3)), act_type="prelu")
    ),
    "branches": branches,
    "joined": joined,
    "excited": excited,
    "lower rank": lower_rank,
    "chain": lambda F, conv, norm, x: F.broadcast_sub(x.mean(0), x / (1 + F.exp(-x * 3))) ** 2,
    "long chain": lambda F, conv, norm, x: reduce(lambda y, n: F.tanh(n - y * x), range(20), x),
    "growing chain": lambda F, conv, norm, x: F.abs(F.broadcast_add(F.exp(x.mean(0)), x)),
    "chain of halves": lambda F, conv, norm, x: x.astype("float16") * 1000 + 0.1 - 999,
    "constants": positions,
    "shared constants": shared_constant,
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


@pytest.mark.parametrize(
    ("name", "steps"),
    [
        ("block", ["Convolution"]),
        ("two blocks", ["transpose", "Convolution", "Convolution", "transpose"]),
        ("norm after relu", ["Convolution", "BatchNorm"]),
        ("shared constants", ["constant", "elemwise_add", "_mul_scalar"]),
        ("chain", ["mean", "_mul_scalar"]),
        ("constants", ["constant", "broadcast_add", "constant", "cos"]),
    ],
)
def test_the_steps_that_are_left(name, steps, tmp_path):
    path = tmp_path / "trace.json"
    run_snippet(f"""
        import test_fusion
        run = test_fusion.compiled({name!r}, test_fusion.arrays())
        run()
        mx.profiler.set_config(filename={str(path)!r})
        mx.profiler.set_state("run")
        run()
        mx.profiler.dump()
    """)
    events = json.loads(path.read_text())["traceEvents"]
    assert [event["name"] for event in events if event.get("cat") == "operator"] == steps


def test_a_chain_gives_the_same_bits_in_float32_and_float64():
    for dtype in "float32", "float64":
        values = {key: array.astype(dtype) for key, array in arrays().items()}
        values["x"] = models.array((3, 50_001), dtype=dtype)
        expected = GRAPHS["long chain"](mx.nd, None, None, values["x"])
        assert (compiled("long chain", values)().asnumpy() == expected.asnumpy()).all()


def test_a_chain_keeps_a_sparse_array_sparse():
    chain = mx.sym.abs(mx.sym.var("x") * 2)
    assert mx.nd.CachedOp(chain)(mx.nd.eye(3).tostype("csr")).stype == "csr"
    chain = mx.sym.abs(mx.sym.cast_storage(mx.sym.var("x"), "csr") * 2)
    assert mx.nd.CachedOp(chain)(mx.nd.eye(3)).stype == "csr"


def test_a_read_is_not_put_off_past_a_write():
    weight, momentum = mx.sym.var("weight"), mx.sym.var("momentum")
    updated = mx.sym.sgd_mom_update(weight, weight, momentum, lr=1)
    result = mx.nd.CachedOp((momentum + 5) * (updated + 1))(mx.nd.zeros(1), mx.nd.ones(1))
    assert result.asscalar() == 5


def test_a_constant_is_not_changed_through_a_result():
    run = compiled("constants", arrays())
    expected = [result.asnumpy() for result in run()]
    for _ in range(2):
        for result in run():
            result[:] = 7
    assert_same(run(), expected)


def test_a_constant_makes_way_for_its_own_result():
    size = 8 << 20
    total = mx.sym.sum(mx.sym.ones(size // 4) * 2)
    op, x = mx.nd.CachedOp(mx.sym.var("x") + total), mx.nd.zeros(1)
    with keel.headroom(3 * size):
        op(x)
        filler = mx.nd.ones(int(1.5 * size) // 4)
        assert op(x).asscalar() == size // 2
        del filler


def test_a_constant_inherits_the_failure_of_an_array_whose_shape_it_takes():
    values = arrays()
    run = compiled("constants", values)
    run()
    values["x"] = mx.nd.random.normal(scale=-1, shape=SHAPE)
    with pytest.raises(mx.MXNetError, match="scale"):
        run()[1].asnumpy()


def random_network(F, x, weight, seed):
    """Layers of random kinds and sizes, each on one of the latest values and its shape."""
    random, rank = np.random.default_rng(seed), len(x[1]) - 2

    def pick(*choices):
        return choices[random.integers(len(choices))]

    def convolution(value, shape):
        groups = pick(1, 1, np.gcd(shape[1], 4), shape[1])
        filters = shape[1] if groups == shape[1] > 1 else groups * pick(2, 5, 16, 24)
        kernel, stride, dilate = pick(1, 3, 3, 5), pick(1, 1, 1, 2), pick(1, 1, 1, 2)
        window = {"kernel": kernel, "stride": stride, "dilate": dilate, "pad": kernel // 2 * dilate}
        window = {key: (size,) * rank for key, size in window.items()}
        arrays = weight(filters, shape[1] // groups, *window["kernel"]), weight(filters)
        result = F.Convolution(value, *arrays, num_filter=filters, num_group=groups, **window)
        return result, (shape[0], filters, *((dim - 1) // stride + 1 for dim in shape[2:]))

    def pooling(value, shape):
        window = {"kernel": (3,) * rank, "pad": (1,) * rank}
        return F.Pooling(value, pool_type=pick("max", "avg", "sum"), **window), shape

    def norm(value, shape):
        gamma, beta, mean = (weight(shape[1]) for _ in range(3))
        return F.BatchNorm(
            value, gamma, beta, mean, weight(shape[1], least=0.5), fix_gamma=False
        ), shape

    def twin(shape):
        return pick(*(value for value, other in values if other == shape))

    layers = [
        *[convolution] * 5,
        pooling,
        norm,
        lambda value, shape: (F.relu(value), shape),
        lambda value, shape: (F.tanh(value * 2), shape),
        lambda value, shape: (value + twin(shape), shape),
        lambda value, shape: (F.broadcast_mul(weight(1, shape[1], *[1] * rank), value), shape),
        lambda value, shape: (F.concat(value, twin(shape)), (shape[0], 2 * shape[1], *shape[2:])),
        lambda value, shape: (F.softmax(value, axis=1), shape),
    ]
    values = [x]
    for _ in range(14):
        values.append(pick(*layers)(*values[-pick(1, 1, 1, min(2, len(values)))]))
    return [value for value, _ in (values[-1], values[-2], pick(*values[1:]))]


@pytest.mark.parametrize("seed", range(120))
def test_a_random_network_gives_what_its_operators_give(seed):
    shape = [(2, 3, 40), (1, 16, 13, 10), (3, 20, 6, 7), (2, 8, 3, 5, 4)][seed % 4]
    values = {"x": models.array(shape)}

    def variable(*shape, least=-np.inf):
        name = f"{len(values)}"
        values[name] = mx.nd.array(np.maximum(models.weight(name, shape, len(values)), least))
        return mx.sym.var(name)

    symbol = mx.sym.Group(random_network(mx.sym, (mx.sym.var("x"), shape), variable, seed))
    results = mx.nd.CachedOp(symbol)(*(values[key] for key in symbol.list_inputs()))
    x, *weights = values.values()
    expected = random_network(mx.nd, (x, shape), lambda *_, **__: weights.pop(0), seed)
    for result, wanted in zip(results, expected, strict=True):
        models.assert_close(result.asnumpy(), wanted.asnumpy(), 1e-4)
