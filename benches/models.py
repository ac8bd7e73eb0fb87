"""The networks that mxkeel and its peers run from the same files, and how 1.9.1 writes those."""

import sys
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import mxnet as mx
import onnx
from mxnet import gluon
from mxnet.contrib.quantization import quantize_net_v2
from mxnet.gluon import nn
from mxnet.gluon.model_zoo import vision
from table import NETWORKS


class EncoderLayer(gluon.HybridBlock):
    """A layer of BERT-base, on `(length, batch, 768)`, with the operators that gluonnlp uses."""

    def __init__(self) -> None:
        super().__init__()
        with self.name_scope():
            dense = partial(nn.Dense, flatten=False)
            self.project, self.mix, self.first_norm = dense(2304), dense(768), nn.LayerNorm()
            self.widen, self.narrow, self.second_norm = dense(3072), dense(768), nn.LayerNorm()

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        projected = self.project(x)
        weights = F.softmax(F.contrib.interleaved_matmul_selfatt_qk(projected, heads=12))
        attended = F.contrib.interleaved_matmul_selfatt_valatt(projected, weights, heads=12)
        x = self.first_norm(x + self.mix(attended))
        return self.second_norm(x + self.narrow(F.LeakyReLU(self.widen(x), act_type="gelu")))


def sequence(*layers: gluon.HybridBlock) -> gluon.HybridBlock:
    net = nn.HybridSequential()
    net.add(*layers)
    return net


def encoder(layers: int) -> gluon.HybridBlock:
    return sequence(*(EncoderLayer() for _ in range(layers)))


OWN: dict[str, Callable[[], gluon.HybridBlock]] = {
    "bert": partial(encoder, 12),
    "lstm": lambda: sequence(gluon.rnn.LSTM(512, 2, input_size=512)),
}


def to_onnx(prefix: Path, shape: tuple[int, ...]) -> None:
    # The exporter writes for opset 13, but claims the newest.
    onnx.defs.onnx_opset_version = lambda: 13
    onnx.checker.DEFAULT_CONTEXT.opset_imports = {"": 13}
    files, path = (f"{prefix}-symbol.json", f"{prefix}-0000.params"), f"{prefix}.onnx"
    model = onnx.load(mx.onnx.export_model(*files, [shape], ["float32"], path))
    # It lists the weights as inputs too, which would keep the peers from folding them.
    inputs = [each for each in model.graph.input if each.name == "data"]
    del model.graph.input[:]
    model.graph.input.extend(inputs)
    onnx.save(model, path)


def export(name: str, prefix: Path) -> None:
    """Writes the symbol and its weights, and for float32 the same as ONNX."""
    network = NETWORKS[name]
    net = OWN.get(network.model, partial(vision.get_model, network.model))()
    net.initialize(mx.init.Normal(0.03) if network.model in OWN else mx.init.Xavier(magnitude=2))
    net.hybridize()
    data = mx.nd.random.normal(shape=network.shape)
    net(data)
    if network.is_int8:
        batches = mx.io.NDArrayIter(data, batch_size=len(data))
        net = quantize_net_v2(net, calib_data=batches, calib_mode="naive")
        net.hybridize()
        net(data)
    net.export(str(prefix))
    if not network.is_int8:
        to_onnx(prefix, network.shape)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    export(sys.argv[1], Path(sys.argv[2]))
