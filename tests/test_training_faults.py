"""Whole training loops, with a fault at each point of a step: see docs/robustness.md."""

import pytest

from harness import loops
from harness.process import run_snippet
from harness.trials import TOTALS

# The short form takes every so many of the points.
STRIDES = {"bad batch": 11, "shortage": 37, "signal": 19}
NAMES = sorted(loops.RECIPES)
GROUPS = [NAMES[start::4] for start in range(4)]


@pytest.mark.parametrize("names", GROUPS, ids="+".join)
@pytest.mark.parametrize("is_activated", [False, True], ids=["library", "package"])
@pytest.mark.parametrize("kind", STRIDES)
def test_a_fault_is_raised_once_and_training_goes_on(kind, is_activated, names, thorough):
    stride = 1 if thorough else STRIDES[kind]
    for batch in [[name] for name in names] if thorough else [names]:
        code = f"""
            import mxkeel
            from harness import loop_faults
            if {is_activated}:
                mxkeel.activate()
            loop_faults.sweep({kind!r}, {batch}, {stride}, {is_activated})
        """
        # The frontend prints the errors of callbacks.
        tried = int(run_snippet(code, quiet=False).split()[-1])
        assert tried >= len(batch) * len(loops.STYLES)
        TOTALS[f"a training loop with a {kind}"] += tried
