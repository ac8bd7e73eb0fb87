"""Compares nested lists, tuples and dictionaries of arrays and plain values."""

import numpy as np

TOLERANCE = {"float16": 1e-2, "float32": 5e-5, "float64": 1e-9}
# The least that counts as a typical size, since a result that should be 0 is rounding error alone.
# In float64, 1.9.1 has some constants only as float32.
FLOOR = {"float16": 1e-3, "float32": 1e-3, "float64": 0.1}


def to_numpy(value):
    """`value` with every NDArray in it read into a numpy array."""
    if hasattr(value, "asnumpy"):
        return value.asnumpy()
    if isinstance(value, dict):
        return {key: to_numpy(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(to_numpy(item) for item in value)
    return value


def assert_same(actual, expected, tolerance=None, where="result"):
    """Structure, shapes, types and integers must be equal, and floats close.

    `tolerance` is a number, or a dictionary by type name that overrides `TOLERANCE`. It is relative
    to each expected element plus the typical one, so that cancellation does not fail a test and one
    huge element does not excuse the others.
    """
    actual, expected = to_numpy(actual), to_numpy(expected)
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys(), f"{where}: keys {[*actual]}, not {[*expected]}"
        for key, item in expected.items():
            assert_same(actual[key], item, tolerance, f"{where}[{key!r}]")
    elif isinstance(expected, list | tuple):
        assert len(actual) == len(expected), f"{where}: {actual}, not {expected}"
        for index, item in enumerate(expected):
            assert_same(actual[index], item, tolerance, f"{where}[{index}]")
    elif isinstance(expected, np.ndarray | np.generic | float):
        _assert_same_array(np.asarray(actual), np.asarray(expected), tolerance, where)
    else:
        assert actual == expected, f"{where}: {actual!r}, not {expected!r}"


def _assert_same_array(actual, expected, tolerance, where):
    assert actual.shape == expected.shape, f"{where}: shape {actual.shape}, not {expected.shape}"
    assert actual.dtype == expected.dtype, f"{where}: type {actual.dtype}, not {expected.dtype}"
    if np.array_equal(actual, expected):
        return
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(actual, expected, err_msg=where)
    if not isinstance(tolerance, int | float):
        tolerance = (TOLERANCE | (tolerance or {}))[expected.dtype.name]
    floor = FLOOR[expected.dtype.name]
    actual, expected = actual.astype("float64"), expected.astype("float64")
    sizes = np.abs(expected[np.isfinite(expected) & (expected != 0)])
    typical = max(np.quantile(sizes, 0.5, method="lower") if sizes.size else 0, floor)
    np.testing.assert_allclose(actual, expected, tolerance, tolerance * typical, err_msg=where)
