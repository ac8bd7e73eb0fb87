"""Runs at start-up in each child of an activated program, since its folder is in PYTHONPATH."""

import importlib.machinery
import importlib.util
import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))


def _execute(name: str, path: "list[str]") -> object:
    spec = importlib.machinery.PathFinder.find_spec(name, path)
    if spec is None or spec.loader is None:
        return None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _start() -> None:
    # The child may be another interpreter, in which the package is not installed.
    if "mxkeel" not in sys.modules:
        _execute("mxkeel", [os.path.dirname(os.path.dirname(_HERE))])
    try:
        sys.modules["mxkeel"].activate()
    except Exception as error:
        # Python would only print the error, and the program would go on to load the stock library.
        print(f"mxkeel: {error}", file=sys.stderr, flush=True)
        os._exit(1)


# An older one gets the bare library, through MXNET_LIBRARY_PATH.
if sys.version_info >= (3, 8):  # noqa: UP036
    _start()
# This file hides the interpreter's own.
_execute("sitecustomize", [entry for entry in sys.path if os.path.abspath(entry) != _HERE])
