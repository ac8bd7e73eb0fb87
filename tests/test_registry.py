"""Properties of the whole list of operators, so that a new one cannot escape the tables."""

import ctypes
import sys

import pytest

import operators
from harness import library, native
from harness.library import Support
from harness.oracle import oracle
from test_operators import has_finite_differences, has_gradient, has_reference_gradient

NAMES = library.operator_names()
BUILT = [name for name in NAMES if Support.BUILT in library.support(name)]
# The program supplies their code, so test_custom.py and test_autograd.py check them.
SUPPLIED = {"Custom", "_CustomFunction"}
# It supplies their subgraphs, and test_control_flow.py checks them.
SUPPLIED |= {"_foreach", "_while_loop", "_cond", "_CachedOp"}


def own_name(operator):
    return library.signature(operator).name


@pytest.fixture(scope="module")
def reference():
    return oracle(library.signatures)


def test_every_working_operator_is_compared_with_the_reference():
    assert sorted(set(map(own_name, BUILT)) - set(map(own_name, operators.comparisons()))) == []


def test_every_gradient_is_checked():
    checked = {
        own_name(row.operator)
        for row in operators.all_rows()
        for dtype in row.dtypes
        if has_gradient(row, dtype)
        and (has_reference_gradient(row) or has_finite_differences(row, dtype))
    }
    differentiable = {
        own_name(name)
        for name in BUILT
        if Support.GRADIENT in library.support(name)
        and any(
            kind.startswith(("NDArray", "Symbol")) for _, kind in library.signature(name).arguments
        )
    }
    assert sorted(differentiable - checked - SUPPLIED) == []


def test_every_name_of_the_reference_is_registered(reference):
    forward = {name for name, each in reference.items() if "backward" not in each.name.lower()}
    assert sorted(forward - set(NAMES)) == []


@pytest.mark.parametrize("name", BUILT)
def test_signature_is_that_of_the_reference(name, reference):
    assert library.signature(name) == reference[name]


def test_unbuilt_operators_keep_their_argument_names(reference):
    for name in sorted(set(NAMES) - set(BUILT)):
        ours, theirs = library.signature(name), reference[name]
        assert [*dict(ours.arguments)] == [*dict(theirs.arguments)], name
        assert (ours.name, ours.key_var_num_args) == (theirs.name, theirs.key_var_num_args)


def test_unbuilt_operators_refuse_by_name():
    for name in sorted(set(NAMES) - set(BUILT)):
        count, outputs = ctypes.c_int(), ctypes.c_void_p()
        results = ctypes.byref(count), ctypes.byref(outputs)
        handle = library.operator_handle(name)
        with pytest.raises(NotImplementedError, match=own_name(name)):
            library.call("MXImperativeInvoke", handle, 0, None, *results, 0, None, None)


def test_the_tables_in_the_docs_are_current():
    native.run(sys.executable, library.ROOT / "tools/tables.py", "--check")
