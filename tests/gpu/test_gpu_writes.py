"""A call that fails on a GPU that stays usable has changed none of the caller's arrays."""

import functools
import itertools

import mxnet as mx
import numpy as np
import pytest

from harness import calls, cases, gpu, sparse
from harness.compare import assert_same, to_numpy

pytestmark = pytest.mark.simulator

# Unlike a shortage of memory, it is not tried again.
OUT_OF_RESOURCES = 701


def assert_all_or_nothing(prepare):
    """`prepare` gives new arrays, and a call that writes to some. Each driver call fails in turn.

    Returns the arrays of the call in which none did.
    """
    for nth in itertools.count(1):
        arrays, call = prepare()
        before = to_numpy(arrays)
        gpu.fail_call(nth, OUT_OF_RESOURCES)
        try:
            call()
        except mx.MXNetError:
            assert gpu.has_failed()
            assert_same(arrays, before, 0, f"after call {nth} failed")
        else:
            if not gpu.has_failed():
                return arrays


def on_gpu(sources):
    with mx.gpu():
        return calls.upload(sources)


def writes_several_arrays(operator):
    return "update" in operator or operator in ("reset_arrays", "amp_multicast", "LeakyReLU")


def pytest_generate_tests(metafunc):
    if "operator" in metafunc.fixturenames:
        # A call with no input may have no way to ask for a GPU. The others return views, which
        # are copied to `out` one by one.
        chosen = [
            operator
            for operator, (case, *_) in calls.valid_cases().items()
            if case.inputs and not operator.startswith("_np_atleast")
            if metafunc.config.option.thorough or writes_several_arrays(operator)
        ]
        metafunc.parametrize("operator", chosen)


def prepared(case, likes, in_place):
    """With `in_place`, each output goes to the next input that it fits."""
    inputs, targets = on_gpu(case.inputs), on_gpu(cases.noise(likes, 1))
    if in_place:
        stride = max(len(inputs) // max(len(targets), 1), 1)
        for at, (target, source) in enumerate(zip(targets, inputs[::stride], strict=False)):
            if (target.shape, target.dtype) == (source.shape, source.dtype):
                targets[at] = source
    return inputs + targets, lambda: calls.invoke(
        case.operator, inputs, case.parameters, targets or None
    )


def test_operator(operator, thorough):
    valid = calls.valid_cases()[operator]
    valid = [case for case in valid if sum(each.size for each in case.inputs) < 2000] or valid[:1]
    for case in calls.spread(valid, 6 if operator == "LeakyReLU" else 1 + 2 * thorough):
        print(calls.describe(case))
        likes = cases.forward(case)["outputs"]
        with mx.np_shape(case.numpy_shapes), mx.autograd.pause(case.train):
            for in_place in False, True:
                assert_all_or_nothing(functools.partial(prepared, case, likes, in_place))


@pytest.mark.parametrize("is_scalar", [False, True])
def test_a_slice_assignment_over_many_axes(is_scalar):
    start, part = np.arange(3**8, dtype="f4").reshape([3] * 8), (slice(0, 3, 2),) * 8
    values = -1 if is_scalar else -start[part]

    def prepare():
        target, source = on_gpu([start, -start[part]])
        return [target], lambda: target.__setitem__(part, values if is_scalar else source)

    [target] = assert_all_or_nothing(prepare)
    start[part] = values
    assert_same(target, start, 0)


@pytest.mark.parametrize("stype", ["default", "row_sparse"])
@pytest.mark.parametrize("name", ["adam", "adagrad"])
def test_an_update_with_a_gradient_of_either_format(name, stype):
    def prepare():
        with mx.gpu():
            weight, gradient, *states = (
                sparse.a("default"),
                sparse.b(stype),
                *(mx.nd.ones((6, 4)) for _ in range(2)),
            )
        arguments = (weight, gradient, *states[: 1 + (name == "adam")])
        return arguments, lambda: getattr(mx.nd.sparse, f"{name}_update")(
            *arguments, lr=1, out=weight
        )

    assert_all_or_nothing(prepare)


def test_one_update_of_weights_of_every_type_and_size():
    def update(context):
        random, arrays = np.random.default_rng(0), []
        for size, dtype in [(5, "f2"), (3000, "f8"), (1, "f4"), (1025, "f4")]:
            arrays += [mx.nd.array(random.normal(size=size), context, dtype) for _ in range(3)]
        settings = {"lrs": [0.1, 0.2, 0.3, 0.4], "wds": [0.1] * 4, "momentum": 0.9}
        mx.nd.multi_sgd_mom_update(*arrays, num_weights=4, out=arrays[::3], **settings)
        return arrays

    assert_same(update(mx.gpu()), update(mx.cpu()))
