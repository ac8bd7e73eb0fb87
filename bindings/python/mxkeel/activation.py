"""Makes `import mxnet` load this library, here and in child processes."""

from __future__ import annotations

import importlib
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
    activate_on_import()


def activate_on_import() -> None:
    """Changes nothing else until something imports `mxnet`."""
    if _Finder not in sys.meta_path:
        sys.meta_path[:0] = _HorovodFinder, _Finder


def _installed(
    own: type, name: str, path: Sequence[str] | None, target: ModuleType | None
) -> ModuleSpec | None:
    """What the other finders find."""
    others = (
        finder for finder in sys.meta_path if finder is not own and hasattr(finder, "find_spec")
    )
    return next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)


class _Finder:
    """Finds the frontend's modules where they would have been found, and gives them `_Loader`."""

    @classmethod
    def find_spec(
        cls, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = _installed(cls, name, path, target) if name.partition(".")[0] == "mxnet" else None
        if spec and type(spec.loader) is SourceFileLoader:
            spec.loader = _Loader(name, spec.loader.path)
        return spec


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        from . import frontend

        if module.__name__ == "mxnet":
            activate()
        frontend.prepare(module)
        super().exec_module(module)
        frontend.finish(module)


class _HorovodFinder:
    """Gives `horovod.mxnet`. The rest of an installed Horovod stays as it is."""

    @classmethod
    def find_spec(
        cls, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _HOROVOD_MODULES:
            return None
        spec = None if name.startswith("horovod.mxnet") else _installed(cls, name, path, target)
        is_package = any(other.startswith(f"{name}.") for other in _HOROVOD_MODULES)
        return spec or ModuleSpec(name, _HorovodLoader(), is_package=is_package)  # type: ignore[arg-type]


_HOROVOD_MODULES = {
    "horovod": "horovod_common",
    "horovod.common": "horovod_common",
    "horovod.common.exceptions": "horovod_common",
    "horovod.common.util": "horovod_common",
    "horovod.common.process_sets": "horovod.processes",
    "horovod.mxnet": "horovod",
    "horovod.mxnet.compression": "horovod.compression",
    "horovod.mxnet.functions": "horovod.functions",
    "horovod.mxnet.mpi_ops": "horovod",
}
"""The module of `distributed` that has the names of each."""


class _HorovodLoader:
    def create_module(self, spec: ModuleSpec) -> None:
        """An ordinary one."""

    def exec_module(self, module: ModuleType) -> None:
        source = _HOROVOD_MODULES[module.__name__]
        names = vars(importlib.import_module(f"{__package__}.distributed.{source}"))
        wanted = (name for name in names if name[0] != "_" or name == "__version__")
        vars(module).update({name: names[name] for name in wanted})
