"""The main workloads on PyTorch."""

from collections.abc import Callable
from functools import partial

import torch
import torchvision
from timing import Step, Workloads, serve
from torch import nn


def operator(function: Callable[..., torch.Tensor], *shapes: tuple[int, ...]) -> Step:
    inputs = [torch.rand(shape) for shape in shapes]
    return lambda: function(*inputs)


def training(net: nn.Module, *shape: int) -> Step:
    data, optimizer = torch.rand(shape), torch.optim.SGD(net.parameters(), 1e-3)
    labels = torch.zeros(len(net(data)), dtype=torch.long)

    def step() -> None:
        optimizer.zero_grad()
        nn.functional.cross_entropy(net(data), labels).backward()
        optimizer.step()

    return step


class Recurrent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm, self.dense = nn.LSTM(256, 256, 2), nn.Linear(256, 10)

    def forward(self, data: torch.Tensor) -> torch.Tensor:
        return self.dense(self.lstm(data)[0]).flatten(0, 1)


def mlp() -> nn.Module:
    layers = nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 10)
    return nn.Sequential(*layers)


def bert() -> nn.Module:
    layers = [nn.TransformerEncoderLayer(768, 12, 3072, 0, "gelu") for _ in range(2)]
    return nn.Sequential(*layers, nn.Linear(768, 10), nn.Flatten(0, 1))


WORKLOADS: Workloads = {
    "small add": lambda: operator(torch.add, (4,), (4,)),
    "large add": lambda: operator(torch.add, (1 << 24,), (1 << 24,)),
    "broadcast": lambda: operator(torch.mul, (64, 256, 256), (1, 256, 1)),
    "exp": lambda: operator(torch.exp, (1 << 22,)),
    "sum": lambda: operator(partial(torch.sum, dim=0), (2048, 2048)),
    "softmax": lambda: operator(partial(torch.softmax, dim=1), (4096, 1000)),
    "transpose": lambda: operator(lambda x: x.t().contiguous(), (2048, 2048)),
    "dot": lambda: operator(torch.mm, (1024, 1024), (1024, 1024)),
    "mlp step": lambda: training(mlp(), 64, 784),
    "lstm step": lambda: training(Recurrent(), 35, 32, 256),
    "resnet step": lambda: training(torchvision.models.resnet18(num_classes=10), 16, 3, 64, 64),
    "mobilenetv2 step": lambda: training(
        torchvision.models.mobilenet_v2(num_classes=10), 16, 3, 64, 64
    ),
    "bert step": lambda: training(bert(), 64, 4, 768),
}

if __name__ == "__main__":
    serve(torch.__version__, WORKLOADS)
