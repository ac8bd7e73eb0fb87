"""Horovod's documented functions, on three ranks, and how many collectives a step takes."""

import collections

import horovod.mxnet as hvd
import mxnet as mx
import numpy as np
import pytest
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
print("done")
