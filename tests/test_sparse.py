"""`csr` and `row_sparse` arrays, compared with 1.9.1 in values, storage types and stored rows."""

import functools
import itertools
import pickle
from concurrent.futures import ThreadPoolExecutor

import mxnet as mx
import numpy as np
import pytest
from mxnet import autograd, gluon, nd, sym

import operators
from harness import cases, keel
from harness.allocation import Task, sweep
from harness.compare import assert_same
from harness.oracle import OracleError, oracle
from harness.sparse import (
    CALLS,
    FORMATS,
    assert_right_beside_a_failure,
    described,
    holes,
    lazy_steps,
)
from harness.trials import run_trials


def call(name):
    return described(CALLS[name]())


@pytest.mark.parametrize("name", CALLS)
def test_call(name):
    assert_same(call(name), oracle(call, name))


@functools.cache
def matrix_cases():
    """For each operator, its first row whose inputs can be sparse."""
    found = {}
    for family in operators.families():
        for row in operators.rows_of(family):
            is_plain = row.error is None and row.expected is None and row.checker is None
            if not (is_plain and 1 <= len(row.inputs) <= 2 and row.dtypes[0] == "float32"):
                continue
            case = row.case("float32")
            if not case.numpy_shapes and case.inputs[0].ndim == 2:
                found.setdefault(row.operator, case)
    return found


def result_in(case, formats):
    inputs = [
        nd.array(x, dtype=x.dtype).tostype(f) for x, f in zip(case.inputs, formats, strict=True)
    ]
    return [(each.stype, each.asnumpy()) for each in cases._invoke(case, inputs)[:1]]


def format_in(case, formats):
    inputs = [
        nd.zeros(x.shape, dtype=x.dtype, stype=f) for x, f in zip(case.inputs, formats, strict=True)
    ]
    outputs = cases._invoke(case, inputs)[:1]
    nd.waitall()
    return [each.stype for each in outputs]


@pytest.mark.parametrize("operator", matrix_cases())
def test_every_operator_takes_sparse_inputs(operator):
    """It gives the values that it gives for dense ones, in the storage type of 1.9.1."""
    case = matrix_cases()[operator]
    expected = [values for _, values in result_in(case, ["default"] * len(case.inputs))]
    choices = [FORMATS if each.ndim == 2 else ["default"] for each in case.inputs]
    for formats in list(itertools.product(*choices))[1:]:
        actual = result_in(case, formats)
        assert_same([values for _, values in actual], expected, where=str(formats))
        try:
            theirs = oracle(format_in, case, formats)
        except OracleError:
            continue
        # It calls some results csr that are not matrices.
        if theirs != ["csr"] or expected[0].ndim == 2:
            assert [stype for stype, _ in actual] == theirs, formats


GRADIENTS = {
    "dot": lambda w: nd.dot(holes((4, 6), "csr", 1), w),
    "transposed dot": lambda w: nd.dot(holes((6, 4), "csr", 1), w, transpose_a=True),
    "two embeddings": lambda w: sum(
        nd.Embedding(nd.array(rows), w, 6, 3, sparse_grad=True) for rows in ([4, 1, 4], [0, 1, 1])
    ),
}


def gradient(name, stype):
    weight = holes((6, 3), "default")
    weight.attach_grad(stype=stype)
    with autograd.record():
        output = GRADIENTS[name](weight)
    output.backward(holes(output.shape, "default", 2) + 1)
    return described(weight.grad)


@pytest.mark.parametrize(
    ("name", "stype"),
    [
        ("dot", "row_sparse"),
        ("dot", "default"),
        ("transposed dot", "default"),
        ("two embeddings", "row_sparse"),
    ],
)
def test_gradient(name, stype):
    assert_same(gradient(name, stype), oracle(gradient, name, stype))


OPTIMIZERS = [
    ("sgd", {"wd": 0.1}),
    ("sgd", {"wd": 0.1, "momentum": 0.9}),
    ("sgd", {"wd": 0.1, "momentum": 0.9, "lazy_update": False}),
    ("adam", {"wd": 0.1}),
    ("adam", {"wd": 0.1, "lazy_update": False}),
    ("adagrad", {}),
    ("groupadagrad", {}),
    ("ftrl", {"wd": 0.1}),
]


@pytest.mark.parametrize("stype", ["default", "row_sparse"])
@pytest.mark.parametrize(("name", "settings"), OPTIMIZERS)
def test_optimizer(name, settings, stype):
    assert_same(lazy_steps(name, settings, stype), oracle(lazy_steps, name, settings, stype))


