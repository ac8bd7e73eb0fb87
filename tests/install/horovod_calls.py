"""Horovod's documented functions, on three ranks, and how many collectives a step takes."""

import collections
import copy
import sys

import horovod.mxnet as hvd
import mxnet as mx
import numpy as np
import pytest
from horovod.mxnet.compression import Compressor, FP16Compressor
from mxnet import nd

from harness import library, models
from harness.compare import assert_same

library.assert_loaded(ours=True)
with pytest.raises(ValueError, match="init"):
    hvd.rank()
pair = hvd.ProcessSet([0, 2])
hvd.init(process_sets=[pair])
rank = hvd.rank()
assert (hvd.size(), hvd.local_size(), hvd.local_rank(), hvd.cross_size()) == (3, 3, rank, 1)


def check(actual, expected, dtype="float32"):
    assert_same(actual, np.array(expected, dtype))


for dtype in "float16", "float32", "float64", "int32", "int64", "uint8":
    own = nd.array([1 + rank, 3], dtype=dtype)
    check(hvd.allreduce(own), [2, 3], dtype)
    check(hvd.allreduce(own, average=False, prescale_factor=2), [12, 18], dtype)
    check(hvd.allreduce(own, op=hvd.Max, postscale_factor=2), [6, 6], dtype)
    check(hvd.broadcast(own, root_rank=1), [2, 3], dtype)
    check(own, [1 + rank, 3], dtype)
    check(hvd.allgather(nd.repeat(own[:1], 1 + rank)), [1, 2, 2, 3, 3, 3], dtype)
    check(hvd.reducescatter(nd.tile(own, 2), op=hvd.Sum), [[6, 9], [6], [9]][rank], dtype)
    assert hvd.allreduce_(own, op=hvd.Product) is own
    check(own, [6, 27], dtype)

first, second = hvd.grouped_allreduce_([nd.ones(2), nd.ones((1, 1), dtype="int32")], average=False)
check(first, [3, 3])
check(second, [[3]], "int32")
rows, counts = hvd.alltoall(nd.full(3, rank), splits=[0, 1, 2])
check(counts, [rank] * 3, "int32")
check(rows, np.repeat([0, 1, 2], rank))
check(hvd.alltoall(nd.arange(3) + 10 * rank), np.array([0, 10, 20]) + rank)
assert hvd.broadcast_object({"rank": rank}, 2) == {"rank": 2}
assert hvd.allgather_object(str(rank)) == ["0", "1", "2"]
if pair.included():
    check(hvd.allreduce(nd.full(1, rank), process_set=pair), [1])
    check(hvd.broadcast(nd.full(1, rank), 2, process_set=pair), [2])
with pytest.raises(mx.MXNetError, match="is at the allreduce"):
    hvd.allreduce(nd.ones(1 + rank))

with mx.util.np_shape(), mx.util.np_array():
    mean = hvd.allreduce(mx.np.array(rank))
    assert (type(mean), mean.shape, mean.item()) == (mx.np.ndarray, (), 1)

# Horovod multiplies once, by postscale_factor / size, and rounds integers toward zero.
check(hvd.allreduce(nd.array([-4 * (rank == 1), 1], dtype="i4")), [-1, 1], "int32")
check(hvd.allreduce(nd.array([1], dtype="i4"), postscale_factor=0.5, op=hvd.Sum), [1], "int32")
check(hvd.allreduce(nd.array([1, 4], dtype="i8"), prescale_factor=-0.6), [0, -2], "int64")
check(hvd.allreduce(nd.array([1e4], dtype="f2"), postscale_factor=4), [4e4], "float16")
check(hvd.allreduce(nd.array([1e4], dtype="f2"), None, None, 0, 1e-8, 1e5), [10], "float16")
rows = nd.sparse.row_sparse_array(([[3.0]], [rank % 2]), (3, 1), dtype="f")
check(hvd.allreduce(rows, prescale_factor=2, postscale_factor=5), [[20], [10], [0]])
check(rows.data, [[3]])
assert hvd.grouped_allreduce([]) == hvd.grouped_allreduce_([]) == []

rows, counts = hvd.alltoall(nd.arange(9, ctx=mx.cpu(1)), nd.array([1, 2, 1], dtype="i4"))
check(rows, [[0], [1, 2], [3]][rank] * 3)
assert (rows.context, counts.context) == (mx.cpu(1), mx.cpu())
check(hvd.alltoall(nd.arange(6), splits=[])[1], [2, 2, 2], "int32")

tensor = nd.array([1.0 + rank])
tensor.attach_grad()
with mx.autograd.record():
    loss = hvd.allreduce_(tensor * tensor)
loss.backward()
check(nd.stack(loss, tensor.grad), [[14 / 3], [2 + 2 * rank]])

one, unadded = nd.ones(3), hvd.ProcessSet([1])
for error, message, call in (
    (mx.MXNetError, "split into", lambda: hvd.alltoall(one, [1, 1, 2])),
    (mx.MXNetError, "split evenly", lambda: hvd.alltoall(nd.ones(4))),
    (mx.MXNetError, "root_rank is 3", lambda: hvd.broadcast(one, 3)),
    (mx.MXNetError, "root_rank is 3", lambda: hvd.broadcast_object(0, 3)),
    # Horovod would pair these by their names, so they must not be paired by their order.
    (mx.MXNetError, "is at the broadcast '", lambda: hvd.broadcast(one, 0, name=str(rank))),
    (mx.MXNetError, "is at the allgather '", lambda: hvd.allgather(one, name=str(rank))),
    (mx.MXNetError, "is at the alltoall '", lambda: hvd.alltoall(one, name=str(rank))),
    (mx.MXNetError, "is at the reducesc", lambda: hvd.reducescatter(one, name=str(rank))),
    (mx.MXNetError, "the parameter '0'", lambda: hvd.broadcast_parameters({rank: one})),
    (TypeError, "numpy.ndarray", lambda: hvd.allreduce(np.ones(1))),
    (ValueError, "no Adasum", lambda: hvd.allreduce(one, op=hvd.Adasum)),
    (ValueError, "duplicate", lambda: hvd.add_process_set([2, 0])),
    (ValueError, "duplicate", lambda: hvd.add_process_set(range(3))),
    (ValueError, "different ones", lambda: hvd.add_process_set([1, 1])),
    (ValueError, "list of ranks", lambda: hvd.ProcessSet([0.5])),
    (
        ValueError,
        "add_process_set",
        lambda: hvd.DistributedOptimizer(mx.optimizer.SGD(), 1, 0, unadded),
    ),
):
    with pytest.raises(error, match=message):
        call()
