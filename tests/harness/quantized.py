"""Small networks, and quantizing them on whichever library is loaded."""

import warnings

import mxnet as mx
import numpy as np
from mxnet.base import _LIB, c_str_array, check_call
from mxnet.contrib import quantization

S = mx.sym


def vision():
    """Each kind of node that 1.9.1 fuses or quantizes among images."""

    def conv(x, name, filters=16, kernel=3, **rest):
        window = {"kernel": (kernel, kernel), "pad": (kernel // 2,) * 2}
        return S.Convolution(x, num_filter=filters, name=name, **window, **rest)

    def norm(x, name):
        return S.BatchNorm(x, fix_gamma=False, name=name)

    def relu(x):
        return S.Activation(x, "relu")

    x = relu(norm(conv(S.var("data"), "first", no_bias=True), "first_norm"))
    x = S.Pooling(x, kernel=(2, 2), stride=(2, 2))
    x = relu(x + norm(conv(relu(conv(x, "inner", 8, 1)), "outer"), "outer_norm"))
    x = relu(conv(x, "left", 16, 1, stride=(2, 2)) + conv(x, "right", 16, 1, stride=(2, 2)))
    y, z = S.clip(conv(x, "depthwise", num_group=16), 0, 6), relu(norm(x, "alone"))
    x = S.concat(y, S.Activation(conv(z + y, "last", 12, 1), "tanh"), dim=1)
    x = S.flatten(S.Pooling(x, kernel=(2, 2), stride=(2, 2), pool_type="avg"))
    x = relu(S.FullyConnected(x, num_hidden=24, name="hidden"))
    return S.FullyConnected(x, num_hidden=10, name="out"), (4, 3, 16, 16)


def awkward():
    """What 1.9.1 can run only if it is left out of the 8-bit nodes."""
    x, point = S.var("data"), {"kernel": (1, 1), "num_filter": 8}
    x = S.Activation(S.Convolution(x, name="first", **point), "relu")
    y = S.clip(S.Convolution(x, name="second", **point) + x, 0, 6)
    x = S.concat(S.Convolution(y, name="third", **point), x, dim=-1)
    x = S.FullyConnected(x, num_hidden=12, name="hidden")
    return S.FullyConnected(x, num_hidden=10, name="out"), (4, 3, 4, 4)


def attention():
    def dense(x, name, width):
        return S.FullyConnected(x, num_hidden=width, flatten=False, name=name)

    x = S.Embedding(S.var("data"), input_dim=20, output_dim=16, name="words")
    projected = dense(x, "project", 48)
    weights = S.softmax(S.contrib.interleaved_matmul_selfatt_qk(projected, heads=2))
    attended = S.contrib.interleaved_matmul_selfatt_valatt(projected, weights, heads=2)
    y = S.LeakyReLU(dense(dense(attended, "mix", 16) * x, "widen", 32), act_type="gelu")
    return dense(y, "out", 8), (6, 3)


def recurrent():
    states = [S.zeros((1, 3, 8))] * 2
    layer = {"state_size": 8, "num_layers": 1, "mode": "lstm", "name": "lstm"}
    return S.RNN(S.var("data"), S.var("lstm_parameters"), *states, **layer), (5, 3, 6)


def plain():
    """1.9.1 quantizes it without fusing only if no input is negative."""
    x = S.Convolution(S.abs(S.var("data")), kernel=(3, 3), num_filter=8, name="first")
    x = S.Pooling(S.Activation(x, "relu"), kernel=(2, 2), stride=(2, 2))
    return S.FullyConnected(S.flatten(x), num_hidden=10, name="out"), (4, 3, 8, 8)


def model(network):
    """The symbol, its weights, its statistics, and an input."""
    (symbol, shape), chance = network(), np.random.default_rng(0)
    arguments, _, auxiliary = symbol.infer_shape(data=shape)

    def made(name, dims):
        if name.endswith(("gamma", "var")):
            return mx.nd.array(chance.uniform(0.5, 1.5, dims))
        spread = (2 / np.prod(dims[1:])) ** 0.5 if name.endswith("weight") else 0.2
        return mx.nd.array(chance.normal(0, spread, dims))

    names = zip(symbol.list_arguments(), arguments, strict=True)
    weights = {name: made(name, dims) for name, dims in names if name != "data"}
    names = zip(symbol.list_auxiliary_states(), auxiliary, strict=True)
    data = chance.integers(20, size=shape) if network is attention else chance.normal(size=shape)
    return symbol, weights, {name: made(name, dims) for name, dims in names}, mx.nd.array(data)


def predict(symbol, weights, states, data, watched=False):
    executor = symbol.bind(mx.cpu(), weights | {"data": data}, grad_req="null", aux_states=states)
    if watched:
        executor.set_monitor_callback(lambda *_: None)
    return executor.forward()[0].asnumpy()


def export(network, prefix, fuse=True, **settings):
    """Writes a quantized checkpoint."""
    *parts, data = model(network)
    convert = quantization.quantize_model_mkldnn if fuse else quantization.quantize_model
    usual = {"calib_mode": "naive", "quantized_dtype": "auto", "quantize_mode": "full"}
    batches = mx.io.NDArrayIter(data, batch_size=len(data))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        made = convert(*parts, label_names=None, calib_data=batches, **usual | settings)
    mx.model.save_checkpoint(str(prefix), 0, *made)


def export_fused(network, prefix, backend):
    symbol, weights, states, _ = model(network)
    if backend == "default":
        names = c_str_array(["Convolution", "BatchNorm", "Activation", "FullyConnected"])
        check_call(_LIB.MXSetSubgraphPropertyOpNamesV2(b"default", len(names), names))
    mx.model.save_checkpoint(str(prefix), 0, symbol.get_backend_symbol(backend), weights, states)


def run(network, prefix, watched=False):
    return predict(*mx.model.load_checkpoint(str(prefix), 0), model(network)[-1], watched)


def error(actual, exact):
    return np.linalg.norm(actual - exact) / np.linalg.norm(exact)
