"""What executors share: arrays, outputs, and the memory of their passes."""

import mxnet as mx
import numpy as np
import pytest
from mxnet import nd, sym

from harness import keel, models
from harness.compare import assert_same
from harness.oracle import assert_agrees

MIB = 1 << 20
WEIGHTS = ["fc_weight", "fc_bias"]
GIVEN_UP = "has given its memory to a later"


def layer(kind):
    data = sym.var("data")
    if kind == "dense":
        return sym.BatchNorm(sym.FullyConnected(data, num_hidden=4, name="fc"), name="bn")
    if kind == "sparse weight":
        weight = sym.var("fc_weight", stype="row_sparse", shape=(3, 4))
        return sym.sparse.dot(sym.var("data", stype="csr"), weight)
    is_sparse = kind == "sparse gradient"
    return sym.Embedding(data, input_dim=5, output_dim=3, sparse_grad=is_sparse, name="fc")


def arrays_of(executor):
    gradients = {f"grad of {name}": g for name, g in executor.grad_dict.items() if g is not None}
    return executor.arg_dict | executor.aux_dict | gradients


def overlap(first, second):
    """For each array of the second executor, its format and whether the first one's is the same."""
    first, found = arrays_of(first), {}
    for name, array in arrays_of(second).items():
        for value, target in enumerate([array, first[name]]):
            nd.full(target.shape, value).tostype(target.stype).copyto(target)
        found[name] = array.stype, bool(array.asnumpy().any())
    return found


def bound_twice(kinds=("dense", "dense"), donor=True, buffer=True, names=WEIGHTS, rows=2, device=0):
    options = {"shared_buffer": {} if buffer else None, "shared_arg_names": names}
    options["grad_req"] = "write" if kinds[0] == "dense" else {"fc_weight": "write"}
    first = layer(kinds[0]).simple_bind(mx.cpu(), data=(5, 3), **options)
    options["shared_exec"] = first if donor else None
    second = layer(kinds[1]).simple_bind(mx.cpu(device), data=(rows, 3), **options)
    buffers = {name: array.shape for name, array in (options["shared_buffer"] or {}).items()}
    return overlap(first, second), buffers


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"donor": False},
        {"buffer": False},
        {"names": None},
        {"names": None, "donor": False},
        {"rows": 9},
        {"device": 1},
        {"kinds": ("sparse gradient", "sparse gradient")},
        {"kinds": ("sparse gradient", "sparse gradient"), "names": None},
        {"kinds": ("sparse gradient", "dense gradient")},
        {"kinds": ("dense gradient", "sparse gradient")},
        {"kinds": ("sparse weight", "sparse weight")},
    ],
    ids=str,
)
def test_which_arrays_simple_bind_shares(options):
    assert_agrees(bound_twice, **options)


def sparse_buffers():
    buffers = {}
    layer("sparse weight").simple_bind(
        mx.cpu(), {"fc_weight": "write"}, data=(5, 3), shared_buffer=buffers
    )
    return {name: array.stype for name, array in buffers.items()}


def test_of_sparse_arrays_only_row_sparse_arguments_become_buffers():
    assert_agrees(sparse_buffers)


def reshaped_arrays(rows):
    first = layer("dense").simple_bind(mx.cpu(), data=(5, 3))
    return overlap(first, first.reshape(allow_up_sizing=True, data=(rows, 3), unused=(rows,)))


@pytest.mark.parametrize("rows", [2, 9])
def test_which_arrays_reshape_shares(rows):
    assert_agrees(reshaped_arrays, rows)


def reshaped_outputs():
    first = (sym.var("x") * 2).simple_bind(mx.cpu(), "null", x=(5,))
    smaller = first.reshape(x=(2,))
    regrown, larger = (smaller.reshape(allow_up_sizing=True, x=(size,)) for size in (4, 7))
    seen = []
    for value, executor in enumerate([first, smaller, regrown, larger, first], 1):
        executor.forward(x=nd.full(executor.outputs[0].shape, value))
        seen.append([each.outputs[0].asnumpy() for each in (first, smaller, regrown, executor)])
    return seen


def test_a_reshaped_executor_writes_to_the_old_outputs_if_they_fit():
    assert_agrees(reshaped_outputs)


@pytest.mark.parametrize("failing", [0, 1])
def test_a_shared_output_fails_and_recovers_with_its_batch(failing):
    rows = sym.take(sym.arange(4), sym.var("x"), mode="raise")
    first = rows.simple_bind(mx.cpu(), "null", x=(3,))
    executors = first, first.reshape(x=(2,))
    for executor in executors:
        size = executors[failing].outputs[0].size
        executors[failing].forward(x=nd.ones(size))
        [output] = executors[failing].forward(x=nd.full(size, 9))
        with pytest.raises(mx.MXNetError, match="take"):
            output.asnumpy()
        assert np.isnan(output.asnumpy()).all()
        executors[failing].forward()
        [output] = executor.forward(x=nd.full(executor.outputs[0].shape, 2))
        assert (output.asnumpy() == 2).all()


def held_outputs():
    """Handles, views and other executors' inputs all show each later pass."""
    first = (sym.var("x") * 2).simple_bind(mx.cpu(), x=(4,))
    [handle], seen = first.outputs, []
    for value in range(1, 5):
        if value == 3:
            view, second = handle[1:3], (sym.var("y") + 1).bind(mx.cpu(), first.outputs)
        first.forward(is_train=True, x=nd.full(4, value))
        seen += [handle.asnumpy()]
        seen += [view.asnumpy(), second.forward()[0].asnumpy()] if value >= 3 else []
    return seen


