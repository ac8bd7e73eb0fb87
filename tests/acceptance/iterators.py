"""The built-in iterators with other parameters and other files, and imperfect images."""

import ctypes
import itertools
import re
from pathlib import Path

import mxnet as mx
import numpy as np

from acceptance.differential import Trial, described, fits_32_bits
from harness import datasets, images, library
from harness.variants import other_values

# The libraries draw other numbers, so these are compared by the layout of their batches.
RANDOM = re.compile("rand|shuffle$|^m(ax|in)_|brightness|contrast|saturation|pca|num_crop")


def epoch(name, parameters, is_random=False):
    iterator, seen = getattr(mx.io, name)(**parameters), []
    for batch in itertools.islice(iterator, 20):
        arrays = batch.data + batch.label
        layouts = [(each.shape, np.dtype(each.dtype).name) for each in arrays]
        seen.append({"arrays": layouts if is_random else described(arrays), "pad": batch.pad})
    # 1.9.1 can crash if an iterator is freed while it prefetches.
    iterator.handle = None
    return seen


def declared(name):
    """The type string of each parameter."""
    count, creators = ctypes.c_uint(), ctypes.POINTER(ctypes.c_void_p)()
    library.call("MXListDataIters", ctypes.byref(count), ctypes.byref(creators))
    for creator in creators[: count.value]:
        own, text = ctypes.c_char_p(), ctypes.c_char_p()
        keys, kinds, texts = (ctypes.POINTER(ctypes.c_char_p)() for _ in range(3))
        results = map(ctypes.byref, (own, text, count, keys, kinds, texts))
        library.call("MXDataIterGetIterInfo", ctypes.c_void_p(creator), *results)
        if own.value.decode() == name:
            return {keys[at].decode(): kinds[at].decode() for at in range(count.value)}
    raise KeyError(name)


def parameter_trials(name, folder):
    plain = re.sub("U?Int8|_v1", "", name)
    valid = datasets.valid_parameters(folder)[plain] | {"batch_size": 3}
    for key, kind in declared(name).items():
        is_path = re.search("path|csv|libsvm|^image$|^label$|mean_img", key)
        # A path stays within the folder.
        values = ["", str(folder / "none")] if is_path else other_values(kind, valid.get(key))
        for value in filter(fits_32_bits, values):
            arguments = name, valid | {key: value}, bool(RANDOM.search(key))
            shown = str(value).replace(f"{folder}/", "")
            # Resampling may differ by a level.
            yield Trial(name, f"{key}={shown}", epoch, arguments, tolerance=1e-2, is_heavy=True)


def _other_texts(text):
    """Pairs of a description and the text as a person or another program may have saved it."""
    for end in "\r\n", "\r", "\n\n", " \n", "\t\n", ",\n", "\n ", "\n\t", "\r\r\n":
        yield f"lines that end with {end!r}", text.replace("\n", end)
    for start in "\ufeff", "\n", " ", "# comment\n", "#\n":
        yield f"{start!r} at the start", start + text
    for end in "", "\n\n\n", "\n ", "\n\0", "\n\x1a", "\n# comment", "\n# comment\n":
        yield f"{end!r} at the end", text.rstrip("\n") + end
    for old, new in (",", ", "), (",", " ,"), (" ", "  "), (" ", "\t"), (":", ": "), (":", " :"):
        if old in text:
            yield f"{new!r} for {old!r}", text.replace(old, new)
    numbers = "+4 4. 04 .5 4e0 4E+1 4e-50 1e39 -0 nan NaN inf -Infinity 4f 4.0000000000000000000001"
    for number in numbers.split():
        yield f"the number {number}", re.sub("4$", number, text, flags=re.M)
    yield "one line", text.partition("\n")[0]


def file_trials(folder):
    valid = datasets.valid_parameters(folder)
    for name, key in (
        ("CSVIter", "data_csv"),
        ("CSVIter", "label_csv"),
        ("LibSVMIter", "data_libsvm"),
    ):
        texts = _other_texts(Path(valid[name][key]).read_text())
        for number, (change, text) in enumerate(texts):
            path = folder / f"{key}{number}"
            path.write_bytes(text.encode())
            parameters = valid[name] | {key: str(path), "batch_size": 3}
            yield Trial(name, f"{change} in {key}", epoch, (name, parameters), is_heavy=True)
    binary = [("MNISTIter", "image"), ("MNISTIter", "label"), ("ImageRecordIter", "path_imgrec")]
    for name, key in binary:
        for number, (change, contents) in enumerate(
            _other_bytes(Path(valid[name][key]).read_bytes())
        ):
            path = folder / f"{key}{number}"
            path.write_bytes(contents)
            parameters = valid[name] | {key: str(path), "batch_size": 3}
            yield Trial(name, f"{change} in {key}", epoch, (name, parameters), is_heavy=True)


def _other_bytes(contents):
    for extra in b"\0", b"\n", bytes(4), bytes(512), contents:
        yield (
            f"{'a copy' if extra is contents else repr(extra[:5])} after the end",
            contents + extra,
        )
    for missing in 1, 2, 4, 12:
        yield f"{missing} bytes missing", contents[:-missing]


def decoded_shape(contents, flag):
    """The pixels have their own tests, with a tolerance for each format."""
    return mx.image.imdecode(contents, flag).shape


def image_trials():
    for name, contents in images.files().items():
        changes = [*_other_bytes(contents), ("half missing", contents[: len(contents) // 2])]
        for change, changed in changes:
            yield Trial("imdecode", f"{change} in {name}", decoded_shape, (changed, 1))
        for flag in -1, 0, 2, 3, 4, 128, 129:
            yield Trial("imdecode", f"flag={flag} for {name}", decoded_shape, (contents, flag))
