"""Trains on the ranks' shares of some batches, and saves each rank's weights and errors."""

import contextlib
import pickle
import sys

import mxnet as mx
from mxnet import autograd, gluon

import mxkeel.mpi
from harness import keel, library, models

library.assert_loaded(ours=True)
folder, is_alone = sys.argv[1], sys.argv[2] == "alone"
store = mx.kv.create("local" if is_alone else "mpi")
net = gluon.nn.Sequential()
net.add(gluon.nn.Dense(8, activation="tanh"), gluon.nn.Dense(2))
models.initialize(net, models.array((1, 4)))
trainer = gluon.Trainer(net.collect_params(), "adam", {"learning_rate": 0.1}, kvstore=store)


def step(seed, fault):
    with contextlib.nullcontext() if is_alone else store.together(trainer), fault:
        share = 8 // store.num_workers
        batch = models.array((8, 4), seed)[store.rank * share :][:share]
        with autograd.record():
            loss = net(batch) ** 2
        loss.backward()
        trainer.step(8)


# The last rank runs out of memory at each allocation in turn, until a step goes through.
errors = []
for seed in range(3):
    for nth in range(1, 1000):
        is_faulty = store.rank == 1
        try:
            step(
                seed, keel.fault("pool_allocation", nth) if is_faulty else contextlib.nullcontext()
            )
            break
        except mxkeel.OutOfMemoryError as error:
            errors.append(str(error))

if not is_alone:
    try:
        store.pushpull("uneven", mx.nd.ones(1 + store.rank))
    except mx.MXNetError as error:
        errors.append(str(error))
weights = [parameter.data().asnumpy() for parameter in net.collect_params().values()]
with open(f"{folder}/{sys.argv[2]}-{store.rank}", "wb") as file:
    pickle.dump((weights, errors), file)