def test_outputs_stay_the_same_arrays():
    assert_agrees(held_outputs)


WIDTH = 1 << 14


def network():
    """Each row takes 64 KiB in the output, and as much again on the tape."""
    return sym.square(sym.dot(sym.var("data"), sym.var("weight", shape=(1, WIDTH))))


class Buckets:
    """Executors that are bound when they are first needed, all sharing the first one's memory."""

    def __init__(self, way, request="write"):
        self.way, self.request, self.executors, self.buffers = way, request, {}, {}

    def __getitem__(self, rows):
        if rows not in self.executors:
            self.executors[rows] = self.bind(rows, next(iter(self.executors.values()), None))
        return self.executors[rows]

    def bind(self, rows, first):
        if first and self.way == "reshape":
            return first.reshape(allow_up_sizing=True, data=(rows, 1))
        if self.way == "bind":
            arguments = [nd.ones((rows, 1)), first.arg_arrays[1] if first else nd.ones((1, WIDTH))]
            gradients = [nd.zeros_like(argument) for argument in arguments]
            return network().bind(mx.cpu(), arguments, gradients, self.request, shared_exec=first)
        sharing = {"shared_arg_names": ["weight"], "shared_buffer": self.buffers}
        executor = network().simple_bind(
            mx.cpu(), self.request, data=(rows, 1), shared_exec=first, **sharing
        )
        executor.arg_dict["weight"][:] = 1
        return executor

    def forward(self, rows):
        return self[rows].forward(is_train=True, data=models.array((rows, 1), rows))[0]

    def gradient(self, rows):
        self[rows].backward(nd.ones((rows, WIDTH)))
        return self[rows].grad_dict["data"].asnumpy()


def alone(rows):
    buckets = Buckets("bind")
    return buckets.forward(rows).asnumpy(), buckets.gradient(rows)


FALLING = [*range(160, 80, -10)]
MIXED = [160, 150, 160, 100, 150, 150, 10, 140, 130, 120, 110]


@pytest.mark.parametrize(
    ("work", "way", "order"),
    [
        ("training", "simple_bind", FALLING),
        ("training", "bind", FALLING[::-1]),
        ("training", "reshape", MIXED),
        ("validation", "simple_bind", MIXED),
        ("validation", "reshape", FALLING[::-1]),
        ("inference", "simple_bind", FALLING[::-1]),
        ("inference", "bind", MIXED),
        ("inference", "reshape", FALLING),
    ],
)
def test_executors_that_share_take_the_memory_of_the_largest(work, way, order):
    def peak(sizes):
        with keel.peak() as risen:
            buckets = Buckets(way, "null" if work == "inference" else "write")
            executors = [buckets[rows] for rows in sizes]
            for executor in executors:
                outputs = executor.forward(is_train=work == "training")
                if work == "training":
                    executor.backward(outputs)
        return risen()

    # One earlier output stays, of at most 10 MiB, and the small bucket's results.
    # So do the outputs of those that were bound before a larger one, as in 1.9.1.
    outgrown = sum(order[:-1]) * WIDTH * 4 if order == sorted(order) else 0
    assert peak(order) <= peak([160, 160]) + 13 * MIB + outgrown


def scales(way):
    buckets = Buckets(way, "null")
    outputs = [buckets.forward(rows) for rows in (80, 100, 120, 140)]
    return [output[-1, :2] for output in outputs]


@pytest.mark.parametrize("way", ["simple_bind", "reshape"])
def test_the_outputs_of_executors_that_grow_all_stay(way):
    assert_agrees(scales, way)


@pytest.mark.parametrize("way", ["simple_bind", "bind"])
def test_small_results_outlast_other_passes(way):
    buckets, sizes = Buckets(way), [1, 2, 3, 4]
    for _ in range(10):
        outputs = [buckets.forward(rows) for rows in sizes]
    for rows, output in zip(sizes, outputs, strict=True):
        assert_same((output, buckets.gradient(rows)), alone(rows))


@pytest.mark.parametrize("way", ["simple_bind", "bind", "reshape"])
def test_a_pass_can_be_finished_after_one_of_a_larger_executor(way):
    buckets = Buckets(way)
    outputs = {rows: buckets.forward(rows) for rows in (80, 160)}
    for rows, output in outputs.items():
        assert_same((output, buckets.gradient(rows)), alone(rows))


def test_a_large_result_is_right_or_an_error_until_the_next_pass(tmp_path):
    buckets = Buckets("bind")
    oldest, view = buckets.forward(160), buckets.forward(140)[:1]
    previous = buckets.forward(120)
    buckets.forward(100)
    assert_same([view, previous], [alone(140)[0][:1], alone(120)[0]])
    assert (oldest.shape, oldest.dtype, oldest.context) == ((160, WIDTH), np.float32, mx.cpu())
    for use in (
        oldest.asnumpy,
        oldest.copy,
        lambda: nd.save(str(tmp_path / "saved"), [oldest]),
        lambda: buckets.gradient(120),
    ):
        with pytest.raises(mx.MXNetError, match=GIVEN_UP):
            use()
    nd.waitall()
    del view
    buckets.forward(160)
    assert_same((oldest, buckets.gradient(160)), alone(160))
    with pytest.raises(mx.MXNetError, match=GIVEN_UP):
        buckets[140].outputs[0].asnumpy()


def test_binding_takes_nothing_from_a_pass():
    buckets = Buckets("bind")
    output = buckets.forward(160)
    assert not any(buckets[rows].outputs[0].asnumpy().any() for rows in (100, 120, 200))
    assert_same((output, buckets.gradient(160)), alone(160))
