"""Every check that a row of tests/operators implies.

pytest tests/test_operators.py --family layout --operator Reshape,transpose --forward
"""

from collections import Counter

import mxnet as mx
import numpy as np
import pytest

import operators
from harness import cases, keel, library
from harness.compare import assert_same
from harness.library import Support
from harness.oracle import OracleError, onednn_oracle, oracle


def succeeds(row):
    return row.error is None


def follows_reference(row):
    return row.expected is None and row.checker is None


def has_gradient(row, dtype):
    return (
        succeeds(row)
        and "gradient" not in row.omitted
        and dtype.startswith("float")
        and any(source.differentiable for source in row.inputs)
        and bool(row.case(dtype).variables)
    )


def is_differentiated(row, dtype):
    return has_gradient(row, dtype) and Support.GRADIENT in library.support(row.operator)


def has_reference_gradient(row):
    return follows_reference(row) and "reference gradient" not in row.omitted


def has_finite_differences(row, dtype):
    """They are taken once a row, in float64."""
    first = next((name for name in row.dtypes if name in ("float32", "float64")), None)
    return dtype == first and "finite differences" not in row.omitted


def applies(condition, forward=False, contexts=("cpu", "gpu")):
    """Runs the decorated test on each row and type for which `condition` holds."""

    def decorate(test):
        test.condition, test.forward, test.contexts = condition, forward, contexts
        return test

    return decorate


def pytest_generate_tests(metafunc):
    option, test = metafunc.config.option, metafunc.function
    families = option.family.split(",") if option.family else operators.families()
    selected = []
    is_wanted = option.context in test.contexts and (test.forward or not option.forward)
    for family in families if is_wanted else []:
        seen = Counter()
        for row in operators.rows_of(family):
            seen[row.operator] += 1
            if option.operator and row.operator not in option.operator.split(","):
                continue
            # What 1.9.1 gets wrong may kill it.
            wrong = row.expected is not None or not (succeeds(row) or row.reference_fails)
            if library.REHEARSAL and wrong:
                continue
            name = f"{family}-{row.operator}-{seen[row.operator]}"
            selected += [
                pytest.param(row, dtype, id=f"{name}-{dtype}")
                for dtype in row.dtypes
                if test.condition(row, dtype)
            ]
    metafunc.parametrize(("row", "dtype"), selected)


@pytest.fixture
def case(row, dtype, request):
    """Printed, so that a failure shows which row it was.

    On a GPU, an operator that claims a kernel must not go through the host in any check of any row,
    its gradients included.
    """
    case = row.case(dtype, request.config.option.context)
    print(case.operator, [f"{each.dtype}{each.shape}" for each in case.inputs], case.parameters)
    trips = keel.statistic("host_round_trips") if case.device == "gpu" else None
    yield case
    if case.device == "gpu" and Support.GPU in library.support(row.operator):
        assert keel.statistic("host_round_trips") == trips, "it went through the host"


def reference(function, case, *arguments, **keywords):
    """The CPU is held to 1.9.1, and the GPU to the CPU."""
    if case.device == "cpu":
        return (onednn_oracle if case.onednn else oracle)(function, case, *arguments, **keywords)
    return function(case.but(device="cpu"), *arguments, **keywords)


def stated(expectation, case, dtype):
    """The arrays that an argument of `Row.expect` stands for."""
    if callable(expectation):
        with np.errstate(all="ignore"):
            expectation = expectation(*case.inputs)
    parts = expectation if isinstance(expectation, tuple) else (expectation,)
    return [np.array(part, getattr(part, "dtype", dtype)) for part in parts]


def layouts(arrays):
    return [(array.shape, array.dtype.name) for array in arrays]


