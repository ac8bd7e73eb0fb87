"""Calls operators as a C program does, with no frontend to check or convert the arguments."""

import functools

import mxnet as mx
from mxnet._ctypes.ndarray import _imperative_invoke
from mxnet._ctypes.symbol import _symbol_creator

import operators
from harness import library


@functools.cache
def _handle(operator):
    return library.operator_handle(operator).value


def upload(sources):
    arrays = [mx.nd.empty(source.shape, dtype=source.dtype) for source in sources]
    for array, source in zip(arrays, sources, strict=True):
        array._sync_copyfrom(source)
    return arrays


def invoke(operator, inputs, parameters, out=None):
    """One call of `MXImperativeInvokeEx`."""
    keys, values = list(parameters), list(parameters.values())
    return _imperative_invoke(_handle(operator), inputs, keys, values, out, False, True)


def compose(operator, inputs, parameters):
    """The operator applied to symbols."""
    count_key = library.signature(operator).key_var_num_args
    parameters = {count_key: len(inputs), **parameters} if count_key else parameters
    keys, values = list(parameters), list(parameters.values())
    return _symbol_creator(_handle(operator), inputs, {}, keys, values, "node", False, False)


@functools.cache
def valid_cases():
    """For each operator, the calls that its rows say are valid, by type and then by size."""
    found = {}
    for family in operators.families():
        for row in operators.rows_of(family):
            if row.error is None:
                cases = found.setdefault(library.signature(row.operator).name, [])
                cases += [(rank, row.case(dtype)) for rank, dtype in enumerate(row.dtypes)]
    return {
        operator: [case for _, case in sorted(cases, key=lambda pair: pair[0])]
        for operator, cases in found.items()
    }


def spread(items, count):
    """At most `count` of the items, evenly spaced and starting with the first."""
    return items[:: -(-len(items) // count)]


def describe(case):
    inputs = ", ".join(f"{each.dtype}{each.shape}" for each in case.inputs)
    return f"{case.operator}({inputs}) {case.parameters}"
