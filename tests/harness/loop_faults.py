"""Breaks a training loop at each point of a step, and checks what is left. Signals need the main
thread, so `sweep` is for a process of its own.
"""

import contextlib
import itertools
import os
import signal

import mxnet as mx
import numpy as np
from mxnet import nd

from harness import keel, library, loops


def step(loop, catch, arrays, stops=()):
    """Returns the errors that the step raised. One of the kinds `stops` ends it early."""
    actions = {
        "forward": lambda: loop.forward(*arrays),
        "backward": loop.backward,
        "update": loop.update,
        "read": loop.read,
        "waitall": nd.waitall,
    }
    errors = []
    for group in loops.CATCHES[catch]:
        try:
            for action in group.split():
                actions[action]()
        except stops as error:
            return [*errors, error]
        except mx.MXNetError as error:
            errors.append(error)
    return errors


def weights(loop):
    return [[array.asnumpy() for array in arrays] for arrays in loop.weights()]


def changes(before, after):
    """For each parameter and device, whether it differs."""
    pairs = zip(itertools.chain(*before), itertools.chain(*after), strict=True)
    return {not np.array_equal(old, new) for old, new in pairs}


def started(make, steps):
    loop = make()
    for seed in range(steps):
        assert not step(loop, "around the step", loops.batch(seed))
    return loop


def check_goes_on(loop, catch, replicas_agree=True):
    """No later step raises, and they train every weight from finite values."""
    before = weights(loop)
    for seed in (7, 8):
        assert not (errors := step(loop, catch, loops.batch(seed))), errors
    nd.waitall()
    after = weights(loop)
    assert changes(before, after) == {True}
    arrays = [*itertools.chain(*after), *(state.asnumpy() for state in loop.states())]
    assert all(np.isfinite(array).all() for array in [*arrays, loop.read()])
    if replicas_agree:
        assert all(np.array_equal(arrays[0], arrays[-1]) for arrays in after)


def spoiled(array, rows):
    """The array, with a deferred failure in some rows."""
    part = array[rows]
    nd.random.normal(0, -1, part.shape).copyto(part)
    return array


def bad_batches(make, recipe, chosen):
    half, whole = slice(loops.WORDS, None), slice(None)
    places = "words", "label", "the last device's label", "forward", "backward"
    for steps, place, catch in chosen(itertools.product((0, 2), places, loops.CATCHES)):
        yield f"in {place} after {steps} steps, caught {catch}"
        loop, (words, label) = started(make, steps), loops.batch(5)
        before = weights(loop)
        loops.Checkpoint.failing = place
        if place == "words":
            words = spoiled(words, whole)
        elif place.endswith("label"):
            label = spoiled(label, whole if place == "label" else half)
        errors = step(loop, catch, (words, label))
        if place == "backward" and not errors:
            # The loss is sound, so it is the next one that raises.
            errors = step(loop, catch, loops.batch(6))
        # SGLD adds its noise in an update of its own.
        elif place != "backward" and recipe.optimizer != "sgld":
            assert changes(before, weights(loop)) == {False}
        assert len(errors) == 1, errors
        # Where each device has an updater, these two drift apart without any fault.
        check_goes_on(loop, catch, recipe.optimizer not in ("sgld", "nadam"))


def each_point(make, chosen, fault, raised):
    """Yields the trials in which `fault(nth)` fired, with its errors and the weights before."""
    catches = itertools.cycle(loops.CATCHES)
    for steps in (0, 2):
        for nth in chosen(itertools.count(1)):
            loop, arrays, catch = started(make, steps), loops.batch(5), next(catches)
            before = weights(loop)
            with fault(nth) as fired:
                errors = step(loop, catch, arrays, raised)
                if not fired():
                    break
            yield f"at point {nth} after {steps} steps, caught {catch}", loop, catch, errors, before


@contextlib.contextmanager
def shortage(nth):
    with keel.fault("pool_allocation", nth):
        yield lambda: keel.inject("pool_allocation", 0)


def shortages(make, recipe, chosen, is_activated):
    trials = each_point(make, chosen, shortage, (mx.MXNetError,))
    for label, loop, catch, errors, before in trials:
        yield label
        # A lazy update can do without its memory.
        assert len(errors) == 1 or recipe.is_sparse
        assert all("out of memory" in str(error) for error in errors), errors
        # Without the package, the frontend makes its state midway, and pushes key by key.
        is_whole = is_activated or ("after 0" not in label and not recipe.is_sparse)
        if recipe.is_one_operator and is_whole:
            assert changes(before, weights(loop)) == {not errors}
        check_goes_on(loop, catch, replicas_agree=False)


@contextlib.contextmanager
def interrupt(nth):
    """Sends SIGINT as the nth call that does any work returns, in a callback or not."""
    calls = itertools.count(1)

    def count(status, *_):
        if next(calls) == nth:
            os.kill(os.getpid(), signal.SIGINT)
        return status

    names = """ImperativeInvokeEx InvokeCachedOpEx AutogradBackwardEx ExecutorForward
        ExecutorBackwardEx KVStoreBroadcast KVStoreInit KVStorePush KVStorePushEx KVStorePushPull
        KVStorePushPullEx KVStorePullWithSparse NDArraySyncCopyToCPU NDArrayWaitAll"""
    functions = [getattr(library.c_api(), f"MX{name}") for name in names.split()]
    for function in functions:
        function.errcheck = count
    try:
        yield lambda: next(calls) > nth
    finally:
        for function in functions:
            del function.errcheck


def signals(make, chosen):
    for label, loop, catch, errors, _ in each_point(make, chosen, interrupt, (KeyboardInterrupt,)):
        yield label
        assert [type(error) for error in errors] == [KeyboardInterrupt], errors
        check_goes_on(loop, catch, replicas_agree=False)


def sweep(kind, names, stride, is_activated):
    """Tries every `stride`th point, from another start for each loop. Prints how many it tried."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    starts, tried = itertools.count(), 0
    for name in names:
        recipe = loops.RECIPES[name]
        styles = loops.STYLES | (loops.TEXTBOOK_STYLES if name == "handwritten" else {})
        for style, build in styles.items():

            def make(build=build, recipe=recipe):
                return build(recipe)

            def chosen(points):
                return itertools.islice(points, next(starts) * 7 % stride, None, stride)

            trials = {
                "bad batch": lambda: bad_batches(make, recipe, chosen),  # noqa: B023
                "shortage": lambda: shortages(make, recipe, chosen, is_activated),  # noqa: B023
                "signal": lambda: signals(make, chosen),
            }
            label = "before any fault"
            try:
                for label in trials[kind]():  # noqa: B007
                    tried += 1
            except Exception as error:
                raise AssertionError(f"{name}, {style}: {kind} {label}") from error
    print(tried)