@applies(lambda row, _: succeeds(row), forward=True)
def test_forward(row, dtype, case):
    actual = cases.forward(case)
    if row.expected is None:
        expected = reference(cases.forward, case)
    else:
        expected = {"outputs": stated(row.expected, case, dtype), "inputs": case.inputs}
        if row.expected_inputs is not None:
            expected["inputs"] = stated(row.expected_inputs, case, dtype)
    tolerance = row.tolerance_for(dtype)
    if row.checker:
        assert layouts(actual["outputs"]) == layouts(expected["outputs"])
        row.checker(actual["outputs"], case.inputs)
        if case.device == "gpu":
            # With the same seed, a GPU draws the CPU's values.
            assert_same(actual["outputs"], reference(cases.forward, case)["outputs"], tolerance)
    else:
        assert_same(actual["outputs"], expected["outputs"], tolerance, "outputs")
    if "inputs" not in row.omitted and (
        case.device != "gpu" or "inputs on a GPU" not in row.omitted
    ):
        assert_same(actual["inputs"], expected["inputs"], tolerance, "inputs")

    outputs = actual["outputs"]
    assert_same(cases.forward_into(case, outputs), outputs, tolerance, "out=")
    fits = layouts(outputs[:1]) == layouts(case.inputs[:1])
    if fits and "in place" not in row.omitted and not library.REHEARSAL:
        assert_same(cases.forward_into(case, outputs, True), outputs, tolerance, "in place")


@applies(
    # A call with neither an input nor a `ctx` has no way to ask for a GPU.
    lambda row, _: (
        succeeds(row)
        and (row.inputs or "ctx" in dict(library.signature(row.operator).arguments))
        and Support.GPU not in library.support(row.operator)
    ),
    forward=True,
    contexts=["gpu"],
)
def test_round_trip_is_counted(row, dtype, case):
    """The other checks hold such an operator to the CPU's answer too."""
    trips = keel.statistic("host_round_trips")
    cases.forward(case)
    assert keel.statistic("host_round_trips") > trips, (
        "it has a kernel, so its definition must say so"
    )


@applies(lambda row, _: not succeeds(row), forward=True)
def test_error(row, dtype, case):
    errors = (mx.MXNetError, ValueError, TypeError, IndexError, NotImplementedError)
    pattern = None if library.REHEARSAL else row.error or None
    with pytest.raises(errors, match=pattern) as ours:
        cases.forward(case)
    assert not isinstance(ours.value, mx.error.InternalError), "bad input must not panic"
    assert Support.BUILT in library.support(row.operator)
    if row.reference_fails and case.device == "cpu":
        with pytest.raises(OracleError) as theirs:
            oracle(cases.forward, case.but(device="cpu"))
        assert theirs.value.kind, "1.9.1 crashes on this row, so mark it `refused`"
        assert theirs.value.kind in [kind.__name__ for kind in ours.type.__mro__]


def is_symbolic(row, _dtype):
    return succeeds(row) and "symbol" not in row.omitted


@applies(is_symbolic)
def test_inference(row, dtype, case):
    arrays = case.inputs + cases.forward(case)["outputs"]
    truth = {
        "shapes": [array.shape for array in arrays],
        "types": [array.dtype.name for array in arrays],
    }
    inferred = cases.infer(case, len(case.inputs))
    if row.is_data_dependent:
        assert inferred["types"] == truth["types"]
        for ours, true in zip(inferred["shapes"], truth["shapes"], strict=True):
            unknown = -1 if case.numpy_shapes else 0
            assert not ours or all(a in (b, unknown) for a, b in zip(ours, true, strict=True))
        return
    assert inferred == truth
    if row.expected is not None or "reference symbol" in row.omitted or dtype != row.dtypes[0]:
        return
    assert cases.interface(case) == reference(cases.interface, case)
    if len(case.inputs) < 2:
        return
    # Whatever 1.9.1 rightly deduces from the first input alone, such as weights, so do we.
    try:
        theirs = reference(cases.infer, case, 1)
    except OracleError:
        return
    ours = cases.infer(case, 1)
    for kind, facts in truth.items():
        for position, fact in enumerate(facts):
            if theirs[kind][position] == fact:
                assert ours[kind][position] == fact, f"{kind}[{position}] from the first input"