with mx.util.np_shape(), pytest.raises(ValueError, match="scalar"):
    hvd.reducescatter(nd.ones(()))

assert (unadded.included(), unadded.size(), unadded.rank()) == (rank == 1, None, None)
if rank == 1:
    with pytest.raises(ValueError, match=r"not in .*\[0, 2\]"):
        pair.rank()
    with pytest.raises(mx.MXNetError, match="not in"):
        hvd.allreduce(one, process_set=pair)
assert (hvd.add_process_set(unadded).process_set_id, hvd.remove_process_set(unadded)) == (2, True)
assert hvd.add_process_set([0, 1]).process_set_id == 2
assert copy.deepcopy([pair, hvd.global_process_set]) == [pair, hvd.global_process_set]
assert (hvd.mpi_ops.allreduce, hvd.compression.Compression.fp16) == (hvd.allreduce, FP16Compressor)

assert [function() for function in hvd.allgather_object(lambda: rank)] == [0, 1, 2]


def descent(make_trainer, batch, is_reloaded=False):
    """How far a step of SGD moves a weight whose gradient is 3, 6 or 9, depending on the rank."""
    weight = mx.gluon.Parameter("weight", shape=(1,), init="zeros")
    weight.initialize()
    trainer = make_trainer({"weight": weight})
    if is_reloaded:
        trainer.save_states(f"{sys.argv[1]}/states{rank}")
        trainer.load_states(f"{sys.argv[1]}/states{rank}")
    trainer.set_learning_rate(1)
    with mx.autograd.record():
        loss = weight.data() * (3 + 3 * rank)
    loss.backward()
    trainer.step(batch)
    return -weight.data()


def wrapping(trainer=mx.gluon.Trainer, **options):
    optimizer = hvd.DistributedOptimizer(mx.optimizer.SGD(rescale_grad=1 / 2), **options)
    return lambda parameters: trainer(parameters, optimizer)


def distributed(**options):
    return lambda parameters: hvd.DistributedTrainer(parameters, "sgd", **options)


class Clipping(Compressor):
    compress = staticmethod(lambda tensor: (tensor.clip(0, 3), 10))
    decompress = staticmethod(lambda tensor, ctx: tensor * ctx)


# The batch size of `step` doesn't get through Horovod's optimizer.
check(descent(wrapping(), 2), [3])
check(descent(wrapping(gradient_predivide_factor=4), 2, is_reloaded=True), [3])
alone = hvd.add_process_set([1])
check(descent(wrapping(process_set=alone), 2, is_reloaded=True), [1.5 + 1.5 * rank])
with pytest.warns(UserWarning, match="twice"):
    check(descent(wrapping(hvd.DistributedTrainer), 2), [0.5])
check(descent(distributed(gradient_predivide_factor=4), 2), [3])
check(descent(lambda own: hvd.DistributedTrainer(own, "sgd", None, 4.0), 2), [3])
check(descent(distributed(compression=Clipping), 2), [15])
check(descent(distributed(compression=Clipping, process_set=alone), 1), [3 + 3 * rank])
check(descent(distributed(process_set=pair), 1), [[6], [3], [6]][rank])

# Only a rank that is not the root knows the shapes.
layer = mx.gluon.nn.Dense(1, weight_initializer=mx.init.Constant(1 + rank), in_units=rank % 2)
layer.initialize()
hvd.broadcast_parameters(layer.collect_params(), root_rank=2, prefix="layer")
check(layer.weight.data(), [[3]])


class Counting:
    def __init__(self, communicator):
        self.communicator, self.calls = communicator, collections.Counter()

    def __getattr__(self, name):
        def call(*arguments):
            self.calls[name] += 1
            return getattr(self.communicator, name)(*arguments)

        return call


net = models.initialize(
    models.sequence(*(mx.gluon.nn.Dense(3) for _ in range(30))), nd.ones((1, 3))
)
ranks = hvd.global_process_set._members
for trainer in (
    hvd.DistributedTrainer(net.collect_params(), "sgd"),
    hvd.DistributedTrainer(net.collect_params(), "sgd", compression=hvd.Compression.fp16),
    mx.gluon.Trainer(net.collect_params(), "sgd", kvstore="dist_sync"),
):
    for _ in range(2):
        ranks.communicator = counting = Counting(ranks.communicator)
        with mx.autograd.record():
            loss = net(nd.ones((1, 3)))
        loss.backward()
        trainer.step(1)
        ranks.communicator = counting.communicator
    assert counting.calls["Allreduce"] == 1
    assert counting.calls.total() <= 4

hvd.shutdown()
hvd.init(comm=range(2, -1, -1), process_sets="DYNAMIC")
assert (hvd.rank(), hvd.global_process_set.process_set_id, pair.size()) == (2 - rank, 0, None)
print("done")
