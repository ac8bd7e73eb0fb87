"""Calls on sparse arrays, which run on the current context."""

import mxnet as mx
import numpy as np
import pytest
from mxnet import nd

from harness.compare import assert_same

FORMATS = "default", "row_sparse", "csr"


def holes(shape, stype, seed=0):
    """About half of the elements are zero, and so are some rows."""
    random = np.random.default_rng(seed)
    values = random.uniform(-1, 1, shape) * (random.uniform(size=shape) < 0.6)
    values[seed % 3 :: 3] = 0
    return nd.array(values).tostype(stype)


def described(value):
    """The storage type and elements of each array, and the rows that a row_sparse one stores."""
    if isinstance(value, list | tuple):
        return [described(each) for each in value]
    if value.stype != "default":
        value.check_format()
    rows = value.indices.asnumpy() if value.stype == "row_sparse" else None
    return value.stype, value.asnumpy(), rows


def a(stype, shape=(6, 4)):
    return holes(shape, stype)


def b(stype, shape=(6, 4)):
    return holes(shape, stype, 1)


def into(target, source):
    target[:] = source
    return target


def gradient(function, array):
    array.attach_grad(stype=array.stype)
    with mx.autograd.record():
        result = function(array)
    result.backward()
    return array.grad


def store():
    kv = mx.kv.create("local")
    kv.init("w", a("row_sparse"))
    kv.set_optimizer(mx.optimizer.SGD(learning_rate=0.5, wd=0.5))
    kv.init("v", (a("default") + 2).tostype("row_sparse"))
    kv.push("v", [b("row_sparse"), holes((6, 4), "row_sparse", 4)])
    some, other, ignored = (nd.zeros((6, 4), stype="row_sparse") for _ in range(3))
    kv.row_sparse_pull(
        ["w", "v"], [some, other], row_ids=[nd.array([4, 0, 4]), nd.array([[1], [2]])]
    )
    kv.pull("v", ignored)
    whole = nd.zeros((6, 4))
    kv.pull("v", whole)
    return some, other, ignored, whole


