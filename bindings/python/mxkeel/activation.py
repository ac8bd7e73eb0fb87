"""Makes `import mxnet` load this library, here and in child processes."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import ModuleType

from .paths import PACKAGE, library_path


def activate() -> None:
    """Call it before `import mxnet`. It raises RuntimeError if the stock library is loaded."""
    path = library_path()
    if (base := sys.modules.get("mxnet.base")) is not None:
        from . import frontend

        frontend.adopt(base)
        frontend.protect(sys.modules["mxnet"])
    os.environ["MXKEEL_LIBRARY"] = os.environ["MXNET_LIBRARY_PATH"] = str(path)
    # The compiled form of the frontend is linked to the stock library.
    os.environ["MXNET_ENABLE_CYTHON"] = "0"
    startup, old = str(PACKAGE / "_startup"), os.environ.get("PYTHONPATH")
    if startup not in (old or "").split(os.pathsep):
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [startup, old]))
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)


class _Finder:
    """Finds the frontend's modules where they would have been found, and gives them `_Loader`."""

    @classmethod
    def find_spec(
        cls, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name.partition(".")[0] != "mxnet":
            return None
        for finder in sys.meta_path:
            if finder is not cls and (spec := finder.find_spec(name, path, target)):
                if type(spec.loader) is SourceFileLoader:
                    spec.loader = _Loader(name, spec.loader.path)
                return spec
        return None


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        from . import frontend

        frontend.prepare(module)
        super().exec_module(module)
        frontend.finish(module)
