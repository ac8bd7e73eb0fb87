"""The harness notices what it is there to notice."""

import os
import time

import numpy as np
import pytest

from harness import library, models
from harness.compare import assert_same
from harness.oracle import OracleError, oracle
from harness.process import run_snippet
from harness.trials import run_trials


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        (np.float32([1, 2.001]), np.float32([1, 2])),
        (np.float32([1e30, 2]), np.float32([1e30, 1])),
        (np.float32([np.nan]), np.float32([0])),
        (np.float32([1]), np.float64([1])),
        (np.float32([[1]]), np.float32([1])),
        (np.int64([2**60]), np.int64([2**60 + 1])),
        ({"a": [1, 2]}, {"a": [1, 3]}),
        ([1, 2], [1]),
    ],
)
def test_differences_are_found(actual, expected):
    assert_same(expected, expected)
    with pytest.raises(AssertionError):
        assert_same(actual, expected)


def test_the_oracle_is_another_library_and_outlives_errors_and_crashes():
    with pytest.raises(OracleError) as raised:
        oracle(int, "not a number")
    assert raised.value.kind == "ValueError"
    with pytest.raises(OracleError) as crashed:
        oracle(os._exit, 3)
    assert crashed.value.kind is None
    assert oracle(library.loaded_path) != library.loaded_path()


def hang_with_a_child():
    os.fork()
    time.sleep(1000)


def test_the_oracle_outlives_a_hang(monkeypatch):
    assert oracle(int, "1") == 1
    with monkeypatch.context() as patch, pytest.raises(TimeoutError):
        patch.setattr(oracle, "patience", 1)
        oracle(hang_with_a_child)
    assert oracle(int, "2") == 2


@pytest.mark.parametrize(
    ("mishap", "report"), [(lambda: os._exit(3), "died"), (lambda: time.sleep(1000), "hung")]
)
def test_a_trial_that_dies_or_hangs_is_named(mishap, report):
    with pytest.raises(AssertionError, match=f"{report}.* in trial: the first"):
        run_trials(lambda trials: (trials.begin("trial", "the first"), mishap()), patience=1)


@pytest.mark.parametrize("code", ["raise SystemExit(3)", "import os; os.write(2, b'noise')"])
def test_a_snippet_must_succeed_quietly(code):
    with pytest.raises(AssertionError):
        run_snippet(code)


@pytest.mark.parametrize("part", range(4))
def test_detections_may_differ_only_in_their_order(part):
    rows = np.arange(20.0)[:, None]
    expected = [rows % 3, 1 - rows / 20, models.random((20, 4)), models.random((20, 2, 2))]
    actual = [each[::-1].copy() for each in expected]
    models.assert_same_detections(actual, expected, 1e-3)
    actual[part][-5] *= 1.01
    with pytest.raises(AssertionError, match="no partner"):
        models.assert_same_detections(actual, expected, 1e-3)
