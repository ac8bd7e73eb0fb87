"""Where the library and its headers are."""

import os
from pathlib import Path

PACKAGE = Path(__file__).resolve().parent


def library_path() -> Path:
    """The package's own libmxnet.so, or the one that MXKEEL_LIBRARY names."""
    path = Path(os.environ.get("MXKEEL_LIBRARY") or PACKAGE / "lib/libmxnet.so").resolve()
    if not path.is_file():
        raise FileNotFoundError(
            f"there is no library at {path}; install the package, or set MXKEEL_LIBRARY to a build"
        )
    return path


def include_path() -> Path:
    """The folder to pass to a C compiler's -I."""
    return PACKAGE / "include"