R, C, D = "row_sparse", "csr", "default"
CALLS = {
    "parts of csr": lambda: [a(C).data, a(C).indices, a(C).indptr],
    "parts of row_sparse": lambda: [a(R, (5, 2, 3)).data, a(R, (5,)).indices],
    "from parts": lambda: [
        nd.sparse.csr_matrix(([1, 0, 3], [0, 2, 1], [0, 2, 2, 3]), (3, 4), dtype="float64"),
        nd.sparse.row_sparse_array(([[1, 2], [0, 0]], [1, 4]), (6, 2), dtype="int32"),
    ],
    "zeros": lambda: [nd.zeros((3, 2), stype=R), nd.zeros((3, 2), stype=C), nd.zeros_like(a(R))],
    "astype": lambda: [a(R).astype("float64"), a(C).astype("float16")],
    "assign": lambda: [into(a(R), b(R)), into(a(C), b(D)), b(C).copyto(a(D)), into(a(R), 2)],
    "add rows": lambda: [a(R) + b(R), a(R) - b(R), nd.add_n(a(R), b(R), a(R)), a(D) + b(R)],
    "add csr": lambda: [a(C) + b(C), a(C) - b(D)],
    "add zero": lambda: [a(R) + 0, a(C) - 0, nd.contrib.quadratic(a(C), a=2, b=1)],
    "add in place": lambda: [a(D).__iadd__(b(R)), a(D).__isub__(b(C))],
    "add nothing": lambda: [a(R) + nd.zeros((6, 4), stype=R), nd.zeros((6, 4), stype=C) + a(C)],
    "multiply": lambda: [a(R) * b(R), a(R) * b(D), a(D) * b(C)],
    "broadcast": lambda: [
        nd.broadcast_mul(a(C), b(D, (1, 4)) + 2),
        nd.broadcast_div(a(C), b(D, (6, 1)) + 2),
        nd.broadcast_mul(a(C), b(D, (4,))),
    ],
    "unary": lambda: [nd.sin(a(R)), -a(C), a(R) * 3, a(C) + 1, nd.clip(a(R), -0.2, 0.3)],
    "compare": lambda: [
        a(C) == 0,
        a(C) != 0,
        a(C) > 0.5,
        a(C) >= 0,
        a(C) < -0.5,
        a(C) <= -0.5,
        a(C) <= 0,
    ],
    "at stored": lambda: [
        nd._internal._scatter_plus_scalar(a(R), 2),
        nd._internal._scatter_minus_scalar(a(C), 2),
        nd._internal._scatter_elemwise_div(a(R), b(D) + 2),
    ],
    "sum": lambda: [
        reduce(a(stype), axis=axis, keepdims=keeps)
        for reduce in (nd.sum, nd.mean)
        for stype in (R, C)
        for axis, keeps in [(0, False), (1, True), (-1, False), ((), False)]
    ],
    "norm": lambda: [nd.norm(a(R)), nd.norm(a(C)), nd.norm(a(C), axis=1)],
    "square sum": lambda: [
        nd._internal._square_sum(a(R), axis=axis, keepdims=keeps)
        for axis, keeps in [(0, False), (1, False), (1, True)]
    ],
    "count": lambda: [nd.contrib.getnnz(a(C)), nd.contrib.getnnz(a(C), axis=1)],
    "slice": lambda: [
        a(C)[1:5],
        a(C)[-1],
        nd.slice(a(C), (1, -3), (None, 3)),
        nd.slice(a(C), (0,), (6,), (2,)),
    ],
    "take": lambda: [
        nd.take(a(C), nd.array([4, -1, 4, 9]), mode=mode) for mode in ("clip", "wrap")
    ],
    "concat": lambda: [nd.concat(a(C), b(C, (2, 4)), dim=0), nd.concat(a(C), b(C), dim=1)],
    "retain": lambda: nd.sparse.retain(a(R), nd.array([0, 2, 5])),
    "like": lambda: nd._internal._identity_with_attr_like_rhs(a(R), b(R)),
    "embedding": lambda: nd.Embedding(nd.array([[1, 0], [5, 1]]), a(R), 6, 4, sparse_grad=True),
    "deterministic embedding": lambda: gradient(
        lambda weight: nd.contrib.SparseEmbedding(
            nd.array([[1, 0], [5, 1]]), weight, 6, 4, deterministic=True
        ),
        a(R),
    ),
    "dot csr": lambda: [nd.dot(a(C), b(D, (4, 3))), nd.dot(a(C), b(R, (4, 3)))],
    "dot csr.T": lambda: [
        nd.dot(a(C, (2, 9)), b(D, (2, 3)), transpose_a=True),
        nd.dot(a(C), b(R, (6, 3)), transpose_a=True),
        nd.dot(a(C), b(D, (6, 3)), transpose_a=True, forward_stype="default"),
    ],
    "dot by csr": lambda: [
        nd.dot(a(D), b(C, (4, 5))),
        nd.dot(a(D), b(C, (4, 5)), forward_stype="default"),
        nd.dot(a(D), b(C, (5, 4)), transpose_b=True),
        nd.dot(a(D), b(C, (6, 5)), transpose_a=True),
    ],
    "dot of nothing": lambda: nd.dot(nd.zeros((6, 4), stype=C), b(D, (6, 3)), transpose_a=True),
    "store": store,
}


def lazy_steps(name, settings, stype):
    optimizer = mx.optimizer.create(name, learning_rate=0.5, **settings)
    weight = (a(D) + 2).tostype(stype)
    state = optimizer.create_state(0, weight)
    for seed in 1, 2:
        optimizer.update(0, weight, holes((6, 4), R, seed), state)
    return weight.stype, weight.asnumpy()


def assert_right_beside_a_failure():
    """In 1.9.1 these calls share scratch with a failed random draw, and inherit its error."""
    failed = nd.random.normal(0, -1, (2, 3))
    x, y = a(D).asnumpy(), b(D).asnumpy()
    for stype in R, C:
        assert_same(nd.elemwise_add(a(stype), b(stype)), x + y)
        assert_same(nd.transpose(a(stype)), x.T)
    with mx.np_shape():
        empty = nd.zeros((0, 4))
        assert_same(nd.concat(empty, a(D), empty, dim=0), x)
        assert_same(nd.add_n(empty, empty), np.zeros((0, 4), "float32"))
    with pytest.raises(mx.MXNetError, match="scale"):
        failed.asnumpy()
