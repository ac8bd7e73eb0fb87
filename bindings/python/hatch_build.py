"""Builds the library into the wheel."""

import os
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class LibraryHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        """MXKEEL_LIBRARY names a library to pack in place of a new release build."""
        root = Path(self.root)
        library = os.environ.get("MXKEEL_LIBRARY")
        if not library:
            target = root / os.environ.get("CARGO_TARGET_DIR", "target")
            command = ["cargo", "build", "--release", "--locked", "--target-dir", str(target)]
            subprocess.run(command, cwd=root, check=True)
            library = str(target / "release/libmxnet.so")
        build_data["force_include"] |= {
            library: "mxkeel/lib/libmxnet.so",
            "include": "mxkeel/include",
        }
        # ctypes loads the library, so one wheel serves every version of Python.
        build_data["tag"] = f"py3-none-{sysconfig.get_platform().replace('-', '_')}"
        build_data["pure_python"] = False
