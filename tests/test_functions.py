"""Every C function meets null pointers, bad handles, odd numbers and failing allocations.

Each trial changes one argument of a valid call, whose objects are all made anew.
"""

import itertools
import os
import re

import pytest

from harness import keel, library
from harness.allocation import PLACES
from harness.function_changes import LONG_TEXT, changes
from harness.prototypes import FUNCTIONS, World, to_c
from harness.trials import limit_memory, run_trials


class Call:
    def __init__(self, world, function, position=None, change=None):
        world.release()
        self.function, self.parameters = function, FUNCTIONS[function]
        self.values = [world.value(function, parameter) for parameter in self.parameters]
        if change:
            self.values[position] = change(self.values[position])
        self.arguments = list(map(to_c, self.parameters, self.values))

    def run(self, trials, fault=None):
        """Returns the kind of error, or None."""
        before = [keel.statistic(name) for name in ("live_handles", "live_bytes")]
        if fault:
            keel.inject(*fault)
        status = getattr(library.c_api(), self.function)(*self.arguments)
        self.fired = fault and keel.inject(fault[0], 0)
        if status == 0:
            return None
        self.message = library.c_api().MXGetLastError().decode()
        after = [keel.statistic(name) for name in ("live_handles", "live_bytes")]
        trials.check(status == -1 and re.match(r"\w+Error: .", self.message), self.message)
        trials.check(len(self.message) < 5000, f"the message has {len(self.message)} characters")
        trials.check_no_bug(self.message)
        trials.check(all(map(int.__le__, after, before)), f"it leaks: {self.message}")
        return keel.last_kind()

    def writes(self, position):
        if self.parameters[position].name.endswith("out"):
            return True
        fresh = to_c(self.parameters[position], self.values[position])
        return bytes(fresh) != bytes(self.arguments[position])


def fail_allocations(trials, make_call, description, outcome, ways):
    for place, persistent in ways:
        for nth in itertools.count(1):
            call = make_call()
            trials.begin("C function with a failing allocation", f"{description}, {place} {nth}")
            kind = call.run(trials, (place, nth, persistent))
            if kind == "out of memory" and call.fired:
                # A backward pass that fails uses its tape up.
                kind = (make_call() if "ComputeGradient" in description else call).run(trials)
            trials.check(kind == outcome, f"it gave {kind and call.message}, not {outcome}")
            if not call.fired:
                break


def sweep(trials, function, folder, thorough):
    os.chdir(folder)
    limit_memory(pool=64 << 20, process=2 << 30)
    world = World(folder)
    trials.begin("valid call of a C function", function)
    valid = Call(world, function)
    outcome = valid.run(trials)
    is_refused = outcome in ("not implemented", "device unavailable")
    if outcome and not trials.check(is_refused, f"HINTS needs a row: {valid.message}"):
        return
    ways = list(itertools.product(PLACES, (False, True)))
    fail_allocations(trials, lambda: Call(world, function), function, outcome, ways)

    for position, parameter in enumerate(FUNCTIONS[function]):
        is_read = not (parameter.stars and valid.writes(position)) and valid.values[position] != [
            None
        ]
        for kind, shown, change in changes(world, parameter):
            if not is_read and (kind, shown) != ("null pointer", "null"):
                continue
            description = f"{function} where {parameter.name} is {shown}"
            trials.begin(f"C function with a {kind}".replace("a odd", "an odd"), description)
            call = Call(world, function, position, change)
            error = call.run(trials)
            if kind == "bad handle" and not is_refused:
                trials.check(error == "invalid handle", f"it gave {error and call.message}")
            if kind == "null pointer" and error and not is_refused:
                trials.check(parameter.name in call.message, f"it isn't named: {call.message}")
            if shown == repr(LONG_TEXT[:9]) and (thorough or len(call.arguments) < 9):
                fail_allocations(
                    trials,
                    lambda at=position, change=change: Call(world, function, at, change),
                    description,
                    error,
                    [("heap_allocation", True)],
                )


@pytest.mark.parametrize("function", FUNCTIONS)
def test_function(function, tmp_path, thorough):
    run_trials(sweep, function, tmp_path, thorough)


def test_every_export_that_can_fail_is_swept():
    from test_c import DMLC, exports

    rest = {"MXGetLastError", "MXKeelGetLastErrorKind", "NNGetLastError", "NNAPISetLastError"}
    assert exports(library.PATH) - set(FUNCTIONS) == rest | DMLC
