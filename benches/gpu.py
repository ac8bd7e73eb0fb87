"""Times compare.py's workloads on gpu(0), beside PyTorch where it and torchvision are installed."""

import argparse
import ctypes
import functools
import importlib.util
import sys

import mxnet as mx
import on_mxnet
from timing import Step, Workloads, best_time

NAMES = [
    "small add",
    "large add",
    "broadcast",
    "exp",
    "sum",
    "softmax",
    "transpose",
    "dot",
    "mlp step",
    "lstm step",
    "resnet step",
    "resnet18_v1",
    "resnet50_v1",
    "mobilenetv2_1.0",
]


def describe_device() -> str:
    driver, name = ctypes.CDLL("libcuda.so.1"), ctypes.create_string_buffer(256)
    if hasattr(driver, "simulated_gpu_calls"):
        return "the simulated GPU, so these times say nothing about a real one"
    driver.cuDeviceGetName(name, len(name), 0)
    return name.value.decode()


def pytorch_workloads() -> Workloads:
    """Each step waits for the GPU, as ours do. Products stay in float32, not TF32, as ours do."""
    if not all(map(importlib.util.find_spec, ["torch", "torchvision"])):
        return {}
    import on_pytorch
    import torch

    if not torch.cuda.is_available():
        return {}
    print(f"PyTorch {torch.__version__}")
    torch.set_default_device("cuda")
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False

    def waiting(name: str) -> Step:
        step = on_pytorch.WORKLOADS[name]()
        return lambda: (step(), torch.cuda.synchronize())

    return {name: functools.partial(waiting, name) for name in on_pytorch.WORKLOADS}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1, help="the time for each measurement")
    parser.add_argument("workloads", nargs="*", default=NAMES)
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(on_mxnet.WORKLOADS):
        parser.error(f"no such workloads: {sorted(unknown)}")
    if not hasattr(mx.base._LIB, "MXKeelGetLastErrorKind"):
        sys.exit("set MXNET_LIBRARY_PATH to the absolute path of mxkeel's libmxnet.so")

    mx.nd.zeros(1, mx.gpu()).wait_to_read()
    print(f"gpu(0) is {describe_device()}")
    theirs = pytorch_workloads()
    print("\n| workload | mxkeel, ms | PyTorch, ms |\n|---|---|---|")
    for name in arguments.workloads:
        with mx.gpu():
            times = [best_time(on_mxnet.WORKLOADS[name](), arguments.seconds)]
        mx.gpu().empty_cache()
        times += [best_time(theirs[name](), arguments.seconds)] if name in theirs else []
        cells = [name, *(f"{time * 1e3:.3f}" for time in times), "not run"]
        print(f"| {' | '.join(cells[:3])} |", flush=True)


if __name__ == "__main__":
    main()
