"""Small models of each kind that `mxkeel export` covers, and ways to run a model's files.

The oracle imports this too, so that MXNet 1.9.1 writes the files and gives the expected outputs.
"""

import mxnet as mx
import numpy as np
from mxnet import sym
from mxnet.gluon import HybridBlock, nn, rnn

from harness import models


def run_onnx(path, inputs):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(str(path), options).run(None, inputs)


def predict(symbol, parameters, inputs, is_numpy=False):
    with mx.np_shape(is_numpy):
        arrays = {name[4:]: x for name, x in mx.nd.load(str(parameters)).items()}
        arrays |= {name: mx.nd.array(x, dtype=x.dtype) for name, x in inputs.items()}
        graph = sym.load(str(symbol))
        shapes = {name: arrays[name].shape for name in graph.list_arguments() if name in arrays}
        types = {name: arrays[name].dtype for name in shapes}
        executor = graph.simple_bind(mx.cpu(), "null", types, **shapes)
        executor.copy_params_from(arrays, arrays, allow_extra_params=True)
        return [output.asnumpy() for output in executor.forward()]


def save_symbol(prefix, graph, **shapes):
    """With made-up values for all but these inputs and the labels. Returns the two paths."""
    arguments, _, states = graph.infer_shape(**shapes)
    keys = [f"arg:{name}" for name in graph.list_arguments()]
    keys += [f"aux:{name}" for name in graph.list_auxiliary_states()]
    needed = {
        key: shape
        for key, shape in zip(keys, arguments + states, strict=True)
        if key[4:] not in shapes and not key.endswith(("label", "state"))
    }
    weights = {key: mx.nd.array(x) for key, x in models.named_weights(needed).items()}
    graph.save(f"{prefix}-symbol.json")
    mx.nd.save(f"{prefix}-0000.params", weights)
    return f"{prefix}-symbol.json", f"{prefix}-0000.params"


def save_block(prefix, net, *inputs):
    upload = mx.np.array if mx.is_np_array() else mx.nd.array
    arrays = [upload(x, dtype=x.dtype) for x in inputs]
    models.initialize(net, *arrays).hybridize()
    net(*arrays)
    net.export(str(prefix))
    return f"{prefix}-symbol.json", f"{prefix}-0000.params"


def save_zoo_model(prefix, name, side):
    net = mx.gluon.model_zoo.vision.get_model(name)
    return save_block(prefix, net, np.ones((1, 3, side, side), "float32"))


def _features(data, channels, name, **window):
    return sym.Convolution(
        data, num_filter=channels, kernel=(3, 3), pad=(1, 1), name=name, **window
    )


def _segmenter():
    data = sym.var("data")
    deep = sym.BatchNorm(_features(data, 4, "a", stride=(2, 2)), fix_gamma=False, name="norm")
    deep = sym.LeakyReLU(deep, act_type="prelu", name="leak")
    coarse = sym.Pooling(deep, kernel=(3, 3), stride=(2, 2), pooling_convention="full")
    pyramid = sym.contrib.BilinearResize2D(
        sym.contrib.AdaptiveAvgPooling2D(deep, output_size=4), deep, mode="like"
    )
    both = sym.concat(
        pyramid, sym.Crop(sym.UpSampling(coarse, scale=4, sample_type="nearest"), deep)
    )
    wide = sym.Deconvolution(both, num_filter=3, kernel=(4, 4), stride=(2, 2), name="b")
    scores = sym.Crop(wide, data, offset=(1, 1))
    return sym.Group(
        [sym.SoftmaxOutput(scores, multi_output=True), sym.SoftmaxActivation(deep, mode="channel")]
    )


def _ssd():
    plane = _features(sym.var("data"), 8, "a", stride=(2, 2))
    anchors = sym.contrib.MultiBoxPrior(plane, sizes=(0.3, 0.5), ratios=(1, 2))
    scores, offsets = (_features(plane, 12, name).transpose((0, 2, 3, 1)) for name in "bc")
    scores = sym.SoftmaxActivation(scores.reshape((0, -1, 4)).transpose((0, 2, 1)), mode="channel")
    rows = sym.contrib.MultiBoxDetection(scores, offsets.flatten(), anchors, nms_threshold=0.9)
    return sym.contrib.box_nms(rows, overlap_thresh=0.3, id_index=0, topk=40)


def _faster_rcnn():
    plane = _features(sym.var("data"), 4, "a", stride=(4, 4))
    regions = sym.contrib.MultiProposal(
        *(sym.sigmoid(_features(plane, 4, "b")), 0.2 * _features(plane, 8, "c")),
        sym.var("im_info"),
        **{"scales": (2, 3), "ratios": (1,), "feature_stride": 4},
        **{"rpn_min_size": 2, "rpn_post_nms_top_n": 6},
    )
    pools = (
        pool(plane, regions, pooled_size=(2, 2), spatial_scale=0.25)
        for pool in (sym.ROIPooling, sym.contrib.ROIAlign)
    )
    return sym.Group([regions, sym.FullyConnected(sym.concat(*pools), num_hidden=3, name="d")])


