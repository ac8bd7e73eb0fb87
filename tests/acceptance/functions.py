"""The C functions, with null pointers, null handles, odd numbers and odd texts."""

import functools
import os

import mxnet as mx

from acceptance.differential import Trial
from harness import library
from harness.function_changes import changes
from harness.prototypes import FUNCTIONS, World, to_c

NAMES = [name for name in FUNCTIONS if not name.startswith("MXKeel")]

_world = functools.cache(World)


class _NoFreedHandles:
    """Using a freed handle is undefined on 1.9.1."""

    freed = staticmethod(lambda _: None)


def _changes(parameter):
    return [change for change in changes(_NoFreedHandles, parameter) if change[0] != "bad handle"]


def call(function, folder, position, number):
    """The arrays that the call was given, as it leaves them."""
    os.chdir(folder)
    world, parameters = _world(folder), FUNCTIONS[function]
    world.release()
    values = [world.value(function, parameter) for parameter in parameters]
    if position is not None:
        values[position] = _changes(parameters[position])[number][2](values[position])
    library.call(function, *map(to_c, parameters, values))
    mx.nd.waitall()
    return [] if function.endswith("Free") else [x for x in world.kept if type(x) is mx.nd.NDArray]


def trials_of(function, folder):
    yield Trial(function, "valid arguments", call, (function, folder, None, None))
    for position, parameter in enumerate(FUNCTIONS[function]):
        for number, (kind, shown, _) in enumerate(_changes(parameter)):
            shown = "a null handle" if kind == "null handle" else shown
            arguments = function, folder, position, number
            yield Trial(function, f"{parameter.name}={shown}", call, arguments)
