"""Calls of the methods and operators of mx.np.ndarray, and its forms of indexing."""

import operator

import mxnet as mx
import numpy as onp

from numpy_calls import sample


def method(name, *arguments):
    return lambda np: getattr(sample(np, 2, 1, 3), name)(*arguments)


def binary(name, dtype="float32"):
    function = getattr(operator, name)
    return [
        lambda np: function(sample(np, 2, 3, dtype=dtype), sample(np, 3, dtype=dtype) + 1),
        lambda np: function(sample(np, 2, 3, dtype=dtype), 2),
        lambda np: function(3, sample(np, 3, dtype=dtype) + 1),
    ]


def differentiated(np):
    data = sample(np, 3)
    data.attach_grad()
    with mx.autograd.record():
        result = (data[1:] * data.detach()[:2] + data[np.array([0, 0], dtype="int32")]).sum()
    result.backward()
    return data.grad


def read(key):
    return lambda np: sample(np, 3, 4, 2)[key(np)]


def written(key, value):
    def assign(np):
        data = sample(np, 3, 4, 2)
        data[key(np)] = value(np)
        return data

    return assign


KEYS = [
    *(
        lambda _, key=key: key
        for key in [
            -1,
            (1, 2, 0),
            onp.s_[1:],
            onp.s_[2:2],
            onp.s_[::-1, 1:3],
            onp.s_[..., 1],
            onp.s_[None, :, None, 0],
            [2, 0],
            onp.s_[[0, 2], :, [1, 0]],
            onp.s_[1:, [[0], [3]]],
        ]
    ),
    lambda np: np.array([1, 0], dtype="int64"),
    lambda np: np.array([True, False, True], dtype="bool"),
    lambda np: sample(np, 3, 4) > 0.5,
    lambda np: (slice(None), np.array([True, False, True, False], dtype="bool")),
]

CALLS = {
    **{
        name: [method(name)]
        for name in [
            "all",
            "any",
            "argmax",
            "argmin",
            "argsort",
            "copy",
            "cumsum",
            "flatten",
            "max",
            "mean",
            "min",
            "nonzero",
            "prod",
            "round",
            "squeeze",
            "std",
            "sum",
            "tolist",
            "transpose",
            "var",
            "as_nd_ndarray",
            "as_np_ndarray",
        ]
    },
    **{
        name: [lambda np, name=name: str(getattr(sample(np, 2, 3), name))]
        for name in ["T", "shape", "ndim", "size", "dtype", "ctx", "context"]
    },
    **{name: [differentiated] for name in ["attach_grad", "grad", "detach"]},
    **{name: [method(name, mx.cpu(1))] for name in ["as_in_ctx", "as_in_context", "copyto"]},
    **{name: [method(name, 3, -1)] for name in ["reshape", "reshape_view"]},
    "astype": [method("astype", dtype) for dtype in ["float16", "bool", "int8"]],
    "broadcast_to": [method("broadcast_to", (2, 4, 3))],
    "clip": [method("clip", 0.3, 0.6)],
    "dot": [lambda np: sample(np, 2, 3).dot(sample(np, 3))],
    "item": [method("item", 4)],
    "repeat": [method("repeat", 2, 1)],
    "slice_assign": [lambda np: sample(np, 4).slice_assign(np.ones(2), (1,), (3,), (1,))],
    "slice_assign_scalar": [method("slice_assign_scalar", 5, (1,), (2,), (1,))],
    "swapaxes": [method("swapaxes", 0, 2)],
    "take": [lambda np: sample(np, 2, 3).take(np.array([2, 0]), 1)],
    **{
        f"__{name}__": binary(name)
        for name in [
            "add",
            "sub",
            "mul",
            "truediv",
            "mod",
            "pow",
            "iadd",
            "isub",
            "imul",
            "itruediv",
            "imod",
            "eq",
            "ne",
            "lt",
            "le",
            "gt",
            "ge",
        ]
    },
    **{f"__{name.strip('_')}__": binary(name, "int32")[:2] for name in ["and_", "or_", "xor"]},
    "__matmul__": [lambda np: sample(np, 2, 3) @ sample(np, 3, 2)],
    "__neg__": [lambda np: -sample(np, 2)],
    "__invert__": [lambda np: ~(sample(np, 4) > 0.5)],
    "__bool__": [lambda np: (bool(np.array(0)), int(np.array([2.5])), float(np.array(1.5)))],
    "__iter__": [lambda np: list(sample(np, 2, 2))],
    "__array_ufunc__": [lambda np: onp.add(sample(np, 2), 1), lambda np: onp.exp2(sample(np, 2))],
    "__getitem__": [*map(read, KEYS), read(lambda _: True), lambda np: np.array(2)[()]],
    "__setitem__": [
        *(written(key, lambda _: 7) for key in KEYS),
        *(written(key, lambda np, key=key: -read(key)(np)) for key in KEYS),
        written(lambda np: sample(np, 3, 4) > 0.5, lambda np: np.array([5, 6])),
    ],
}
