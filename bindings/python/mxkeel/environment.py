"""`mxkeel enable` and `disable`: switching every program of a Python environment."""

from __future__ import annotations

import importlib.metadata
import os
import re
import site
import sysconfig
from pathlib import Path

from .paths import PACKAGE, library_path

# Python reads these files in the order of their names, and an earlier one may add this package.
_NAME = "zz-mxkeel.pth"
# It does nothing once the package has been uninstalled.
_LINE = (
    "import importlib.util as u; u.find_spec('mxkeel') and "
    "__import__('mxkeel').activation.activate_on_import()\n"
)


def _switch() -> Path:
    """Beside the package if that is the user's own, and otherwise in the environment."""
    user = Path(site.getusersitepackages()).resolve()
    is_users = site.ENABLE_USER_SITE and user in PACKAGE.parents
    return (user if is_users else Path(sysconfig.get_path("purelib"))) / _NAME


def enable() -> None:
    library_path()
    _switch().write_text(_LINE)
    print(f"`import mxnet` now loads mxkeel in this environment, through {_switch()}")


def disable() -> None:
    _switch().unlink(missing_ok=True)
    print(f"`import mxnet` now loads {loaded_by_import()}")


def loaded_by_import() -> str:
    """Which library a program gets that is started as this one was, and why."""
    if _switch().exists():
        return f"mxkeel: the environment is enabled, by {_switch()}"
    if str(PACKAGE / "_startup") in os.environ.get("PYTHONPATH", "").split(os.pathsep):
        return "mxkeel, only because this is within `mxkeel run`: the environment is not enabled"
    if path := os.environ.get("MXNET_LIBRARY_PATH"):
        return f"{path}, by MXNET_LIBRARY_PATH: the environment is not enabled"
    numpy = tuple(map(int, re.findall(r"\d+", importlib.metadata.version("numpy"))[:2]))
    caveat = ", which needs numpy below 1.24" * (numpy >= (1, 24))
    return f"the stock library{caveat}: the environment is not enabled"
