"""The changes to one argument of a valid call of a C function."""

import re

from harness.prototypes import INTEGERS, is_handle, is_length, reaches_outside

# Longer than the heap's reserve.
LONG_TEXT = b"x" * (9 << 20)


def put(new):
    """Replaces a value, or the first element of a list."""
    return lambda old: [new, *old[1:]] if isinstance(old, list) else new


def changes(world, parameter):
    """The kind of each change, how to show it, and the change itself."""
    is_number = parameter.base in INTEGERS and parameter.stars < 2
    if parameter.stars or not (is_number or is_handle(parameter)):
        yield "null pointer", "null", lambda _: None
    # The frontend gives the profiler the handles of freed stores, so it must not look at them.
    if reaches_outside(parameter) or re.fullmatch("kv_?store_handle", parameter.name):
        return
    if is_handle(parameter) and parameter.stars < 2:
        other = "SymbolHandle" if parameter.base == "NDArrayHandle" else "NDArrayHandle"
        yield "null handle", "null", put(None)
        yield "bad handle", "foreign", put(id(world))
        yield "bad handle", "of another kind", lambda old: put(world.handle(other))(old)
        if freed := world.freed(parameter.base):
            yield "bad handle", "freed", put(freed)
    elif parameter.base == "char" and parameter.stars < 3 and "bytes" not in parameter.name:
        if parameter.stars == 2:
            yield "null pointer", "a list of null", put(None)
        for text in b"", b"\xff\xfe", LONG_TEXT:
            yield "odd text", repr(text[:9]), put(text)
    elif is_number and parameter.base != "bool":
        kind = INTEGERS[parameter.base]
        is_signed, bits = kind(-1).value < 0, 8 * len(bytes(kind()))
        numbers = [0, -1, -(2 ** (bits - 1))] if is_signed else [0]
        if not is_length(parameter):
            numbers += [2, 99, 2 ** (bits - 1) - 1] + [2**bits - 1] * (not is_signed)
        for number in numbers:
            yield "odd number", str(number), put(number)