def _bert():
    words, lengths = sym.var("words", dtype="int32"), sym.var("lengths", dtype="int32")
    table = sym.var("table_weight", dtype="float32")
    x = sym.Embedding(words, table, input_dim=20, output_dim=8).swapaxes(0, 1)
    places = sym.Embedding(sym.contrib.arange_like(x, axis=0), input_dim=9, output_dim=8, name="at")
    x = sym.LayerNorm(sym.broadcast_add(x, places.expand_dims(1)), name="norm")
    packed = sym.FullyConnected(x, num_hidden=24, flatten=False, name="qkv")
    scores = sym.contrib.interleaved_matmul_selfatt_qk(packed, heads=2)
    counts = sym.broadcast_axis(lengths.repeat(2).expand_dims(1), axis=1, size=6)
    weights = sym.Dropout(sym.softmax(scores, counts, use_length=True))
    mixed = sym.contrib.interleaved_matmul_selfatt_valatt(packed, weights, heads=2)
    return sym.SequenceLast(
        sym.LeakyReLU(mixed, act_type="gelu"), lengths, use_sequence_length=True
    )


def _unrolled():
    outputs, _ = mx.rnn.GRUCell(4).unroll(3, sym.var("data"), merge_outputs=True)
    return sym.LinearRegressionOutput(outputs.reshape((0, -1)), name="fit")


class _Stateful(HybridBlock):
    def __init__(self):
        super().__init__()
        self.layers = rnn.LSTM(3, 2, bidirectional=True, input_size=4)

    def hybrid_forward(self, F, data, hidden, cell):
        output, states = self.layers(data, [hidden, cell])
        return output, *states


class _Numpy(HybridBlock):
    def __init__(self):
        super().__init__()
        self.plane, self.dense = nn.Conv2D(4, 3, activation="relu"), nn.Dense(6, flatten=False)

    def hybrid_forward(self, F, data):
        x = self.dense(F.npx.reshape(self.plane(data), (-2, -2, -1)))
        scores = F.np.matmul(x, F.np.swapaxes(x, 1, 2)) / 2
        x = F.np.einsum("bij,bjk->bik", F.npx.softmax(F.np.tril(scores)), x)
        left, right = F.np.split(F.np.where(x > 0, x, 1 - x**2), 2, axis=-1)
        x = F.np.concatenate([left.mean(axis=1), F.np.tanh(right).max(axis=1)], axis=1)
        return x, F.np.argmax(x, axis=1), x.sum()


def _images(batch, *shape):
    return {"data": models.random((batch, *shape), batch)}


def _words(batch, dtype):
    return np.random.default_rng(batch).integers(20, size=(batch, 6)).astype(dtype)


def _symbolic(make):
    return lambda prefix, inputs: save_symbol(
        prefix, make(), **{k: x.shape for k, x in inputs.items()}
    )


def _gluon(make):
    return lambda prefix, inputs: save_block(prefix, make(), *inputs.values())


NETWORKS = {
    "segmenter": (_symbolic(_segmenter), lambda batch: _images(batch, 3, 12, 14)),
    "ssd": (_symbolic(_ssd), lambda batch: _images(batch, 3, 8, 8)),
    "faster_rcnn": (
        _symbolic(_faster_rcnn),
        lambda batch: _images(batch, 3, 16, 20) | {"im_info": np.float32([[16, 20, 1]] * batch)},
    ),
    "bert": (
        _symbolic(_bert),
        lambda batch: {"words": _words(batch, "int32"), "lengths": np.int32(range(2, batch + 2))},
    ),
    "unrolled": (_symbolic(_unrolled), lambda batch: _images(batch, 3, 5)),
    "lstm": (_gluon(models.lstm), lambda batch: {"data": _words(batch, "float32")}),
    "time_major": (_gluon(lambda: models.sequence(rnn.GRU(3))), lambda batch: _images(7, batch, 4)),
    "stateful": (
        _gluon(_Stateful),
        lambda batch: {
            f"data{at}": models.random((length, batch, width), at)
            for at, (length, width) in enumerate([(5, 4), (4, 3), (4, 3)])
        },
    ),
    "numpy": (_gluon(_Numpy), lambda batch: _images(batch, 2, 4, 5)),
}
"""What saves each one, and its inputs for a batch size."""


def save_network(prefix, name):
    save, inputs = NETWORKS[name]
    with mx.np_shape(name == "numpy"), mx.util.np_array(name == "numpy"):
        return save(prefix, inputs(1))
