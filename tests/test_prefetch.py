"""Batches that are loaded ahead: the same batches, in memory that any request can have."""

import time

import mxnet as mx
import numpy as np
import pytest

from harness import datasets, images, keel
from harness.compare import assert_same
from harness.process import run_snippet

BATCH_BYTES = 8 * 3 * 128 * 128 * 4


def epochs(name, parameters, **more):
    batches, seen = getattr(mx.io, name)(batch_size=3, **parameters, **more), []
    for stop in 9, 1, 9, 9:
        for _ in range(stop):
            time.sleep(0.002 if stop > 1 else 0)
            try:
                batch = batches.next()
                seen.append(
                    [batch.data[0].asnumpy(), batch.label[0].asnumpy(), batch.pad, batch.index]
                )
            except StopIteration:
                break
            except mx.MXNetError as error:
                seen.append(str(error))
        batches.reset()
    return seen


@pytest.mark.parametrize(
    "name", ["CSVIter", "LibSVMIter", "MNISTIter", "ImageRecordIter", "ImageDetRecordIter"]
)
def test_the_batches_are_those_without_prefetching(name, tmp_path):
    parameters = datasets.valid_parameters(tmp_path)[name] | {"shuffle": True, "rand_crop": True}
    plain = epochs(name, parameters, prefetch_buffer=0)
    for ahead, threads in (1, 1), (4, 2), (100, 9):
        assert_same(
            epochs(name, parameters, prefetch_buffer=ahead, preprocess_threads=threads), plain, 0
        )


def test_a_damaged_example_fails_its_own_batch(tmp_path):
    pictures = [images.png(images.pixels(4, 4, seed=seed)) for seed in range(12)]
    pictures[7] = b"not an image"
    (tmp_path / "rec").write_bytes(images.records(pictures))
    parameters = {"path_imgrec": str(tmp_path / "rec"), "data_shape": (3, 4, 4)}
    seen = epochs("ImageRecordIter", parameters)
    assert [isinstance(each, str) for each in seen[:4]] == [False, False, True, False]
    assert_same(seen, epochs("ImageRecordIter", parameters, prefetch_buffer=0), 0)


@pytest.fixture
def records(tmp_path):
    (tmp_path / "rec").write_bytes(images.records([images.png(images.pixels(64, 64))] * 160))
    return {"path_imgrec": str(tmp_path / "rec"), "data_shape": (3, 128, 128), "batch_size": 8}


def await_batches(count, start):
    """Waits until this many batches take memory, and then no more come."""
    deadline = time.monotonic() + 60
    while keel.statistic("live_bytes") - start < count * BATCH_BYTES:
        assert time.monotonic() < deadline
        time.sleep(0.01)
    while True:
        allocations = keel.statistic("allocations")
        time.sleep(0.2)
        if keel.statistic("allocations") == allocations:
            return (keel.statistic("live_bytes") - start) // BATCH_BYTES


def test_batches_are_loaded_meanwhile_and_freed_with_their_iterator(records):
    start = keel.live_bytes()
    batches = mx.io.ImageRecordIter(**records, prefetch_buffer=3)
    batches.next()
    assert await_batches(4, start) == 4
    with keel.fault("pool_allocation", 1, persistent=True):
        assert [batches.next().label[0][0:1].shape for _ in range(3)] == [(1,)] * 3
    del batches
    assert keel.live_bytes() == start


def test_they_keep_within_the_limit_and_give_way(records):
    start, failures = keel.live_bytes(), keel.statistic("failed_allocations")
    with keel.headroom(5 * BATCH_BYTES):
        batches = mx.io.ImageRecordIter(**records, prefetch_buffer=16)
        batches.next()
        assert await_batches(3, start) <= 5
        labels = []
        for batch in batches:
            mx.nd.empty(3 * BATCH_BYTES, dtype="uint8")
            labels.append(batch.label[0].asnumpy())
            del batch
    assert_same(np.concatenate(labels), np.arange(8, 160, dtype="f"))
    assert keel.statistic("failed_allocations") == failures


def test_fork_and_exit_while_it_loads(records):
    code = f"""
        import os
        batches = mx.io.ImageRecordIter(**{records!r})
        for step in range(10):
            batches.next()
            if not (child := os.fork()):
                firsts = [batch.label[0].asnumpy()[0] for batch in batches]
                os._exit(firsts != list(range(8 * step + 8, 160, 8)))
            assert os.waitpid(child, 0)[1] == 0
        batches.reset()
        import ctypes
        ctypes.CDLL(None).exit(3)
    """
    run_snippet(code, status=3)