def train_embedding(layer, hybridize):
    block = (
        layer(8, 3) if layer is gluon.contrib.nn.SparseEmbedding else layer(8, 3, sparse_grad=True)
    )
    block.initialize(mx.init.Constant(holes((8, 3), "default") + 2))
    block.hybridize(hybridize)
    trainer = gluon.Trainer(block.collect_params(), "adam", {"learning_rate": 0.1, "wd": 0.1})
    for rows in [1, 5, 1], [7, 0, 5]:
        with autograd.record():
            loss = block(nd.array(rows)) ** 2
        loss.backward()
        trainer.step(3)
    return block(nd.arange(8)), described(block.weight.grad())


@pytest.mark.parametrize("hybridize", [False, True])
@pytest.mark.parametrize("layer", [gluon.nn.Embedding, gluon.contrib.nn.SparseEmbedding])
def test_gluon(layer, hybridize):
    assert_same(train_embedding(layer, hybridize), oracle(train_embedding, layer, hybridize))


def train_module():
    weight = sym.var("weight", shape=(6, 2), stype="row_sparse")
    graph = sym.SoftmaxOutput(sym.sparse.dot(sym.var("data", stype="csr"), weight), name="softmax")
    batches = [
        mx.io.DataBatch([holes((4, 6), "csr", seed)], [nd.array([0, 1, 1, 0])]) for seed in (0, 1)
    ]
    module = mx.mod.Module(graph)
    module.bind([("data", (4, 6))], [("softmax_label", (4,))])
    module.init_params(arg_params={"weight": (holes((6, 2), "default") + 2).tostype("row_sparse")})
    module.init_optimizer(mx.kv.create("local"), "sgd", {"learning_rate": 0.5, "momentum": 0.9})
    for batch in batches:
        module.prepare(batch, lambda batch: {"weight": batch.data[0].indices})
        module.forward_backward(batch)
        module.update()
    module.prepare(batch, lambda _: {"weight": nd.arange(6)})
    executor = module._exec_group.execs[0]
    return described([*executor.arg_arrays[:2], executor.grad_dict["weight"]])


def test_module():
    assert_same(train_module(), oracle(train_module))


def saved():
    arrays = [
        holes((5, 4), "csr"),
        holes((5, 2, 2), "row_sparse").astype("float16"),
        holes((2,), "default"),
    ]
    return [*arrays, nd.zeros((3, 2), stype="csr"), nd.zeros((3, 2), stype="row_sparse")]


def save(path):
    nd.save(path, saved())


def load(path):
    return described(nd.load(path))


def test_files_move_both_ways(tmp_path):
    ours, theirs = str(tmp_path / "ours"), str(tmp_path / "theirs")
    save(ours)
    oracle(save, theirs)
    for actual in (
        load(ours),
        load(theirs),
        oracle(load, ours),
        described(pickle.loads(pickle.dumps(saved()))),
    ):
        assert_same(actual, described(saved()))


def damaged_files(trials, whole):
    for at, byte in itertools.product(range(24, len(whole)), (0, 1, 9, 255)):
        trials.begin("damaged sparse file", f"byte {at} is {byte}")
        try:
            with keel.headroom(1 << 24):
                described(nd.load_frombuffer(whole[:at] + bytes([byte]) + whole[at + 1 :]))
        except (mx.MXNetError, NotImplementedError) as error:
            trials.check(not isinstance(error, mx.error.InternalError), str(error))


def test_a_damaged_file_gives_an_error(tmp_path):
    nd.save(str(tmp_path / "file"), saved()[:2])
    run_trials(damaged_files, (tmp_path / "file").read_bytes())


def test_calls_that_the_reference_lacks():
    assert_same(nd.clip(holes((6, 4), "csr"), 1, 2), np.ones((6, 4), "float32"))
    matrix, vector = holes((6, 4), "csr"), nd.arange(4)
    assert_same(nd.dot(matrix, vector), matrix.asnumpy() @ vector.asnumpy())
    assert_same(
        nd.dot(matrix, vector[None], transpose_b=True), matrix.asnumpy() @ vector.asnumpy()[:, None]
    )


def csr(columns, starts):
    return nd.sparse.csr_matrix((np.arange(len(columns)) + 1.0, columns, starts), (2, 3))


