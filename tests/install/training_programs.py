"""Programs as they are written for MXNet's parameter server and for Horovod.

Each trains on its rank's share of four batches. One rank has the whole batch and a local store.
usage: training_programs.py FOLDER (alone | ranks) [PROGRAM ...]
"""

import contextlib
import functools
import pickle
import sys
from pathlib import Path

import horovod.mxnet as hvd
import mxnet as mx
import numpy as np
from mxnet import autograd, gluon, nd

from harness import keel, library, models

library.assert_loaded(ours=True)
FOLDER, IS_ALONE = Path(sys.argv[1]), sys.argv[2] == "alone"
if not IS_ALONE:
    hvd.init()
RANK, SIZE = (0, 1) if IS_ALONE else (hvd.rank(), hvd.size())
SHARE, IS_LAST = 8 // SIZE, RANK == SIZE - 1
PROGRAMS = {}


def program(**variants):
    def register(function):
        for name, arguments in (variants or {"": ()}).items():
            PROGRAMS[f"{function.__name__} {name}".strip()] = functools.partial(
                function, *arguments
            )

    return register


def store(kind):
    return mx.kv.create("local" if IS_ALONE else kind)


def share(step):
    own = slice(RANK * SHARE, (RANK + 1) * SHARE)
    return models.random((8, 5), step)[own], ((np.arange(8) + step) % 3).astype("f")[own]


def network(contexts=None):
    net = models.sequence(gluon.nn.Dense(6, "tanh"), gluon.nn.Dense(3))
    return models.initialize(net, nd.ones((1, 5)), ctx=contexts)


def backward(net, step, contexts=None):
    contexts = contexts or [mx.cpu()]
    parts = zip(*(gluon.utils.split_and_load(own, contexts) for own in share(step)), strict=True)
    with autograd.record():
        losses = [gluon.loss.SoftmaxCELoss()(net(data), label) for data, label in parts]
    autograd.backward(losses)


def trainer_of(net, kind, optimizer="adam", **options):
    """Also gives what `step` divides by."""
    arguments = net.collect_params(), optimizer, {"learning_rate": 0.1}
    if kind == "horovod" and not IS_ALONE:
        return hvd.DistributedTrainer(*arguments, **options), SHARE
    return gluon.Trainer(*arguments, "local" if IS_ALONE else kind, **options), 8


@program(
    dist_sync=("dist_sync", 1),
    two_devices=("dist_device_sync", 2),
    dist_async=("dist_async", 1),
    horovod=("horovod", 1),
    horovod_on_two_devices=("horovod", 2),
)
def gluon_loop(kind, devices):
    contexts = [mx.cpu(number) for number in range(devices)]
    net = network(contexts)
    trainer, batch = trainer_of(net, kind)
    for step in range(4):
        backward(net, step, contexts)
        trainer.step(batch)
        if step == 1:
            trainer.save_states(str(FOLDER / f"states{RANK}"))
            trainer.load_states(str(FOLDER / f"states{RANK}"))
    return models.weights_of(net)


@program(dist_sync=("dist_sync",), horovod=("horovod",))
def clipping(kind):
    net = network()
    trainer, batch = trainer_of(
        net, kind, **({} if kind == "horovod" else {"update_on_kvstore": False})
    )
    for step in range(4):
        backward(net, step)
        trainer.allreduce_grads()
        gluon.utils.clip_global_norm([own.grad() for own in net.collect_params().values()], 0.5)
        trainer.update(batch)
    return models.weights_of(net)


@program(dist_sync=("dist_sync",), horovod=("horovod",))
def module_fit(kind):
    net = mx.sym.SoftmaxOutput(
        mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=3, name="fc"), name="softmax"
    )
    # Every rank but the first starts with the wrong weights.
    weights = {"fc_weight": models.array((3, 5), RANK), "fc_bias": models.array(3, RANK)}
    optimizer, settings = "sgd", {"learning_rate": 0.5, "momentum": 0.9}
    if kind == "horovod":
        optimizer, settings = mx.optimizer.SGD(rescale_grad=1 / SHARE, **settings), ()
        if not IS_ALONE:
            optimizer = hvd.DistributedOptimizer(optimizer)
            hvd.broadcast_parameters(weights, root_rank=0)
    batches = mx.io.NDArrayIter(
        *map(np.concatenate, zip(*map(share, range(4)), strict=True)), SHARE
    )
    module, kind = mx.mod.Module(net), None if kind == "horovod" else store(kind)
    module.fit(
        batches,
        num_epoch=2,
        kvstore=kind,
        optimizer=optimizer,
        optimizer_params=settings,
        arg_params=weights,
    )
    module.save_optimizer_states(str(FOLDER / f"states{RANK}"))
    module.load_optimizer_states(str(FOLDER / f"states{RANK}"))
    return {name: array.asnumpy() for name, array in module.get_params()[0].items()}


@program()
def deferred_broadcast():
    net = gluon.nn.Dense(2, weight_initializer=mx.init.Constant(1 + RANK))
    net.initialize()
    if not IS_ALONE:
        hvd.broadcast_parameters(net.collect_params())
    return net(nd.ones((1, 3))).asnumpy()


@program()
def sparse_gradients():
    """The table would take 160 MB as a dense gradient, on each rank and in each exchange."""
    kv, shape = store("dist_sync"), (10_000_000, 4)
    kv.init("table", nd.sparse.row_sparse_array((np.full((1, 4), 1 + RANK), [5]), shape, dtype="f"))
    pulled = nd.sparse.zeros("row_sparse", shape)
    with keel.peak() as rise:
        seen = []
        for step in range(3):
            kv.row_sparse_pull("table", pulled, row_ids=nd.arange(12))
            seen.append([pulled.indices.asnumpy(), pulled.data.asnumpy()])
            rows = [
                nd.sparse.row_sparse_array((np.ones((1, 4)), [label + step]), shape, dtype="f")
                for label in share(step)[1]
            ]
            kv.push("table", rows)
        assert rise() < 1 << 20
    return seen


