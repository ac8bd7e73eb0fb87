"""Writing an export so that a failure leaves nothing behind, and the formats of weights alone."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..model_inputs import stem


def require_writable(target: Path) -> None:
    if target.exists() and not target.is_file():
        raise ValueError(f"{target} is not a plain file")
    folder = target.resolve().parent
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise OSError(f"{folder} is not a folder that can be written to")


@contextlib.contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Gives a path in an empty folder. If all goes well, its files move to the target's folder."""
    target = target.resolve()
    with tempfile.TemporaryDirectory(prefix=".mxkeel-", dir=target.parent) as folder:
        path = Path(folder, target.name)
        yield path
        if target.exists():
            shutil.copymode(target, path)
        # The target comes last, since it may refer to the others.
        for written in sorted(path.parent.iterdir(), key=path.__eq__):
            with written.open("rb") as file:
                os.fsync(file.fileno())
            written.replace(target.with_name(written.name))


def plain_names(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """Without the prefixes `arg:` and `aux:`, unless only they tell two names apart."""
    counts = Counter(map(stem, arrays))
    return {stem(key) if counts[stem(key)] == 1 else key: x for key, x in arrays.items()}


def _save_npz(arrays: Mapping[str, Any], path: Path) -> None:
    """np.savez would take a weight named `file` for its own argument."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array)


def _save_safetensors(arrays: Mapping[str, Any], path: Path) -> None:
    import safetensors.numpy

    if "__metadata__" in arrays:
        raise ValueError("safetensors keeps the name __metadata__ for itself")
    path.write_bytes(safetensors.numpy.save(dict(arrays)))


def weights_writer(path: Path) -> Callable[[Mapping[str, Any], Path], None] | None:
    """None if the name asks for ONNX."""
    writers = {".npz": _save_npz, ".safetensors": _save_safetensors}
    return next((writers[end] for end in writers if path.name.lower().endswith(end)), None)