def rows(indices, count=2):
    return nd.sparse.row_sparse_array((np.ones((count, 2)), indices), (3, 2))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: csr([0, 3], [0, 1, 2]), "indices has the value 3"),
        (lambda: csr([0, -1], [0, 1, 2]), "indices has the value -1"),
        (lambda: csr([0, 1], [0, 3, 2]), "indptr has the value 3"),
        (lambda: csr([0, 1], [1, 1, 2]), "rise from 0 to 2"),
        (lambda: csr([0, 1], [0, 2]), "must have 3 entries"),
        (lambda: rows([0, 3]), "indices has the value 3"),
        (lambda: rows([0, 1], count=1), "values of shape"),
    ],
)
def test_bad_indices_give_an_error(make, message):
    array = make()
    for use in (
        array.check_format,
        array.asnumpy,
        lambda: array * 2,
        lambda: nd.dot(array, array, False, True),
    ):
        with pytest.raises(mx.MXNetError, match=message):
            use()


def test_indices_out_of_order_fail_the_check_but_are_understood():
    array = csr([2, 0, 2], [0, 3, 3])
    with pytest.raises(mx.MXNetError, match="must rise"):
        array.check_format()
    assert array.asnumpy().tolist() == [[2, 0, 4], [0, 0, 0]]


def test_a_bad_batch_costs_the_step_and_not_the_weights():
    weight, state = nd.ones((4, 2)), nd.zeros((4, 2))
    weight.attach_grad(stype="row_sparse")

    def step(indices):
        with autograd.record():
            output = nd.Embedding(nd.array(indices), weight, 4, 2, sparse_grad=True)
        output.backward()
        nd.sgd_mom_update(weight, weight.grad, state, lr=1, out=weight)

    step([1, 4])
    with pytest.raises(mx.MXNetError, match="data has the value 4"):
        weight.asnumpy()
    step([2])
    assert weight.asnumpy()[:, 0].tolist() == [1, 1, 0, 1]
    assert state.asnumpy()[:, 0].tolist() == [0, 0, -1, 0]


@pytest.mark.parametrize("indices", [[0, 2], [2, 0]])
def test_a_skipped_update_keeps_a_weight_that_lacks_rows(indices):
    weight = rows(indices)
    nd.sparse.retain(rows([0, 1]), nd.array([7]), out=(bad := rows([0, 1])))
    nd.elemwise_add(weight, bad, out=weight)
    nd.sgd_update(weight, rows([0, 1]), lr=1, out=weight)
    with pytest.raises(mx.MXNetError, match="indices has the value 7"):
        weight.asnumpy()
    assert weight.asnumpy()[:, 0].tolist() == [1, 0, 1]


def test_a_new_weight_from_a_failed_gradient_is_lost():
    gradient = nd.sparse.retain(rows([0, 1]), nd.array([7]))
    result = nd.sgd_update(nd.ones((3, 2), dtype=gradient.dtype), gradient, lr=1)
    with pytest.raises(mx.MXNetError, match="indices has the value 7"):
        result.asnumpy()
    assert np.isnan(result.asnumpy()).all()


@pytest.mark.parametrize("stype", ["csr", "row_sparse"])
@pytest.mark.parametrize(("dtype", "scalar"), [("int32", 0.5), ("uint8", -1), ("float16", 1e-30)])
def test_comparisons_agree_with_dense_ones_when_the_scalar_is_rounded(stype, dtype, scalar):
    dense = nd.array([[0, 1], [0, 0]], dtype=dtype)
    for compare in (nd.equal, nd.not_equal, nd.greater, nd.greater_equal, nd.lesser):
        assert_same(
            compare(dense.tostype(stype), scalar).asnumpy(), compare(dense, scalar).asnumpy()
        )


@pytest.mark.parametrize("share", [0, 0.0005, 0.05, 1])
def test_large_matrices_agree_with_dense_ones(share):
    """The fullness decides whether the terms of a product are sorted or counted."""
    random = np.random.default_rng(0)
    a, b, c = random.integers(1, 9, (3, 90, 700)) * (random.random((3, 90, 700)) < share)
    for stype in "csr", "row_sparse":
        x, y, z = (nd.array(each).tostype(stype) for each in (a, b, c))
        assert np.array_equal((x - y).asnumpy(), a - b)
        assert np.array_equal(nd.add_n(x, y, z).asnumpy(), a + b + c)
    x = nd.array(a).tostype("csr")
    assert np.array_equal(x[17:60].asnumpy(), a[17:60])
    for width, flips in itertools.product((1, 5), (False, True)):
        other = random.integers(9, size=(90 if flips else 700, width))
        product = nd.dot(x, nd.array(other), transpose_a=flips)
        assert np.array_equal(product.asnumpy(), (a.T if flips else a) @ other)


