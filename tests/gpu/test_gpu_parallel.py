"""One batch on two GPUs: SyncBatchNorm, and the store's sums."""

import mxnet as mx
import numpy as np
import pytest

from harness import gpu, keel, models, shared_batch
from harness.compare import assert_same

GPUS = [mx.gpu(number) for number in range(min(mx.context.num_gpus(), 2))]
pytestmark = pytest.mark.skipif(len(GPUS) < 2, reason="it needs two GPUs")


@pytest.mark.parametrize("style", shared_batch.STYLES)
def test_sync_batch_norm_equals_batch_norm_on_the_joined_batch(style):
    trips = keel.statistic("host_round_trips")
    assert_same(shared_batch.trained(GPUS, style, hybridize=True), shared_batch.trained([mx.cpu()]))
    assert keel.statistic("host_round_trips") == trips


def filled_store(keys):
    store = mx.kv.create("device")
    store.init(keys, [mx.nd.zeros(50 + key, GPUS[0]) for key in keys])
    return store, [
        [mx.nd.array(models.random(50 + key, key), each) for each in GPUS] for key in keys
    ]


def test_the_sums_are_spread_over_the_gpus_and_see_no_later_write():
    keys, homes = list(range(8)), []
    store, gradients = filled_store(keys)

    def update(key, total, stored):
        homes.append(stored.context)
        stored += total
        # The next key's term is on its way.
        for own in gradients[key + 1 : key + 2]:
            own[1 - (key + 1) % 2][:] = 0

    store._set_updater(update)
    store.push(keys, gradients)
    for own in gradients:
        for gradient in own:
            gradient[:] = np.nan
    pulled = [mx.nd.empty(50 + key) for key in keys]
    store.pull(keys, pulled)
    assert homes == GPUS * 4
    assert_same(pulled, [2 * models.random(50 + key, key) for key in keys])


@pytest.mark.simulator
def test_a_push_never_waits_and_after_the_first_takes_no_memory():
    store, gradients = filled_store(keys := list(range(6)))
    store.push(keys, gradients)

    def counts():
        return gpu.calls("cuStreamSynchronize"), [
            keel.statistic("allocations", own) for own in GPUS
        ]

    before = counts()
    store.push(keys, gradients)
    assert counts() == before


def test_compression_is_the_cpus():
    def pulled(contexts):
        store, total = mx.kv.create("device"), mx.nd.zeros(40)
        store.set_gradient_compression({"type": "2bit", "threshold": 0.7})
        store.init(0, total.as_in_context(contexts[0]))
        for _ in range(3):
            store.pushpull(
                0,
                [mx.nd.array(models.random(40, each.device_id), each) for each in contexts],
                total,
            )
        return total

    assert_same(pulled(GPUS), pulled([mx.cpu(0), mx.cpu(1)]), 0)