@applies(is_symbolic)
def test_executor(row, dtype, case):
    backward = is_differentiated(row, dtype)
    actual = cases.execute(case, backward)
    tolerance = row.tolerance_for(dtype)
    if row.checker:
        row.checker(actual["outputs"], case.inputs)
        return
    assert_same(actual["outputs"], cases.forward(case)["outputs"], tolerance, "outputs")
    if backward:
        assert_same(actual["gradients"], cases.gradient(case)["gradients"], tolerance, "gradients")


@applies(is_differentiated)
def test_gradient(row, dtype, case):
    tolerance = row.tolerance_for(dtype)
    start = cases.noise([case.inputs[position] for position in case.variables], 4)
    written = cases.gradient(case, "write", start)
    if has_reference_gradient(row) or case.device == "gpu":
        assert_same(written, reference(cases.gradient, case), tolerance, "write")
    # Some of 1.9.1's operators ignore `add`, so the sum is made here.
    sums = [np.asarray(old + new) for old, new in zip(start, written["gradients"], strict=True)]
    assert_same(cases.gradient(case, "add", start)["gradients"], sums, tolerance, "add")


@applies(
    lambda row, dtype: (
        dtype == row.dtypes[0]
        and has_gradient(row, dtype)
        and has_reference_gradient(row)
        and not is_differentiated(row, dtype)
    ),
    contexts=["cpu"],
)
def test_no_gradient_is_missing(row, dtype, case):
    try:
        gradients = oracle(cases.gradient, case.but(device="cpu"))["gradients"]
    except OracleError:
        return
    assert not any(each.any() for each in gradients), "1.9.1 differentiates this operator"


def assert_is_derivative(gradients, function, case):
    """Compares with central differences of `function` along random directions.

    A wrong element shows in almost every direction, so a few calls check all of them.
    """
    weights = cases.head_gradients(function(case))
    # Some random operators draw float32 whatever the type of their parameters.
    is_single = all(weight.dtype == "float32" for weight in weights)
    step, tolerance = (3e-3, 1e-3) if is_single else (1e-7, 1e-5)

    def moved(position, offset):
        inputs = list(case.inputs)
        inputs[position] = np.asarray(inputs[position] + offset)
        return function(case.but(inputs=inputs))

    for position, gradient in zip(case.variables, gradients, strict=True):
        for direction in cases.noise([gradient, gradient], 5 + position):
            above, below = moved(position, step * direction), moved(position, -step * direction)
            measured = sum(
                np.sum(weight * (high - low)) / (2 * step)
                for weight, high, low in zip(weights, above, below, strict=True)
                if weight.dtype.kind == "f"
            )
            terms = gradient * direction
            allowed = tolerance * max(np.linalg.norm(terms), 0.1)
            assert abs(terms.sum() - measured) <= allowed, (
                f"input {position}: the gradient gives {terms.sum()}, differences {measured}"
            )


@applies(lambda row, dtype: has_finite_differences(row, dtype) and is_differentiated(row, dtype))
def test_finite_differences(row, dtype, case):
    case = row.case("float64", case.device, widen=True)
    gradients = cases.gradient(case)["gradients"]
    assert_is_derivative(gradients, lambda moved: cases.forward(moved)["outputs"], case)


@applies(lambda row, dtype: row.twice and has_gradient(row, dtype))
def test_second_order(row, dtype, case):
    """1.9.1 has second derivatives for few operators; finite differences cover the rest."""
    checked = False
    if has_finite_differences(row, dtype):
        wide = row.case("float64", case.device, widen=True)
        gradients = cases.gradient(wide, order=2)["gradients"]
        assert_is_derivative(
            gradients, lambda moved: cases.gradient(moved, squared=True)["gradients"], wide
        )
        checked = True
    actual = cases.gradient(case, order=2)
    if has_reference_gradient(row):
        try:
            expected = reference(cases.gradient, case, order=2)
        except OracleError:
            assert checked or "finite differences" not in row.omitted, "nothing checks this row"
        else:
            assert_same(actual, expected, row.tolerance_for(dtype))
