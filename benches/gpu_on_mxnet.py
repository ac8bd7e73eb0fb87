"""gpu.py's workloads in Gluon, hybridized, with default settings."""

import ctypes
import gc
import sys
from collections.abc import Iterator
from typing import Any

import gpu_workloads as workloads
import mxnet as mx
from gpu_workloads import Sizes, Values, Workload
from mxnet import gluon
from mxnet.contrib import amp
from mxnet.gluon import nn
from mxnet.gluon.model_zoo import vision


def sequence(*layers: gluon.HybridBlock) -> gluon.HybridBlock:
    net = nn.HybridSequential()
    net.add(*layers)
    return net


def word_scores(words: int) -> list[gluon.HybridBlock]:
    return [nn.HybridLambda(lambda _, x: x.reshape((-3, 0))), nn.Dense(words)]


def resnet(sizes: Sizes) -> gluon.HybridBlock:
    blocks, channels = sizes.resnet_blocks, sizes.resnet_channels
    return vision.ResNetV1(vision.BottleneckV1, blocks, channels, sizes.classes)


def mobilenet(sizes: Sizes) -> gluon.HybridBlock:
    """At the default sizes, the model zoo's `mobilenetv2_1.0`."""
    net, (first, last) = nn.HybridSequential(), sizes.mobilenet_ends
    vision.mobilenet._add_conv(net, first, kernel=3, stride=2, pad=1, relu6=True)
    net.add(*(vision.mobilenet.LinearBottleneck(*block) for block in sizes.mobilenet_blocks()))
    vision.mobilenet._add_conv(net, last, relu6=True)
    net.add(nn.GlobalAvgPool2D(), nn.Conv2D(sizes.classes, 1, use_bias=False), nn.Flatten())
    return net


class Positions(gluon.HybridBlock):
    def __init__(self, length: int, width: int) -> None:
        super().__init__()
        self.weight = self.params.get("weight", shape=(length, 1, width))

    def hybrid_forward(self, F: Any, x: Any, weight: Any) -> Any:
        return F.broadcast_add(x, weight)


class Encoder(gluon.HybridBlock):
    """A layer of BERT, with the operators that GluonNLP's has."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.project = nn.Dense(3 * width, flatten=False)
        self.merge, self.first_norm = nn.Dense(width, flatten=False), nn.LayerNorm()
        self.feed = sequence(
            nn.Dense(4 * width, flatten=False), nn.GELU(), nn.Dense(width, flatten=False)
        )
        self.second_norm = nn.LayerNorm()

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        parts = self.project(x)
        attention = F.softmax(F.contrib.interleaved_matmul_selfatt_qk(parts, heads=self.heads))
        mixed = F.contrib.interleaved_matmul_selfatt_valatt(parts, attention, heads=self.heads)
        x = self.first_norm(x + self.merge(mixed))
        return self.second_norm(x + self.feed(x))


def bert(sizes: Sizes) -> gluon.HybridBlock:
    words, width = sizes.bert_words, sizes.bert_width
    start = nn.Embedding(words, width), Positions(sizes.bert_length, width), nn.LayerNorm()
    layers = [Encoder(width, sizes.bert_heads) for _ in range(sizes.bert_layers)]
    return sequence(*start, *layers, *word_scores(words))


def lstm(sizes: Sizes) -> gluon.HybridBlock:
    words, width = sizes.lstm_words, sizes.lstm_width
    return sequence(nn.Embedding(words, width), gluon.rnn.LSTM(width, 2), *word_scores(words))


NETWORKS = {"resnet": resnet, "mobilenet": mobilenet, "bert": bert, "lstm": lstm}


class Model:
    def __init__(self, workload: Workload, sizes: Sizes) -> None:
        self.workload, self.net = workload, NETWORKS[workload.network](sizes)
        self.data, self.labels = map(mx.nd.array, workloads.batch(workload, sizes))
        parameters = self.net.collect_params()
        self.net.infer_shape(self.data)
        self.net.initialize(mx.init.Zero())
        for index, (name, parameter) in enumerate(parameters.items()):
            is_scale = name.endswith(("gamma", "var"))
            values = workloads.weight(workload, index, parameter.shape, is_scale)
            parameter.set_data(mx.nd.array(values))
        self.criterion = gluon.loss.SoftmaxCELoss()
        for block in self.net, self.criterion:
            block.hybridize(static_alloc=True, static_shape=True)
        sgd = "sgd", {"learning_rate": sizes.sgd_rate, "momentum": workloads.MOMENTUM}
        adam = "adam", {"learning_rate": sizes.adam_rate}
        self.trainer = gluon.Trainer(parameters, *(adam if workload.network == "bert" else sgd))
        if workload.amp:
            amp.init_trainer(self.trainer)
        self.wait()

    def step(self) -> None:
        if not self.workload.trains:
            self._scores = self.net(self.data)
            return
        with mx.autograd.record():
            self._scores = self.net(self.data)
            self._loss = self.criterion(self._scores, self.labels).mean()
            if self.workload.amp:
                with amp.scale_loss(self._loss, self.trainer) as scaled:
                    scaled.backward()
            else:
                self._loss.backward()
        self.trainer.step(1)

    def wait(self) -> None:
        mx.nd.waitall()

    def scores(self) -> Values:
        return self._scores.asnumpy()

    def loss(self) -> float:
        return float(self._loss.asscalar())

    def gradients(self) -> Iterator[Values]:
        for parameter in self.net.collect_params().values():
            if parameter.grad_req != "null":
                yield parameter.grad().asnumpy() * self.trainer._scale


def statistic(name: str, device: tuple[int, int]) -> int:
    value = ctypes.c_uint64()
    mx.base.check_call(mx.base._LIB.MXKeelGetStatistic(*device, name.encode(), ctypes.byref(value)))
    return value.value


def run(workload: Workload, sizes: Sizes) -> dict[str, Any]:
    """`amp.init` can't be undone, so gpu.py starts another process after the workloads with AMP."""
    if workload.amp:
        amp.init()
    cpu, gpu = (1, 0), (2, 0)
    mx.base.check_call(mx.base._LIB.MXKeelResetPeakMemory(*gpu))
    trips = statistic("host_round_trips", cpu)
    with mx.gpu():
        result = workloads.measure(Model(workload, sizes), workload, sizes)
    gc.collect()
    mx.gpu().empty_cache()
    return result | {
        "peak bytes": statistic("peak_bytes", gpu),
        "host round trips": statistic("host_round_trips", cpu) - trips,
    }


if __name__ == "__main__":
    if not hasattr(mx.base._LIB, "MXKeelGetLastErrorKind"):
        sys.exit("set MXNET_LIBRARY_PATH to the absolute path of mxkeel's libmxnet.so")
    mx.nd.zeros(1, mx.gpu()).wait_to_read()
    workloads.serve(mx.base._LIB._name, run)
