"""Times a training step of a sparse Embedding, on whichever libmxnet.so the frontend loads."""

import mxnet as mx
import numpy as np
from mxnet import autograd, gluon, nd
from timing import best_time


def step_time(rows: int, batch: int) -> float:
    layer = gluon.nn.Embedding(rows, 16, sparse_grad=True)
    layer.initialize(mx.init.One())
    trainer = gluon.Trainer(layer.collect_params(), "adam")
    indices = nd.array(np.random.default_rng(0).integers(rows, size=batch))

    def step() -> None:
        with autograd.record():
            vectors = layer(indices)
        vectors.backward()
        trainer.step(batch)
        nd.waitall()

    return best_time(step, 0.5)


if __name__ == "__main__":
    print("library:", mx.base._LIB._name)
    for rows in 100_000, 10_000_000:
        times = (
            f"{batch} looked up: {step_time(rows, batch) * 1e3:.2f} ms" for batch in (1000, 10_000)
        )
        print(f"{rows:>10} rows;", ", ".join(times))
