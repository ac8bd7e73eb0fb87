"""Valid inputs for each parser, from the operator tables, for the fuzzers and their quick forms.

python -m harness.seeds FOLDER writes them to a subfolder for each fuzz target.
"""

import struct
import sys
from pathlib import Path

import mxnet as mx

from harness import calls, cases, images


def _cases():
    return [case for each in calls.valid_cases().values() for case in calls.spread(each, 6)]


def arrays():
    """Files of each of the four versions, in each type."""
    shape = struct.pack("<I2q", 2, 2, 3)
    starts = [struct.pack("<3I", 2, 2, 3), struct.pack("<I", 0xF993FAC8) + shape]
    starts += [struct.pack("<Ii", magic, 0) + shape for magic in (0xF993FAC9, 0xF993FACA)]
    names = struct.pack("<Q", 2) + b"".join(
        struct.pack("<Q", 5) + name for name in (b"arg:w", b"aux:m")
    )
    return [
        struct.pack("<3Q", 0x112, 0, 2)
        + 2 * (start + struct.pack("<3i", 1, 0, code) + bytes(6 * size))
        + names
        for start in starts
        for code, size in enumerate((4, 8, 2, 1, 4, 1, 8, 1))
    ]


def symbol():
    texts = []
    for case in _cases():
        if not cases.forward(case)["outputs"]:
            continue
        with mx.np_shape(case.numpy_shapes):
            inputs = [
                mx.sym.var(f"x{position}", shape=each.shape, dtype=each.dtype)
                for position, each in enumerate(case.inputs)
            ]
            text = calls.compose(case.operator, inputs, case.parameters).tojson(False)
        texts.append(" ".join(text.split()).encode())
    return texts


def parameters():
    """In the form that ctests/fuzz/targets/parameters.rs reads."""
    texts = []
    for case in _cases():
        inputs = [f"1 {each.dtype} {each.shape}" for each in case.inputs]
        pairs = [f"{key}={value}" for key, value in case.parameters.items()]
        texts.append("\n".join([case.operator, *inputs, *pairs]).encode())
    return texts


def image():
    files = images.files()
    return [*files.values(), images.oriented(files["420.jpg"], 6)]


def csv():
    return [b"1,2.5,-3\n4e2,5,6\n7,8,9\n", b'\xef\xbb\xbf"1", 2,3\r\n\r\n4,5,6,\r\n']


def libsvm():
    return [b"1 0:0.5 3:2\n-1\n0 qid:1 2:1 1:7 # note\r\n"]


def records():
    return [
        images.records([contents] * 2, own) for contents in image() for own in (None, [[0], [1]])
    ]


def mnist():
    return [images.idx(images.pixels(4, 2, 3))]


if __name__ == "__main__":
    for make in arrays, symbol, parameters:
        folder = Path(sys.argv[1]) / make.__name__
        folder.mkdir(parents=True, exist_ok=True)
        for number, contents in enumerate(make()):
            (folder / f"seed-{number}").write_bytes(contents)
