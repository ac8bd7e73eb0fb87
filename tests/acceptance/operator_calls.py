"""The argument sweep's changed calls, as trials for both libraries."""

import functools

import mxnet as mx
import numpy as np

import operators
from acceptance.differential import Trial, described, fits_32_bits
from harness import calls, library
from harness.variants import variants


def call(case, storage, is_random):
    """`storage` has a storage type for each input."""
    has_odd_shape = any(array.size == 0 or array.ndim == 0 for array in case.inputs)
    with mx.np_shape(case.numpy_shapes or has_odd_shape):
        inputs = calls.upload(case.inputs)
        if storage:
            # Any device but the default shows whether results stay where their inputs are.
            placed = zip((array.copyto(mx.cpu(1)) for array in inputs), storage, strict=True)
            inputs = [array.tostype(kind) for array, kind in placed]
        out = [inputs[position].copy() for position in case.out_like] or None
        with mx.autograd.train_mode() if case.train else mx.autograd.predict_mode():
            outputs = calls.invoke(case.operator, inputs, case.parameters, out)
        mx.nd.waitall()
        if is_random:
            return [(each.shape, np.dtype(each.dtype).name, each.stype) for each in outputs]
        return described(outputs)


@functools.cache
def starting_rows():
    """For each operator, the rows that both libraries accept and 1.9.1 gets right."""
    found = {}
    for family in operators.families():
        for row in operators.rows_of(family):
            if row.error is None and row.expected is None:
                found.setdefault(library.signature(row.operator).name, []).append(row)
    return found


def _storages(inputs):
    if inputs:
        yield "all inputs on cpu(1)", ["default"] * len(inputs)
    for kind, fits in ("csr", lambda x: x.ndim == 2), ("row_sparse", lambda x: x.ndim > 0):
        fitting = tuple(at for at, array in enumerate(inputs[:4]) if fits(array) and array.size)
        for group in dict.fromkeys([*((at,) for at in fitting), fitting]):
            if group:
                kinds = [kind if at in group else "default" for at in range(len(inputs))]
                yield f"inputs {[*group]} as {kind}", kinds


def trials_of(operator, count):
    """The changes to `count` rows, each in its first type."""
    rows = starting_rows()[operator]
    is_random = any(row.checker for row in rows)
    for row in calls.spread(rows, count):
        valid = row.case(row.dtypes[0])
        origin = calls.describe(valid)
        changes = [
            (description, case, None)
            for _, description, case in variants(valid)
            if "=" not in description or fits_32_bits(description)
        ]
        changes += [(description, valid, kinds) for description, kinds in _storages(valid.inputs)]
        for description, case, storage in changes:
            # 1.9.1 computes much in float32 whatever the type.
            floats = [x.dtype.name for x in case.inputs + valid.inputs if x.dtype.kind == "f"]
            coarsest = min([*floats, "float32"])
            arguments, tolerance = (case, storage, is_random), row.tolerance_for(coarsest)
            yield Trial(operator, description, call, arguments, origin, tolerance)
