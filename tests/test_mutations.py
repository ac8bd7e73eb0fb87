"""The properties that ctests/fuzz checks, on seeded mutations of valid input."""

import contextlib
import ctypes
import gc
import random
import re
import tempfile

import mxnet as mx
import pytest

from harness import calls, images, keel, library, seeds
from harness.trials import limit_memory, run_trials

WORDS = [
    *(str(number).encode() for number in (0, 1, 2, 3, -1, 33, 2**31, 2**32, 2**63 - 1, 2**64)),
    *(b"nan", b"1e999", b"None", b"null", b"()", b"[]", b"{}", b"\\u0000", b"\\ud800", b"\xc3\xa9"),
]


def mutated(chance, samples):
    data = bytearray(chance.choice(samples))
    for _ in range(chance.choice([1, 1, 1, 2, 4])):
        at, length = chance.randrange(len(data) + 1), chance.choice([1, 1, 2, 4, 8, 40])
        numbers = list(re.finditer(rb"(?<!\w)-?[\d.]+", bytes(data)))
        way = chance.randrange(8)
        if way < 4 and numbers:
            start, end = chance.choice(numbers).span()
            data[start:end] = chance.choice(WORDS)
        elif way < 5:
            data[at : at + length] = chance.choice([chance.randbytes(length), b"\xff" * length])
        elif way == 5:
            del data[at : at + length]
        else:
            other = chance.choice(samples)
            data[at : at + length * (way - 6)] = other[chance.randrange(len(other)) :][:length]
    return bytes(data)


def arrays(contents):
    count, handles = ctypes.c_uint32(), ctypes.POINTER(ctypes.c_void_p)()
    results = map(ctypes.byref, (count, handles, ctypes.c_uint32(), ctypes.c_void_p()))
    library.call("MXNDArrayLoadFromBuffer", contents, ctypes.c_size_t(len(contents)), *results)
    loaded = [mx.nd.NDArray(ctypes.c_void_p(handle)) for handle in handles[: count.value]]
    return lambda: [
        check_copy(array.__getstate__(), lambda state: restored(state).__getstate__())
        for array in loaded
    ]


def restored(state):
    array = mx.nd.NDArray(None)
    array.__setstate__(state)
    return array


def check_copy(saved, load_and_save):
    assert load_and_save(saved) == saved


def symbol(contents):
    handle = ctypes.c_void_p()
    library.call("MXSymbolCreateFromJSON", contents, ctypes.byref(handle))
    loaded = mx.sym.Symbol(handle)
    loaded.infer_shape_partial()
    loaded.infer_type_partial()
    return lambda: check_copy(
        loaded.tojson(False), lambda text: mx.sym.load_json(text).tojson(False)
    )


def parameters(contents):
    name, *lines = contents.decode(errors="replace").split("\n")
    pairs = dict(line.split("=", 1) for line in lines if "=" in line)
    inputs = [
        calls.invoke(
            "_full", [], dict(zip(("value", "dtype", "shape"), line.split(" ", 2), strict=False))
        )
        for line in lines
        if "=" not in line
    ]
    outputs = calls.invoke(name, [each[0] for each in inputs], pairs)
    for output in outputs:
        output.wait_to_read()
    return lambda: None


def image(contents):
    decoded = mx.image.imdecode(contents)
    return decoded.wait_to_read


def iterated(contents, iterator, *keys, **parameters):
    """Every one of `keys` names a file of `contents`."""
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(contents)
        with contextlib.suppress(StopIteration):
            for batch in iterator(**dict.fromkeys(keys, file.name), **parameters, batch_size=2):
                batch.data[0].asnumpy()
    return lambda: None


def csv(contents):
    return iterated(contents, mx.io.CSVIter, "data_csv", data_shape=(3,))


def libsvm(contents):
    return iterated(contents, mx.io.LibSVMIter, "data_libsvm", data_shape=(40,))


def records(contents):
    return iterated(contents, mx.io.ImageRecordIter, "path_imgrec", data_shape=(3, 4, 4))


def mnist(contents):
    with tempfile.NamedTemporaryFile(buffering=0) as labels:
        labels.write(images.idx(images.pixels(4, 1, 1).ravel()))
        return iterated(contents, mx.io.MNISTIter, "image", label=labels.name)


def sweep(trials, read, count):
    """`read` may raise, but not for a bug. If it returns, what it returns must not raise."""
    samples, chance, accepted = getattr(seeds, read.__name__)(), random.Random(1), 0
    limit_memory(pool=8 << 20, process=1 << 30)
    handles = keel.statistic("live_handles")
    for number in range(count):
        contents = mutated(chance, samples)
        trials.begin(f"mutated input for the {read.__name__} parser", repr(contents))
        with mx.np_shape(number % 2):
            try:
                check = read(contents)
            except (mx.MXNetError, ValueError, TypeError, IndexError, NotImplementedError) as error:
                trials.check_no_bug(error)
                continue
            check()
        accepted, check = accepted + 1, None
    gc.collect()
    trials.check(keel.statistic("live_handles") <= handles, "it leaks")
    trials.check(count / 50 < accepted < count * 0.9, f"{accepted} of {count} inputs were accepted")


@pytest.mark.parametrize("read", [arrays, symbol, parameters])
def test_mutated_input_is_read_or_refused(read, thorough):
    run_trials(sweep, read, 200_000 if thorough else 15_000)


@pytest.mark.parametrize("read", [image, csv, libsvm, records, mnist])
def test_mutated_data_is_read_or_refused(read, thorough):
    run_trials(sweep, read, 100_000 if thorough else 2_000)
