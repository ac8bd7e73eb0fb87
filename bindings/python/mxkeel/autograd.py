"""Gradients of functions of `Array`s."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from ctypes import c_int, c_uint32

from .array import Array, _handles, ops
from .library import c_array, call, get

_WRITE = 1


def differentiate(
    function: Callable[..., Array], variables: Sequence[Array]
) -> tuple[Array, list[Array]]:
    """`function(*variables)` in training mode, and the gradients of the sum of its elements."""
    gradients = [ops.zeros_like(variable) for variable in variables]
    requests = c_array(c_uint32, [_WRITE] * len(variables))
    call(
        "MXAutogradMarkVariables",
        len(variables),
        _handles(variables),
        requests,
        _handles(gradients),
    )
    was_recording = get(c_int, "MXAutogradSetIsRecording", 1)
    was_training = get(c_int, "MXAutogradSetIsTraining", 1)
    try:
        result = function(*variables)
    finally:
        get(c_int, "MXAutogradSetIsRecording", was_recording)
        get(c_int, "MXAutogradSetIsTraining", was_training)
    call("MXAutogradBackward", 1, _handles([result]), None, 0)
    return result, gradients
