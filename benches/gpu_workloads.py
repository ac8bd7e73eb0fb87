"""The workloads of gpu.py, with their weights and data, and how either library's are measured."""

import itertools
import math
import statistics
import sys
import time
from collections.abc import Callable, Iterable
from multiprocessing.connection import Connection
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

Values = NDArray[Any]

MOMENTUM = 0.9


class Workload(NamedTuple):
    network: str
    batch: int
    trains: bool = True
    amp: bool = False


WORKLOADS = {
    "ResNet-50 training": Workload("resnet", 128),
    "ResNet-50 inference, batch 1": Workload("resnet", 1, trains=False),
    "ResNet-50 inference, batch 64": Workload("resnet", 64, trains=False),
    "ResNet-50 training, AMP": Workload("resnet", 128, amp=True),
    "BERT-base training, AMP": Workload("bert", 32, amp=True),
    "BERT-base training": Workload("bert", 32),
    "MobileNetV2 training": Workload("mobilenet", 128),
    "MobileNetV2 inference, batch 64": Workload("mobilenet", 64, trains=False),
    "LSTM training": Workload("lstm", 64),
}


class Sizes(NamedTuple):
    """The defaults are those of the published networks."""

    largest_batch: int = 128
    image: int = 224
    classes: int = 1000
    resnet_blocks: tuple[int, ...] = 3, 4, 6, 3
    resnet_channels: tuple[int, ...] = 64, 256, 512, 1024, 2048
    mobilenet_ends: tuple[int, int] = 32, 1280
    mobilenet_stages: tuple[tuple[int, int, int, int], ...] = (
        (1, 16, 1, 1),
        (6, 24, 2, 2),
        (6, 32, 3, 2),
        (6, 64, 4, 2),
        (6, 96, 3, 1),
        (6, 160, 3, 2),
        (6, 320, 1, 1),
    )
    """The expansion, channels, number of blocks and stride of each."""
    bert_layers: int = 12
    bert_heads: int = 12
    bert_width: int = 768
    bert_length: int = 128
    bert_words: int = 30528
    lstm_width: int = 650
    lstm_length: int = 35
    lstm_words: int = 10000
    sgd_rate: float = 1e-4
    """Like Adam's, it is small enough that the loss falls from the first step."""
    adam_rate: float = 2e-5
    seconds: float = 1
    """How long each is timed."""
    steps_between_waits: int = 4

    def mobilenet_blocks(self) -> list[tuple[int, int, int, int]]:
        """The input channels, output channels, expansion and stride of each."""
        blocks, inputs = [], self.mobilenet_ends[0]
        for expansion, channels, count, stride in self.mobilenet_stages:
            for index in range(count):
                blocks.append((inputs, channels, expansion, 1 if index else stride))
                inputs = channels
        return blocks


TINY = Sizes(
    largest_batch=3,
    image=16,
    classes=5,
    resnet_blocks=(2, 1),
    resnet_channels=(4, 8, 16),
    mobilenet_ends=(4, 8),
    mobilenet_stages=((1, 2, 1, 2), (2, 4, 2, 2)),
    bert_layers=2,
    bert_heads=2,
    bert_width=8,
    bert_length=4,
    bert_words=11,
    lstm_width=6,
    lstm_length=4,
    lstm_words=11,
    sgd_rate=3e-3,
    adam_rate=1e-3,
    seconds=0,
    steps_between_waits=1,
)


def weight(workload: Workload, index: int, shape: tuple[int, ...], is_scale: bool) -> Values:
    """A network's `index`th array. Scales are the gammas and variances of normalisations."""
    values = (np.random.default_rng(index).random(shape, "float32") - 0.5) * 12**0.5
    has_relus = workload.network in ("resnet", "mobilenet")
    if len(shape) > 1:
        # Without this gain, the images would fade out of an untrained network's scores.
        return values * ((1.25 if has_relus else 1) / math.sqrt(math.prod(shape[1:])))
    # Biases keep most values off the ReLUs' corners. Without them, rounding the weights to TF32
    # changes ResNet-50's gradients by half, and a comparison would show nothing.
    return 0.1 * values + (1 if is_scale else 1.5 if has_relus and workload.trains else 0)


def batch(workload: Workload, sizes: Sizes) -> tuple[Values, Values]:
    """The data, and a label for each row of scores. Text is time by batch."""
    random, count = np.random.default_rng(0), min(workload.batch, sizes.largest_batch)
    texts = {
        "bert": (sizes.bert_length, sizes.bert_words),
        "lstm": (sizes.lstm_length, sizes.lstm_words),
    }
    if workload.network in texts:
        length, words = texts[workload.network]
        tokens, labels = random.integers(words, size=(2, length, count))
        return tokens, labels.ravel()
    images = random.standard_normal((count, 3, sizes.image, sizes.image), "float32")
    return images, random.integers(sizes.classes, size=count)


class Model(Protocol):
    """A workload that one library has set up."""

    def step(self) -> None:
        """Queues a forward pass and, in training, the backward pass and the update."""

    def wait(self) -> None: ...

    def scores(self) -> Values:
        """Those of the last step, like the loss and the gradients."""

    def loss(self) -> float: ...

    def gradients(self) -> Iterable[Values]:
        """Without AMP's scale."""


def _sample(values: Values, count: int) -> Values:
    """An odd stride does not stay in the same columns."""
    return values.ravel()[:: values.size // count | 1].astype("float64")


def first_values(model: Model, workload: Workload) -> dict[str, Values]:
    """Samples of what the initial weights give, from a model that has made one step."""
    values = {"scores": _sample(model.scores(), 100_000)}
    # AMP skips the steps that overflow, and halves its scale.
    for _ in range(40 if workload.trains else 0):
        gradients = list(model.gradients())
        values["gradients"] = np.concatenate([_sample(each, 4000) for each in gradients])
        if not workload.amp or all(np.isfinite(each).all() for each in gradients):
            break
        model.step()
    return values


def measure(model: Model, workload: Workload, sizes: Sizes) -> dict[str, Any]:
    """Inference waits after every step, and training after a few. Times are medians."""
    start = time.perf_counter()
    model.step()
    model.wait()
    result: dict[str, Any] = {"first seconds": time.perf_counter() - start}
    result["values"] = first_values(model, workload)
    first_loss = model.loss() if workload.trains else None

    steps = sizes.steps_between_waits if workload.trains else 1
    times, queueing, deadline = [], [], math.inf
    for turn in itertools.count():
        start = time.perf_counter()
        model.step()
        queueing.append(time.perf_counter() - start)
        for _ in range(steps - 1):
            model.step()
        model.wait()
        times.append((time.perf_counter() - start) / steps)
        # The first turn warms up.
        deadline = min(deadline, time.perf_counter() + sizes.seconds)
        if turn >= 3 and time.perf_counter() >= deadline:
            break
    return result | {
        "seconds": statistics.median(times[1:]),
        "queueing seconds": statistics.median(queueing[1:]),
        "losses": (first_loss, model.loss()) if workload.trains else None,
    }


def serve(version: str, run: Callable[[Workload, Sizes], dict[str, Any]]) -> None:
    """Sends gpu.py the version, then answers its requests, through the socket that it names."""
    connection = Connection(int(sys.argv[1]))
    connection.send(version)
    while True:
        connection.send(run(*connection.recv()))
