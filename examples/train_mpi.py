"""Trains a small network on several ranks, and skips a step when any of them runs out of memory.

mpiexec -n 2 mxkeel run examples/train_mpi.py
"""

import mxnet as mx
from mxnet import autograd, gluon, nd

import mxkeel.mpi

BATCH = 64


def main() -> None:
    store = mxkeel.mpi.MPI()
    # Trainer copies rank 0's weights only after the first gradient, so all start from one seed.
    mx.random.seed(1)
    net = gluon.nn.Sequential()
    net.add(gluon.nn.Dense(32, activation="relu"), gluon.nn.Dense(1))
    net.initialize(mx.init.Xavier())
    trainer = gluon.Trainer(net.collect_params(), "adam", {"learning_rate": 0.02}, kvstore=store)
    for step in range(1, 201):
        try:
            with store.together():
                own = nd.random.normal(shape=(store.num_workers, BATCH, 4))[store.rank]
                with autograd.record():
                    loss = gluon.loss.L2Loss()(net(own), own.abs().sum(axis=1))
                loss.backward()
                trainer.step(BATCH * store.num_workers)
        except MemoryError as error:
            print(f"step {step} is skipped: {error}")
            continue
        if store.rank == 0 and step % 50 == 0:
            print(f"step {step}: loss {loss.mean().asscalar():.4f}")


if __name__ == "__main__":
    main()
