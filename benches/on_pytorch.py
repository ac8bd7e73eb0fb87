"""The main workloads on PyTorch or, with the argument `onnxruntime`, its networks on that."""

import io
import os
import sys
import warnings
from collections.abc import Callable
from functools import partial

import torch
import torchvision
from timing import Step, Workloads, serve
from torch import nn

IMAGE = 1, 3, 224, 224


def operator(function: Callable[..., torch.Tensor], *shapes: tuple[int, ...]) -> Step:
    inputs = [torch.rand(shape) for shape in shapes]
    return lambda: function(*inputs)


def network(name: str) -> nn.Module:
    net = torchvision.models.get_model(name).eval().requires_grad_(False)
    # In Gluon's ResNet-50 v1, the first convolution of a block has the stride, which is less work.
    for block in net.modules():
        if isinstance(block, torchvision.models.resnet.Bottleneck):
            block.conv1.stride, block.conv2.stride = block.conv2.stride, (1, 1)
    return net


def exported(name: str) -> Step:
    import onnxruntime

    model, image = io.BytesIO(), torch.rand(IMAGE)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(network(name), (image,), model, input_names=["data"], dynamo=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ["OMP_NUM_THREADS"])
    session = onnxruntime.InferenceSession(model.getvalue(), options)
    return partial(session.run, None, {"data": image.numpy()})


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


NETWORKS = {"resnet18_v1": "resnet18", "resnet50_v1": "resnet50", "mobilenetv2_1.0": "mobilenet_v2"}


def eager(name: str) -> Step:
    return operator(network(name), IMAGE)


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
    **{ours: partial(eager, theirs) for ours, theirs in NETWORKS.items()},
}

if __name__ == "__main__" and sys.argv[1:] == ["onnxruntime"]:
    from onnxruntime import __version__

    serve(__version__, {ours: partial(exported, theirs) for ours, theirs in NETWORKS.items()})
elif __name__ == "__main__":
    serve(torch.__version__, WORKLOADS)
