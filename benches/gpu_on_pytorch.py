"""gpu.py's workloads in eager PyTorch with its usual settings, on the CPU if it has no GPU.

Each network has the layers of gpu_on_mxnet.py's, and lists its weights in the same order.
"""

import gc
from collections.abc import Iterator
from typing import Any

import gpu_workloads as workloads
import torch
from gpu_workloads import Sizes, Values, Workload
from torch import Tensor, nn

HAS_GPU = torch.cuda.is_available()
DEVICE = "cuda" if HAS_GPU else "cpu"


def normalized(
    inputs: int, outputs: int, kernel: int = 1, stride: int = 1, groups: int = 1, bias: bool = False
) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=bias)
    return [convolution, nn.BatchNorm2d(outputs)]


class Residual(nn.Module):
    def __init__(self, body: list[nn.Module], shortcut: list[nn.Module]) -> None:
        super().__init__()
        self.body, self.shortcut = nn.Sequential(*body), nn.Sequential(*shortcut)

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x) + self.shortcut(x)


def resnet(sizes: Sizes) -> nn.Module:
    """As in Gluon's model zoo, a block's first convolution has the stride, and two have a bias."""
    inputs, *widths = sizes.resnet_channels
    layers = [*normalized(3, inputs, 7, 2), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)]
    for stage, (count, width) in enumerate(zip(sizes.resnet_blocks, widths, strict=True)):
        for index in range(count):
            stride, narrow = 2 if stage and not index else 1, width // 4
            body = [*normalized(inputs, narrow, 1, stride, bias=True), nn.ReLU(True)]
            body += [*normalized(narrow, narrow, 3), nn.ReLU(True)]
            body += normalized(narrow, width, bias=True)
            shortcut = [] if inputs == width else normalized(inputs, width, 1, stride)
            layers += [Residual(body, shortcut), nn.ReLU(True)]
            inputs = width
    ending = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, sizes.classes)
    return nn.Sequential(*layers, *ending)


def mobilenet(sizes: Sizes) -> nn.Module:
    first, last = sizes.mobilenet_ends
    layers = [*normalized(3, first, 3, 2), nn.ReLU6(True)]
    for inputs, outputs, expansion, stride in sizes.mobilenet_blocks():
        wide = inputs * expansion
        body = [*normalized(inputs, wide), nn.ReLU6(True)]
        body += [*normalized(wide, wide, 3, stride, groups=wide), nn.ReLU6(True)]
        body += normalized(wide, outputs)
        layers += [Residual(body, [])] if (stride, inputs) == (1, outputs) else body
    layers += [*normalized(outputs, last), nn.ReLU6(True), nn.AdaptiveAvgPool2d(1)]
    return nn.Sequential(*layers, nn.Conv2d(last, sizes.classes, 1, bias=False), nn.Flatten())


class Positions(nn.Module):
    def __init__(self, length: int, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(length, 1, width))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.weight


class Encoder(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.project = nn.Linear(width, 3 * width)
        self.merge, self.first_norm = nn.Linear(width, width), nn.LayerNorm(width)
        self.feed = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )
        self.second_norm = nn.LayerNorm(width)

    def forward(self, x: Tensor) -> Tensor:
        parts = self.project(x).unflatten(2, (self.heads, 3, -1)).permute(3, 1, 2, 0, 4)
        mixed = nn.functional.scaled_dot_product_attention(*parts.unbind())
        x = self.first_norm(x + self.merge(mixed.permute(2, 0, 1, 3).flatten(2)))
        return self.second_norm(x + self.feed(x))


def bert(sizes: Sizes) -> nn.Module:
    words, width = sizes.bert_words, sizes.bert_width
    start = nn.Embedding(words, width), Positions(sizes.bert_length, width), nn.LayerNorm(width)
    layers = [Encoder(width, sizes.bert_heads) for _ in range(sizes.bert_layers)]
    return nn.Sequential(*start, *layers, nn.Flatten(0, 1), nn.Linear(width, words))


class Recurrent(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        words, width = sizes.lstm_words, sizes.lstm_width
        self.embed, self.lstm = nn.Embedding(words, width), nn.LSTM(width, width, 2)
        self.dense = nn.Linear(width, words)

    def forward(self, x: Tensor) -> Tensor:
        return self.dense(self.lstm(self.embed(x))[0].flatten(0, 1))


NETWORKS = {"resnet": resnet, "mobilenet": mobilenet, "bert": bert, "lstm": Recurrent}


def initialized(workload: Workload, sizes: Sizes) -> nn.Module:
    with torch.device(DEVICE):
        net = NETWORKS[workload.network](sizes)
    arrays = [each for each in net.state_dict().items() if each[1].is_floating_point()]
    for index, (name, array) in enumerate(arrays):
        is_scale = name.endswith(("weight", "var"))
        values = workloads.weight(workload, index, tuple(array.shape), is_scale)
        array.copy_(torch.from_numpy(values))
    return net.train(workload.trains)


class Model:
    def __init__(self, workload: Workload, sizes: Sizes) -> None:
        self.workload, self.net = workload, initialized(workload, sizes)
        self.data, self.labels = (
            torch.from_numpy(each).to(DEVICE) for each in workloads.batch(workload, sizes)
        )
        self.optimizer = (
            torch.optim.Adam(self.net.parameters(), sizes.adam_rate)
            if workload.network == "bert"
            else torch.optim.SGD(self.net.parameters(), sizes.sgd_rate, workloads.MOMENTUM)
        )
        self.scaler = torch.amp.GradScaler(DEVICE, enabled=workload.amp)
        self.wait()

    def step(self) -> None:
        if not self.workload.trains:
            with torch.inference_mode():
                self._scores = self.net(self.data)
            return
        self.optimizer.zero_grad()
        with torch.autocast(DEVICE, torch.float16, enabled=self.workload.amp):
            self._scores = self.net(self.data)
            self._loss = nn.functional.cross_entropy(self._scores, self.labels)
        self.scaler.scale(self._loss).backward()
        self.scaler.step(self.optimizer)
        self.scaler.update()

    def wait(self) -> None:
        if HAS_GPU:
            torch.cuda.synchronize()

    def scores(self) -> Values:
        return self._scores.numpy(force=True)

    def loss(self) -> float:
        return self._loss.item()

    def gradients(self) -> Iterator[Values]:
        return (parameter.grad.numpy(force=True) for parameter in self.net.parameters())


def reference(workload: Workload, sizes: Sizes) -> dict[str, Values]:
    """The values in plain float32, with neither TF32 nor AMP."""
    workload = workload._replace(amp=False)
    with torch.backends.cudnn.flags(enabled=True, benchmark=False, allow_tf32=False):
        model = Model(workload, sizes)
        model.step()
        return workloads.first_values(model, workload)


def run(workload: Workload, sizes: Sizes) -> dict[str, Any]:
    result = workloads.measure(Model(workload, sizes), workload, sizes)
    result["reference"] = reference(workload, sizes)
    gc.collect()
    torch.cuda.empty_cache()
    return result


if __name__ == "__main__":
    torch.backends.cudnn.benchmark = True
    place = torch.cuda.get_device_name() if HAS_GPU else "the CPU"
    workloads.serve(f"{torch.__version__} on {place}", run)