def stored_by_rows(name):
    left = nd.array([[1, 0, 2, 0], [0, 3, 0, 5]]).tostype("csr")
    right = nd.array([[-1, 0, 2, 7], [0, 0, 0, -5]]).tostype("csr")
    combine = getattr(nd._internal, name)
    results = combine(left, right), combine(left, left), combine(left * 0, left * 0)
    return [(result.indptr.asnumpy(), result.asnumpy()) for result in results]


@pytest.mark.parametrize("name", ["_plus", "_minus", "_mul", "_maximum", "_minimum"])
def test_two_csr_matrices_give_no_stored_zeros(name):
    assert_same(stored_by_rows(name), oracle(stored_by_rows, name))


def test_a_failure_does_not_cancel():
    failed = nd.take(nd.ones((2, 2)), nd.array([5, 0]), mode="raise").tostype("csr")
    with pytest.raises(mx.MXNetError, match="indices has the value 5"):
        (failed - failed).asnumpy()


def test_a_slice_does_not_visit_empty_rows():
    tall = nd.sparse.zeros("csr", (2**31 - 1, 3))
    for _ in range(100):
        tall = tall[1:]
    assert tall.shape == (2**31 - 101, 3)


def test_threads_lose_no_update():
    weight, gradient = nd.zeros((4, 1000)), nd.ones((4, 1000)).tostype("row_sparse")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: nd.sgd_update(weight, gradient, lr=-1, out=weight), range(2000)))
    assert (weight.asnumpy() == 2000).all()


def test_a_dense_write_by_another_thread_is_not_lost():
    weight, gradient = nd.zeros((4, 1000)), nd.ones((4, 1000)).tostype("row_sparse")
    writes = [
        lambda: nd.sgd_update(weight, gradient, lr=-1, out=weight),
        lambda: weight.__iadd__(1),
        lambda: weight.__iadd__(gradient),
    ]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda write: write(), writes * 700))
    assert (weight.asnumpy() == 2100).all()


def test_copies_do_not_share_their_values():
    weight = nd.ones((3, 2)).tostype("row_sparse")
    copies = [
        weight.copy(),
        weight.data,
        weight.tostype("default"),
        nd.identity(weight),
        nd.sparse.retain(weight, nd.arange(3)),
    ]
    nd.sgd_update(weight, weight, lr=1, out=weight)
    assert not weight.asnumpy().any()
    assert all(each.asnumpy().all() for each in copies)


def test_memory_follows_the_rows_that_are_touched():
    weight = nd.zeros((10_000_000, 1))
    weight.attach_grad(stype="row_sparse")
    mean, variance = nd.zeros_like(weight), nd.zeros_like(weight)
    batch = nd.sparse.csr_matrix(([1.0, 2.0], [5, 9_999_999], [0, 1, 2]), (2, 10_000_000))
    with keel.headroom(1 << 20):
        with autograd.record():
            vectors = nd.Embedding(nd.array([7, 5]), weight, 10_000_000, 1, sparse_grad=True)
            loss = vectors + nd.dot(batch * 2, weight)
        loss.backward()
        nd.adam_update(weight, weight.grad, mean, variance, lr=1, out=weight)
        assert weight.grad.indices.asnumpy().tolist() == [5, 7, 9_999_999]
        assert weight.grad.data.asnumpy().ravel().tolist() == [3, 1, 4]
    assert np.flatnonzero(weight.asnumpy()).tolist() == [5, 7, 9_999_999]


def out_of_memory(trials, name):
    def update():
        weight, gradient = holes((6, 3), "default"), holes((6, 3), "row_sparse", 1)
        states = [nd.ones((6, 3)), nd.ones((6, 3))]
        return Task(
            lambda: [nd.adam_update(weight, gradient, *states, lr=1, out=weight), states],
            [weight, *states],
        )

    sweep(
        trials, name, update if name == "update" else lambda: Task(CALLS[name], observe=described)
    )


@pytest.mark.parametrize(
    "name", ["update", "add csr", "dot csr.T", "dot by csr", "slice", "retain"]
)
def test_every_allocation_may_fail(name):
    run_trials(out_of_memory, name)


def test_an_unread_failure_harms_no_other_call():
    assert_right_beside_a_failure()
