"""What a distributed store adds to a training step of ResNet-50.

usage: mpiexec -n 2 mxkeel run benches/store.py
"""

import functools
import statistics
import time
from collections.abc import Callable
from typing import Any

import horovod.mxnet as hvd
import numpy as np
from mpi4py import MPI
from mxnet import autograd, gluon, nd

BATCH, STEPS = 8, 6
SGD = "sgd", {"learning_rate": 1e-3, "momentum": 0.9}
TRAINERS: dict[str, Callable[..., Any]] = {
    "no store": functools.partial(gluon.Trainer, kvstore=None),
    "`dist_sync`": functools.partial(gluon.Trainer, kvstore="dist_sync"),
    "`dist_sync`, 2 bits": functools.partial(
        gluon.Trainer, kvstore="dist_sync", compression_params={"type": "2bit"}
    ),
    "Horovod": hvd.DistributedTrainer,
}


def seconds(work: Callable[[], object]) -> float:
    """Of the slowest rank, once all have begun."""
    MPI.COMM_WORLD.Barrier()
    start = time.perf_counter()
    work()
    return float(MPI.COMM_WORLD.allreduce(time.perf_counter() - start, MPI.MAX))


def main() -> None:
    hvd.init()
    net = gluon.model_zoo.vision.resnet50_v1()
    net.initialize()
    net.hybridize()
    images = nd.random.normal(shape=(BATCH, 3, 224, 224))

    def passes() -> None:
        with autograd.record():
            loss = net(images).mean()
        loss.backward()

    rows: dict[str, list[float]] = {"forward and backward": []}
    for name, make in TRAINERS.items():
        step = functools.partial(make(net.collect_params(), *SGD).step, BATCH)
        for _ in range(STEPS):
            rows["forward and backward"].append(seconds(passes))
            rows.setdefault(f"`step`, {name}", []).append(seconds(step))
    learnt = [each for each in net.collect_params().values() if each.grad_req != "null"]
    elements = np.zeros(sum(each.data().size for each in learnt), "float32")
    bare = functools.partial(MPI.COMM_WORLD.Allreduce, MPI.IN_PLACE, elements)
    rows[f"one `MPI_Allreduce` of {elements.nbytes >> 20} MiB"] = [
        seconds(bare) for _ in range(STEPS)
    ]
    if hvd.rank() == 0:
        print(f"| ResNet-50, {BATCH} images on each of {hvd.size()} ranks | ms |\n|---|--:|")
        for name, times in rows.items():
            print(f"| {name} | {1000 * statistics.median(times[1:]):,.0f} |")


if __name__ == "__main__":
    main()
