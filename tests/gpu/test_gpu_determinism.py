"""With MXNET_ENFORCE_DETERMINISM=1, no result depends on the order in which threads run.

The setting is read once, so each check runs in a process of its own.
"""

import re
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest

import operators
from harness import cases, gpu, keel, library
from harness.compare import assert_same
from harness.process import run_snippet

ADDING_ATOMICALLY = [
    "Embedding",
    "take",
    "gather_nd",
    "pick",
    "BilinearSampler",
    "SpatialTransformer",
    "ROIPooling",
    "_contrib_AdaptiveAvgPooling2D",
    "_contrib_BilinearResize2D",
    "_contrib_DeformableConvolution",
    "_contrib_DeformablePSROIPooling",
    "_contrib_ModulatedDeformableConvolution",
    "_contrib_PSROIPooling",
    "_contrib_ROIAlign",
    "_contrib_RROIAlign",
    "_contrib_SparseEmbedding",
]


def run_with(setting, call):
    code = f"""
        import sys
        sys.path.append({str(Path(__file__).parent)!r})
        import {Path(__file__).stem} as checks
        checks.{call}
    """
    return run_snippet(code, environment={"MXNET_ENFORCE_DETERMINISM": setting})


def print_those_that_add_atomically():
    """Compares the gradients of each one's first row with the CPU's, in all its types."""
    trips = keel.statistic("host_round_trips")
    for operator in [*ADDING_ATOMICALLY, "CTCLoss"]:
        row = next(row for row in operators.all_rows() if row.operator == operator)
        before = gpu.float_atomics()
        for dtype in (dtype for dtype in row.dtypes if dtype.startswith("float")):
            results = (cases.gradient(row.case(dtype, device)) for device in ("gpu", "cpu"))
            assert_same(*results, row.tolerance_for(dtype), f"{operator} in {dtype}")
        if gpu.float_atomics() > before:
            print(operator)
    assert keel.statistic("host_round_trips") == trips


@pytest.mark.simulator
@pytest.mark.parametrize(("setting", "expected"), [("0", ADDING_ATOMICALLY), ("1", [])])
def test_which_gradients_add_floats_atomically(setting, expected):
    assert run_with(setting, "print_those_that_add_atomically()").split() == expected


def summed(places, terms):
    """The gradient of a lookup, which is the sum of the terms for each place."""
    table = mx.nd.zeros(places.max() + 2, mx.gpu(), terms.dtype)
    table.attach_grad()
    with mx.autograd.record():
        found = mx.nd.take(table, mx.nd.array(places, mx.gpu()))
    found.backward(mx.nd.array(terms, mx.gpu(), terms.dtype))
    return table.grad.asnumpy()


def check_any_order(dtype):
    """Each sum has terms of its own magnitude, so none is right on another's scale."""
    random, limits = np.random.default_rng(0), np.finfo(dtype)
    scales = np.array([limits.tiny, 1e-9, 1, 1e9, limits.max / 1000], dtype)
    places = random.integers(0, len(scales), 3000)
    terms = random.normal(size=len(places)).astype(dtype) * scales[places]
    sums = summed(places, terms)
    for order in (random.permutation(len(places)) for _ in range(2)):
        assert summed(places[order], terms[order]).tobytes() == sums.tobytes()
    for place, total in enumerate(sums):
        own = terms[places == place].astype(np.longdouble)
        assert abs(total - own.sum()) <= limits.eps * abs(own).sum()


def check_extremes(dtype):
    most, least = np.finfo(dtype).max, np.finfo(dtype).smallest_subnormal
    terms_and_sums = [
        ([1, np.inf, np.inf], np.inf),
        ([-np.inf, most, 0], -np.inf),
        ([np.inf, 1, -np.inf], np.nan),
        ([1, np.nan, np.inf], np.nan),
        ([most, most, 1], np.inf),
        ([most, most, -most], most),
        ([least, least, 0], 2 * least),
        ([0.1, 0, 0], 0.1),
        ([3, -1, -2], 0),
    ]
    terms, sums = (np.array(each, dtype) for each in zip(*terms_and_sums, strict=True))
    np.testing.assert_array_equal(summed(np.arange(terms.size) // 3, terms.ravel())[:-1], sums)


@pytest.mark.parametrize("check", [check_any_order, check_extremes])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_sums(check, dtype):
    run_with("1", f"{check.__name__}({dtype!r})")


@pytest.mark.simulator
def test_only_kernels_that_obey_the_setting_add_floats_atomically():
    kernels = library.ROOT / "kernels"
    adding = [
        kernels / f"{ptx.stem}.cu"
        for ptx in kernels.glob("ptx/*.ptx")
        if re.search(r"\b(atom|red)\.\S*add\S*\.b?f\d", ptx.read_text())
    ]
    assert adding
    for source in adding:
        assert '#include "sums.cuh"' in source.read_text(), source.name
        assert "atomicAdd" not in source.read_text(), source.name
