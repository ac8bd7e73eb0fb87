"""Where 1.9.1 gives a repeatable answer to a changed call, we give the same, or have a reason.

The short form takes a sample of the trials. `make acceptance` runs them all.
"""

import numpy as np
import pytest

from acceptance import functions, iterators, objects, operator_calls, reasons
from acceptance.differential import differences, naive_oracle
from harness import calls, library
from harness.trials import TOTALS

ITERATORS = ["CSVIter", "LibSVMIter", "MNISTIter", "ImageRecordIter", "ImageDetRecordIter"]
# These share their code with ImageRecordIter.
VARIANTS = ["ImageRecordUInt8Iter", "ImageRecordInt8Iter", "ImageRecordIter_v1"]
VARIANTS += ["ImageRecordUInt8Iter_v1"]
GROUPS = 16


@pytest.fixture(scope="module", autouse=True)
def _stop_oracle():
    yield
    naive_oracle.stop()


def check(kind, *batches):
    with np.errstate(all="ignore"):
        found = differences(kind, [list(trials) for trials in batches])
    TOTALS.update(f"{kind} with {reasons.reason_for(each)}" for each in found)
    unexplained = [str(each) for each in found if not reasons.reason_for(each)]
    assert not unexplained, f"{len(unexplained)} differences, such as\n" + "\n".join(
        unexplained[:8]
    )


@pytest.mark.parametrize("group", range(GROUPS))
def test_operators(group, thorough):
    names = list(operator_calls.starting_rows())[group::GROUPS]
    batches = [list(operator_calls.trials_of(name, 24 if thorough else 1)) for name in names]
    check(
        "operator call",
        *(batches if thorough else [[t for b in batches for t in b[group % 4 :: 4]]]),
    )


@pytest.mark.parametrize("subject", objects.SUBJECTS)
def test_objects(subject):
    check("use of an object", objects.trials_of(subject))


@pytest.mark.parametrize("name", ITERATORS + VARIANTS)
def test_iterator_parameters(name, tmp_path, thorough):
    trials = list(iterators.parameter_trials(name, tmp_path))
    count = (len(trials) if name in ITERATORS else 100) if thorough else 12
    check("iterator", calls.spread(trials, count))


def test_iterator_files(tmp_path, thorough):
    trials = list(iterators.file_trials(tmp_path))
    check("iterator", trials if thorough else calls.spread(trials, 24))


def test_images():
    check("image", iterators.image_trials())


def test_c_functions(tmp_path, thorough):
    names = functions.NAMES if thorough else calls.spread(functions.NAMES, 24)
    check("C call", *(functions.trials_of(name, tmp_path) for name in names))


def test_the_docs_explain_each_reason():
    text = (library.ROOT / "docs/compatibility.md").read_text()
    listed = [*reasons.REFUSALS, reasons.EMPTY_ANSWER, *reasons.DIFFERENCES]
    assert [reason for reason in listed if f"| {reason} |" not in text] == []