@program()
def sparse_embedding():
    net = gluon.nn.Sequential()
    net.add(gluon.nn.Embedding(9, 2, sparse_grad=True), gluon.nn.Dense(1))
    models.initialize(net, nd.ones((1, 1)))
    trainer = gluon.Trainer(
        net.collect_params(), "adam", {"learning_rate": 0.1}, store("dist_sync"), None, True
    )
    for step in range(4):
        with autograd.record():
            loss = net(nd.array(share(step)[1][:, None] * step)) ** 2
        loss.backward()
        trainer.step(8)
    return models.weights_of(net)


@program()
def compression():
    """A worker is to a distributed store what a device is to a local one."""
    kv, total, seen = store("dist_sync"), nd.zeros(37), []
    kv.set_gradient_compression({"type": "2bit", "threshold": 0.7})
    kv.init(0, total)
    for step in range(3):
        ranks = range(int(sys.argv[3])) if IS_ALONE else [RANK]
        kv.pushpull(0, [models.array(37, 9 * step + rank) for rank in ranks], total)
        seen.append(total.asnumpy())
    return seen


def shortage(_net):
    with keel.fault("pool_allocation"):
        nd.ones(5)


def bad_shape(net):
    net(nd.ones((2, 7)))


def bad_values(net):
    with autograd.record():
        loss = net(nd.random.normal(0, -1, (2, 5)))
    loss.backward()


def bad_values_that_are_read(net):
    with autograd.record():
        loss = net(nd.random.normal(0, -1, (2, 5)))
    loss.backward()
    loss.asnumpy()


@program(
    shortages=("dist_sync", shortage, (0, 2, 3, 5)),
    shortages_with_horovod=("horovod", shortage, (0, 2, 3, 5)),
    shape=("dist_sync", bad_shape, (2,)),
    values=("dist_sync", bad_values, (1, 2)),
    values_read=("horovod", bad_values_that_are_read, (1, 2)),
)
def setbacks(kind, fault, bad_steps):
    """The last rank has bad steps, which one process leaves out."""
    net, skipped = network(), []
    trainer, batch = trainer_of(net, kind)
    for step in range(6):
        try:
            if step in bad_steps and IS_ALONE:
                raise mx.MXNetError
            fault(net) if step in bad_steps and IS_LAST else backward(net, step)
            trainer.step(batch)
        except mx.MXNetError as error:
            assert IS_ALONE or isinstance(error, MemoryError) == (fault is shortage)
            skipped.append(step)
    if not IS_ALONE:
        hvd.barrier()
    return skipped, models.weights_of(net)


@program(**{place: (place,) for place in ("forward", "clipping", "metric", "validation")})
def shortage_in(place):
    """Only the first two come before the update. The loss is averaged within the step."""
    net, losses = network(), []
    trainer, batch = trainer_of(net, "horovod")

    def reach(here, step):
        if (here, step) == (place, 1) and IS_LAST:
            shortage(net)

    for step in range(4):
        with contextlib.suppress(MemoryError):
            reach("forward", step)
            backward(net, step)
            loss = nd.full(1, step) if IS_ALONE else hvd.allreduce(nd.full(1, step), name="loss")
            trainer.allreduce_grads()
            reach("clipping", step)
            trainer.update(batch)
            losses.append(loss.asnumpy())
            reach("metric", step)
        with contextlib.suppress(MemoryError):
            reach("validation", step)
    return losses, models.weights_of(net)


@program()
def resuming_on_the_root():
    net = gluon.nn.Dense(2)
    net.initialize()
    if RANK == 0:
        models.initialize(net, nd.ones((1, 3)))
    if not IS_ALONE:
        hvd.broadcast_parameters(net.collect_params())
    return models.weights_of(net)


@program(on_the_store=(True,), in_the_trainer=(False,))
def shortage_within_an_update(on_store):
    """Nadam is many operators, so a rank can fail with some of its weights changed."""

    class Faulty(mx.optimizer.Nadam):
        def update(self, index, *arrays):
            is_faulty = not IS_ALONE and RANK == 0 and (step, index) == (2, 2)
            with keel.fault("pool_allocation", 6) if is_faulty else contextlib.nullcontext():
                super().update(index, *arrays)

    net = network()
    trainer = gluon.Trainer(
        net.collect_params(), Faulty(0.1), None, store("dist_sync"), None, on_store
    )
    for step in range(4):
        backward(net, step)
        trainer.step(8)
    return models.weights_of(net)


@program()
def uneven_asynchronous_workers():
    kv, total = store("dist_async"), nd.zeros(2)
    kv.init(["a", "b"], [total, total])
    kv.set_optimizer(mx.optimizer.SGD(learning_rate=1))
    for rank in range(int(sys.argv[3])) if IS_ALONE else [RANK]:
        for _ in range(1 + rank):
            kv.push("ab"[rank % 2], nd.ones(2))
    # It costs the ranks that have steps left nothing.
    with contextlib.suppress(MemoryError):
        shortage(None)
    kv._barrier()
    return [(kv.pull(key, total), total.asnumpy())[1] for key in "ab"]


results = {name: run() for name, run in PROGRAMS.items() if name in (sys.argv[4:] or PROGRAMS)}
(FOLDER / f"{sys.argv[2]}-{RANK}").write_bytes(pickle.dumps(results))
