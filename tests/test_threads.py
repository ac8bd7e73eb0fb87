"""Threads that share arrays and models get the results that one thread gets."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import mxnet as mx
import numpy as np
import pytest
from mxnet import autograd, nd

from harness import library, models
from harness.compare import assert_same
from harness.process import run_snippet

THREADS = 8
# Large enough that each operator is split over the workers.
SHAPE = (320, 320)


def on_threads(work):
    def start(index):
        library.call("MXSetNumOMPThreads", 1 + index % 4)
        return work(index)

    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(start, range(THREADS)))


def differentiate(target, first, second):
    variable = first.copy()
    variable.attach_grad()
    with autograd.record():
        loss = nd.tanh(variable * second)
    loss.backward()
    target[:] = variable.grad


def shift(target, *_):
    target[1:] = target[:-1]


def add_rows(target, first, _):
    rows = target[100:200]
    rows += first[150:250]
    rows /= 2


STEPS = [
    lambda target, a, b: nd.tanh(nd.dot(a, b) / 20, out=target),
    lambda target, a, b: nd.elemwise_mul(a, b, out=target),
    lambda target, a, _: nd.transpose(a, out=target),
    lambda target, a, _: nd.sort(a, out=target),
    lambda target, a, b: nd.broadcast_sub(a, b.mean(axis=0), out=target),
    lambda target, a, _: nd.sgd_update(target, a, lr=0.3, out=target),
    lambda target, a, _: a.copyto(target) if a is not target else None,
    lambda target, *_: nd.random.normal(0, -1, SHAPE, out=target),
    differentiate,
    shift,
    add_rows,
]


def outcome(array):
    try:
        return array.asnumpy()[::7, ::7]
    except mx.MXNetError as error:
        return str(error)


def random_program(seed, shared, total):
    """Writes its own arrays from any, and adds whole numbers to `total`, which all threads do."""
    chance = np.random.default_rng(seed)
    own, seen = [models.array(SHAPE, seed + index) for index in range(4)], []
    for _ in range(60):
        target, (first, second) = own[chance.integers(4)], chance.integers(0, 6, 2)
        STEPS[chance.integers(len(STEPS))](target, (own + shared)[first], (own + shared)[second])
        total[: chance.integers(1, SHAPE[0])].__iadd__(seed % 5)
        seen.append(outcome(target))
        if isinstance(seen[-1], str):
            target[:] = shared[0]
    return seen


def random_programs(path, concurrently, rounds):
    shared, total = [models.array(SHAPE, 1000 + index) for index in range(2)], nd.zeros(SHAPE)

    def work(index):
        return [random_program(index + THREADS * turn, shared, total) for turn in range(rounds)]

    results = on_threads(work) if concurrently else list(map(work, range(THREADS)))
    with open(path, "wb") as file:
        pickle.dump([results, total.asnumpy()], file)


def test_random_programs_give_the_results_of_the_naive_engine(tmp_path, thorough):
    results = []
    for engine in "NaiveEngine", "ThreadedEnginePerDevice":
        arguments = str(tmp_path / engine), engine != "NaiveEngine", 12 if thorough else 2
        code = f"from test_threads import random_programs; random_programs{arguments}"
        run_snippet(code, environment={"MXNET_ENGINE_TYPE": engine})
        results.append(pickle.loads((tmp_path / engine).read_bytes()))
    assert_same(*results, tolerance=0)


@pytest.mark.parametrize(("engine", "workers"), [("NaiveEngine", 0), ("ThreadedEngine", 3)])
def test_the_naive_engine_starts_no_thread(engine, workers):
    code = """
        from pathlib import Path
        library.call("MXSetNumOMPThreads", 4)
        mx.nd.dot(mx.nd.ones((512, 512)), mx.nd.ones((512, 512)))
        print(sum("mxkeel" in name.read_text() for name in Path("/proc/self/task").glob("*/comm")))
    """
    assert run_snippet(code, environment={"MXNET_ENGINE_TYPE": engine}) == f"{workers}\n"


@pytest.mark.parametrize("static", [False, True])
def test_threads_share_a_hybridized_block(static):
    images = [models.array((1 + index % 3, 3, 32 + index, 40), index) for index in range(12)]
    net = models.initialize(models.resnet18(), images[0])
    expected = [net(image).asnumpy() for image in images]
    net.hybridize(static_alloc=static, static_shape=static)
    net(images[0])

    def work(index):
        for at in np.random.default_rng(index).permutation(len(images)):
            models.assert_close(net(images[at]).asnumpy(), expected[at], 1e-4)

    on_threads(work)


def test_exit_with_daemon_threads_in_the_library():
    code = """
        import sys, threading
        started = threading.Barrier(5)

        def compute():
            x = mx.nd.ones((400, 400))
            started.wait()
            while True:
                mx.nd.dot(x, x).asnumpy()

        for _ in range(4):
            threading.Thread(target=compute, daemon=True).start()
        started.wait()
        mx.nd.ones(1).asnumpy()
        sys.exit(7)
    """
    run_snippet(code, status=7)


@pytest.mark.parametrize("mode", ["lstm", "projected", "gru", "rnn_tanh"])
def test_dealing_a_batch_out_to_threads_changes_no_bit_of_an_rnn(mode):
    code = f"""
        import hashlib
        from harness import models
        mode, lengths = {mode!r}, mx.nd.arange(41) % 7 + 1
        options = dict(mode="lstm", projection_size=9) if mode == "projected" else dict(mode=mode)
        options |= {{"num_layers": 2, "bidirectional": True, "state_outputs": True}}
        rnn = mx.sym.RNN(mx.sym.var("x"), state_size=40, use_sequence_length=True, **options)
        shapes = dict(zip(rnn.list_arguments(), rnn.infer_shape(x=(7, 41, 5))[0]))
        arrays = {{name: models.array(shape, len(name)) / 5 for name, shape in shapes.items()}}
        arrays[rnn.list_arguments()[-1]] = lengths
        gradients = {{name: mx.nd.zeros_like(arrays[name]) for name in rnn.list_arguments()[:-1]}}
        executor = rnn.bind(mx.cpu(), arrays, gradients)
        outputs = executor.forward(is_train=True)
        executor.backward([models.array(output.shape) for output in outputs])
        results = [array.asnumpy() for array in (*outputs, *gradients.values())]
        assert all(np.abs(result).max() > 0 for result in results)
        print(hashlib.sha256(b"".join(result.tobytes() for result in results)).hexdigest())
    """
    alone, *teams = (run_snippet(code, environment={"OMP_NUM_THREADS": count}) for count in "123")
    assert teams == [alone, alone]
