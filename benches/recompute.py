"""Times training steps under memory limits, and checks that their gradients keep every bit.

A limit is the resting memory, plus a share of the rest of the unlimited peak.
"""

import argparse
import gc
import hashlib
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import mxnet as mx
from chart import line_chart
from mxnet import autograd, gluon, nd
from mxnet.gluon import nn
from mxnet.gluon.model_zoo import vision

import mxkeel


class EncoderLayer(gluon.HybridBlock):
    """Of width 256 with 4 heads, on `(length, batch, 256)`."""

    def __init__(self) -> None:
        super().__init__()
        with self.name_scope():
            self.project, self.mix, self.widen, self.narrow = (
                nn.Dense(units, flatten=False) for units in (768, 256, 1024, 256)
            )
            self.first_norm, self.second_norm = nn.LayerNorm(), nn.LayerNorm()
            self.drop = nn.Dropout(0.1)

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        projected = self.project(x)
        scores = F.contrib.interleaved_matmul_selfatt_qk(projected, heads=4)
        weights = self.drop(F.softmax(scores))
        attended = F.contrib.interleaved_matmul_selfatt_valatt(projected, weights, heads=4)
        x = self.first_norm(x + self.drop(self.mix(attended)))
        hidden = F.LeakyReLU(self.widen(x), act_type="gelu")
        return self.second_norm(x + self.drop(self.narrow(hidden)))


class Unrolled(gluon.Block):
    def __init__(self) -> None:
        super().__init__()
        self.cell = gluon.rnn.LSTMCell(256)

    def forward(self, x: nd.NDArray) -> nd.NDArray:
        return self.cell.unroll(len(x), x, layout="TNC", merge_outputs=False)[0][-1]


def transformer() -> gluon.Block:
    net = nn.HybridSequential()
    net.add(*(EncoderLayer() for _ in range(6)))
    return net


IMAGES = 16, 3, 128, 128
NETWORKS: dict[str, tuple[Callable[[], gluon.Block], tuple[int, ...]]] = {
    "ResNet-50": (vision.resnet50_v1, IMAGES),
    "MobileNetV2": (vision.mobilenet_v2_1_0, IMAGES),
    "DenseNet-121": (vision.densenet121, (4, 3, 224, 224)),
    "transformer": (transformer, (128, 16, 256)),
    "unrolled LSTM": (Unrolled, (100, 128, 256)),
}


def measure(name: str, shares: list[float], turns: int) -> list[float]:
    """Prints a row, and returns each limited step's time over the unlimited one's."""
    make, shape = NETWORKS[name]
    net, data = make(), nd.random.normal(shape=shape)
    net.initialize(mx.init.Xavier())
    net.hybridize()

    def step(limit: int | None) -> tuple[float, str]:
        mxkeel.set_memory_limit(limit)
        mx.random.seed(1)
        start = time.perf_counter()
        with autograd.record():
            loss = net(data).sin().mean()
        loss.backward()
        seconds, digest = time.perf_counter() - start, hashlib.sha256()
        for parameter in net.collect_params().values():
            if parameter.grad_req != "null":
                digest.update(parameter.grad().asnumpy())
        return seconds, digest.hexdigest()

    step(None)
    gc.collect()
    mxkeel.reset_peak_memory()
    expected = step(None)[1]
    resting, _, peak, *_ = mxkeel.memory_statistics()
    limits = [None, *(int(resting + share * (peak - resting)) for share in shares)]
    best = dict.fromkeys(limits, float("inf"))
    for limit in limits * turns:
        try:
            # The first step at a limit also resizes the pool.
            for seconds, digest in step(limit), step(limit):
                assert digest == expected, f"the gradients of {name} differ"
                best[limit] = min(best[limit], seconds)
        except MemoryError:
            pass
    mxkeel.set_memory_limit(None)
    ratios = [best[limit] / best[None] for limit in limits[1:]]
    cells = [f"{resting >> 20} MiB", f"{peak >> 20} MiB", f"{best[None] * 1e3:.0f} ms"]
    cells += [f"{ratio:.2f}x" if ratio < float("inf") else "fails" for ratio in ratios]
    print("|", " | ".join([name, *cells]), "|", flush=True)
    return ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(NETWORKS))
    parser.add_argument("--shares", type=float, nargs="+", default=[0.2, 1 / 3, 0.5, 0.75])
    parser.add_argument("--turns", type=int, default=2)
    parser.add_argument("--chart", type=Path, help="where to write an SVG chart")
    options = parser.parse_args()
    mxkeel.activate()
    shares = sorted(options.shares)
    print("| step | resting | peak | time |", " | ".join(f"{s:.0%}" for s in shares), "|")
    print("|---" + "|--:" * (3 + len(shares)) + "|")
    lines = {
        name: [*zip(shares, measure(name, shares, options.turns), strict=True), (1.0, 1.0)]
        for name in options.names
    }
    if options.chart:
        options.chart.write_text(line_chart(lines))


if __name__ == "__main__":
    main()
