"""Calls of the NumPy interface, which test_numpy.py makes on both libraries.

Each file has a dictionary CALLS from a name to a list of `lambda np: ...`, where `np` is `mx.np`.
"""

import math

import numpy as onp


def sample(np, *shape, dtype="float32"):
    """Unordered values between 0.1 and 0.9 without ties, or small whole numbers."""
    order = onp.random.default_rng(len(shape)).permutation(math.prod(shape)).reshape(shape)
    values = 0.1 + 0.8 * (order + 0.5) / max(order.size, 1) if "float" in dtype else order % 5
    return np.array(onp.array(values, dtype), dtype=dtype)


def call(name, *arguments, **keywords):
    """A call of a function of `mx.np`. An argument that is a list becomes an array."""

    def convert(np, argument):
        if not isinstance(argument, list):
            return argument
        array = onp.array(argument)
        return np.array(array, dtype="float32" if array.dtype.kind == "f" else array.dtype)

    return lambda np: getattr(np, name)(*(convert(np, each) for each in arguments), **keywords)


def table(*entries):
    """CALLS, from entries of names, separated by spaces, followed by the arguments of `call`."""
    calls = {}
    for names, *arguments in entries:
        keywords = arguments.pop() if arguments and isinstance(arguments[-1], dict) else {}
        for name in names.split():
            calls.setdefault(name, []).append(call(name, *arguments, **keywords))
    return calls


VECTOR = [0.3, 0.9, 0.2, 0.6]
MATRIX = [[0.4, 0.1, 0.8], [0.7, 0.3, 0.2]]
SQUARE = [[2.0, 1.0], [0.5, 3.0]]
CUBE = [MATRIX, MATRIX[::-1]]
WHOLE = [3, 0, 6, 3]
FLAGS = [True, False, False, True]
SPECIAL = [0.0, -1.5, math.nan, math.inf, -math.inf]
